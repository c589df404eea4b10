//! A cache's memory: its heap, what its live blocks are tied to, and its frees that must wait.
//!
//! The invariant: every held block of the heap is deferred, in a graph's memory, or in the hands of
//! a free that is under way.

use super::deferred::{Deferred, Visitor};
use super::graph_memory::{GraphMemory, Point};
use crate::driver::Stream;
use crate::error::Result;
use crate::heap::{Heap, Live, Mark, NodeId, Place, Zone, footprint};
use crate::order::{Gate, Progress, Ticket, Tickets, Ties, Timeline};
use crate::resource::pool::counters::Counters;
use crate::resource::source::{not_live, wrong_size};
use crate::size::{Layout, MIB};
use rustc_hash::FxHashMap;
use std::collections::hash_map::Entry;
use std::ops::Range;
use std::sync::Arc;

/// Pending bytes reach the pool's count in batches of this size.
const COUNTED_BATCH: usize = MIB;

/// What the stream that frees a block needs to know of it, if it cannot reuse it at once.
#[derive(Clone, Copy)]
pub struct Deferral {
    pub address: usize,
    pub length: usize,
    pub footprint: usize,
    pub name: Option<usize>,
}

impl Deferral {
    #[inline(always)]
    fn of(live: &Live, length: usize) -> Self {
        Self { address: live.address, length, footprint: footprint(live.bytes), name: live.name }
    }
}

/// A block that is no longer live, until it is given to [`Holdings::defer`].
#[must_use]
pub struct Leaving {
    node: NodeId,
    pub freed: Deferral,
}

#[repr(C)]
pub struct Holdings {
    pub(super) heap: Heap,
    deferred: Deferred,
    graphs: GraphMemory,
    /// For the live blocks that are marked as tied, by address.
    ties: FxHashMap<usize, Ties>,
    /// For those marked as lent: the free that their guest took them back from.
    lent: FxHashMap<usize, Ticket>,
    leaving: usize,
    /// Pending bytes that the pool's count does not have yet.
    uncounted: usize,
    counters: Arc<Counters>,
}

impl Holdings {
    pub fn new(counters: Arc<Counters>) -> Box<Self> {
        let (heap, deferred, graphs, ties, lent) = Default::default();
        Box::new(Self { heap, deferred, graphs, ties, lent, leaving: 0, uncounted: 0, counters })
    }

    #[inline(always)]
    pub fn heap(&self) -> &Heap {
        &self.heap
    }

    /// Changes what a live block is tied to. Its free then leaves the common path.
    pub fn ties_of(&mut self, live: &Live) -> &mut Ties {
        self.heap.mark(live, Mark::Tied);
        self.ties.entry(live.address).or_default()
    }

    pub fn ties(&self, address: usize) -> Ties {
        self.ties.get(&address).cloned().unwrap_or_default()
    }

    /// Ends a block's life, and gives what it was tied to.
    pub(super) fn retire(
        &mut self,
        address: usize,
        bytes: Option<usize>,
    ) -> Result<(Leaving, Ties)> {
        let (place, live) = self.heap.find(address).ok_or_else(|| not_live(address))?;
        if let Some(given) = bytes.filter(|&given| given != live.bytes) {
            return Err(wrong_size(address, live.bytes, given));
        }
        let mut ties = self.ties.remove(&address).unwrap_or_default();
        self.lent.remove(&address).into_iter().for_each(|earlier| ties.earlier.add(earlier));
        self.heap.retire(place, &live);
        self.leaving += 1;
        let freed = Deferral::of(&live, self.heap.range(live.node).len());
        Ok((Leaving { node: live.node, freed }, ties))
    }

    #[inline(always)]
    fn find_untied(&mut self, address: usize, bytes: Option<usize>) -> Option<(Place, Live)> {
        let (place, live) = self.heap.find(address)?;
        (bytes.is_none_or(|given| given == live.bytes) && !live.has(Mark::Tied))
            .then_some((place, live))
    }

    /// Frees a block that no work uses and that is tied to nothing.
    pub(super) fn free_idle(&mut self, address: usize, bytes: Option<usize>) -> Option<usize> {
        let (place, live) =
            self.find_untied(address, bytes).filter(|(_, live)| !live.has(Mark::Lent))?;
        self.heap.retire(place, &live);
        self.heap.release(live.node, 0);
        Some(footprint(live.bytes))
    }

    /// Defers a block that is tied to no stream but its visitor until the fence with this number.
    #[inline(always)]
    pub(super) fn free_for(
        &mut self,
        by: Visitor<'_>,
        number: u64,
        address: usize,
        bytes: Option<usize>,
    ) -> Option<Deferral> {
        let (place, live) = self.find_untied(address, bytes)?;
        if live.has(Mark::Lent) && !self.end_loan(address, by.timeline) {
            return None;
        }
        let mut length = footprint(live.bytes);
        if Zone::of(length) == Zone::Small {
            let block = self.heap.shelve(place, &live);
            self.deferred.enqueue(block, by, number);
            length = block.length;
        } else {
            self.heap.retire(place, &live);
            self.deferred.push(live.node, by.timeline.ticket(number).into());
        }
        self.count_pending(length);
        Some(Deferral::of(&live, length))
    }

    /// A free on the stream that was lent a block follows that stream's earlier one.
    fn end_loan(&mut self, address: usize, timeline: &Arc<Timeline>) -> bool {
        match self.lent.entry(address) {
            Entry::Occupied(lent) if lent.get().is_on(timeline) => (lent.remove(), true).1,
            _ => false,
        }
    }

    /// Keeps a block that `stream` has freed until its gate opens.
    pub fn defer(&mut self, block: Leaving, gate: Gate, stream: Stream) {
        self.leaving -= 1;
        self.count_pending(block.freed.length);
        self.file(block.node, gate, stream);
    }

    fn file(&mut self, node: NodeId, gate: Gate, stream: Stream) {
        if let Some(gate) = self.graphs.keep(&self.heap, node, gate, stream) {
            self.deferred.push(node, gate);
        }
    }

    #[inline(always)]
    fn count_pending(&mut self, bytes: usize) {
        self.uncounted += bytes;
        if self.uncounted >= COUNTED_BATCH {
            self.publish();
        }
    }

    pub fn publish(&mut self) {
        if self.uncounted > 0 {
            self.counters.pending.add(std::mem::take(&mut self.uncounted));
        }
    }

    #[inline(always)]
    fn no_longer_pending(&mut self, bytes: usize) {
        match self.uncounted.checked_sub(bytes) {
            Some(rest) => self.uncounted = rest,
            None => self.counters.pending.subtract(bytes - std::mem::take(&mut self.uncounted)),
        }
    }

    /// Gives a guest back the block that it freed last, if that is the right size.
    #[inline(always)]
    pub(super) fn lend(
        &mut self,
        layout: Layout,
        guest: Visitor<'_>,
        name: usize,
    ) -> Option<usize> {
        let timeline = guest.timeline;
        let (number, block) =
            self.deferred.take_last(guest, |block| self.heap.suits(block, layout))?;
        self.no_longer_pending(block.length);
        let mark = (number > timeline.completed()).then_some(Mark::Lent);
        self.heap.reuse(block, layout.bytes(), name, mark);
        if mark.is_some() {
            self.lent.insert(block.address, timeline.ticket(number));
        }
        Some(block.address)
    }

    /// Whether one stream's small frees that wait here come to this many bytes.
    pub fn has_queued(&self, timeline: &Arc<Timeline>, bytes: usize) -> bool {
        let mut lengths = self.deferred.queued_by(timeline).map(|block| block.length);
        lengths.try_fold(bytes - 1, usize::checked_sub).is_none()
    }

    /// Makes a block from deferred ones that `admits`. It stays tied to their fences.
    pub(super) fn revive(
        &mut self,
        layout: Layout,
        admits: impl Fn(&Gate, u64) -> bool,
    ) -> Option<usize> {
        let (address, earlier) = self.deferred.revive(&mut self.heap, layout, admits)?;
        self.no_longer_pending(footprint(layout.bytes()));
        self.ties_of(&self.heap.live(address)?).earlier = earlier;
        Some(address)
    }

    /// Makes a block from those that a capture has freed before this point.
    pub fn reuse(&mut self, layout: Layout, at: &Point<'_>, thorough: bool) -> Option<usize> {
        let address = self.graphs.reuse(&mut self.heap, layout, at, thorough)?;
        self.no_longer_pending(footprint(layout.bytes()));
        Some(address)
    }

    pub fn forget_gone_graphs(&mut self) {
        for (node, gate) in self.graphs.take(false) {
            self.file(node, gate, Stream::NULL);
        }
    }

    /// Frees the deferred blocks that have come this far, and gives their pending fences.
    pub(super) fn collect(&mut self, progress: Progress) -> Tickets {
        self.publish();
        self.forget_gone_graphs();
        let (bytes, pending) = self.deferred.release(&mut self.heap, progress);
        self.no_longer_pending(bytes);
        pending
    }

    pub fn has_deferred(&self) -> bool {
        !self.deferred.is_empty() || !self.graphs.is_empty()
    }

    /// Visits the fences that deferred blocks wait for, except those of blocks that a graph holds.
    pub(super) fn each_awaited(&mut self, visit: &mut impl FnMut(&Arc<Timeline>, u64)) {
        self.forget_gone_graphs();
        self.deferred.each_awaited(visit);
    }

    /// The start and length of every deferred block, and whether a graph holds it.
    pub fn waiting_blocks(&self) -> impl Iterator<Item = (usize, usize, bool)> {
        let held = self.deferred.gated().map(|node| (node, false));
        let held = held.chain(self.graphs.blocks().map(|node| (node, true)));
        let held = held
            .map(|(node, graph)| (self.heap.range(node).start, self.heap.range(node).len(), graph));
        held.chain(self.deferred.queued().map(|block| (block.address, block.length, false)))
    }

    pub fn graph_bytes(&self) -> usize {
        self.graphs.blocks().map(|node| self.heap.range(node).len()).sum()
    }

    /// The freed bytes that other processes have open, and no graph holds.
    pub fn bytes_open_elsewhere(&self) -> usize {
        self.deferred.open_elsewhere().map(|node| self.heap.range(node).len()).sum()
    }

    /// Whether a free that is under way has a node of this heap.
    pub fn has_leaving(&self) -> bool {
        self.leaving > 0
    }

    /// Takes over all of another's. Its stamps lose their meaning, so `earlier` gives the ticket
    /// for each part of a block that had a pending free.
    pub(super) fn absorb(
        &mut self,
        mut other: Self,
        name: usize,
        earlier: impl Fn(Range<usize>, u64) -> Vec<(Range<usize>, Ticket)>,
    ) {
        other.heap.flush();
        other.publish();
        for live in other.heap.live_blocks().collect::<Vec<_>>() {
            for (_, ticket) in earlier(other.heap.range(live.node), other.heap.earlier_stamp(&live))
            {
                other.ties_of(&live).earlier.add(ticket);
            }
        }
        let Self { mut heap, deferred, mut graphs, ties, lent, .. } = other;
        let mut waiting = deferred.into_blocks(&mut heap);
        waiting.extend(graphs.take(true));
        for (node, gate) in &mut waiting {
            let parts = earlier(heap.range(*node), heap.stamp(*node));
            parts.into_iter().for_each(|(_, ticket)| gate.tickets.add(ticket));
        }
        let free = Zone::BOTH.into_iter().flat_map(|zone| heap.free_blocks(zone, 1));
        for node in free.collect::<Vec<_>>() {
            for (part, ticket) in earlier(heap.range(node), heap.stamp(node)).into_iter().rev() {
                self.counters.pending.add(part.len());
                waiting.push((heap.hold(node, part), ticket.into()));
            }
        }
        let nodes = self.heap.absorb(&heap, name);
        waiting.into_iter().for_each(|(node, gate)| self.file(nodes[&node], gate, Stream::NULL));
        self.ties.extend(ties);
        self.lent.extend(lent);
    }

    /// Panics unless the invariant holds. Gives the live and the pending bytes.
    pub(super) fn check(&self) -> (usize, usize) {
        let (held, live) = self.heap.check();
        let waiting = self.waiting_blocks().map(|(_, length, _)| length).sum();
        let held = held + self.deferred.queued().map(|block| block.length).sum::<usize>();
        assert!(if self.leaving == 0 { held == waiting } else { held > waiting });
        let marked = |mark| self.heap.live_blocks().filter(|live| live.has(mark)).count();
        assert_eq!((marked(Mark::Tied), marked(Mark::Lent)), (self.ties.len(), self.lent.len()));
        (live, waiting - self.uncounted)
    }
}
