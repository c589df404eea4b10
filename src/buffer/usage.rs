//! The latest write to a buffer, the latest read, and the graphs that use it.

use super::lane::{Active, Lane};
use crate::driver::{Event, Relaxed, StreamId};
use crate::error::Result;
use crate::order::{Capture, Progress, Ticket, Tickets, Timeline};
use std::sync::Arc;

/// A point on the buffer's stream.
#[derive(Clone, Default)]
pub enum Mark {
    #[default]
    Passed,
    /// Somewhere in the stream's work so far. A fence is recorded only if someone asks.
    Unrecorded,
    /// As `Unrecorded`, for the allocation itself.
    Allocation,
    /// The latest fence of a timeline that serves only this mark, and the stream that it is on.
    /// A shared timeline could let a later fence stand in for it, and report the work too late.
    At(Ticket, StreamId),
}

impl Mark {
    /// Moves to the present end of the stream. Work in a capture runs only later, so it gets no fence.
    pub fn advance(&mut self, stream: Option<&Active>) {
        let before = std::mem::take(self);
        let Some(stream) = stream else { return };
        *self = Self::Unrecorded;
        let Some(id) = stream.id() else { return };
        let timeline = match before {
            Self::At(ticket, on) if on == id => ticket.timeline,
            _ => Timeline::new(stream.context),
        };
        let number = timeline.open();
        if stream.fence(&timeline).is_ok() {
            *self = Self::At(Ticket { timeline, number }, id);
        }
    }

    pub fn poll(&mut self, lane: &Lane) -> Result<bool> {
        let passed = match self {
            Self::Passed => true,
            Self::At(ticket, _) => is_complete(ticket)?,
            Self::Unrecorded | Self::Allocation => match lane.enter()? {
                None => true,
                Some(stream) if stream.id().is_none() => false,
                Some(stream) if stream.stream().is_idle(&Relaxed::enter()?)? => true,
                Some(stream) => {
                    self.advance(Some(&stream));
                    false
                }
            },
        };
        if passed {
            *self = Self::Passed;
        }
        Ok(passed)
    }

    pub fn wait(&self, lane: &Lane) -> Result<()> {
        match self {
            Self::Passed => Ok(()),
            Self::At(ticket, _) => Tickets::from(ticket.clone()).wait_fenced(),
            Self::Unrecorded | Self::Allocation => {
                lane.enter()?.map_or(Ok(()), |stream| stream.synchronize())
            }
        }
    }
}

fn is_complete(ticket: &Ticket) -> Result<bool> {
    ticket.timeline.poll();
    if ticket.progress() == Progress::Complete {
        return Ok(true);
    }
    // To a timeline a lost context is pending for ever, but a caller who polls must hear of it.
    Event::new(ticket.timeline.context())?.is_complete(&Relaxed::enter()?).map(|_| false)
}

#[derive(Default)]
pub struct Usage {
    pub write: Mark,
    /// Recorded with the lock held, so that it follows the mark of any thread that it replaces.
    pub read: Mark,
    pub graphs: Vec<Arc<Capture>>,
}

impl Usage {
    pub fn add_graph(&mut self, graph: Option<Arc<Capture>>) {
        let Some(graph) = graph else { return };
        self.graphs.retain(|kept| !kept.is_gone() && !Arc::ptr_eq(kept, &graph));
        self.graphs.push(graph);
    }

    pub fn is_in_a_graph(&self) -> bool {
        self.graphs.iter().any(|graph| !graph.is_gone())
    }
}
