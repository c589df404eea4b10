//! When to spill, and how much.

use super::{BufferResource, MemoryType, Reservation, dying};
use crate::driver::nvtx;
use crate::error::{Error, Result};
use crate::resource::ResourceRef;
use crate::resource::adaptor::branches;
use crate::resource::pool::Pool;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, Instant};

/// Freed bytes need not be adjacent, so each retry of an allocation asks for twice as many.
const MOST_RETRIES: u32 = 8;
const MOST_CONTESTED_PASSES: u32 = 1000;
/// Frees tell nobody, so that they stay cheap; a waiting reservation looks again this often.
const WAITING_STEP: Duration = Duration::from_millis(1);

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

impl BufferResource {
    /// One pass. Spillable buffers come after the functions of priority 0 and above.
    pub fn spill(&self, wanted: usize) -> usize {
        let _relief = Relief::begin(&self.relieving);
        let _range = (wanted > 0).then(|| nvtx::Range::begin(c"spill", wanted));
        let mut freed = self.spiller.run(0.., wanted);
        freed += self.spill_shelf(wanted.saturating_sub(freed));
        freed.saturating_add(self.spiller.run(..0, wanted.saturating_sub(freed)))
    }

    fn shortfall(&self, headroom: i64) -> usize {
        self.balance(MemoryType::Device).shortfall(headroom)
    }

    fn exceeds_limit(&self, bytes: usize) -> bool {
        bytes as i64 > self.balance(MemoryType::Device).limit
    }

    /// Whether the device resource would refuse a block even with nothing live.
    fn exceeds_capacity(&self, bytes: usize) -> bool {
        let too_small = |source: &ResourceRef<'_>| {
            let usage = source.downcast::<Pool>().and_then(|pool| pool.usage().ok());
            bytes > usage.map_or(usize::MAX, |usage| usage.max_size).min(self.largest_block)
        };
        self.resource(MemoryType::Device)
            .is_ok_and(|device| branches::<Pool>(device).iter().all(too_small))
    }

    fn openings(&self) -> u64 {
        self.shelf.items.lock().openings
    }

    pub fn spill_to_make_headroom(&self, headroom: i64) -> usize {
        self.spill(self.shortfall(headroom))
    }

    pub(super) fn check_pressure(&self) {
        let seen = self.shortfall(0);
        if seen > 0 && self.relieving.load(Ordering::SeqCst) == 0 {
            self.spill(seen.min(self.shortfall(0)));
        }
    }

    #[cold]
    pub(super) fn spill_and_retry(
        &self,
        bytes: usize,
        mut error: Error,
        attempt: &dyn Fn() -> Result<usize>,
    ) -> Result<usize> {
        if !self.spiller.has_work() || self.exceeds_capacity(bytes) {
            return Err(error);
        }
        for retry in 0..MOST_RETRIES {
            let openings = self.openings();
            let freed = self.spill(bytes.saturating_mul(1 << retry));
            if self.owner.strong_count() == 0 {
                return Err(dying());
            }
            match attempt() {
                Err(again)
                    if again.is_out_of_memory() && (freed > 0 || self.openings() != openings) =>
                {
                    error = again
                }
                result => return result,
            }
        }
        Err(error)
    }

    /// Spills an overbooking. Other threads may take what a pass would have spilled, or give
    /// buffers back just after it, so a pass that falls short is final only if nothing has moved.
    fn make_up(&self, mut missing: usize) -> bool {
        for _ in 0..MOST_CONTESTED_PASSES {
            let openings = self.openings();
            missing = missing.saturating_sub(self.spill(missing)).min(self.shortfall(0));
            if missing == 0 || self.openings() == openings {
                break;
            }
        }
        missing == 0
    }

    pub fn reserve_and_spill(&self, bytes: usize, allow_overbooking: bool) -> Result<Reservation> {
        let relief = Relief::begin(&self.relieving);
        let (reservation, overbooking) = self.reserve(MemoryType::Device, bytes, true)?;
        let worth_it = allow_overbooking || !self.exceeds_limit(bytes);
        let fits = overbooking == 0 || (worth_it && self.make_up(overbooking));
        if fits || allow_overbooking {
            return Ok(reservation);
        }
        drop((reservation, relief));
        Err(self.no_room(&[MemoryType::Device], bytes))
    }

    /// Waits for room, spilling for it meanwhile. At the timeout it is as [`Self::reserve`].
    pub fn reserve_within(
        &self,
        kind: MemoryType,
        bytes: usize,
        timeout: Duration,
        allow_overbooking: bool,
    ) -> Result<(Reservation, usize)> {
        let start = Instant::now();
        loop {
            let (reservation, missing) = self.reserve(kind, bytes, false)?;
            if missing == 0 {
                return Ok((reservation, 0));
            }
            let can_help = kind == MemoryType::Device && !self.exceeds_limit(bytes);
            let freed = if can_help { self.spill(missing) } else { 0 };
            let Some(left) = timeout.checked_sub(start.elapsed()) else {
                return self.reserve(kind, bytes, allow_overbooking);
            };
            if freed < missing {
                std::thread::sleep(left.min(WAITING_STEP));
            }
        }
    }
}
