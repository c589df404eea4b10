//! One stream's share of a pool.
//!
//! The invariant: once its debts are paid, the stream may use every free block in its arena at
//! once. Anyone else must wait for the fence that the block's stamp names, and for the debts.

use super::counters::Gauge;
use crate::driver::{Context, Stream, StreamId};
use crate::heap::{Heap, NodeId, UNIT, Zone, fit};
use crate::order::{Gate, Ledger, Progress, Tickets, Ties, Timeline};
use crate::size::Layout;
use rustc_hash::FxHashMap;
use std::ops::Range;
use std::sync::Arc;

/// How many of the latest groups a free looks through for one with its fence.
const RECENT_GROUPS: usize = 32;

/// Freed blocks that the arena's stream may not use until their gate opens.
struct Parked {
    gate: Gate,
    nodes: Vec<NodeId>,
}

#[repr(C)]
pub struct Arena {
    /// `None` for the commons, which serves callers that have no stream to order against.
    pub tenant: Option<StreamId>,
    /// Whether the tenant has yet to wait for `debts`.
    pub owes: bool,
    /// Set by every call, and cleared by whoever wants to know if the stream has fallen silent.
    pub used: bool,
    /// `used` as the last survey found it.
    pub active: bool,
    pub ledger: Ledger,
    pub heap: Heap,
    /// The tenant's handle when it was first seen. It must not be passed to the driver.
    pub handle: Stream,
    /// Recorded fences of other streams that the free blocks depend on, until they complete.
    pub debts: Tickets,
    parked: Vec<Parked>,
    /// For the live blocks that are marked in the heap, by address.
    pub ties: FxHashMap<usize, Ties>,
}

impl Arena {
    pub fn new(tenant: Option<StreamId>, handle: Stream, context: Context) -> Self {
        Self {
            tenant,
            owes: false,
            used: false,
            active: false,
            ledger: Ledger::new(Timeline::new(context)),
            heap: Heap::default(),
            handle,
            debts: Tickets::default(),
            parked: Vec::new(),
            ties: FxHashMap::default(),
        }
    }

    #[inline(always)]
    pub fn timeline(&self) -> &Arc<Timeline> {
        self.ledger.timeline()
    }

    pub fn owe(&mut self, tickets: &Tickets) {
        self.debts.forget_complete();
        self.debts.add_all(tickets);
        self.owes |= !self.debts.is_empty();
    }

    pub fn park(&mut self, node: NodeId, gate: Gate, pending: &Gauge) {
        pending.add(self.heap.range(node).len());
        self.parked.push(Parked { gate, nodes: vec![node] });
    }

    /// Parks a block behind one fence, with others that are behind the same.
    #[inline]
    pub fn park_behind(
        &mut self,
        node: NodeId,
        timeline: &Arc<Timeline>,
        number: u64,
        pending: &Gauge,
    ) {
        let mut recent = self.parked.iter_mut().rev().take(RECENT_GROUPS);
        match recent.find(|group| group.gate.is_just(timeline, number)) {
            Some(group) => {
                group.nodes.push(node);
                pending.add(self.heap.range(node).len());
            }
            None => self.park(node, timeline.ticket(number).into(), pending),
        }
    }

    /// The fences that parked blocks wait for, except those of blocks that a graph holds.
    pub fn parked_tickets(&self) -> Tickets {
        let mut tickets = Tickets::default();
        for group in self.parked.iter().filter(|group| !group.gate.is_held_by_graph()) {
            group.gate.tickets.as_slice().iter().for_each(|ticket| tickets.add(ticket.clone()));
        }
        tickets
    }

    pub fn graph_bytes(&self) -> usize {
        let held = self.parked.iter().filter(|group| group.gate.is_held_by_graph());
        held.flat_map(|group| &group.nodes).map(|&node| self.heap.range(node).len()).sum()
    }

    /// Polls the parked blocks' fences and frees the blocks whose gates have opened.
    pub fn collect(&mut self, pending: &Gauge) {
        if !self.parked.is_empty() {
            self.parked_tickets().poll();
            self.unpark(Progress::Complete, pending);
        }
    }

    /// Frees the parked blocks that have come this far. Fences still pending become debts.
    pub fn unpark(&mut self, progress: Progress, pending: &Gauge) {
        let (mut bytes, mut debts) = (0, Tickets::default());
        for group in self.parked.extract_if(.., |group| group.gate.progress() <= progress) {
            debts.add_all(&group.gate.tickets);
            for node in group.nodes {
                bytes += self.heap.range(node).len();
                self.heap.release(node, 0);
            }
        }
        pending.subtract(bytes);
        if !debts.is_empty() {
            self.owe(&debts);
        }
    }

    /// Makes a block from the shortest fitting run of parked blocks that their gates let through.
    pub fn revive(
        &mut self,
        layout: Layout,
        admits: impl Fn(&Gate) -> bool,
        pending: &Gauge,
    ) -> Option<usize> {
        let admitted = self.parked.iter().enumerate().filter(|(_, group)| admits(&group.gate));
        let mut blocks: Vec<_> = admitted
            .flat_map(|(index, group)| group.nodes.iter().map(move |&node| (node, index)))
            .collect();
        blocks.sort_unstable_by_key(|&(node, _)| self.heap.range(node).start);
        let extent = |run: &[(NodeId, usize)]| {
            self.heap.range(run[0].0).start..self.heap.range(run[run.len() - 1].0).end
        };
        let runs = blocks.chunk_by(|a, b| self.heap.adjoins(a.0, b.0));
        let fitting = runs.filter_map(|run| Some((run, fit(&extent(run), layout)?)));
        let (run, address) = fitting.min_by_key(|(run, _)| extent(run).len())?;

        let (first, mut gate) = (run[0].0, self.parked[run[0].1].gate.clone());
        for &(node, group) in run {
            self.parked[group].nodes.retain(|&parked| parked != node);
            if node != first {
                gate.merge(&self.parked[group].gate);
                self.heap.join_held(first, node);
            }
        }
        pending.subtract(crate::heap::footprint(layout.bytes()));
        let nodes = self.heap.revive(first, address, layout.bytes());
        self.parked.push(Parked { gate, nodes });
        self.parked.retain(|group| !group.nodes.is_empty());
        Some(address)
    }

    /// The stretches of a free block that have come this far, each with its fence's number.
    pub fn stretches(&self, node: NodeId, progress: Progress) -> Vec<(Range<usize>, u64)> {
        let mut stretches = Vec::<(Range<usize>, u64)>::new();
        for (part, number) in self.ledger.parts(self.heap.range(node), self.heap.stamp(node)) {
            match stretches.last_mut() {
                _ if self.timeline().progress(number) > progress => {}
                Some((last, latest)) if last.end == part.start => {
                    (last.end, *latest) = (part.end, number.max(*latest))
                }
                _ => stretches.push((part, number)),
            }
        }
        stretches
    }

    /// Hands the arena to another stream. What the old one may still be using is parked.
    pub fn change_tenant(
        &mut self,
        tenant: StreamId,
        handle: Stream,
        context: Context,
        pending: &Gauge,
    ) {
        let old = self.timeline().clone();
        old.retire();
        self.heap.flush_recent();
        self.collect(pending);
        if self.ledger.latest().progress() != Progress::Complete {
            let free = Zone::BOTH.into_iter().flat_map(|zone| self.heap.free_blocks(zone, UNIT));
            for node in
                free.filter(|&node| self.heap.stamp(node) > old.completed()).collect::<Vec<_>>()
            {
                let parts = self.ledger.parts(self.heap.range(node), self.heap.stamp(node));
                for (part, number) in
                    parts.into_iter().rev().filter(|&(_, number)| number > old.completed())
                {
                    let held = self.heap.hold(node, part);
                    self.park_behind(held, &old, number, pending);
                }
            }
        }
        self.debts.poll();
        self.owes = !self.debts.is_empty();
        self.ledger = Ledger::new(Timeline::after(context, old.open()));
        (self.tenant, self.handle) = (Some(tenant), handle);
    }
}
