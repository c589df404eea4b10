//! Blocks of destroyed buffers that a graph still uses.
//!
//! A resource learns of a graph only from a call made in its capture. So a block that a copy or a
//! fill put into a graph, and that is freed outside that capture, is held here instead.

use super::Buffer;
use super::release::report;
use crate::order::{Destination, Gate, Position, Standing, Timeline, free_later};
use crate::resource::adaptor::may_block_on_others;
use std::sync::Arc;

impl Buffer {
    /// False if the block is to be freed now: its only graph is the one being captured, which the
    /// free will tell the resource of, or the resource is a user's that is only borrowed.
    #[cold]
    pub(super) fn hold_for_graphs(&mut self) -> bool {
        let own = self.resource.owner();
        let (Some(resource), Ok(Some(kept))) = (own, self.lane.settled().map(|lane| lane.kept))
        else {
            return false;
        };
        let (address, layout) = (self.address, self.layout);
        let (mut usage, mut gate) = (std::mem::take(self.usage.get_mut()), Gate::default());
        let timeline = Timeline::new(kept.context);
        match kept.reach() {
            Some((bound, Standing::Ready(_))) => gate.add_ready(&bound, &timeline),
            reached => {
                let capturing = reached.filter(|(_, standing)| *standing == Standing::Capturing);
                if let Some(Ok(position)) = capturing.map(|(bound, _)| Position::of(&bound)) {
                    let present = position.capture;
                    if usage.graphs.iter().all(|used| used.is_gone() || Arc::ptr_eq(used, &present))
                    {
                        return false;
                    }
                    usage.add_graph(Some(present));
                }
                if resource.as_ref().record_stream(address, &kept.out_of_reach()).is_err() {
                    gate.add_untouchable(&timeline);
                }
            }
        }
        // Its handles stop working now, though its resource hears of the free later.
        if let Some(lease) = resource.as_ref().ties(address).ok().and_then(|mut it| it.take_lease())
        {
            lease.end();
        }
        let destination = match may_block_on_others(resource.as_ref()) {
            true => Destination::Foreign,
            false => Destination::Resource,
        };
        free_later(gate, usage.graphs, destination, move || {
            report(resource.as_ref().deallocate_sync(address, layout));
            true
        });
        true
    }
}
