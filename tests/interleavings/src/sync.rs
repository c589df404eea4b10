//! `src/sync.rs` for shuttle. A lock keeps no scheduler state, so statics work across executions,
//! and a deadlock shows as an execution that never ends.

use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::Duration;

pub use parking_lot::ReentrantMutex;
pub use shuttle::sync::atomic;

pub mod thread {
    pub use shuttle::thread::Builder;

    /// Weir sleeps only to let others make progress.
    pub fn sleep(_: std::time::Duration) {
        shuttle::thread::yield_now();
    }
}

pub type Mutex<T> = lock_api::Mutex<Scheduled, T>;
pub type MutexGuard<'a, T> = lock_api::MutexGuard<'a, Scheduled, T>;
pub type SpinLock<T> = Mutex<T>;
pub type SpinGuard<'a, T> = MutexGuard<'a, T>;

pub struct Scheduled(AtomicBool);

// SAFETY: only the caller that changes the flag from false to true has the lock.
unsafe impl lock_api::RawMutex for Scheduled {
    const INIT: Self = Self(AtomicBool::new(false));
    type GuardMarker = lock_api::GuardSend;

    fn lock(&self) {
        while !self.try_lock() {
            shuttle::thread::yield_now();
        }
    }

    fn try_lock(&self) -> bool {
        // Shuttle's sleep takes no time: it is a point at which another thread may run.
        shuttle::thread::sleep(Duration::ZERO);
        !self.0.swap(true, SeqCst)
    }

    unsafe fn unlock(&self) {
        self.0.store(false, SeqCst);
    }
}

// SAFETY: these are `try_lock`.
unsafe impl lock_api::RawMutexTimed for Scheduled {
    type Duration = Duration;
    type Instant = std::time::Instant;

    fn try_lock_for(&self, _: Duration) -> bool {
        lock_api::RawMutex::try_lock(self)
    }

    fn try_lock_until(&self, _: Self::Instant) -> bool {
        lock_api::RawMutex::try_lock(self)
    }
}

pub fn this_thread() -> u64 {
    usize::from(shuttle::thread::current().id()) as u64 + 1
}

pub use shuttle::{thread::JoinHandle, thread_local};

/// A waiter that is never notified yields for ever, so a lost wake-up shows as a deadlock does.
/// A timeout passes at once, unless it is too long to be meant as one.
#[derive(Default)]
pub struct Condvar(std::sync::atomic::AtomicU64);

impl Condvar {
    pub fn notify_all(&self) -> usize {
        self.0.fetch_add(1, SeqCst);
        0
    }

    pub fn wait<T>(&self, guard: &mut MutexGuard<'_, T>) {
        let seen = self.0.load(SeqCst);
        MutexGuard::unlocked(guard, || {
            while self.0.load(SeqCst) == seen {
                shuttle::thread::yield_now();
            }
        });
    }

    pub fn wait_for<T>(&self, guard: &mut MutexGuard<'_, T>, _: Duration) {
        MutexGuard::unlocked(guard, shuttle::thread::yield_now);
    }

    pub fn wait_while<T>(&self, guard: &mut MutexGuard<'_, T>, holds: impl Fn(&mut T) -> bool) {
        while holds(guard) {
            self.wait(guard);
        }
    }

    pub fn wait_while_for<T>(
        &self,
        guard: &mut MutexGuard<'_, T>,
        holds: impl Fn(&mut T) -> bool,
        timeout: Duration,
    ) {
        if timeout == Duration::MAX {
            self.wait_while(guard, holds);
        } else if holds(guard) {
            self.wait_for(guard, timeout);
        }
    }
}
