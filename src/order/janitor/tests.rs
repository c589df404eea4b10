//! The background thread across panics and forks, in a process that does not use CUDA.
#![allow(unsafe_code)]

use super::*;
use weir_kit::{eventually, isolated};

/// Forks, and says whether `body` returned in the child.
fn passes_in_a_child(body: impl FnOnce()) -> bool {
    // SAFETY: the child runs only `body` and then ends; the status goes to a local.
    unsafe {
        let (child, mut status) = (libc::fork(), -1);
        if child == 0 {
            libc::alarm(20);
            libc::_exit(catch_unwind(AssertUnwindSafe(body)).is_err().into());
        }
        libc::waitpid(child, &mut status, 0) == child && status == 0
    }
}

/// Adds a task that is done at once, and waits until the thread has run it.
fn see_a_task_run() {
    let owned = Arc::new(());
    let kept = Arc::downgrade(&owned);
    add(move |_| Arc::strong_count(&owned) > 0);
    eventually("a new task ran", || kept.strong_count() == 0);
}

#[test]
fn a_task_that_panics_is_dropped_and_the_others_go_on() {
    struct Bomb;
    impl Drop for Bomb {
        fn drop(&mut self) {
            panic!("in a destructor");
        }
    }
    isolated(&[], || {
        static RUNS: AtomicUsize = AtomicUsize::new(0);
        let bomb = Bomb;
        add(move |_| {
            let _owned = &bomb;
            panic!("in run {}", RUNS.fetch_add(1, SeqCst))
        });
        see_a_task_run();
        see_a_task_run();
        assert_eq!(RUNS.load(SeqCst), 1);
    });
}

#[test]
fn a_forked_child_runs_new_tasks_and_inherited_ones() {
    isolated(&[], || {
        static RAN_IN_CHILD: AtomicBool = AtomicBool::new(false);
        let parent = std::process::id();
        add(move |_| RAN_IN_CHILD.swap(std::process::id() != parent, SeqCst));
        assert!(passes_in_a_child(see_a_task_run));
        assert!(passes_in_a_child(|| {
            resume();
            eventually("the inherited task ran", || RAN_IN_CHILD.load(SeqCst));
        }));
        see_a_task_run();
    });
}

#[test]
fn a_fork_leaves_no_lock_held_by_a_task() {
    isolated(&[], || {
        static LOCK: Mutex<()> = Mutex::new(());
        add(|_| {
            let _held = LOCK.lock();
            eventually("a fork began", || FORKS.load(SeqCst) > 0);
            thread::sleep(FIRST_PAUSE);
            true
        });
        eventually("the task took its lock", || LOCK.is_locked());
        assert!(passes_in_a_child(|| assert!(!LOCK.is_locked())));
    });
}

#[test]
fn a_fork_goes_ahead_when_a_task_is_waiting_for_the_thread_that_forks() {
    isolated(&[], || {
        static USERS_LOCK: std::sync::Mutex<()> = std::sync::Mutex::new(());
        static BEGUN: AtomicBool = AtomicBool::new(false);
        let _held = USERS_LOCK.lock().unwrap();
        add(|_| BEGUN.swap(true, SeqCst) || USERS_LOCK.lock().is_ok());
        eventually("the task began", || BEGUN.load(SeqCst));
        assert!(passes_in_a_child(see_a_task_run));
    });
}
