//! Whether this thread is running a user's code on behalf of a BufferResource.
//!
//! Such code may hold a lock that another thread needs inside its own call to the device resource
//! or to a spill function. So no thread waits without end for another that is in one of those.

use crate::sync::thread_local;
use std::cell::Cell;
use std::time::Duration;

const SPILL_FUNCTION: usize = 0;
const RESOURCE: usize = 1;
const WORKER: usize = 2;

thread_local!(static DEPTHS: [Cell<u32>; 3] = const { [Cell::new(0), Cell::new(0), Cell::new(0)] });

/// Marks the thread until it is dropped.
pub struct Inside(usize);

impl Inside {
    #[inline]
    fn enter(kind: usize) -> Self {
        DEPTHS.with(|depths| depths[kind].set(depths[kind].get() + 1));
        Self(kind)
    }

    pub fn spill_function() -> Self {
        Self::enter(SPILL_FUNCTION)
    }

    /// Whatever one of Weir's threads runs may drop the last owner, which must not then wait for it.
    pub fn worker() -> Self {
        Self::enter(WORKER)
    }

    #[inline]
    pub fn resource() -> Self {
        Self::enter(RESOURCE)
    }
}

impl Drop for Inside {
    #[inline]
    fn drop(&mut self) {
        DEPTHS.with(|depths| depths[self.0].set(depths[self.0].get() - 1));
    }
}

fn is_inside(kinds: &[usize]) -> bool {
    DEPTHS.with(|depths| kinds.iter().any(|&kind| depths[kind].get() > 0))
}

/// A spill function never waits for another, which may be waiting for it.
pub fn may_wait_for_functions() -> bool {
    !is_inside(&[SPILL_FUNCTION, WORKER])
}

pub fn may_wait_for_workers() -> bool {
    !is_inside(&[SPILL_FUNCTION, RESOURCE, WORKER])
}

/// How long to wait for another thread that may be in a user's code. A caller that is no known
/// callback can still hold that code's lock, having called the resource directly.
pub fn patience() -> Duration {
    Duration::from_millis(if is_inside(&[SPILL_FUNCTION, RESOURCE]) { 2 } else { 1000 })
}
