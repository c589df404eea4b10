//! The locks, atomics and threads that the pool uses, named in one place so that
//! `tests/interleavings` can put a scheduler's in their stead.

use atomic::{AtomicU64, Ordering};
use parking_lot::lock_api;
use std::cell::Cell;
use std::ops::{Deref, DerefMut};
use std::time::Duration;

pub use parking_lot::{Mutex, MutexGuard, ReentrantMutex};
pub use std::{sync::atomic, thread};

/// For short sections that make no driver call. Unlocking is a plain store, which halves the
/// uncontended cost of a sleeping lock.
pub struct SpinLock<T>(lock_api::Mutex<Flag, T>);

pub struct SpinGuard<'a, T>(lock_api::MutexGuard<'a, Flag, T>);

type Flag = spin::mutex::SpinMutex<()>;

thread_local!(static SPIN_LOCKS_HELD: Cell<usize> = const { Cell::new(0) });

/// Known only in debug builds.
#[inline(always)]
pub fn holds_spin_lock() -> bool {
    cfg!(debug_assertions) && SPIN_LOCKS_HELD.get() > 0
}

impl<T> SpinLock<T> {
    pub const fn new(value: T) -> Self {
        Self(lock_api::Mutex::new(value))
    }

    #[inline(always)]
    pub fn try_lock(&self) -> Option<SpinGuard<'_, T>> {
        let guard = self.0.try_lock()?;
        if cfg!(debug_assertions) {
            SPIN_LOCKS_HELD.set(SPIN_LOCKS_HELD.get() + 1);
        }
        Some(SpinGuard(guard))
    }

    #[inline(always)]
    pub fn lock(&self) -> SpinGuard<'_, T> {
        self.try_lock().unwrap_or_else(|| self.wait())
    }

    /// A holder that takes long has probably lost its core. Waiters that only yielded would stay
    /// ahead of it in the scheduler's queue, so they sleep.
    #[cold]
    fn wait(&self) -> SpinGuard<'_, T> {
        const SPINS: u32 = 1024;
        const LONGEST_SLEEP_US: u32 = 500;
        let mut round = 0_u32;
        loop {
            if !self.0.is_locked()
                && let Some(guard) = self.try_lock()
            {
                return guard;
            }
            round = round.saturating_add(1);
            match round.checked_sub(SPINS) {
                None => std::hint::spin_loop(),
                Some(naps) => thread::sleep(Duration::from_micros(
                    naps.saturating_mul(20).clamp(1, LONGEST_SLEEP_US).into(),
                )),
            }
        }
    }
}

impl<T> Deref for SpinGuard<'_, T> {
    type Target = T;

    #[inline(always)]
    fn deref(&self) -> &T {
        &self.0
    }
}

impl<T> DerefMut for SpinGuard<'_, T> {
    #[inline(always)]
    fn deref_mut(&mut self) -> &mut T {
        &mut self.0
    }
}

impl<T> Drop for SpinGuard<'_, T> {
    #[inline(always)]
    fn drop(&mut self) {
        if cfg!(debug_assertions) {
            SPIN_LOCKS_HELD.set(SPIN_LOCKS_HELD.get() - 1);
        }
    }
}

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
