//! Freed blocks that wait for other streams' fences before their own cache may use them.

use crate::heap::{Heap, NodeId, fit};
use crate::order::{Gate, Progress, Tickets, Timeline};
use crate::size::Layout;
use rustc_hash::FxHashMap;
use std::collections::VecDeque;
use std::sync::Arc;

/// Small blocks that one stream has freed, with their fences' numbers, oldest first.
/// This is the common case, and allocates nothing.
struct Queue {
    timeline: Arc<Timeline>,
    blocks: VecDeque<(u64, NodeId)>,
    latest: u64,
}

#[derive(Default)]
pub struct Deferred {
    /// By the timeline's address.
    queues: FxHashMap<usize, Queue>,
    gated: Vec<(NodeId, Gate)>,
}

#[inline(always)]
fn key(timeline: &Arc<Timeline>) -> usize {
    Arc::as_ptr(timeline).addr()
}

impl Deferred {
    pub fn is_empty(&self) -> bool {
        self.queues.is_empty() && self.gated.is_empty()
    }

    /// No graph may hold the block.
    pub fn push(&mut self, node: NodeId, gate: Gate) {
        self.gated.push((node, gate));
    }

    #[inline(always)]
    pub fn enqueue(&mut self, node: NodeId, timeline: &Arc<Timeline>, number: u64) {
        let queue = match self.queues.get_mut(&key(timeline)) {
            Some(queue) => queue,
            None => self.add_queue(timeline),
        };
        queue.latest = queue.latest.max(number);
        queue.blocks.push_back((number, node));
    }

    #[cold]
    fn add_queue(&mut self, timeline: &Arc<Timeline>) -> &mut Queue {
        let empty = Queue { timeline: timeline.clone(), blocks: VecDeque::new(), latest: 0 };
        self.queues.entry(key(timeline)).or_insert(empty)
    }

    /// The block that a stream freed last, if it `suits`, and the number that it waited for.
    #[inline(always)]
    pub fn take_last(
        &mut self,
        timeline: &Arc<Timeline>,
        suits: impl FnOnce(NodeId) -> bool,
    ) -> Option<(u64, NodeId)> {
        let blocks = &mut self.queues.get_mut(&key(timeline))?.blocks;
        blocks.back().filter(|&&(_, node)| suits(node))?;
        blocks.pop_back()
    }

    pub fn queued_by(&self, timeline: &Arc<Timeline>) -> impl Iterator<Item = NodeId> {
        let queue = self.queues.get(&key(timeline));
        queue.into_iter().flat_map(|queue| &queue.blocks).map(|&(_, node)| node)
    }

    pub fn each_awaited(&self, visit: &mut impl FnMut(&Arc<Timeline>, u64)) {
        let waiting = self.queues.values().filter(|queue| !queue.blocks.is_empty());
        waiting.for_each(|queue| visit(&queue.timeline, queue.latest));
        let gated = self.gated.iter().flat_map(|(_, gate)| gate.tickets.as_slice());
        gated.for_each(|ticket| visit(&ticket.timeline, ticket.number));
    }

    pub fn blocks(&self) -> impl Iterator<Item = NodeId> {
        let queued = self.queues.values().flat_map(|queue| &queue.blocks);
        queued.map(|&(_, node)| node).chain(self.gated.iter().map(|&(node, _)| node))
    }

    pub fn into_blocks(self) -> impl Iterator<Item = (NodeId, Gate)> {
        let queued = self.queues.into_values().flat_map(|Queue { timeline, blocks, .. }| {
            blocks.into_iter().map(move |(number, node)| (node, timeline.ticket(number).into()))
        });
        queued.chain(self.gated)
    }

    /// Frees the blocks that have come this far. Gives their bytes, and their pending fences.
    pub fn release(&mut self, heap: &mut Heap, progress: Progress) -> (usize, Tickets) {
        let (mut bytes, mut pending) = (0, Vec::new());
        for (node, gate) in self.gated.extract_if(.., |(_, gate)| gate.progress() <= progress) {
            pending.extend_from_slice(gate.tickets.as_slice());
            bytes += heap.release_or_keep(node);
        }
        // A queue that stays empty from one release to the next may be a dead stream's.
        self.queues.retain(|_, Queue { timeline, blocks, .. }| {
            let (in_use, mut latest) = (!blocks.is_empty(), 0);
            let reached = match progress {
                Progress::Complete => timeline.completed(),
                _ => timeline.recorded(),
            };
            while let Some(&(number, node)) = blocks.front().filter(|front| front.0 <= reached) {
                latest = latest.max(number);
                blocks.pop_front();
                bytes += heap.release_or_keep(node);
            }
            if timeline.progress(latest) != Progress::Complete {
                pending.push(timeline.ticket(latest));
            }
            in_use
        });
        (bytes, pending.into_iter().collect())
    }

    /// Makes a block from the shortest fitting run of gated blocks that `admits`, which is given
    /// each one's gate and stamp. The fences of the whole run come back with the address.
    pub fn revive(
        &mut self,
        heap: &mut Heap,
        layout: Layout,
        admits: impl Fn(&Gate, u64) -> bool,
    ) -> Option<(usize, Tickets)> {
        let admitted = self.gated.iter().filter(|(node, gate)| admits(gate, heap.stamp(*node)));
        let mut nodes: Vec<_> = admitted.map(|&(node, _)| node).collect();
        nodes.sort_unstable_by_key(|&node| heap.range(node).start);
        let extent = |run: &[NodeId]| heap.range(run[0]).start..heap.range(run[run.len() - 1]).end;
        let runs = nodes.chunk_by(|&a, &b| heap.adjoins(a, b));
        let fitting = runs.filter_map(|run| Some((run, fit(&extent(run), layout)?)));
        let (run, address) = fitting.min_by_key(|(run, _)| extent(run).len())?;

        let whole = extent(run);
        let gates = self.gated.extract_if(.., |(node, _)| whole.contains(&heap.range(*node).start));
        let mut gate = gates.map(|(_, gate)| gate).reduce(Gate::merged)?;
        gate.add_idle();
        run[1..].iter().for_each(|&node| heap.join_held(run[0], node));
        let rest = heap.revive(run[0], address, layout.bytes());
        self.gated.extend(rest.into_iter().map(|node| (node, gate.clone())));
        Some((address, gate.tickets))
    }
}
