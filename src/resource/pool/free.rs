//! Freeing beyond the common path, and deferring a block that its cache's stream may not yet use.
//!
//! `bytes` is the size that the caller gave, if it gave one.

use super::Parts;
use super::stream_cache::Deferral;
use crate::driver::{Context, Stream, life};
use crate::error::Result;
use crate::order::{Bound, Gate, Standing, Timeline, janitor};
use std::sync::Arc;

impl Parts {
    #[inline(never)]
    pub(super) fn free(&self, stream: Stream, address: usize, bytes: Option<usize>) -> Result<()> {
        let bound = &match Bound::at(stream, self.home.as_ref()) {
            Ok(Some(bound)) => bound,
            Ok(None) => return self.free_sync(address, bytes),
            Err(_) => return self.free_blindly(None, address, bytes),
        };
        let standing = bound.standing().ok();
        if let Some(Standing::Ready(id)) = standing
            && let Ok(Some(own)) = self.caches.lock_stream(bound, id)
        {
            let (slot, timeline) = (own.slot(), own.timeline().clone());
            drop(own);
            if self.try_free_as(id, stream, address, bytes) {
                return Ok(());
            }
            return self.defer(address, bytes, stream, |gate, block| {
                // A stream with no memory can lose its slot at any time.
                let own = Some(slot.lock()).filter(|own| Arc::ptr_eq(own.timeline(), &timeline));
                let Some(mut own) = own else { return gate.add_ready(bound, &timeline) };
                let number = timeline.open();
                gate.add_ticket(timeline.ticket(number));
                if own.count_deferred(block, number) {
                    self.caches.fence(own, stream, address..address + block.length);
                }
            });
        }
        let (Some(standing), Ok(context)) = (standing, bound.context()) else {
            return self.free_blindly(bound.context().ok(), address, bytes);
        };
        let timeline = || {
            let timeline = self.caches.timeline_by_handle(stream, context);
            timeline.want();
            timeline
        };
        self.defer(address, bytes, stream, |gate, _| match standing {
            Standing::Ready(_) => gate.add_ready(bound, &Timeline::new(context)),
            Standing::Capturing => gate.add_capturing(bound, timeline),
            Standing::Barred => gate.add_untouchable(&timeline()),
        })
    }

    /// The driver will not say what the stream is, so only a context fence can clear the block.
    #[cold]
    fn free_blindly(
        &self,
        context: Option<Context>,
        address: usize,
        bytes: Option<usize>,
    ) -> Result<()> {
        if !life::is_running() {
            return Ok(());
        }
        let context = context
            .or(self.home.map(|home| home.context))
            .or_else(|| Context::in_use().ok().flatten());
        let timeline = Timeline::of_unknown_streams(context.unwrap_or(Context::NONE));
        self.defer(address, bytes, Stream::NULL, |gate, _| gate.add_untouchable(&timeline))
    }

    pub(super) fn free_sync(&self, address: usize, bytes: Option<usize>) -> Result<()> {
        if !life::is_running() {
            return Ok(());
        }
        janitor::resume();
        let mut owner = self.caches.lock_owner(address)?;
        if let Some(size) = owner.free_idle(address, bytes) {
            owner.credit().earn(size, self.caches.counters());
            return Ok(());
        }
        drop(owner);
        self.defer(address, bytes, Stream::NULL, |gate, _| gate.add_idle())
    }

    /// Ends a block's life, and defers it behind its ties and whatever `finish` adds. Both call the
    /// driver and may lock other caches, so the owner is unlocked meanwhile.
    fn defer(
        &self,
        address: usize,
        bytes: Option<usize>,
        stream: Stream,
        finish: impl FnOnce(&mut Gate, Deferral),
    ) -> Result<()> {
        let mut owner = self.caches.lock_owner(address)?;
        let (block, ties) = owner.retire(address, bytes)?;
        owner.credit().earn(block.freed.footprint, self.caches.counters());
        let slot = owner.slot();
        drop(owner);
        let mut gate = ties.into_gate(|id, context| self.caches.timeline_of(id, context));
        finish(&mut gate, block.freed);
        self.caches.keep_alive(&gate.tickets);
        slot.lock().holdings_mut().expect("it has the block").defer(block, gate, stream);
        Ok(())
    }
}
