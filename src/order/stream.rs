//! What a stream handle means, now and later.

use super::{Capture, Position};
use crate::driver::{CaptureStatus, Context, Device, Entered, Probe, Stream, StreamId};
use crate::error::{Error, Result};
use crate::sync::this_thread;
use std::cell::Cell;
use std::sync::Arc;

/// The device that a resource belongs to, which gives the default handles their meaning.
#[derive(Clone, Copy, Debug)]
pub struct Home {
    pub device: Device,
    pub context: Context,
}

impl Home {
    pub fn new(device: Device) -> Result<Self> {
        Ok(Self { device, context: device.context()? })
    }

    /// Makes the device current. A context of the caller's own on that device stays.
    pub fn enter(&self) -> Result<Entered> {
        match Context::current()? {
            Some(context) if context == self.context || Device::current()? == self.device => {
                Ok(Entered::NOTHING)
            }
            _ => self.context.enter(),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Standing {
    /// The stream runs its work, and may be fenced.
    Ready(StreamId),
    Capturing,
    /// The stream must not be touched, and cannot be identified.
    Barred,
}

impl Standing {
    #[inline]
    pub fn of(probe: Probe) -> Result<Self> {
        match probe {
            Ok(id) => Ok(Self::Ready(id)),
            Err(setback) if setback.capture_status()? == CaptureStatus::Active => {
                Ok(Self::Capturing)
            }
            Err(_) => Ok(Self::Barred),
        }
    }
}

/// A stream passed to the present call, with the context that gives it its meaning made current.
pub struct Bound {
    pub stream: Stream,
    _entered: Entered,
}

impl Bound {
    #[inline(always)]
    pub fn new(stream: Stream, home: &Home) -> Result<Self> {
        let _entered = if stream.is_default() { home.enter()? } else { Entered::NOTHING };
        Ok(Self { stream, _entered })
    }

    /// For a handle that is not one of the default ones, or whose context is already current.
    #[inline(always)]
    pub fn explicit(stream: Stream) -> Self {
        Self { stream, _entered: Entered::NOTHING }
    }

    /// For memory that belongs to no device. `None` means that the stream can have no work,
    /// because CUDA is not in use.
    pub fn anywhere(stream: Stream) -> Result<Option<Self>> {
        if !stream.is_default() {
            return Ok(Some(Self::explicit(stream)));
        }
        Context::in_use()?
            .map(|context| Ok(Self { stream, _entered: context.enter()? }))
            .transpose()
    }

    /// Binds to `home` if there is one, and otherwise as [`Self::anywhere`].
    pub fn at(stream: Stream, home: Option<&Home>) -> Result<Option<Self>> {
        match home {
            Some(home) => Self::new(stream, home).map(Some),
            None => Self::anywhere(stream),
        }
    }

    /// The cheap form of [`Self::standing`].
    #[inline(always)]
    pub fn probe(&self) -> Probe {
        super::registered::probe(self.stream)
    }

    #[inline]
    pub fn standing(&self) -> Result<Standing> {
        Standing::of(self.probe())
    }

    /// Waits for the stream's work. A stream in a capture is refused, and the capture kept.
    pub fn synchronize(&self) -> Result<()> {
        match self.stream.capture_status()? {
            CaptureStatus::None => self.stream.synchronize(),
            _ => Err(Error::InvalidState(
                "a stream cannot be waited for during a graph capture".into(),
            )),
        }
    }

    /// The stream's context. The legacy stream is not asked, since a capture may bar it.
    pub fn context(&self) -> Result<Context> {
        match self.stream.is_default().then(Context::current).transpose()?.flatten() {
            Some(context) => Ok(context),
            None => self.stream.context(),
        }
    }

    pub fn keep(&self) -> Result<KeptStream> {
        let id = match self.standing()? {
            Standing::Ready(id) => Some(id),
            Standing::Capturing | Standing::Barred => None,
        };
        let thread = (self.stream == Stream::PER_THREAD).then(this_thread);
        let context = match id {
            Some(id) if !self.stream.is_default() => self.context_by_id(id)?,
            _ => self.context()?,
        };
        Ok(KeptStream { stream: self.stream, context, id, thread, graph_only: false })
    }

    /// Ids are never reused and a stream stays in its context, so the last answer holds for good.
    fn context_by_id(&self, id: StreamId) -> Result<Context> {
        thread_local! {
            static LAST: Cell<Option<(StreamId, Context)>> = const { Cell::new(None) };
        }
        match LAST.get() {
            Some((last, context)) if last == id => Ok(context),
            _ => self.context().inspect(|&context| LAST.set(Some((id, context)))),
        }
    }
}

/// A stream stored for a later call. Its owner has promised to keep it alive.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct KeptStream {
    pub stream: Stream,
    pub context: Context,
    /// Unknown if the stream was capturing.
    pub id: Option<StreamId>,
    thread: Option<u64>,
    graph_only: bool,
}

impl KeptStream {
    /// Binds the stream again, unless its handle now means another or the driver fails.
    pub fn reach(&self) -> Option<(Bound, Standing)> {
        self.try_reach().ok().flatten()
    }

    /// As [`Self::reach`], but a driver failure is an error.
    pub fn try_reach(&self) -> Result<Option<(Bound, Standing)>> {
        if self.thread.is_some_and(|thread| thread != this_thread()) {
            return Ok(None);
        }
        let _entered =
            if self.stream.is_default() { self.context.enter()? } else { Entered::NOTHING };
        let bound = Bound { stream: self.stream, _entered };
        Ok(match (bound.standing()?, self.id) {
            (Standing::Ready(now), Some(kept)) if now != kept => None,
            (standing, _) => Some((bound, standing)),
        })
    }

    /// Stands for any stream of the context.
    pub fn unknown(context: Context) -> Self {
        Self { stream: Stream::NULL, context, id: None, thread: None, graph_only: false }
            .out_of_reach()
    }

    /// The same stream for a later call that must not touch it, since it may be destroyed by then.
    pub fn out_of_reach(self) -> Self {
        Self { thread: Some(0), ..self }
    }

    /// For declaring, in the present call, only the graph that this stream is capturing. The stream
    /// need not outlive the call.
    pub fn graph_only(self) -> Self {
        Self { graph_only: true, ..self }
    }

    pub fn is_graph_only(&self) -> bool {
        self.graph_only
    }

    /// The capture that the stream is in, if it was capturing when it was kept.
    pub fn capture(&self) -> Result<Option<Arc<Capture>>> {
        match self.id.is_none().then(|| self.reach()).flatten() {
            Some((bound, Standing::Capturing)) => Ok(Some(Position::of(&bound)?.capture)),
            _ => Ok(None),
        }
    }
}
