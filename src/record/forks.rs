//! Keeps forks and stack walks apart. A child would otherwise inherit the locks that a walk takes,
//! the loader's among them, with nobody to release them.
//!
//! Neither side waits for good. The program's own fork handler may want a lock under which another
//! thread allocates, and a signal handler may fork in the middle of a walk.

use crate::driver::process;
use std::sync::Once;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::time::{Duration, Instant};

const FORKS_PATIENCE: Duration = Duration::from_secs(5);
const WALKS_PATIENCE: Duration = Duration::from_millis(500);

static GENERATION: AtomicUsize = AtomicUsize::new(0);
static FORKING: AtomicUsize = AtomicUsize::new(0);
static WALKING: AtomicUsize = AtomicUsize::new(0);
/// The fork in progress has outlasted one thread's patience, so no other waits for it.
static IS_OVERDUE: AtomicBool = AtomicBool::new(false);

/// A number that is different in each forked child. Call it before the first walk.
#[inline]
pub fn generation() -> usize {
    extern "C" fn before() {
        IS_OVERDUE.store(false, Relaxed);
        FORKING.fetch_add(1, SeqCst);
        wait_for_none(&WALKING, FORKS_PATIENCE);
    }
    extern "C" fn in_parent() {
        FORKING.fetch_sub(1, SeqCst);
    }
    extern "C" fn in_child() {
        GENERATION.fetch_add(1, Relaxed);
        FORKING.store(0, SeqCst);
        WALKING.store(0, SeqCst);
    }
    static WATCHING: Once = Once::new();
    WATCHING.call_once(|| process::at_fork(before, in_parent, in_child));
    GENERATION.load(Relaxed)
}

/// While this lives, a fork waits.
pub struct Walk(());

impl Walk {
    /// `None` if a fork is in progress and does not end.
    #[inline]
    pub fn begin() -> Option<Self> {
        loop {
            WALKING.fetch_add(1, SeqCst);
            let walk = Self(());
            if FORKING.load(SeqCst) == 0 {
                return Some(walk);
            }
            drop(walk);
            if IS_OVERDUE.load(Relaxed) || !wait_for_none(&FORKING, WALKS_PATIENCE) {
                IS_OVERDUE.store(true, Relaxed);
                return None;
            }
        }
    }
}

impl Drop for Walk {
    fn drop(&mut self) {
        WALKING.fetch_sub(1, SeqCst);
    }
}

#[cold]
fn wait_for_none(count: &AtomicUsize, patience: Duration) -> bool {
    let start = Instant::now();
    while count.load(SeqCst) > 0 {
        if start.elapsed() > patience {
            return false;
        }
        std::thread::sleep(Duration::from_micros(100));
    }
    true
}
