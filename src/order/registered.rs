//! Streams that their owners keep alive, so that the driver need not be asked what they are.

use crate::driver::{CaptureStatus, Probe, Stream, StreamId, life};
use crate::error::{Error, Result};
use crate::sync::Mutex;
use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize, Ordering, fence};

const SETS: usize = 2048;
const WAYS: usize = 2;

struct Registration {
    id: StreamId,
    count: usize,
    /// Nothing says which registration an unregister ends, so this stays set until the last.
    may_be_captured: bool,
}

static REGISTERED: Mutex<BTreeMap<usize, Registration>> = Mutex::new(BTreeMap::new());

/// Whether there is any registration. It spares other programs the search.
static ANY: AtomicBool = AtomicBool::new(false);

/// Copies of registrations that are read with no lock, and written under that of [`REGISTERED`].
/// A stream that finds its set full is asked about as if it were not registered.
#[repr(align(64))]
struct Set {
    /// Odd while the set is being written.
    version: AtomicU64,
    /// A handle or 0, and twice the stream's id, plus one if it is never captured.
    ways: [(AtomicUsize, AtomicU64); WAYS],
}

static COPIES: [Set; SETS] = [const {
    Set {
        version: AtomicU64::new(0),
        ways: [const { (AtomicUsize::new(0), AtomicU64::new(0)) }; WAYS],
    }
}; SETS];

impl Set {
    #[inline(always)]
    fn of(stream: Stream) -> &'static Self {
        &COPIES[((stream.0 as u64).wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 32) as usize % SETS]
    }

    #[inline(always)]
    fn way_of(&self, handle: usize) -> Option<&(AtomicUsize, AtomicU64)> {
        self.ways.iter().find(|(kept, _)| kept.load(Ordering::Relaxed) == handle)
    }

    /// The stream's id, and whether it is never captured.
    #[inline(always)]
    fn read(&self, stream: Stream) -> Option<(StreamId, bool)> {
        let version = self.version.load(Ordering::Acquire);
        let word =
            self.way_of(stream.0).filter(|_| !stream.is_default())?.1.load(Ordering::Relaxed);
        fence(Ordering::Acquire);
        let steady = self.version.load(Ordering::Relaxed) == version & !1;
        steady.then_some((StreamId(word >> 1), word & 1 == 1))
    }

    fn write(&self, stream: Stream, registration: Option<&Registration>) {
        let Some((handle, word)) = self.way_of(stream.0).or_else(|| self.way_of(0)) else { return };
        self.version.fetch_add(1, Ordering::Relaxed);
        fence(Ordering::Release);
        let copy = registration.filter(|known| known.id.0.leading_zeros() > 0);
        handle.store(copy.map_or(0, |_| stream.0), Ordering::Relaxed);
        let packed = copy.map(|known| known.id.0 << 1 | u64::from(!known.may_be_captured));
        word.store(packed.unwrap_or(0), Ordering::Relaxed);
        self.version.fetch_add(1, Ordering::Release);
    }
}

#[inline(always)]
fn find(stream: Stream) -> Option<(StreamId, bool)> {
    if ANY.load(Ordering::Relaxed) { Set::of(stream).read(stream) } else { None }
}

/// The id of a stream that is not capturing, with only the driver calls that its registration leaves
/// open. It gives no cause, and does not start the driver.
#[inline(always)]
pub fn quick_id(stream: Stream) -> Option<StreamId> {
    match find(stream) {
        Some((id, true)) => life::is_running().then_some(id),
        Some((id, false)) => stream.quick_id(Some(id)),
        None => stream.quick_id(None),
    }
}

/// As [`Stream::probe`], with only those calls.
#[inline(always)]
pub fn probe(stream: Stream) -> Probe {
    find(stream).and_then(|_| quick_id(stream)).map_or_else(|| stream.probe(), Ok)
}

pub fn register(stream: Stream, never_captured: bool) -> Result<()> {
    if stream.is_default() {
        return Err(Error::InvalidArgument(format!(
            "the default stream handle {} cannot be registered: its meaning depends on the caller",
            stream.0
        )));
    }
    let super::Standing::Ready(id) = super::Standing::of(stream.probe())? else {
        return Err(Error::InvalidState("a capturing stream cannot be registered".into()));
    };
    let mut all = REGISTERED.lock();
    let fresh = || Registration { id, count: 0, may_be_captured: false };
    let known = all.entry(stream.0).or_insert_with(fresh);
    if known.id != id {
        let cause = "an earlier stream with this handle was destroyed while it was registered";
        return Err(Error::InvalidState(cause.into()));
    }
    known.count += 1;
    known.may_be_captured |= !never_captured;
    Set::of(stream).write(stream, Some(known));
    ANY.store(true, Ordering::Relaxed);
    Ok(())
}

/// Whether a registered stream that `is_here` is in a capture. The lock keeps them all alive.
pub(super) fn any_capturing(is_here: impl Fn(Stream) -> bool) -> bool {
    let all = REGISTERED.lock();
    let mut streams =
        all.iter().filter(|(_, known)| known.may_be_captured).map(|(&s, _)| Stream(s));
    streams.any(|stream| {
        stream.capture_status().is_ok_and(|status| status != CaptureStatus::None) && is_here(stream)
    })
}

/// Gives the stream's id if that was its last registration.
pub fn unregister(stream: Stream) -> Result<Option<StreamId>> {
    let mut all = REGISTERED.lock();
    let unknown =
        || Error::InvalidArgument(format!("the stream {:#x} is not registered", stream.0));
    let known = all.get_mut(&stream.0).ok_or_else(unknown)?;
    known.count -= 1;
    if known.count > 0 {
        return Ok(None);
    }
    Set::of(stream).write(stream, None);
    ANY.store(all.len() > 1, Ordering::Relaxed);
    Ok(all.remove(&stream.0).map(|known| known.id))
}
