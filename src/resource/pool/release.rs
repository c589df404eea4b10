//! The end of a pool.

use super::cache_table::Slot;
use super::neighbour::wait_briefly;
use super::reclaim::{Floor, outstanding, shed};
use super::{Parts, Pool};
use crate::driver::life;
use crate::error::warn;
use crate::order::janitor::{self, Effort};
use crate::size::Bytes;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

impl Drop for Pool {
    fn drop(&mut self) {
        // A pool that a panic has damaged keeps its memory, since nothing says what is in use.
        if !life::is_running() || catch_unwind(AssertUnwindSafe(|| release(self))).is_err() {
            std::mem::forget(self.0.clone());
        }
    }
}

fn release(owner: &Pool) {
    let pool = &owner.0;
    std::mem::forget(pool.upkeep.stand_aside());
    // Another thread may be returning a slab, to an upstream whose lock this one could hold.
    wait_briefly(|| Arc::strong_count(pool) == 1);
    let live_in = |slot: &Slot| slot.lock().holdings().map_or(0, |held| held.heap().live_count());
    let leaks: usize = pool.caches.holders().map(live_in).sum();
    if leaks > 0 {
        let bytes = Bytes(pool.caches.live_bytes());
        warn(format_args!("a pool was released with {leaks} leaked block(s) of {bytes} in all"));
    }
    let _ = owner.trim(0);
    if !finish(pool, leaks > 0) {
        let pool = pool.clone();
        janitor::add(move |effort| {
            if effort == Effort::Force
                && let Ok(_relaxed) = pool.relax()
            {
                let outstanding = outstanding(&pool, &pool.store.lock());
                let _ = outstanding.fence_contexts();
            }
            !pool.is_left_to_the_background() && finish(&pool, leaks > 0)
        });
    }
}

/// Gives back what a released pool can, and says whether that is all that it ever will.
fn finish(pool: &Parts, leaky: bool) -> bool {
    let Ok(_relaxed) = pool.relax() else { return false };
    let mut store = pool.store.lock();
    let shed = shed(pool, &mut store, 0, Floor::NONE);
    let is_waiting =
        || pool.caches.counters().pending.now() > 0 || !outstanding(pool, &store).is_empty();
    let done = store.held() == 0 || (leaky && shed.is_ok() && !is_waiting());
    if done && leaky {
        pool.store.leak_upstream();
    }
    done
}
