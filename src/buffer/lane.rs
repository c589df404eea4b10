//! The stream that a buffer lives on, and ordering one stream after another.

use crate::driver::{Context, Entered, Event, Stream, StreamId, life};
use crate::error::{Error, Result};
use crate::order::{Bound, Capture, KeptStream, Position, Standing, Tickets, Timeline};
use crate::resource::ResourceRef;
use std::sync::Arc;

#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Lane {
    pub handle: Stream,
    /// `None` if CUDA was not in use when the stream was given.
    pub kept: Option<KeptStream>,
}

impl Lane {
    #[inline]
    pub fn new(resource: ResourceRef<'_>, handle: Stream) -> Result<Self> {
        let bound =
            if handle.is_default() { resource.bind(handle)? } else { Bound::anywhere(handle)? };
        Ok(Self { handle, kept: bound.map(|bound| bound.keep()).transpose()? })
    }

    /// Binds a stream that was given before CUDA started.
    pub fn settled(&self) -> Result<Self> {
        let kept = match self.kept {
            None => Bound::anywhere(self.handle)?.map(|bound| bound.keep()).transpose()?,
            kept => kept,
        };
        Ok(Self { kept, ..*self })
    }

    /// Readies the stream for work. `None`: CUDA is not in use, so the CPU does the work at once.
    pub fn enter(&self) -> Result<Option<Active>> {
        let Some(kept) = self.settled()?.kept else { return Ok(None) };
        let stranger = || {
            let cause = "the buffer's stream cannot be reached: it is another thread's per-thread \
                         stream. Give the buffer a new stream first";
            Error::InvalidState(cause.into())
        };
        Active::of(&kept)?.ok_or_else(stranger).map(Some)
    }

    /// Orders the later work of `next` after all of this stream's work so far.
    pub fn precede(&self, next: &Active) -> Result<()> {
        let Some(kept) = self.settled()?.kept else { return Ok(()) };
        match Active::of(&kept)? {
            Some(this) => this.precede(next),
            None => next.follow_context(kept.context),
        }
    }
}

/// A stream during a call that passes it, with its context current.
pub struct Active {
    bound: Bound,
    pub standing: Standing,
    pub context: Context,
    _entered: Entered,
}

impl Active {
    /// `None` if the handle now means another stream.
    fn of(kept: &KeptStream) -> Result<Option<Self>> {
        life::check()?;
        let _entered = kept.context.enter()?;
        let context = kept.context;
        Ok(kept.try_reach()?.map(|(bound, standing)| Self { bound, standing, context, _entered }))
    }

    /// For a stream whose default handles mean those of `context`.
    pub fn new(stream: Stream, context: Context) -> Result<Self> {
        let context = if stream.is_default() { context } else { stream.context()? };
        let _entered = context.enter()?;
        let bound = Bound::anywhere(stream)?
            .ok_or_else(|| Error::Internal("no context after entering one".into()))?;
        Ok(Self { standing: bound.standing()?, bound, context, _entered })
    }

    pub fn stream(&self) -> Stream {
        self.bound.stream
    }

    /// Known unless the stream is in a capture.
    pub fn id(&self) -> Option<StreamId> {
        match self.standing {
            Standing::Ready(id) => Some(id),
            Standing::Capturing | Standing::Barred => None,
        }
    }

    pub fn capture(&self) -> Result<Option<Arc<Capture>>> {
        match self.standing {
            Standing::Ready(_) => Ok(None),
            Standing::Capturing => self.within(|| Ok(Some(Position::of(&self.bound)?.capture))),
            Standing::Barred => Err(barred()),
        }
    }

    /// Another stream's context may have been entered since this one's was.
    pub fn within<T>(&self, work: impl FnOnce() -> Result<T>) -> Result<T> {
        let _entered = self.context.enter()?;
        work()
    }

    /// An event after the stream's work so far.
    pub fn mark(&self) -> Result<Event> {
        self.within(|| {
            let event = Event::new(self.context)?;
            event.record(self.stream())?;
            Ok(event)
        })
    }

    /// Records the next fence of a timeline of this stream, which must be ready.
    pub(super) fn fence(&self, timeline: &Timeline) -> Result<()> {
        match self.stream().is_default() {
            true => self.within(|| timeline.fence(&self.bound)),
            false => timeline.fence(&self.bound),
        }
    }

    pub fn wait(&self, event: &Event) -> Result<()> {
        self.within(|| self.stream().wait(event))
    }

    pub fn synchronize(&self) -> Result<()> {
        self.within(|| self.bound.synchronize())
    }

    pub fn is(&self, other: &Self) -> bool {
        match (self.id(), other.id()) {
            (Some(this), Some(other)) => this == other,
            _ => self.stream() == other.stream() && self.context == other.context,
        }
    }

    /// Orders the later work of `next` after this stream's work so far. A graph cannot depend on
    /// work outside it, so there the host waits.
    pub fn precede(&self, next: &Self) -> Result<()> {
        if self.is(next) {
            return Ok(());
        }
        let is_legacy = matches!(self.stream(), Stream::NULL | Stream::LEGACY);
        if is_legacy && self.standing == Standing::Barred && next.capture()?.is_some() {
            return Stream::synchronize_barred_legacy(self.context);
        }
        match (self.capture()?, next.capture()?) {
            (None, None) => next.wait(&self.mark()?),
            (None, Some(_)) => self.synchronize(),
            (Some(this), Some(other)) if Arc::ptr_eq(&this, &other) => next.wait(&self.mark()?),
            (Some(_), _) => Err(Error::InvalidState(
                "a stream outside a graph capture cannot follow one inside it".into(),
            )),
        }
    }

    /// Follows a stream that cannot be touched, by way of all the work in its context.
    pub fn follow_context(&self, context: Context) -> Result<()> {
        let ticket = Timeline::new(context).ticket(1);
        if self.id().is_none() || !ticket.timeline.fence_context()? {
            let cause = "work on a stream that is out of reach cannot be followed during a capture";
            return Err(Error::InvalidState(cause.into()));
        }
        self.within(|| Tickets::from(ticket).order_before(&self.bound, &Timeline::new(context)))
    }
}

fn barred() -> Error {
    Error::InvalidState(
        "the stream takes no work: its capture was invalidated, or it is the legacy stream while a \
         blocking stream is capturing"
            .into(),
    )
}
