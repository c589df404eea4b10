//! Whether the driver may still be called: not in a forked child, and not once exit has begun.

use crate::error::{Error, Result};
use parking_lot::RwLock;
use std::sync::atomic::{AtomicBool, AtomicU8, Ordering};
use std::time::Duration;

const RUNNING: u8 = 0;
const EXITING: u8 = 1;
const FORKED: u8 = 2;

static PHASE: AtomicU8 = AtomicU8::new(RUNNING);
static STARTED: AtomicBool = AtomicBool::new(false);
/// Read-locked while a thread of Weir's is in the driver, so that exit can wait for it.
static BACKGROUND: RwLock<()> = RwLock::new(());

/// Call after `cuInit`: exit handlers run in reverse, so this one precedes the driver's teardown.
pub(super) fn watch() {
    extern "C" fn on_exit() {
        if PHASE.compare_exchange(RUNNING, EXITING, Ordering::SeqCst, Ordering::SeqCst).is_ok() {
            drop(BACKGROUND.try_write_for(Duration::from_secs(2)));
        }
    }
    extern "C" fn in_child() {
        PHASE.store(FORKED, Ordering::SeqCst);
    }
    // SAFETY: both handlers are plain functions of a library that is never unloaded.
    unsafe {
        libc::atexit(on_exit);
        libc::pthread_atfork(None, None, Some(in_child));
    }
    STARTED.store(true, Ordering::SeqCst);
}

/// Whether Weir has loaded the driver, so that a child forked now would be refused everything.
pub(crate) fn has_started() -> bool {
    STARTED.load(Ordering::SeqCst)
}

#[inline(always)]
pub fn is_running() -> bool {
    PHASE.load(Ordering::Relaxed) == RUNNING
}

/// True in a child forked after the driver was loaded. Any inherited lock may be held for ever.
#[inline(always)]
pub fn is_forked() -> bool {
    PHASE.load(Ordering::Relaxed) == FORKED
}

#[inline(always)]
pub fn check() -> Result<()> {
    if is_running() { Ok(()) } else { Err(ended()) }
}

#[cold]
pub fn ended() -> Error {
    Error::InvalidState(match is_forked() {
        true => "CUDA cannot be used in a child forked after CUDA started; spawn it instead".into(),
        false => "the process is exiting, so CUDA is no longer available".into(),
    })
}

/// Runs a background thread's work while exit waits, or gives `None` once exit has begun.
pub fn in_background<T>(work: impl FnOnce() -> T) -> Option<T> {
    let _inside = BACKGROUND.try_read_recursive()?;
    is_running().then(work)
}
