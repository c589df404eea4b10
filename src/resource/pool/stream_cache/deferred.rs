//! Freed blocks that wait for other streams' fences before their own cache may use them.

use crate::heap::{Heap, NodeId, Shelved, fit};
use crate::order::{Gate, Progress, Tickets, Timeline};
use crate::size::Layout;
use rustc_hash::FxHashMap;
use std::collections::VecDeque;
use std::sync::Arc;

/// Small blocks that one stream has freed, with their fences' numbers, oldest first.
/// This is the common case, and allocates nothing.
struct Queue {
    timeline: Arc<Timeline>,
    blocks: VecDeque<(u64, Shelved)>,
}

/// A stream that frees into another cache, and a guess at the place of its queue there.
pub struct Visitor<'a> {
    pub timeline: &'a Arc<Timeline>,
    pub place: &'a mut usize,
}

#[derive(Default)]
pub struct Deferred {
    queues: Vec<Queue>,
    /// The place of each queue, by its timeline's address.
    places: FxHashMap<usize, usize>,
    gated: Vec<(NodeId, Gate)>,
}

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
    fn queue_of(&mut self, by: Visitor<'_>) -> &mut VecDeque<(u64, Shelved)> {
        if !self
            .queues
            .get(*by.place)
            .is_some_and(|queue| Arc::ptr_eq(&queue.timeline, by.timeline))
        {
            *by.place = self.place_of(by.timeline);
        }
        &mut self.queues[*by.place].blocks
    }

    #[inline(never)]
    fn place_of(&mut self, timeline: &Arc<Timeline>) -> usize {
        *self.places.entry(key(timeline)).or_insert_with(|| {
            self.queues.push(Queue { timeline: timeline.clone(), blocks: VecDeque::new() });
            self.queues.len() - 1
        })
    }

    /// The stream's cache must be locked, so that its numbers come in order.
    #[inline(always)]
    pub fn enqueue(&mut self, block: Shelved, by: Visitor<'_>, number: u64) {
        self.queue_of(by).push_back((number, block));
    }

    /// The block that a stream freed last, if it `suits`, and the number that it waited for.
    #[inline(always)]
    pub fn take_last(
        &mut self,
        by: Visitor<'_>,
        suits: impl FnOnce(Shelved) -> bool,
    ) -> Option<(u64, Shelved)> {
        let blocks = self.queue_of(by);
        if suits(blocks.back()?.1) { blocks.pop_back() } else { None }
    }

    pub fn queued_by(&self, timeline: &Arc<Timeline>) -> impl Iterator<Item = Shelved> {
        let queue = self.places.get(&key(timeline)).map(|&place| &self.queues[place]);
        queue.into_iter().flat_map(|queue| &queue.blocks).map(|&(_, block)| block)
    }

    pub fn each_awaited(&self, visit: &mut impl FnMut(&Arc<Timeline>, u64)) {
        for Queue { timeline, blocks } in &self.queues {
            blocks.back().into_iter().for_each(|&(latest, _)| visit(timeline, latest));
        }
        let gated = self.gated.iter().flat_map(|(_, gate)| gate.tickets.as_slice());
        gated.for_each(|ticket| visit(&ticket.timeline, ticket.number));
    }

    pub fn queued(&self) -> impl Iterator<Item = Shelved> {
        self.queues.iter().flat_map(|queue| &queue.blocks).map(|&(_, block)| block)
    }

    pub fn gated(&self) -> impl Iterator<Item = NodeId> {
        self.gated.iter().map(|&(node, _)| node)
    }

    pub fn open_elsewhere(&self) -> impl Iterator<Item = NodeId> {
        self.gated.iter().filter(|(_, gate)| gate.is_open_elsewhere()).map(|&(node, _)| node)
    }

    /// Leaves every block held.
    pub fn into_blocks(mut self, heap: &mut Heap) -> Vec<(NodeId, Gate)> {
        for Queue { timeline, blocks } in self.queues {
            let held = |(number, block)| (heap.unshelve(block), timeline.ticket(number).into());
            self.gated.extend(blocks.into_iter().map(held));
        }
        self.gated
    }

    /// Frees the blocks that have come this far. Gives their bytes, and their pending fences.
    pub fn release(&mut self, heap: &mut Heap, progress: Progress) -> (usize, Tickets) {
        let (mut bytes, mut pending) = (0, Vec::new());
        for (node, gate) in self.gated.extract_if(.., |(_, gate)| gate.progress() <= progress) {
            pending.extend_from_slice(gate.tickets.as_slice());
            bytes += heap.range(node).len();
            heap.release(node, 0);
        }
        for place in (0..self.queues.len()).rev() {
            let Queue { timeline, blocks } = &mut self.queues[place];
            // A queue that stays empty from one release to the next may be a dead stream's.
            if blocks.is_empty() {
                self.places.remove(&key(&self.queues.swap_remove(place).timeline));
                self.places
                    .extend(self.queues.get(place).map(|moved| (key(&moved.timeline), place)));
                continue;
            }
            let (completed, mut latest) = (timeline.completed(), 0);
            let reached = match progress {
                Progress::Complete => completed,
                Progress::Fenced => timeline.recorded(),
                Progress::Unfenced => u64::MAX,
            };
            while let Some(&(number, block)) = blocks.front().filter(|front| front.0 <= reached) {
                blocks.pop_front();
                (latest, bytes) = (number, bytes + block.length);
                heap.release_shelved(block);
            }
            pending.extend((latest > completed).then(|| timeline.ticket(latest)));
        }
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
