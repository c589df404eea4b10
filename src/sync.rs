//! The locks, atomics and threads that the pool uses, named in one place so that
//! `tests/interleavings` can put a scheduler's in their stead.

use atomic::{AtomicU64, Ordering};
use std::cell::Cell;

pub use parking_lot::{Mutex, MutexGuard, ReentrantMutex};
pub use std::{sync::atomic, thread};

/// For sections of a few dozen instructions. Unlocking is a plain store, which halves the
/// uncontended cost of a sleeping lock; a waiter yields its core.
pub type SpinLock<T> = spin::mutex::SpinMutex<T, spin::relax::Yield>;
pub type SpinGuard<'a, T> = spin::mutex::SpinMutexGuard<'a, T>;

/// A number that no other thread has had. The system's thread ids are recycled.
pub fn this_thread() -> u64 {
    static NEXT: AtomicU64 = AtomicU64::new(1);
    thread_local!(static NUMBER: Cell<u64> = const { Cell::new(0) });
    if NUMBER.get() == 0 {
        NUMBER.set(NEXT.fetch_add(1, Ordering::Relaxed));
    }
    NUMBER.get()
}

pub use parking_lot::Condvar;
pub use std::{thread::JoinHandle, thread_local};
