//! The locks that the library uses, named in one place.

pub use parking_lot::{Mutex, MutexGuard, ReentrantMutex};

/// For sections of a few dozen instructions. Unlocking is a plain store, which halves the
/// uncontended cost of a sleeping lock; a waiter yields its core.
pub type SpinLock<T> = spin::mutex::SpinMutex<T, spin::relax::Yield>;
pub type SpinGuard<'a, T> = spin::mutex::SpinMutexGuard<'a, T>;
