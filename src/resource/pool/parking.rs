//! Freed blocks that their arena's stream may not use yet.

use super::counters::Gauge;
use crate::heap::{Heap, NodeId, fit, footprint};
use crate::order::{Capture, Gate, Position, Progress, Tickets, Timeline};
use crate::size::{Layout, MIB};
use std::collections::VecDeque;
use std::sync::Arc;

/// Above this many queues, empty ones are dropped.
const KEPT_QUEUES: usize = 64;
const COUNTED_BATCH: usize = MIB;

/// Small blocks that one other stream has freed, with their fences' numbers, oldest first.
/// This is the common case, and allocates nothing.
struct Queue {
    timeline: Arc<Timeline>,
    blocks: VecDeque<(u64, NodeId)>,
    latest: u64,
}

type Gated = Vec<(NodeId, Gate)>;

pub struct Parking {
    /// Queued bytes that the pool's count of pending bytes does not have yet.
    uncounted: usize,
    queues: Vec<Queue>,
    /// A guess at the queue of the stream in each lane.
    by_lane: [u8; 256],
    /// Blocks that no graph holds.
    gated: Gated,
    /// The others, each under one of its graphs, so that they cost nothing while that lives.
    in_graphs: Vec<(Arc<Capture>, Gated)>,
}

impl Default for Parking {
    fn default() -> Self {
        Self {
            uncounted: 0,
            queues: Vec::new(),
            by_lane: [0; 256],
            gated: Vec::new(),
            in_graphs: Vec::new(),
        }
    }
}

impl Parking {
    pub fn is_empty(&self) -> bool {
        self.queues.is_empty() && self.gated.is_empty() && self.in_graphs.is_empty()
    }

    pub fn park(&mut self, node: NodeId, gate: Gate) {
        let Some(holder) = gate.holder() else { return self.gated.push((node, gate)) };
        match self.in_graphs.iter_mut().rfind(|(graph, _)| Arc::ptr_eq(graph, holder)) {
            Some((_, blocks)) => blocks.push((node, gate)),
            None => self.in_graphs.push((holder.clone(), vec![(node, gate)])),
        }
    }

    /// Parks anew the blocks that were filed under graphs that are gone.
    fn forget_gone_graphs(&mut self) {
        let gone = self.in_graphs.extract_if(.., |(graph, _)| graph.is_gone());
        for (node, gate) in gone.flat_map(|(_, blocks)| blocks).collect::<Vec<_>>() {
            self.park(node, gate);
        }
    }

    fn all_gated(&self) -> impl Iterator<Item = &(NodeId, Gate)> {
        self.gated.iter().chain(self.in_graphs.iter().flat_map(|(_, blocks)| blocks))
    }

    /// Parks a block behind one fence of the stream in lane `slot`.
    #[inline(always)]
    pub fn enqueue(&mut self, node: NodeId, slot: u8, timeline: &Arc<Timeline>, number: u64) {
        let guess = usize::from(self.by_lane[usize::from(slot)]);
        let queue = match self.queues.get_mut(guess) {
            Some(queue) if Arc::ptr_eq(&queue.timeline, timeline) => queue,
            _ => self.find_queue(slot, timeline),
        };
        queue.latest = queue.latest.max(number);
        queue.blocks.push_back((number, node));
    }

    /// Counts queued bytes as pending, in batches.
    #[inline(always)]
    pub fn count(&mut self, bytes: usize, pending: &Gauge) {
        self.uncounted += bytes;
        if self.uncounted >= COUNTED_BATCH {
            self.publish(pending);
        }
    }

    pub fn publish(&mut self, pending: &Gauge) {
        pending.add(std::mem::take(&mut self.uncounted));
    }

    #[cold]
    fn find_queue(&mut self, slot: u8, timeline: &Arc<Timeline>) -> &mut Queue {
        let found = self.queues.iter().position(|queue| Arc::ptr_eq(&queue.timeline, timeline));
        let index = found.unwrap_or_else(|| {
            self.queues.push(Queue {
                timeline: timeline.clone(),
                blocks: VecDeque::new(),
                latest: 0,
            });
            self.queues.len() - 1
        });
        self.by_lane[usize::from(slot)] = index as u8;
        &mut self.queues[index]
    }

    /// The blocks' stamps are about to lose their meaning on `old`, so those that count become tickets.
    pub fn keep_stamps(&mut self, heap: &Heap, old: &Arc<Timeline>) {
        for Queue { timeline, blocks, .. } in &mut self.queues {
            blocks.retain(|&(number, node)| {
                let counts = heap.stamp(node) > old.completed();
                if counts {
                    self.gated.push((node, timeline.ticket(number).into()));
                }
                !counts
            });
        }
        let in_graphs = self.in_graphs.iter_mut().flat_map(|(_, blocks)| blocks);
        for (node, gate) in self.gated.iter_mut().chain(in_graphs) {
            gate.tickets.add(old.ticket(heap.stamp(*node)));
        }
    }

    /// The fences that the blocks wait for, except those of blocks that a graph holds.
    pub fn tickets(&self) -> Tickets {
        let mut tickets = self.gate_tickets();
        self.queues.iter().for_each(|queue| tickets.add(queue.timeline.ticket(queue.latest)));
        tickets
    }

    fn gate_tickets(&self) -> Tickets {
        let mut tickets = Tickets::default();
        let gone = self.in_graphs.iter().filter(|(graph, _)| graph.is_gone());
        let blocks = self.gated.iter().chain(gone.flat_map(|(_, blocks)| blocks));
        let gates = blocks.map(|(_, gate)| gate).filter(|gate| !gate.is_held_by_graph());
        gates.for_each(|gate| tickets.add_all(&gate.tickets));
        tickets
    }

    pub fn poll(&self) {
        self.gate_tickets().poll();
        self.queues
            .iter()
            .filter(|queue| !queue.blocks.is_empty())
            .for_each(|queue| queue.timeline.poll());
    }

    /// Every parked block, and whether a graph holds it.
    pub fn blocks(&self) -> impl Iterator<Item = (NodeId, bool)> {
        let queued = self.queues.iter().flat_map(|queue| &queue.blocks);
        let gated = self.all_gated().map(|(node, gate)| (*node, gate.is_held_by_graph()));
        queued.map(|&(_, node)| (node, false)).chain(gated)
    }

    pub fn graph_bytes(&self, heap: &Heap) -> usize {
        let held = self.all_gated().filter(|(_, gate)| gate.is_held_by_graph());
        held.map(|&(node, _)| heap.range(node).len()).sum()
    }

    /// Frees the blocks that have come this far, and gives the fences among theirs that are pending.
    pub fn release(&mut self, heap: &mut Heap, progress: Progress, pending: &Gauge) -> Tickets {
        self.publish(pending);
        self.forget_gone_graphs();
        let (mut bytes, mut debts) = (0, Tickets::default());
        let mut free = |node| {
            let size = heap.range(node).len();
            bytes += size;
            heap.release_or_keep(node, size);
        };
        for (node, gate) in self.gated.extract_if(.., |(_, gate)| gate.progress() <= progress) {
            debts.add_all(&gate.tickets);
            free(node);
        }
        for Queue { timeline, blocks, .. } in &mut self.queues {
            let mut latest = 0;
            while let Some(&(number, node)) =
                blocks.front().filter(|(number, _)| timeline.progress(*number) <= progress)
            {
                latest = latest.max(number);
                blocks.pop_front();
                free(node);
            }
            if timeline.progress(latest) != Progress::Complete {
                debts.add(timeline.ticket(latest));
            }
        }
        // A timeline that nobody else holds is that of a stream which has lost its lane.
        let crowded = self.queues.len() > KEPT_QUEUES;
        self.queues.retain(|queue| {
            !queue.blocks.is_empty() || (!crowded && Arc::strong_count(&queue.timeline) > 1)
        });
        pending.subtract(bytes);
        debts
    }

    /// Makes a block from the shortest fitting run of gated blocks that `admits`, which is given
    /// each one's gate and stamp. The gate of the whole run comes back with the address. The blocks
    /// are those of the capture at `within`, or else those that no graph holds.
    pub fn revive(
        &mut self,
        heap: &mut Heap,
        layout: Layout,
        within: Option<&Position>,
        admits: impl Fn(&Gate, u64) -> bool,
        pending: &Gauge,
    ) -> Option<(usize, Gate)> {
        let gated = match within {
            Some(Position { capture, .. }) => {
                &mut self.in_graphs.iter_mut().rfind(|(graph, _)| Arc::ptr_eq(graph, capture))?.1
            }
            None => &mut self.gated,
        };
        let admitted = gated.iter().filter(|(node, gate)| admits(gate, heap.stamp(*node)));
        let mut nodes: Vec<_> = admitted.map(|&(node, _)| node).collect();
        nodes.sort_unstable_by_key(|&node| heap.range(node).start);
        let extent = |run: &[NodeId]| heap.range(run[0]).start..heap.range(run[run.len() - 1]).end;
        let runs = nodes.chunk_by(|&a, &b| heap.adjoins(a, b));
        let fitting = runs.filter_map(|run| Some((run, fit(&extent(run), layout)?)));
        let (run, address) = fitting.min_by_key(|(run, _)| extent(run).len())?;

        let whole = extent(run);
        let gates = gated.extract_if(.., |(node, _)| whole.contains(&heap.range(*node).start));
        let mut gate = gates.map(|(_, gate)| gate).reduce(Gate::merged)?;
        match within {
            Some(position) => gate.shorten(position),
            None => gate.add_idle(),
        }
        run[1..].iter().for_each(|&node| heap.join_held(run[0], node));
        pending.subtract(footprint(layout.bytes()));
        let rest = heap.revive(run[0], address, layout.bytes());
        gated.extend(rest.into_iter().map(|node| (node, gate.clone())));
        Some((address, gate))
    }
}
