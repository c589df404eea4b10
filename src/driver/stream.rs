//! Streams.

use super::api::{Handle, STREAM_CAPTURE_IMPLICIT, call, check, code};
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

    #[inline(always)]
    pub fn capture_status(self) -> Result<CaptureStatus> {
        let mut status = 0;
        // SAFETY: the stream is alive and the result goes to a local.
        match unsafe { code!(cuStreamIsCapturing(self.0, &mut status)) }? {
            0 if status == 0 => Ok(CaptureStatus::None),
            0 if status == 1 => Ok(CaptureStatus::Active),
            0 | STREAM_CAPTURE_IMPLICIT => Ok(CaptureStatus::Barred),
            code => check("cuStreamIsCapturing", code).map(|()| CaptureStatus::Barred),
        }
    }

    /// Invalidates the stream's capture, if it has one: ask [`Self::capture_status`] first.
    #[inline(always)]
    pub fn id(self) -> Result<StreamId> {
        let mut id = 0;
        // SAFETY: the stream is alive and the result goes to a local.
        unsafe { call!(cuStreamGetId(self.0, &mut id)) }?;
        Ok(StreamId(id))
    }

    pub fn context(self) -> Result<Context> {
        let mut context: Handle = 0;
        // SAFETY: the stream is alive and the result goes to a local.
        unsafe { call!(cuStreamGetCtx(self.0, &mut context)) }?;
        Ok(Context(context))
    }

    pub fn synchronize(self) -> Result<()> {
        let _relaxed = super::Relaxed::enter()?;
        // SAFETY: the stream is alive.
        unsafe { call!(cuStreamSynchronize(self.0)) }
    }

    /// Orders the stream's later work after the event.
    pub fn wait(self, event: &Event) -> Result<()> {
        // SAFETY: both are alive.
        unsafe { call!(cuStreamWaitEvent(self.0, event.handle, 0)) }
    }
}

/// A non-blocking stream that Weir created.
pub struct OwnedStream(Stream);

impl OwnedStream {
    pub fn new(context: Context) -> Result<Self> {
        const NON_BLOCKING: u32 = 1;
        let _entered = context.enter()?;
        let mut stream = 0;
        // SAFETY: the result goes to a local.
        unsafe { call!(cuStreamCreate(&mut stream, NON_BLOCKING)) }?;
        Ok(Self(Stream(stream)))
    }

    pub fn stream(&self) -> Stream {
        self.0
    }
}

impl Drop for OwnedStream {
    fn drop(&mut self) {
        // SAFETY: this object owns the stream. Its queued work still runs.
        let _ = unsafe { call!(cuStreamDestroy_v2(self.0.0)) };
    }
}
