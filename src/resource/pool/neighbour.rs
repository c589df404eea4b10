//! What a pool does for the rest of the process.

use super::Parts;
use super::reclaim::{self, Floor};
use crate::driver::{Device, StreamId};
use crate::order::{Bound, janitor};
use crate::resource::neighbours::{self, Neighbour};
use crate::sync::thread;
use std::any::Any;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

/// How many milliseconds a thread waits for another that may be waiting for it.
const PATIENCE: usize = 250;

/// Waits a little for something that another thread does, and that a user's lock could hold up.
pub(super) fn wait_briefly(is_done: impl Fn() -> bool) {
    let naps = (0..PATIENCE).take_while(|_| !is_done() && !janitor::is_this_thread());
    naps.for_each(|_| thread::sleep(Duration::from_millis(1)));
}

fn pools() -> impl Iterator<Item = Arc<Parts>> {
    neighbours::all()
        .filter_map(|neighbour| (neighbour as Arc<dyn Any + Send + Sync>).downcast().ok())
}

/// Has the other pools of a device give back this many idle bytes, and says how many went.
pub(super) fn ask_others(asker: &Parts, device: Device, bytes: usize, to_wait: bool) -> usize {
    let others = pools().filter(|pool| !std::ptr::eq(&**pool, asker));
    neighbours::ask_in_turn(others, device, bytes, |pool, bytes| {
        give_way(&pool, device, bytes, to_wait)
    })
}

impl Parts {
    /// Whether this thread must not give the pool's memory back unasked.
    pub(super) fn is_left_to_the_background(&self) -> bool {
        !janitor::is_this_thread() && self.store.may_block_on_others()
    }
}

fn give_way(pool: &Parts, device: Device, bytes: usize, to_wait: bool) -> usize {
    let is_there =
        pool.home.is_some_and(|home| home.device == device) && !pool.settings.traits.host;
    if !is_there {
        return 0;
    }
    if !pool.is_left_to_the_background() {
        return shrink(pool, bytes, to_wait);
    }
    // The asker may hold a lock that the upstream takes, so the background thread calls it.
    let (given, weak) = (Arc::new(OnceLock::new()), pool.upkeep.pool());
    let answer = given.clone();
    janitor::add(move |_| {
        let pool = weak.upgrade().filter(|_| janitor::is_this_thread());
        pool.inspect(|pool| _ = answer.set(shrink(pool, bytes, false))).is_some()
            || weak.strong_count() == 0
    });
    wait_briefly(|| given.get().is_some());
    given.get().copied().unwrap_or(0)
}

fn shrink(pool: &Parts, bytes: usize, to_wait: bool) -> usize {
    let floor = Floor { bytes: pool.upkeep.floor(), keeps_used: false };
    let Ok(_relaxed) = pool.relax() else { return 0 };
    let mut store = pool.store.lock();
    let keep = store.staying().saturating_sub(bytes).max(floor.bytes);
    let released = match to_wait {
        _ if store.staying() <= keep => Ok(0),
        true => store.unlocked(|| reclaim::trim(pool, keep, floor, false)),
        false => reclaim::shed(pool, &mut store, keep, floor),
    };
    released.unwrap_or(0)
}

impl Neighbour for Parts {
    fn give_way(&self, device: Device, bytes: usize) -> usize {
        give_way(self, device, bytes, true)
    }
}

/// Has every pool fence a stream that may now be destroyed. Without `ready` it cannot be touched.
pub fn forget_stream(id: StreamId, ready: Option<&Bound>) {
    for pool in pools() {
        // A pool that a panic has damaged must not fail the call for the others.
        let _ = catch_unwind(AssertUnwindSafe(|| pool.caches.forget(id, ready)));
    }
}
