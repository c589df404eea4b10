//! When to spill, and how much.

use super::descent::Pace;
use super::eviction::{ANY, Eviction};
use super::shelf::State;
use super::worker::Backoff;
use super::{BufferResource, MemoryType, dying};
use crate::driver::nvtx;
use crate::error::{Error, Result};
use crate::sync::atomic::{AtomicUsize, Ordering};

/// Freed bytes need not be adjacent, so each retry of an allocation asks for twice as many.
const MOST_RETRIES: u32 = 8;

/// Counts a call that is making room, so that the periodic check does not spill for it too.
struct Relief<'a>(&'a AtomicUsize);

impl<'a> Relief<'a> {
    fn begin(count: &'a AtomicUsize) -> Self {
        count.fetch_add(1, Ordering::SeqCst);
        Self(count)
    }
}

impl Drop for Relief<'_> {
    fn drop(&mut self) {
        self.0.fetch_sub(1, Ordering::SeqCst);
    }
}

pub struct Pass {
    /// What the spill functions say that they freed.
    pub by_functions: usize,
    pub buffers: Eviction,
}

impl Pass {
    pub fn freed(&self) -> usize {
        self.by_functions.saturating_add(self.buffers.freed)
    }
}

impl BufferResource {
    /// Asks each source for what is left of `wanted`, and no longer than `missing` says that any is
    /// needed. Spillable buffers come after the functions of priority 0 and above.
    pub(super) fn pass(
        &self,
        wanted: usize,
        pace: Pace,
        missing: impl Fn(&State, usize) -> usize,
    ) -> Pass {
        let _relief = Relief::begin(&self.relieving);
        let _range = (wanted > 0).then(|| nvtx::Range::begin(c"spill", wanted));
        let by_functions = self.spiller.run(0.., wanted);
        let left = |state: &State, freed: usize| {
            let freed = freed.saturating_add(by_functions);
            wanted.saturating_sub(freed).min(missing(state, freed))
        };
        let mut pass = Pass { by_functions, buffers: self.evict(ANY, pace, left) };
        if !pass.buffers.is_deferred {
            let left = left(&self.shelf.lock(), pass.buffers.freed);
            pass.by_functions = by_functions.saturating_add(self.spiller.run(..0, left));
        }
        pass
    }

    /// One pass. It waits for its copies, so the bytes that it reports are free in fact.
    pub fn spill(&self, wanted: usize) -> usize {
        let pass = self.pass(wanted, Pace::Caller, |_, _| usize::MAX);
        // After a failed wait the fences still order every later use.
        let _ = pass.buffers.copies.wait();
        if pass.freed() < wanted {
            // The room that another thread is making may be the room that is wanted here.
            let (mut state, backoff) = (self.shelf.lock(), Backoff::start());
            let latest = state.errands.latest();
            while state.errands.vacating_up_to(latest) > 0 {
                self.shelf.changed.wait_for(&mut state, backoff.pause());
            }
        }
        pass.freed()
    }

    pub(super) fn shortfall(&self, headroom: i64) -> usize {
        self.known_balance(MemoryType::Device).shortfall(headroom)
    }

    pub fn spill_to_make_headroom(&self, headroom: i64) -> usize {
        self.spill(self.balance(MemoryType::Device).shortfall(headroom))
    }

    #[cold]
    pub(super) fn spill_and_retry(
        &self,
        bytes: usize,
        mut error: Error,
        attempt: &dyn Fn() -> Result<usize>,
    ) -> Result<usize> {
        let largest = || self.tier(MemoryType::Device).map_or(0, |tier| tier.largest_block());
        if !self.spiller.has_work() || bytes > largest().min(self.largest_block) {
            return Err(error);
        }
        let openings = || self.shelf.lock().openings;
        for retry in 0..MOST_RETRIES {
            let before = openings();
            let freed = self.spill(bytes.saturating_mul(1 << retry));
            if self.owner.strong_count() == 0 {
                return Err(dying());
            }
            match attempt() {
                Err(again) if again.is_out_of_memory() && (freed > 0 || openings() != before) => {
                    error = again
                }
                result => return result,
            }
        }
        Err(error)
    }
}
