//! File descriptors that a forked child closes. Its copy of a socket would keep a dead process's
//! connections alive, and its copy of a page's descriptor would keep the page on the card.

use super::process;
use parking_lot::Mutex;
use std::collections::BTreeSet;
use std::io;
use std::os::fd::RawFd;
use std::sync::Once;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Instant;

/// Locked during a fork, and while a descriptor is made or closed.
static OPEN: Mutex<BTreeSet<RawFd>> = Mutex::new(BTreeSet::new());
/// Set in a forked child, where `OPEN` stays locked.
static INHERITED: AtomicBool = AtomicBool::new(false);

pub struct Descriptor(RawFd);

impl Descriptor {
    /// Takes over the new descriptors that `make` gives. It must not block, since forks wait for it.
    pub(super) fn several<E>(make: impl FnOnce() -> Result<Vec<RawFd>, E>) -> Result<Vec<Self>, E> {
        watch_forks();
        let mut open = OPEN.lock();
        let made = make()?;
        open.extend(&made);
        Ok(made.into_iter().map(Self).collect())
    }

    /// As [`Self::several`], for one.
    pub(super) fn new<E>(make: impl FnOnce() -> Result<RawFd, E>) -> Result<Self, E> {
        Ok(Self::several(|| make().map(|made| vec![made]))?.remove(0))
    }

    pub(super) fn raw(&self) -> RawFd {
        self.0
    }

    /// Waits for one of these poll events, an error or a hang-up, and says whether it came in time.
    pub(super) fn wait(&self, events: i16, until: Option<Instant>) -> io::Result<bool> {
        loop {
            let left = until.map(|until| until.saturating_duration_since(Instant::now()));
            let timeout = left.map_or(-1, |left| left.as_millis().try_into().unwrap_or(i32::MAX));
            let mut wanted = libc::pollfd { fd: self.0, events, revents: 0 };
            // SAFETY: the array is one local.
            match checked(unsafe { libc::poll(&mut wanted, 1, timeout) }) {
                Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                ready => return Ok(ready? > 0),
            }
        }
    }
}

impl Drop for Descriptor {
    fn drop(&mut self) {
        let mut open = OPEN.lock();
        open.remove(&self.0);
        // SAFETY: this object owns the descriptor.
        unsafe { libc::close(self.0) };
    }
}

/// The result of a system call that gives a negative number for a failure.
pub(super) fn checked<T: Default + PartialOrd>(result: T) -> io::Result<T> {
    if result < T::default() { Err(io::Error::last_os_error()) } else { Ok(result) }
}

fn watch_forks() {
    extern "C" fn before() {
        if !INHERITED.load(Relaxed) {
            std::mem::forget(OPEN.lock());
        }
    }
    extern "C" fn in_parent() {
        if !INHERITED.load(Relaxed) {
            // SAFETY: `before` locked it on this thread.
            unsafe { OPEN.force_unlock() };
        }
    }
    extern "C" fn in_child() {
        if !INHERITED.swap(true, Relaxed) {
            // SAFETY: `before` locked the set on this thread. The descriptors' owners never run
            // here: they belong to other threads, or to calls that a forked child is refused.
            unsafe { (*OPEN.data_ptr()).iter().for_each(|&open| _ = libc::close(open)) };
        }
    }
    static WATCHING: Once = Once::new();
    WATCHING.call_once(|| process::at_fork(before, in_parent, in_child));
}
