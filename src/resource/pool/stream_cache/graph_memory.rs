//! Freed blocks that graphs still use, and their reuse inside the capture that made them.
//!
//! The invariant: a block is filed under one of its graphs, and leaves only when that is gone or
//! for an allocation in that same capture which its free precedes.

use crate::driver::{GraphNode, Stream};
use crate::heap::{Heap, NodeId, fit, footprint};
use crate::order::{Capture, Gate, Position};
use crate::size::Layout;
use rustc_hash::FxHashMap;
use std::collections::{BTreeMap, BTreeSet};
use std::iter::successors;
use std::sync::Arc;

/// How many of a branch's best-fitting blocks are tried, unless the pool is out of memory.
const TRIES: usize = 8;

struct Block {
    node: NodeId,
    gate: Gate,
    /// The handle of a stream that the free precedes.
    branch: usize,
}

/// One graph's blocks.
struct Freed {
    graph: Arc<Capture>,
    blocks: BTreeMap<usize, Block>,
    /// The branch, length and address of those that the capture may reuse.
    reusable: BTreeSet<(usize, usize, usize)>,
    /// Blocks that have not been joined to their neighbours yet.
    unjoined: Vec<usize>,
}

/// A place in a capture, and what has finished there.
pub struct Point<'a> {
    pub position: &'a Position,
    pub precedes: &'a dyn Fn(&GraphNode) -> bool,
}

impl Freed {
    fn insert(&mut self, heap: &Heap, block: Block) {
        let range = heap.range(block.node);
        if block.gate.is_within_capture() {
            self.reusable.insert((block.branch, range.len(), range.start));
        }
        self.blocks.insert(range.start, block);
    }

    fn admits(&self, address: usize, at: &Point<'_>) -> Option<NodeId> {
        let block = self.blocks.get(&address)?;
        block.gate.admits_capture(at.position, at.precedes).then_some(block.node)
    }

    fn remove(&mut self, heap: &Heap, address: usize) -> Block {
        let block = self.blocks.remove(&address).expect("the block is filed here");
        self.reusable.remove(&(block.branch, heap.range(block.node).len(), address));
        block
    }

    /// Joins a block to all the neighbours whose frees also precede this point.
    fn join(&mut self, heap: &mut Heap, address: usize, at: &Point<'_>) -> Option<()> {
        let below = |&(address, node): &(usize, NodeId)| {
            let (&lower, _) = self.blocks.range(..address).next_back()?;
            Some((lower, self.admits(lower, at).filter(|&lower| heap.adjoins(lower, node))?))
        };
        let (first, node) = successors(Some((address, self.admits(address, at)?)), below).last()?;
        let mut block = self.remove(heap, first);
        while let Some(next) = self.admits(heap.range(node).end, at)
            && heap.adjoins(node, next)
        {
            block.gate = block.gate.merged(self.remove(heap, heap.range(next).start).gate);
            block.gate.shorten(at.position);
            block.branch = at.position.stream().0;
            heap.join_held(node, next);
        }
        self.insert(heap, block);
        Some(())
    }

    /// The start of the shortest block that fits, and where the request goes in it.
    fn choose(&self, layout: Layout, at: &Point<'_>, tries: usize) -> Option<(usize, usize)> {
        let branch_from = |least| Some(self.reusable.range((least, 0, 0)..).next()?.0);
        let branches = successors(branch_from(0), |branch| branch_from(branch.checked_add(1)?));
        let best_of = |branch| {
            let longer = (branch, footprint(layout.bytes()), 0)..(branch, usize::MAX, 0);
            self.reusable.range(longer).take(tries).find_map(|&(_, length, start)| {
                self.admits(start, at)?;
                Some((length, start, fit(&(start..start + length), layout)?))
            })
        };
        branches.filter_map(best_of).min().map(|(_, start, address)| (start, address))
    }
}

#[derive(Default)]
pub struct GraphMemory {
    /// By the capture's address.
    graphs: FxHashMap<usize, Freed>,
}

impl GraphMemory {
    pub fn is_empty(&self) -> bool {
        self.graphs.is_empty()
    }

    /// Keeps a block that `branch` has freed, or gives its gate back if no graph holds it.
    pub fn keep(&mut self, heap: &Heap, node: NodeId, gate: Gate, branch: Stream) -> Option<Gate> {
        let Some(graph) = gate.holder() else { return Some(gate) };
        let freed = self.graphs.entry(Arc::as_ptr(graph).addr()).or_insert_with(|| Freed {
            graph: graph.clone(),
            blocks: BTreeMap::new(),
            reusable: BTreeSet::new(),
            unjoined: Vec::new(),
        });
        let range = heap.range(node);
        let mut near = freed.blocks.range(..=range.end).rev().take(2).map(|(_, block)| block.node);
        if gate.is_within_capture()
            && near.any(|near| heap.adjoins(near, node) || heap.adjoins(node, near))
        {
            freed.unjoined.push(range.start);
        }
        freed.insert(heap, Block { node, gate, branch: branch.0 });
        None
    }

    /// Takes out the blocks of the graphs that are gone, or of all. Other graphs may hold them too.
    pub fn take(&mut self, all: bool) -> Vec<(NodeId, Gate)> {
        let gone = self.graphs.extract_if(|_, freed| all || freed.graph.is_gone());
        let blocks = gone.flat_map(|(_, freed)| freed.blocks.into_values());
        blocks.map(|block| (block.node, block.gate)).collect()
    }

    pub fn blocks(&self) -> impl Iterator<Item = NodeId> {
        self.graphs.values().flat_map(|freed| freed.blocks.values()).map(|block| block.node)
    }

    /// Makes a block from the capture's own. Unless it is `thorough`, it can miss a fit.
    pub fn reuse(
        &mut self,
        heap: &mut Heap,
        layout: Layout,
        at: &Point<'_>,
        thorough: bool,
    ) -> Option<usize> {
        let freed = self.graphs.get_mut(&Arc::as_ptr(&at.position.capture).addr())?;
        if thorough {
            freed.unjoined = freed.blocks.keys().copied().collect();
        }
        for address in std::mem::take(&mut freed.unjoined) {
            freed.join(heap, address, at);
        }
        let (start, address) =
            freed.choose(layout, at, if thorough { usize::MAX } else { TRIES })?;
        let Block { node, mut gate, branch } = freed.remove(heap, start);
        gate.shorten(at.position);
        for node in heap.revive(node, address, layout.bytes()) {
            freed.insert(heap, Block { node, gate: gate.clone(), branch });
        }
        Some(address)
    }
}
