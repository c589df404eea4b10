//! The process's pools, as resources that find the card full see them.

use crate::driver::{Device, Relaxed};
use crate::error::Result;
use crate::sync::Mutex;
use std::any::Any;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, Weak};

/// Others can take what a neighbour gives back, so a request asks again, but not for ever.
const MOST_ROUNDS: usize = 8;

pub(crate) trait Neighbour: Any + Send + Sync {
    /// Gives idle memory of this device back to the driver, `bytes` of it if there is that much,
    /// and says how much went. It must not use a context fence.
    fn give_way(&self, device: Device, bytes: usize) -> usize;
}

/// Oldest first.
static JOINED: Mutex<Vec<Weak<dyn Neighbour>>> = Mutex::new(Vec::new());

pub(crate) fn join(neighbour: Weak<dyn Neighbour>) {
    let mut joined = JOINED.lock();
    joined.retain(|known| known.strong_count() > 0);
    joined.push(neighbour);
}

/// The newest first. The caller may hold no lock of Weir's, since it may be left with the last owner.
pub(crate) fn all() -> impl Iterator<Item = Arc<dyn Neighbour>> {
    let joined = JOINED.lock().clone();
    joined.into_iter().rev().filter_map(|neighbour| neighbour.upgrade())
}

/// Has the neighbours give back this many bytes, and says how many went.
pub(crate) fn make_room(device: Device, bytes: usize) -> usize {
    ask_in_turn(all(), device, bytes, |next, bytes| next.give_way(device, bytes))
}

/// Stops once the card has `bytes` more, since what one gives may only reach an older one below it.
/// A neighbour that a panic has damaged gives nothing.
pub(crate) fn ask_in_turn<T>(
    neighbours: impl Iterator<Item = T>,
    device: Device,
    bytes: usize,
    ask: impl Fn(T, usize) -> usize,
) -> usize {
    let free = || device.free_memory().unwrap_or(0);
    let (mut given, mut lacking, mut wanted) = (0, bytes, None);
    for next in neighbours {
        let wanted = *wanted.get_or_insert_with(|| free().saturating_add(bytes));
        if lacking > 0
            && let Ok(more @ 1..) = catch_unwind(AssertUnwindSafe(|| ask(next, lacking)))
        {
            (given, lacking) = (given + more, wanted.saturating_sub(free()));
        }
    }
    given
}

/// Repeats an allocation that found the card full, for as long as neighbours make room for it.
/// `None` if it still does not fit.
#[cold]
pub(super) fn retry_with_room<T>(
    device: Device,
    bytes: usize,
    attempt: impl Fn() -> Result<T>,
) -> Result<Option<T>> {
    let _relaxed = Relaxed::enter()?;
    if bytes > device.total_memory()? {
        return Ok(None);
    }
    for _ in 0..MOST_ROUNDS {
        let given = make_room(device, bytes);
        // With nothing given it may fit all the same: another thread may have asked just before.
        match attempt() {
            Err(error) if error.is_out_of_memory() && given > 0 => {}
            Err(error) if error.is_out_of_memory() => break,
            result => return result.map(Some),
        }
    }
    Ok(None)
}

#[cfg(test)]
mod tests;
