//! Streams.

use super::api::{
    Api, Handle, NOT_SUPPORTED, STREAM_CAPTURE_IMPLICIT, absent, api, call, check, code, failure,
    ready_api, stream_queries,
};
use super::reset::Era;
use super::{Context, Event};
use crate::error::Result;

/// A `CUstream` handle. The driver recycles handles, so one is no identity: see [`StreamId`].
#[repr(transparent)]
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Stream(pub usize);

/// Names one stream for the life of the process.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct StreamId(pub u64);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CaptureStatus {
    None,
    Active,
    /// The stream takes no work: its capture was invalidated, or it is the legacy stream while a
    /// blocking stream is capturing.
    Barred,
}

pub type Probe = std::result::Result<StreamId, Setback>;

/// Why a stream gave no id, in a form that costs the common path nothing.
#[derive(Clone, Copy, Debug)]
pub enum Setback {
    NoDriver,
    Capture { code: i32, status: u32 },
    Id(i32),
}

impl Setback {
    pub fn capture_status(self) -> Result<CaptureStatus> {
        match self {
            Self::NoDriver => api().and_then(|_| Err(absent("cuStreamGetId"))),
            Self::Capture { code: 0, status: 0 } => Ok(CaptureStatus::None),
            Self::Capture { code: 0, status: 1 } => Ok(CaptureStatus::Active),
            Self::Capture { code: 0 | STREAM_CAPTURE_IMPLICIT, .. } => Ok(CaptureStatus::Barred),
            Self::Capture { code, .. } => Err(failure("cuStreamIsCapturing", code)),
            Self::Id(code) => Err(failure("cuStreamGetId", code)),
        }
    }
}

/// cbindgen:ignore
impl Stream {
    pub const NULL: Self = Self(0);
    pub const LEGACY: Self = Self(1);
    pub const PER_THREAD: Self = Self(2);

    /// Whether the handle's meaning depends on the current context.
    #[inline]
    pub fn is_default(self) -> bool {
        self.0 <= Self::PER_THREAD.0
    }

    pub fn capture_status(self) -> Result<CaptureStatus> {
        let mut status = 0;
        // SAFETY: the stream is alive and the result goes to a local.
        let code = unsafe { code!(cuStreamIsCapturing(self.0, &mut status)) }?;
        Setback::Capture { code, status }.capture_status()
    }

    /// The id of a stream that is not capturing. Asking a capturing one would invalidate its capture.
    #[inline(always)]
    pub fn probe(self) -> Probe {
        let Some(Api {
            cuStreamIsCapturing: Some(is_capturing), cuStreamGetId: Some(get_id), ..
        }) = ready_api()
        else {
            return Err(Setback::NoDriver);
        };
        let (mut status, mut id) = (0, 0);
        // SAFETY: the stream is alive and the result goes to a local.
        let code = unsafe { is_capturing(self.0, &mut status) };
        if code != 0 || status != 0 {
            return Err(Setback::Capture { code, status });
        }
        // SAFETY: as above.
        match unsafe { get_id(self.0, &mut id) } {
            0 => Ok(StreamId(id)),
            code => Err(Setback::Id(code)),
        }
    }

    /// As [`Self::probe`] for a driver that has been started, without asking for an id that is known.
    #[inline(always)]
    pub fn quick_id(self, known: Option<StreamId>) -> Option<StreamId> {
        let &(is_capturing, get_id) = stream_queries()?;
        let (mut status, mut id) = (0, 0);
        // SAFETY: the stream is alive and the results go to locals.
        unsafe {
            if is_capturing(self.0, &mut status) != 0 || status != 0 {
                return None;
            }
            known.or_else(|| (get_id(self.0, &mut id) == 0).then_some(StreamId(id)))
        }
    }

    pub fn context(self) -> Result<Context> {
        let mut context: Handle = 0;
        // SAFETY: the stream is alive and the result goes to a local.
        match unsafe { code!(cuStreamGetCtx(self.0, &mut context)) }? {
            NOT_SUPPORTED => self.green_context(),
            code => check("cuStreamGetCtx", code).map(|()| Context(context)),
        }
    }

    /// From CUDA 12.5 to 12.9, only the newer call answers for a green context's stream.
    #[cold]
    fn green_context(self) -> Result<Context> {
        let (mut context, mut green): (Handle, Handle) = (0, 0);
        // SAFETY: the stream, and so its context, is alive, and the results go to locals.
        unsafe {
            call!(cuStreamGetCtx_v2(self.0, &mut context, &mut green))?;
            if green != 0 {
                call!(cuCtxFromGreenCtx(&mut context, green))?;
            }
        }
        Ok(Context(context))
    }

    /// Waits for a context's legacy stream while a capture bars it. A new blocking stream
    /// follows its work, and may be waited for.
    pub fn synchronize_barred_legacy(context: Context) -> Result<()> {
        let (follower, end) = (OwnedStream::with_flags(context, 0)?, Event::new(context)?);
        end.record(follower.stream())?;
        end.synchronize()
    }

    pub fn synchronize(self) -> Result<()> {
        let _relaxed = super::Relaxed::enter()?;
        // SAFETY: the stream is alive.
        unsafe { call!(cuStreamSynchronize(self.0)) }
    }

    /// Orders the stream's later work after the event.
    pub fn wait(self, event: &Event) -> Result<()> {
        if event.is_lost() {
            return Ok(());
        }
        // SAFETY: both are alive.
        unsafe { call!(cuStreamWaitEvent(self.0, event.handle, 0)) }
    }
}

/// A stream that Weir created.
pub struct OwnedStream(Stream, Era);

impl OwnedStream {
    /// A non-blocking one.
    pub fn new(context: Context) -> Result<Self> {
        const NON_BLOCKING: u32 = 1;
        Self::with_flags(context, NON_BLOCKING)
    }

    fn with_flags(context: Context, flags: u32) -> Result<Self> {
        let _entered = context.enter()?;
        let mut stream = 0;
        // SAFETY: the result goes to a local.
        unsafe { call!(cuStreamCreate(&mut stream, flags)) }?;
        Ok(Self(Stream(stream), Era::of(context)))
    }

    /// Whether a reset of its context has destroyed it.
    pub(crate) fn is_lost(&self) -> bool {
        self.1.is_over()
    }

    pub fn stream(&self) -> Stream {
        self.0
    }
}

impl Drop for OwnedStream {
    fn drop(&mut self) {
        if self.is_lost() {
            return;
        }
        // SAFETY: this object owns the stream. Its queued work still runs.
        let _ = unsafe { call!(cuStreamDestroy_v2(self.0.0)) };
    }
}
