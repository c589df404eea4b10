//! Background tasks, which give memory back after the call that freed it has returned.
//!
//! One thread polls them. It starts with the first and ends with the last.

use crate::driver::{life, process, reset};
use crate::sync::{Mutex, this_thread, thread};
use rustc_hash::FxHashSet;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize};
use std::time::{Duration, Instant};

const FIRST_PAUSE: Duration = Duration::from_millis(2);
const LONGEST_PAUSE: Duration = Duration::from_millis(64);
/// How long a fork waits for the thread, which may be in a user's function that is waiting for
/// whoever forks.
const FORK_PATIENCE: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Effort {
    /// Only ask what has completed.
    Poll,
    /// Also use a context fence. The background thread never does, since it could break a capture.
    Force,
    /// As `Poll`, but blocks that came straight from the system get a context fence and are waited for.
    Drain,
}

/// Gives true when it is done. It may run again after that, and on several threads at once.
type Task = Arc<dyn Fn(Effort) -> bool + Send + Sync>;

struct State {
    tasks: Vec<Task>,
    added: bool,
}

static STATE: Mutex<State> = Mutex::new(State { tasks: Vec::new(), added: false });

/// Whether the thread exists. Except by a fork, it is changed with `STATE` locked.
static RUNNING: AtomicBool = AtomicBool::new(false);
/// Whether there may be tasks and no thread, because of a fork or a failure to start one.
static STRANDED: AtomicBool = AtomicBool::new(false);
/// The background thread's number, or 0.
static WORKER: AtomicU64 = AtomicU64::new(0);
/// The threads in a round, outside which they hold no lock. One that is ending can overlap the next.
static IN_ROUND: AtomicUsize = AtomicUsize::new(0);
/// The forks under way. No round begins during one.
static FORKS: AtomicUsize = AtomicUsize::new(0);

pub fn add(task: impl Fn(Effort) -> bool + Send + Sync + 'static) {
    watch_forks();
    let mut state = STATE.lock();
    state.tasks.push(Arc::new(task));
    state.added = true;
    start(&state);
}

/// Starts the thread for the tasks that a forked child has inherited. Otherwise it costs one load.
#[inline(always)]
pub(crate) fn resume() {
    #[cold]
    fn restart() {
        start(&STATE.lock());
    }
    if STRANDED.load(Relaxed) {
        restart();
    }
}

fn start(state: &State) {
    let mut stranded = false;
    if !state.tasks.is_empty() && !RUNNING.load(Relaxed) {
        stranded = thread::Builder::new().name("weir-janitor".into()).spawn(work).is_err();
        RUNNING.store(!stranded, Relaxed);
    }
    STRANDED.store(stranded, Relaxed);
}

/// Runs every task once, on this thread, and says if any is done. One that panics counts as done.
/// No lock of Weir's may be held.
pub fn run(effort: Effort) -> bool {
    let _no_reset = reset::postpone();
    let tasks = STATE.lock().tasks.clone();
    let identity = |task: &Task| Arc::as_ptr(task).cast::<()>();
    let is_done = |task: &&Task| catch_unwind(AssertUnwindSafe(|| task(effort))).unwrap_or(true);
    let done: FxHashSet<_> = tasks.iter().filter(is_done).map(identity).collect();
    if !done.is_empty() {
        STATE.lock().tasks.retain(|task| !done.contains(&identity(task)));
    }
    // What a finished task owns is destroyed here, outside the lock.
    for task in tasks {
        let _ = catch_unwind(AssertUnwindSafe(|| drop(task)));
    }
    !done.is_empty()
}

/// A task can release a pool or call a user's function, so it can reach any of Weir's code.
pub fn is_this_thread() -> bool {
    WORKER.load(Relaxed) == this_thread()
}

fn work() {
    WORKER.store(this_thread(), Relaxed);
    let mut pause = Some(FIRST_PAUSE);
    while let Some(length) = pause {
        thread::sleep(length);
        IN_ROUND.fetch_add(1, SeqCst);
        if FORKS.load(SeqCst) == 0 {
            pause = round(length);
        }
        IN_ROUND.fetch_sub(1, SeqCst);
    }
}

/// Polls the tasks, and gives the next pause unless the thread is to end.
fn round(last_pause: Duration) -> Option<Duration> {
    let exiting = life::in_background(|| run(Effort::Poll)).is_none();
    let mut state = STATE.lock();
    let added = std::mem::take(&mut state.added);
    let idle = state.tasks.is_empty();
    if idle {
        WORKER.store(0, Relaxed);
        RUNNING.store(false, Relaxed);
    }
    drop(state);
    (!idle && !exiting).then(|| if added { FIRST_PAUSE } else { LONGEST_PAUSE.min(last_pause * 2) })
}

/// Makes each fork wait for the end of a round, and tells the child that it has no thread.
fn watch_forks() {
    extern "C" fn before() {
        FORKS.fetch_add(1, SeqCst);
        // With CUDA in use the child takes none of Weir's locks.
        if life::has_started() || is_this_thread() {
            return;
        }
        let start = Instant::now();
        while IN_ROUND.load(SeqCst) > 0 && start.elapsed() < FORK_PATIENCE {
            std::thread::sleep(Duration::from_micros(100));
        }
    }
    extern "C" fn in_parent() {
        FORKS.fetch_sub(1, SeqCst);
    }
    extern "C" fn in_child() {
        FORKS.store(0, SeqCst);
        if !is_this_thread() {
            IN_ROUND.store(0, SeqCst);
            WORKER.store(0, Relaxed);
            RUNNING.store(false, Relaxed);
            STRANDED.store(!life::has_started(), Relaxed);
        }
    }
    static WATCHING: AtomicBool = AtomicBool::new(false);
    if !WATCHING.swap(true, Relaxed) {
        process::at_fork(before, in_parent, in_child);
    }
}

#[cfg(test)]
mod tests;
