//! Everything that must be over before a freed block is used again.

use super::{
    Bound, Capture, Home, KeptStream, Lease, Position, Progress, Standing, Ticket, Tickets,
    Timeline,
};
use crate::driver::{Context, Device, GraphNode, Stream, StreamId, life};
use crate::error::Result;
use std::sync::Arc;

/// The most graph nodes that the rest of a reused block remembers.
const MOST_NODES: usize = 16;

/// What a live block is tied to, besides the stream on which it will be freed.
#[derive(Clone, Default)]
pub struct Ties {
    /// The capture in which the block was allocated, and the nodes that its earlier lives there precede.
    born_in: Option<(Arc<Capture>, Vec<GraphNode>)>,
    graphs: Vec<Arc<Capture>>,
    declared: Vec<KeptStream>,
    /// Set once the block has been shared with other processes.
    lease: Option<Arc<Lease>>,
    /// Work from the block's earlier life, which counts even if this life never uses the block.
    pub earlier: Tickets,
}

fn add_graph(graphs: &mut Vec<Arc<Capture>>, graph: &Arc<Capture>) {
    graphs.retain(|kept| !kept.is_gone());
    if !graphs.iter().any(|kept| Arc::ptr_eq(kept, graph)) {
        graphs.push(graph.clone());
    }
}

impl Ties {
    pub fn born_at(position: &Position) -> Self {
        let born_in = Some((position.capture.clone(), position.nodes().collect()));
        Self { born_in, graphs: vec![position.capture.clone()], ..Self::default() }
    }

    /// For a block allocated on this stream now.
    pub fn at_birth(stream: Stream, home: Option<&Home>) -> Result<Self> {
        let bound = if life::is_running() { Bound::at(stream, home)? } else { None };
        Ok(match bound {
            Some(bound) if bound.standing()? == Standing::Capturing => {
                Self::born_at(&Position::of(&bound)?)
            }
            _ => Self::default(),
        })
    }

    /// Declares a stream that uses the block, and the capture that it is in.
    pub fn declare(&mut self, stream: &KeptStream, capture: Option<&Arc<Capture>>) {
        if !stream.is_graph_only() && !self.declared.contains(stream) {
            self.declared.push(*stream);
        }
        if let Some(capture) = capture {
            add_graph(&mut self.graphs, capture);
        }
    }

    pub fn is_held_by_graph(&self) -> bool {
        self.graphs.iter().any(|graph| !graph.is_gone())
    }

    /// The block's lease, which becomes `fresh` unless it has one that has not ended.
    pub(crate) fn lease(&mut self, fresh: &Arc<Lease>) -> Arc<Lease> {
        self.lease.take_if(|lease| lease.has_ended());
        self.lease.get_or_insert_with(|| fresh.clone()).clone()
    }

    /// Voids the block's handles, unless another process has it open. Says whether it could.
    pub(crate) fn stop_sharing(&self) -> bool {
        self.lease.as_ref().is_none_or(|lease| lease.end_unless_open())
    }

    /// Starts the gate of a block that is being freed, fencing each declared stream and ending its lease.
    /// `timeline_of` finds the timeline of a stream by its id.
    pub fn into_gate(
        self,
        timeline_of: impl Fn(StreamId, Context) -> Option<Arc<Timeline>>,
    ) -> Gate {
        let lease = self.lease.inspect(|lease| lease.end());
        let mut gate =
            Gate { tickets: self.earlier, graphs: self.graphs, after: self.born_in, lease };
        for kept in &self.declared {
            let later = || {
                let known = kept.id.and_then(|id| timeline_of(id, kept.context));
                known
                    .inspect(|timeline| timeline.want())
                    .unwrap_or_else(|| Timeline::of_unknown_streams(kept.context))
            };
            match kept.reach() {
                Some((bound, Standing::Ready(id))) => {
                    let known = timeline_of(id, kept.context);
                    let timeline = known.unwrap_or_else(|| Timeline::new(kept.context));
                    gate.add_untouchable(&timeline);
                    // A capture that began meanwhile began after the free, so it has no claim.
                    // It must be known, though, or a context fence would break it.
                    if timeline.fence_unless_captured(&bound).is_err() {
                        timeline.want();
                        if bound.standing().is_ok_and(|now| now == Standing::Capturing) {
                            let _ = Position::of(&bound);
                        }
                    }
                }
                Some((bound, Standing::Capturing)) => gate.add_capturing(&bound, later),
                _ => gate.add_untouchable(&later()),
            }
        }
        gate
    }
}

#[derive(Clone, Default)]
pub struct Gate {
    pub tickets: Tickets,
    graphs: Vec<Arc<Capture>>,
    /// While the block has never left the capture in which it was born: the nodes that its free follows.
    after: Option<(Arc<Capture>, Vec<GraphNode>)>,
    /// It has ended, so a block that is closed stays closed.
    lease: Option<Arc<Lease>>,
}

impl From<Ticket> for Gate {
    fn from(ticket: Ticket) -> Self {
        Self { tickets: ticket.into(), ..Self::default() }
    }
}

impl Gate {
    /// Adds a ready stream's work so far, and fences it. If the fence fails, a later one serves.
    pub fn add_ready(&mut self, stream: &Bound, timeline: &Arc<Timeline>) {
        self.add_untouchable(timeline);
        let _ = timeline.fence(stream);
    }

    /// Adds the work so far of a stream that cannot be fenced now.
    pub fn add_untouchable(&mut self, timeline: &Arc<Timeline>) {
        self.add_ticket(timeline.ticket(timeline.open()));
    }

    pub fn add_ticket(&mut self, ticket: Ticket) {
        self.tickets.add(ticket);
        self.after = None;
    }

    /// Adds a capturing stream's graph. Unless the block was born in that capture, the stream may
    /// also have used it before the capture began: `timeline` gives the timeline of that work.
    pub fn add_capturing(&mut self, stream: &Bound, timeline: impl FnOnce() -> Arc<Timeline>) {
        let Ok(position) = Position::of(stream) else {
            // The graph may use the block, and nothing will tell when it is gone.
            self.graphs.push(Capture::unwatched());
            return self.add_untouchable(&timeline());
        };
        add_graph(&mut self.graphs, &position.capture);
        match &mut self.after {
            Some((born_in, after)) if Arc::ptr_eq(born_in, &position.capture) => {
                after.extend(position.nodes())
            }
            _ => self.add_untouchable(&timeline()),
        }
    }

    /// Waits for a ready stream. For any other, adds what must be waited for instead.
    /// `fallback` is the context to assume if the driver will not name the stream's.
    pub fn add_by_waiting(
        &mut self,
        stream: Stream,
        home: Option<&Home>,
        fallback: Option<Context>,
    ) {
        let bound = Bound::at(stream, home);
        let context = match &bound {
            Ok(None) => return self.add_idle(),
            Ok(Some(bound)) => bound.context().ok(),
            Err(_) => None,
        };
        let context =
            context.or(fallback).or_else(|| Device::current().and_then(Device::context).ok());
        let unnamed = || crate::driver::is_loaded().then_some(Context::NONE);
        let Some(context) = context.or_else(unnamed) else { return };
        match bound.ok().flatten().map(|bound| (bound.standing(), bound)) {
            Some((Ok(Standing::Ready(_)), bound)) if bound.stream.synchronize().is_ok() => {
                self.add_idle()
            }
            Some((Ok(Standing::Capturing), bound)) => {
                self.add_capturing(&bound, || Timeline::of_unknown_streams(context))
            }
            _ => self.add_untouchable(&Timeline::of_unknown_streams(context)),
        }
    }

    /// For a free that names no stream, which gives no position in a capture.
    pub fn add_idle(&mut self) {
        self.after = None;
    }

    /// One of the graphs that still hold the block.
    pub fn holder(&self) -> Option<&Arc<Capture>> {
        self.graphs.iter().find(|graph| !graph.is_gone())
    }

    pub fn is_held_by_graph(&self) -> bool {
        self.holder().is_some()
    }

    pub(crate) fn is_open_elsewhere(&self) -> bool {
        self.lease.as_ref().is_some_and(|lease| lease.is_open())
    }

    /// Whether a graph or another process has the block. Nobody can wait for either.
    pub(crate) fn is_held(&self) -> bool {
        self.is_held_by_graph() || self.is_open_elsewhere()
    }

    /// For a gate that admits this position. A long list of nodes gives way to the position's own,
    /// which follow them all.
    pub fn shorten(&mut self, position: &Position) {
        if let Some((_, after)) = &mut self.after {
            after.sort_unstable();
            after.dedup();
            if after.len() > MOST_NODES {
                *after = position.nodes().collect();
            }
        }
    }

    /// As of the last poll. A block that is held counts as unfenced.
    pub fn progress(&self) -> Progress {
        if self.is_held() { Progress::Unfenced } else { self.tickets.progress() }
    }

    /// Whether the block has never left the capture in which it was born.
    pub fn is_within_capture(&self) -> bool {
        self.after.is_some()
    }

    /// Whether the stream with this timeline may take the block at once.
    pub fn admits_stream(&self, timeline: &Arc<Timeline>) -> bool {
        let passed =
            |ticket: &Ticket| ticket.is_on(timeline) || ticket.progress() == Progress::Complete;
        !self.is_held() && self.tickets.as_slice().iter().all(passed)
    }

    /// Whether an allocation at this position may take the block: it was born in the same capture
    /// and its free precedes the position.
    pub fn admits_capture(
        &self,
        position: &Position,
        precedes: &dyn Fn(&GraphNode) -> bool,
    ) -> bool {
        let ours = |graph: &Arc<Capture>| Arc::ptr_eq(graph, &position.capture);
        self.after
            .as_ref()
            .is_some_and(|(born_in, after)| ours(born_in) && after.iter().all(precedes))
            && self.graphs.iter().all(ours)
            && !self.is_open_elsewhere()
    }

    /// The conditions of both, for two neighbouring blocks that become one.
    pub fn merged(mut self, other: Gate) -> Gate {
        debug_assert!(!other.is_open_elsewhere(), "a block that is open elsewhere is joined");
        self.tickets.add_all(&other.tickets);
        other.graphs.iter().for_each(|graph| add_graph(&mut self.graphs, graph));
        match (&mut self.after, &other.after) {
            (Some((ours, after)), Some((theirs, more))) if Arc::ptr_eq(ours, theirs) => {
                after.extend(more)
            }
            _ => self.after = None,
        }
        self
    }
}
