//! What the operating system knows of this process: its threads, its clock, its forks and its exit.

use super::descriptor::{Descriptor, checked};
use crate::error::{Error, Result};
use std::fmt;
use std::time::{Duration, Instant, SystemTime, UNIX_EPOCH};

/// The system's id of the calling thread, which a later thread may be given too.
pub fn thread_id() -> u32 {
    // SAFETY: the call takes no arguments and cannot fail. glibc wraps it only from 2.30.
    unsafe { libc::syscall(libc::SYS_gettid) as u32 }
}

/// Whether this process was forked and still runs its parent's program, whenever it loaded Weir.
pub(crate) fn is_a_fork() -> bool {
    const FORKED_WITHOUT_EXEC: u32 = 0x40;
    let flags = || {
        let status = std::fs::read("/proc/self/stat").ok()?;
        let status = String::from_utf8_lossy(&status);
        status.rsplit_once(')')?.1.split_whitespace().nth(6)?.parse::<u32>().ok()
    };
    flags().is_some_and(|flags| flags & FORKED_WITHOUT_EXEC != 0)
}

pub fn at_exit(handler: extern "C" fn()) {
    // SAFETY: the handler is a plain function of a library that is never unloaded.
    unsafe { libc::atexit(handler) };
}

/// The handlers run on the thread that forks: before it, and then in each process.
pub(crate) fn at_fork(before: extern "C" fn(), parent: extern "C" fn(), child: extern "C" fn()) {
    // SAFETY: the handlers are plain functions of a library that is never unloaded.
    unsafe { libc::pthread_atfork(Some(before), Some(parent), Some(child)) };
}

/// Waits until another process has ended and let go of all that it had, or the time has passed.
pub(crate) fn wait_for_end(process: i32, most: Duration) {
    // SAFETY: the call takes no pointers.
    let open = || checked(unsafe { libc::syscall(libc::SYS_pidfd_open, process, 0) } as i32);
    match Descriptor::new(open).and_then(|it| it.wait(libc::POLLIN, Some(Instant::now() + most))) {
        Err(error) if error.raw_os_error() != Some(libc::ESRCH) => std::thread::sleep(most),
        _ => {}
    }
}

/// Up to 256 bytes that nobody can guess.
pub(crate) fn random<const N: usize>() -> Result<[u8; N]> {
    let mut bytes = [0; N];
    // SAFETY: the result goes to a local of this length.
    let filled = checked(unsafe { libc::getrandom(bytes.as_mut_ptr().cast(), N, 0) });
    filled.map(|_| bytes).map_err(|error| Error::Io(format!("cannot get random bytes: {error}")))
}

/// The local time, printed as `HH:MM:SS.ffffff`.
pub struct TimeOfDay {
    clock: libc::tm,
    microseconds: u32,
}

impl TimeOfDay {
    pub fn now() -> Self {
        let now = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default();
        // SAFETY: zeroes are a valid `tm`, and both pointers are to locals.
        let clock = unsafe {
            let mut clock = std::mem::zeroed();
            libc::localtime_r(&now.as_secs().cast_signed(), &mut clock);
            clock
        };
        Self { clock, microseconds: now.subsec_micros() }
    }
}

impl fmt::Display for TimeOfDay {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let libc::tm { tm_hour, tm_min, tm_sec, .. } = self.clock;
        write!(out, "{tm_hour:02}:{tm_min:02}:{tm_sec:02}.{:06}", self.microseconds)
    }
}
