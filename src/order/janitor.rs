//! Gives memory back after the call that freed it has returned.
//!
//! One thread polls the chores. It starts with the first and ends with the last.

use crate::driver::life;
use crate::sync::{Mutex, this_thread, thread};
use rustc_hash::FxHashSet;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

const FIRST_PAUSE: Duration = Duration::from_millis(2);
const LONGEST_PAUSE: Duration = Duration::from_millis(64);

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Effort {
    /// Only ask what has completed.
    Poll,
    /// Also apply the last resort. The background thread never does, since it could break a capture.
    Force,
    /// As `Poll`, but blocks that came straight from the system get the last resort and are waited for.
    Drain,
}

/// Gives true when it is done. It may run again after that, and on several threads at once.
type Chore = Arc<dyn Fn(Effort) -> bool + Send + Sync>;

struct State {
    chores: Vec<Chore>,
    running: bool,
    added: bool,
}

static STATE: Mutex<State> = Mutex::new(State { chores: Vec::new(), running: false, added: false });

/// The background thread's number while it runs chores, and otherwise 0.
static WORKER: AtomicU64 = AtomicU64::new(0);

pub fn add(chore: impl Fn(Effort) -> bool + Send + Sync + 'static) {
    let mut state = STATE.lock();
    state.chores.push(Arc::new(chore));
    state.added = true;
    if !state.running {
        // Without a thread the chore waits for the next `run` or `add`.
        state.running = thread::Builder::new().name("weir-janitor".into()).spawn(work).is_ok();
    }
}

/// Runs every chore once, on this thread, and says if any is done. No lock of Weir's may be held.
pub fn run(effort: Effort) -> bool {
    let mut chores = STATE.lock().chores.clone();
    chores.retain(|chore| chore(effort));
    let identity = |chore: &Chore| Arc::as_ptr(chore).cast::<()>();
    let done: FxHashSet<_> = chores.iter().map(identity).collect();
    if !done.is_empty() {
        STATE.lock().chores.retain(|chore| !done.contains(&identity(chore)));
    }
    !done.is_empty()
}

/// A chore can release a pool or call a user's function, so it can reach any of Weir's code.
pub fn is_this_thread() -> bool {
    WORKER.load(Relaxed) == this_thread()
}

fn work() {
    WORKER.store(this_thread(), Relaxed);
    let mut pause = FIRST_PAUSE;
    loop {
        thread::sleep(pause);
        if life::in_background(|| run(Effort::Poll)).is_none() {
            return;
        }
        let mut state = STATE.lock();
        if state.chores.is_empty() {
            WORKER.store(0, Relaxed);
            state.running = false;
            return;
        }
        pause = if std::mem::take(&mut state.added) {
            FIRST_PAUSE
        } else {
            LONGEST_PAUSE.min(pause * 2)
        };
    }
}
