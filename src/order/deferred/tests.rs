//! A deferred free against other threads. Each test has a process, and so the tasks, to itself.

use super::*;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use weir_kit::{eventually, isolated};

static BEGUN: AtomicUsize = AtomicUsize::new(0);
static ENDED: AtomicUsize = AtomicUsize::new(0);

/// Returns once the background thread is inside the free.
fn begin(destination: Destination, mut free: impl FnMut() -> bool + Send + 'static) {
    free_later(Gate::default(), Vec::new(), destination, move || {
        BEGUN.fetch_add(1, SeqCst);
        let settled = free();
        ENDED.fetch_add(1, SeqCst);
        settled
    });
    eventually("the free began", || BEGUN.load(SeqCst) > 0);
}

#[test]
fn a_free_that_needs_a_lock_of_the_thread_that_is_short_does_not_deadlock() {
    isolated(&[], || {
        static USERS_LOCK: Mutex<()> = Mutex::new(());
        let held = USERS_LOCK.lock();
        begin(Destination::Foreign, || {
            drop(USERS_LOCK.lock());
            true
        });
        assert!(!janitor::run(Effort::Force));
        drop(held);
        eventually("the free ended", || ENDED.load(SeqCst) == 1);
        assert_eq!(BEGUN.load(SeqCst), 1);
    });
}

#[test]
fn a_thread_that_is_short_gets_what_another_has_begun_to_free() {
    isolated(&[], || {
        static SHORT: AtomicUsize = AtomicUsize::new(0);
        // It runs just before the free's task, on the thread that is short.
        janitor::add(|effort| SHORT.fetch_add((effort == Effort::Drain).into(), SeqCst) > 0);
        begin(Destination::System, || {
            eventually("a thread ran short", || SHORT.load(SeqCst) > 0);
            thread::sleep(50 * PAUSE);
            true
        });
        assert!(janitor::run(Effort::Drain));
        assert_eq!((BEGUN.load(SeqCst), ENDED.load(SeqCst)), (1, 1));
    });
}

#[test]
fn a_free_may_run_the_tasks_itself_and_is_repeated_until_it_is_settled() {
    isolated(&[], || {
        begin(Destination::System, || !janitor::run(Effort::Force) && BEGUN.load(SeqCst) == 3);
        eventually("the third try ended", || ENDED.load(SeqCst) == 3);
        janitor::run(Effort::Force);
        assert_eq!(BEGUN.load(SeqCst), 3);
    });
}

#[test]
fn a_thread_that_is_short_waits_for_a_users_free_and_never_makes_it() {
    isolated(&[], || {
        free_later(Gate::default(), Vec::new(), Destination::Foreign, || {
            ENDED.fetch_add(janitor::is_this_thread().into(), SeqCst);
            true
        });
        janitor::run(Effort::Force);
        assert_eq!(ENDED.load(SeqCst), 1);
    });
}
