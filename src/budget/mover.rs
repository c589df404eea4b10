//! The thread that carries out prefetches, and spills whose callers did not wait.
//!
//! It queues a copy only once the work before it is over, so it waits for no kernel and each
//! direction's stream runs without a stall.

use super::account::{Room, signed};
use super::descent::Pace;
use super::errands::{Purpose, Step};
use super::eviction::UNEXPECTED;
use super::items::{Queue, Wish};
use super::shelf::{Errand, State};
use super::worker::Round;
use super::{BufferResource, MemoryType};
use crate::driver::nvtx;

/// How far down the queue of spills it looks for one that is ready.
const LOOKAHEAD: usize = 64;

impl BufferResource {
    pub(super) fn carry_out_wishes(&self) -> Round {
        if self.start_prefetch() | (self.start_spill() || self.make_way()) {
            Round::Progressed
        } else if self.shelf.lock().items.has_wishes() {
            Round::Stuck
        } else {
            Round::Idle
        }
    }

    /// Prefetches go in order, and take only room that no caller is waiting for.
    fn start_prefetch(&self) -> bool {
        let Ok(tier) = self.tier(MemoryType::Device) else { return false };
        tier.reread_known_cap();
        let mut state = self.shelf.lock();
        let Some(id) = state.items.queue(Queue::Wanted).next() else { return false };
        let beside = state.line.bytes().saturating_add(state.in_flight(MemoryType::Device));
        let block = &state.items.get(id).block;
        let (size, is_hopeless) = (block.size, signed(block.size) > tier.account.balance().limit);
        let room = match is_hopeless {
            true => Err(self.no_room(&[MemoryType::Device], size)),
            false if Pace::Background.defers(&block.uses) => return false,
            false => match Room::take(&tier.account, size, beside) {
                Some(room) => Ok(room),
                None => return false,
            },
        };
        let mut errand = Errand::begin(self, &mut state, id, Purpose::Prefetch, Step::Preparing);
        drop(state);
        let _range = nvtx::Range::begin(c"prefetch", size);
        let reached = Pace::Background.check_reaches(errand.block.uses.poll());
        if let Err(error) =
            reached.and(room).and_then(|room| self.restore(&errand, room, None, true))
        {
            self.statistics.add("prefetch-failures", 1.0);
            errand.change(|item| item.fail(Wish::Fetch, &error));
        }
        true
    }

    fn start_spill(&self) -> bool {
        let mut state = self.shelf.lock();
        let is_ready = |&id: &u64| !Pace::Background.defers(&state.items.get(id).block.uses);
        let Some(id) = state.items.queue(Queue::Leaving).take(LOOKAHEAD).find(is_ready) else {
            return false;
        };
        let errand = Errand::vacate(self, &mut state, id);
        drop(state);
        let _range = nvtx::Range::begin(c"spill", errand.block.size);
        !matches!(self.spill_block(errand, Pace::Background), Ok(None))
    }

    /// Spills one buffer for the prefetches that lack room, but none that was itself prefetched.
    fn make_way(&self) -> bool {
        let missing = |state: &State, freed| match state.items.wanted_bytes() {
            wanted @ 1.. if freed == 0 => {
                self.uncovered(state, state.line.bytes().saturating_add(wanted))
            }
            _ => 0,
        };
        self.evict(UNEXPECTED, Pace::Background, missing).freed > 0
    }
}
