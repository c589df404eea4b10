//! Claims on numbered fences: what a piece of memory waits for.

use super::{Bound, Progress, Timeline};
use crate::error::Result;
use rustc_hash::FxHashMap;
use std::sync::Arc;

/// Stands for the work that one stream had queued at some moment.
#[derive(Clone)]
pub struct Ticket {
    pub timeline: Arc<Timeline>,
    pub number: u64,
}

impl Ticket {
    fn last_recorded(&self) -> u64 {
        self.number.min(self.timeline.recorded())
    }

    pub fn progress(&self) -> Progress {
        self.timeline.progress(self.number)
    }

    pub fn is_on(&self, timeline: &Arc<Timeline>) -> bool {
        Arc::ptr_eq(&self.timeline, timeline)
    }
}

/// Several tickets, of which each timeline's latest is kept.
#[derive(Clone, Default)]
pub struct Tickets(Vec<Ticket>);

impl Tickets {
    pub fn add(&mut self, ticket: Ticket) {
        if ticket.progress() == Progress::Complete {
            return;
        }
        match self.0.iter_mut().find(|kept| kept.is_on(&ticket.timeline)) {
            Some(kept) => kept.number = kept.number.max(ticket.number),
            None => self.0.push(ticket),
        }
    }

    pub fn add_all(&mut self, other: &Tickets) {
        other.0.iter().for_each(|ticket| self.add(ticket.clone()));
    }

    pub fn as_slice(&self) -> &[Ticket] {
        &self.0
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// That of the slowest, as of the last poll.
    pub fn progress(&self) -> Progress {
        self.0.iter().map(Ticket::progress).max().unwrap_or(Progress::Complete)
    }

    /// Polls each ticket and forgets those that are complete.
    pub fn poll(&mut self) {
        Timeline::poll_all(self.0.iter().map(|ticket| &*ticket.timeline));
        self.forget_complete();
    }

    pub fn forget_complete(&mut self) {
        self.0.retain(|ticket| ticket.progress() != Progress::Complete);
    }

    /// Fences the unfenced tickets by way of their contexts, with one event for each context.
    pub fn fence_contexts(&self) -> Result<()> {
        self.0.iter().for_each(|ticket| ticket.timeline.await_promise(ticket.number));
        let unfenced = self.0.iter().filter(|ticket| ticket.progress() == Progress::Unfenced);
        let mut timelines: Vec<_> = unfenced.map(|ticket| &*ticket.timeline).collect();
        while let Some(context) = timelines.first().map(|first| first.context()) {
            let together = timelines.extract_if(.., |timeline| timeline.context() == context);
            Timeline::fence_together(context, &together.collect::<Vec<_>>())?;
        }
        Ok(())
    }

    /// Orders a ready stream's later work after the tickets. All must be fenced, except those on
    /// `own`, the stream's own timeline.
    pub fn order_before(&self, stream: &Bound, own: &Arc<Timeline>) -> Result<()> {
        for ticket in self.0.iter().filter(|ticket| !ticket.is_on(own)) {
            if let Some((_, event)) = ticket.timeline.event_for(ticket.number)? {
                stream.stream.wait(&event)?;
            }
        }
        Ok(())
    }

    /// Blocks until all that is recorded before the tickets is complete: for a fenced ticket, itself.
    pub fn wait_fenced(&self) -> Result<()> {
        self.0.iter().try_for_each(|ticket| ticket.timeline.wait(ticket.last_recorded()))
    }

    fn behind(&self) -> Option<&Ticket> {
        self.0.iter().find(|ticket| ticket.timeline.completed() < ticket.last_recorded())
    }

    /// Whether [`Self::wait_fenced`] would have anything to wait for, as of the last poll.
    pub fn has_pending_fence(&self) -> bool {
        self.behind().is_some()
    }

    /// Blocks until one more of those fences is complete.
    pub fn wait_for_next(&self) -> Result<()> {
        self.behind().map_or(Ok(()), |ticket| {
            ticket.timeline.wait(ticket.last_recorded().min(ticket.timeline.completed() + 1))
        })
    }
}

impl From<Ticket> for Tickets {
    fn from(ticket: Ticket) -> Self {
        Self(vec![ticket])
    }
}

/// For very many, which [`Tickets::add`] would compare with each other.
impl FromIterator<Ticket> for Tickets {
    fn from_iter<I: IntoIterator<Item = Ticket>>(tickets: I) -> Self {
        let (mut kept, mut places) = (Vec::<Ticket>::new(), FxHashMap::default());
        for ticket in tickets.into_iter().filter(|ticket| ticket.progress() != Progress::Complete) {
            let place = *places.entry(Arc::as_ptr(&ticket.timeline)).or_insert(kept.len());
            match kept.get_mut(place) {
                Some(same) => same.number = same.number.max(ticket.number),
                None => kept.push(ticket),
            }
        }
        Self(kept)
    }
}
