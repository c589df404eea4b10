//! Keeps what a panic has left half changed from being used again.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread::panicking;

/// It stands beside a lock, and is read and written under it.
#[derive(Default)]
pub struct Poison(AtomicBool);

/// Sets the poison if a panic begins while it lives.
pub struct Watchful<'a> {
    poison: &'a Poison,
    was_panicking: bool,
}

impl Poison {
    /// Unwinds to the C boundary, which reports `WEIR_ERROR_INTERNAL`, if the poison is set.
    #[inline(always)]
    pub fn watch(&self) -> Watchful<'_> {
        self.check();
        Watchful { poison: self, was_panicking: panicking() }
    }

    #[inline(always)]
    pub fn check(&self) {
        #[cold]
        fn refuse() -> ! {
            std::panic::resume_unwind(Box::new("an earlier fault has left this pool unusable"))
        }
        if self.0.load(Relaxed) {
            refuse();
        }
    }
}

impl Drop for Watchful<'_> {
    #[inline(always)]
    fn drop(&mut self) {
        if panicking() && !self.was_panicking {
            self.poison.0.store(true, Relaxed);
        }
    }
}
