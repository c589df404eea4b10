//! Events.

use super::api::{Handle, NOT_READY, api, call, check, code};
use super::reset::Era;
use super::{Context, Relaxed, Stream};
use crate::error::{Error, Result};

/// An event without timing. It can be recorded only on streams of its context. After a reset of
/// that, it counts as complete and cannot be recorded.
pub struct Event {
    pub(super) handle: Handle,
    era: Era,
}

impl Event {
    pub fn new(context: Context) -> Result<Self> {
        const DISABLE_TIMING: u32 = 2;
        let _entered = context.enter()?;
        let mut handle = 0;
        // SAFETY: the result goes to a local.
        unsafe { call!(cuEventCreate(&mut handle, DISABLE_TIMING)) }?;
        Ok(Self { handle, era: Era::of(context) })
    }

    /// Whether a reset of its context has destroyed it.
    #[inline]
    pub(crate) fn is_lost(&self) -> bool {
        self.era.is_over()
    }

    fn require_alive(&self) -> Result<()> {
        let lost = || Error::InvalidState("a reset of the device has destroyed an event".into());
        if self.is_lost() { Err(lost()) } else { Ok(()) }
    }

    pub fn record(&self, stream: Stream) -> Result<()> {
        self.require_alive()?;
        // SAFETY: both are alive.
        unsafe { call!(cuEventRecord(self.handle, stream.0)) }
    }

    /// Whether the driver has [`Self::record_context`] (CUDA 12.5 and later).
    pub fn can_record_context() -> bool {
        api().is_ok_and(|api| api.cuCtxRecordEvent.is_some())
    }

    /// Records all work in the context, that of destroyed streams too. This breaks any open capture.
    pub fn record_context(&self, context: Context) -> Result<()> {
        self.require_alive()?;
        let _entered = context.enter()?;
        // SAFETY: both are alive.
        unsafe { call!(cuCtxRecordEvent(context.0, self.handle)) }
    }

    pub fn is_complete(&self, _relaxed: &Relaxed) -> Result<bool> {
        if self.is_lost() {
            return Ok(true);
        }
        // SAFETY: the event is alive.
        match unsafe { code!(cuEventQuery(self.handle)) }? {
            NOT_READY => Ok(false),
            code => check("cuEventQuery", code).map(|()| true),
        }
    }

    pub fn synchronize(&self) -> Result<()> {
        if self.is_lost() {
            return Ok(());
        }
        let _relaxed = Relaxed::enter()?;
        // SAFETY: the event is alive.
        unsafe { call!(cuEventSynchronize(self.handle)) }
    }
}

impl Drop for Event {
    fn drop(&mut self) {
        if self.is_lost() {
            return;
        }
        // SAFETY: this object owns the event. Streams that wait on it are not affected.
        let _ = unsafe { call!(cuEventDestroy_v2(self.handle)) };
    }
}
