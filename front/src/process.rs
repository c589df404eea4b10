//! Whether this process is served, and its standard error.

use std::io::Write;
use std::sync::atomic::{AtomicU8, Ordering::Relaxed};
use std::sync::{Mutex, MutexGuard, Once, PoisonError};

const UNDECIDED: u8 = 0;
const SERVED: u8 = 1;
const LEFT_ALONE: u8 = 2;

static STANDING: AtomicU8 = AtomicU8::new(UNDECIDED);

#[inline(always)]
pub fn is_served() -> bool {
    match STANDING.load(Relaxed) {
        UNDECIDED => decide(),
        standing => standing == SERVED,
    }
}

/// compute-sanitizer must see each allocation itself to know its bounds.
#[cold]
fn decide() -> bool {
    let is_sanitized =
        std::env::vars_os().any(|(name, _)| name.as_encoded_bytes().starts_with(b"NV_SANITIZER_"));
    STANDING.store(if is_sanitized { LEFT_ALONE } else { SERVED }, Relaxed);
    !is_sanitized
}

/// Whether anything may have been served in this very process.
pub fn has_been_served() -> bool {
    STANDING.load(Relaxed) == SERVED
}

/// Call once CUDA is in use. A child forked after that has no CUDA, and may find any lock held.
pub fn leave_forks_alone() {
    extern "C" fn in_child() {
        STANDING.store(LEFT_ALONE, Relaxed);
    }
    static WATCHING: Once = Once::new();
    // SAFETY: the handler is a plain function of a library that is never unloaded.
    WATCHING.call_once(|| _ = unsafe { libc::pthread_atfork(None, None, Some(in_child)) });
}

/// One write, so that the lines of several processes stay apart.
pub fn say(text: &str) {
    let lines: String = text.lines().map(|line| format!("weir run: {line}\n")).collect();
    let _ = std::io::stderr().write_all(lines.as_bytes());
}

/// A panic here ends the process, so no lock is ever found poisoned.
#[inline]
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
