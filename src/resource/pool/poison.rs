//! Keeps what a panic has left half changed from being used again.

use std::sync::atomic::{AtomicU8, Ordering::Relaxed};
use std::thread::panicking;

const SOUND: u8 = 0;
/// The lock was taken by a destructor that an earlier panic is running, which proves nothing.
const LOCKED_IN_PANIC: u8 = 1;
const POISONED: u8 = 2;

/// It stands beside a lock, and is read and written under it.
#[derive(Default)]
pub struct Poison(AtomicU8);

impl Poison {
    /// If it is set, this unwinds to the C boundary, which reports `WEIR_ERROR_INTERNAL`.
    #[inline(always)]
    pub fn check(&self) {
        #[cold]
        fn refuse() -> ! {
            std::panic::resume_unwind(Box::new("an earlier fault has left this pool unusable"))
        }
        if self.0.load(Relaxed) == POISONED {
            refuse();
        }
    }

    pub fn set(&self) {
        self.0.store(POISONED, Relaxed);
    }

    #[inline(always)]
    pub fn after_locking(&self) {
        self.check();
        if panicking() {
            self.0.store(LOCKED_IN_PANIC, Relaxed);
        }
    }

    #[inline(always)]
    pub fn before_unlocking(&self) {
        if panicking() {
            let was_excused = self.0.load(Relaxed) == LOCKED_IN_PANIC;
            self.0.store(if was_excused { SOUND } else { POISONED }, Relaxed);
        }
    }
}
