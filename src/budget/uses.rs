//! The work that may still touch a spillable buffer's memory.

use super::worker::Backoff;
use crate::buffer::Active;
use crate::driver::StreamId;
use crate::error::{Error, Result};
use crate::order::{Bound, Progress, Ticket, Tickets, Timeline};
use crate::resource::ResourceRef;
use crate::sync::thread;
use std::time::Duration;

/// The driver's own wait keeps a core busy, which many waiting threads would take from those that
/// they wait for. But only it reports a failure, so a long wait ends in it.
pub const LONGEST_POLLING: Duration = Duration::from_millis(20);

const OPEN_ELSEWHERE: &str = "the buffer is open in another process";

pub fn outside_capture(stream: &Active) -> Result<StreamId> {
    let cause = "a spillable buffer cannot be passed a capturing stream: acquire it before the \
                 capture, and give it back after the graph's last launch";
    stream.id().ok_or_else(|| Error::InvalidState(cause.into()))
}

pub fn in_a_graph() -> Error {
    Error::InvalidState("a live graph uses the buffer's address".into())
}

pub fn is_open_elsewhere(refusal: &Error) -> bool {
    matches!(refusal, Error::InvalidState(cause) if cause == OPEN_ELSEWHERE)
}

/// The latest ticket of each stream. Each has a timeline to itself: a shared one merges its fences
/// when a stream is far behind, and one buffer would then wait for later work on another.
#[derive(Clone, Default)]
pub struct Uses(Vec<(Option<StreamId>, Ticket)>);

impl Uses {
    /// The stream's work so far.
    pub fn of_stream(stream: &Active) -> Result<Self> {
        let (id, timeline) = (outside_capture(stream)?, Timeline::new(stream.context));
        let ticket = timeline.ticket(timeline.open());
        stream.within(|| timeline.fence(&Bound::explicit(stream.stream())))?;
        Ok(Self(vec![(Some(id), ticket)]))
    }

    /// As [`Self::of_stream`], for work that is queued already and cannot be taken back.
    pub fn of_queued_work(stream: &Active) -> Self {
        let waited = |_| stream.synchronize().map(|()| Self::default());
        Self::of_stream(stream).or_else(waited).unwrap_or_else(|_| {
            let timeline = Timeline::of_unknown_streams(stream.context);
            Self(vec![(None, timeline.ticket(timeline.open()))])
        })
    }

    /// The work so far of the streams declared on a block. One that a graph uses, or that another
    /// process has open, is refused. The block is about to move, so it can no longer be opened.
    pub fn of_ties(resource: ResourceRef<'_>, address: usize) -> Result<Self> {
        let mut ties = resource.ties(address)?;
        let (lease, gate) = (ties.take_lease(), ties.into_gate(|_, _| None));
        if gate.is_held_by_graph() {
            return Err(in_a_graph());
        }
        if lease.is_some_and(|lease| !lease.end_unless_open()) {
            return Err(Error::InvalidState(OPEN_ELSEWHERE.into()));
        }
        Ok(Self(gate.tickets.as_slice().iter().map(|ticket| (None, ticket.clone())).collect()))
    }

    /// Adds later work, and forgets what that or time has made needless.
    pub fn add(&mut self, later: Self) {
        let is_covered = |id| later.0.iter().any(|&(other, _)| other.is_some() && other == id);
        self.0.retain(|&(id, _)| !is_covered(id));
        self.poll();
        self.0.extend(later.0);
    }

    /// Asks the driver, and gives the progress of the slowest.
    pub fn poll(&mut self) -> Progress {
        self.0.iter().for_each(|(_, ticket)| ticket.timeline.retire());
        self.0.retain(|(_, ticket)| ticket.progress() != Progress::Complete);
        self.0.iter().map(|(_, ticket)| ticket.progress()).max().unwrap_or(Progress::Complete)
    }

    /// The tickets that have a fence, each with its stream.
    pub fn fences(&self) -> impl Iterator<Item = (StreamId, &Ticket)> {
        self.0.iter().filter_map(|(id, ticket)| Some(((*id)?, ticket)))
    }

    /// The tickets of all streams but one. A stream that is out of reach gets the last resort.
    fn fenced(&self, except: Option<StreamId>) -> Result<Tickets> {
        let mut tickets = Tickets::default();
        let others = self.0.iter().filter(|&&(id, _)| id.is_none() || id != except);
        others.for_each(|(_, ticket)| tickets.add(ticket.clone()));
        tickets.fence_contexts()?;
        if tickets.progress() == Progress::Unfenced { Err(out_of_reach()) } else { Ok(tickets) }
    }

    /// Orders the stream's later work after all of this.
    pub fn precede(&self, stream: &Active) -> Result<()> {
        let tickets = self.fenced(Some(outside_capture(stream)?))?;
        if tickets.is_empty() {
            return Ok(());
        }
        let (bound, unrelated) = (Bound::explicit(stream.stream()), Timeline::new(stream.context));
        stream.within(|| tickets.order_before(&bound, &unrelated))
    }

    /// Blocks until all of it is over.
    pub fn wait(&self) -> Result<()> {
        let (mut tickets, backoff) = (self.fenced(None)?, Backoff::start());
        tickets.poll();
        while !tickets.is_empty() && backoff.waited() < LONGEST_POLLING {
            thread::sleep(backoff.pause());
            tickets.poll();
        }
        tickets.wait_fenced()
    }
}

pub fn out_of_reach() -> Error {
    let cause = "a stream that used the buffer is out of reach, and waiting for it could break a \
                 graph capture";
    Error::InvalidState(cause.into())
}
