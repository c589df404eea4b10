//! The graph captures that are open. Waiting for a whole context would break any of them.

use crate::driver::{self, Result, ask, per_thread};
use crate::process::lock;
use std::sync::Mutex;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::time::{Duration, Instant};

/// A wait that has lasted this long is past the point at which the driver looks for captures, and
/// may be for work that only the capturing thread will let go.
const PATIENCE: Duration = Duration::from_secs(1);

/// The stream on which a capture began.
#[derive(Clone, Copy, PartialEq)]
struct Origin {
    stream: usize,
    context: usize,
    /// For the handle that means another stream on each thread.
    thread: Option<libc::pthread_t>,
}

static OPEN: Mutex<Vec<Origin>> = Mutex::new(Vec::new());
/// Those in `OPEN`, and those about to begin.
static COUNT: AtomicUsize = AtomicUsize::new(0);
static HOLDS: AtomicUsize = AtomicUsize::new(0);

impl Origin {
    fn of(stream: usize) -> Self {
        let context = ask(|context| driver::cuStreamGetCtx(stream, context)).unwrap_or(0);
        // SAFETY: the call takes no arguments and cannot fail.
        let thread = (stream == per_thread(0)).then(|| unsafe { libc::pthread_self() });
        Self { stream, context, thread }
    }
}

#[inline]
pub extern "C" fn any_open() -> bool {
    COUNT.load(SeqCst) > 0
}

/// Unless a capture is open, keeps any from beginning until [`allow`].
#[inline]
pub extern "C" fn hold() -> bool {
    HOLDS.fetch_add(1, SeqCst);
    let is_clear = !any_open();
    if !is_clear {
        allow();
    }
    is_clear
}

#[inline]
pub extern "C" fn allow() {
    HOLDS.fetch_sub(1, SeqCst);
}

/// Runs `work` with no capture open, or gives `None`.
#[inline]
pub fn without_any<T>(work: impl FnOnce() -> T) -> Option<T> {
    hold().then(|| (work(), allow()).0)
}

/// Whether the stream is in a capture, or barred by one.
#[inline]
pub fn involve(stream: usize) -> bool {
    any_open() && ask(|status| driver::cuStreamIsCapturing(stream, status)) != Ok(0)
}

pub fn begin(stream: usize, call: impl FnOnce() -> Result) -> Result {
    let origin = Origin::of(stream);
    COUNT.fetch_add(1, SeqCst);
    let start = Instant::now();
    while HOLDS.load(SeqCst) > 0 && start.elapsed() < PATIENCE {
        std::thread::sleep(Duration::from_micros(20));
    }
    call().inspect(|()| lock(&OPEN).push(origin)).inspect_err(|_| _ = COUNT.fetch_sub(1, SeqCst))
}

/// An end that fails may have ended the capture all the same.
pub fn end(stream: usize, call: impl FnOnce() -> Result) -> Result {
    let result = call();
    if result.is_ok() || !involve(stream) {
        forget_one(Origin::of(stream));
    }
    result
}

/// Destroying its origin ends a capture.
pub fn destroy_stream(stream: usize, call: impl FnOnce() -> Result) -> Result {
    let is_its = |origin: &&Origin| origin.stream == stream;
    let origin = any_open().then(|| lock(&OPEN).iter().find(is_its).copied()).flatten();
    call().inspect(|()| origin.into_iter().for_each(forget_one))
}

/// Another thread may already have begun the next capture under the same handle.
fn forget_one(origin: Origin) {
    let mut open = lock(&OPEN);
    if let Some(index) = open.iter().position(|&known| known == origin) {
        open.remove(index);
        COUNT.fetch_sub(1, SeqCst);
    }
}

pub fn forget_context(context: usize) {
    COUNT.fetch_sub(lock(&OPEN).extract_if(.., |origin| origin.context == context).count(), SeqCst);
}
