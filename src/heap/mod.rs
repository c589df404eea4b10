//! Placement over integers: no CUDA, no locks, and nothing stored in the managed memory.
//!
//! A [`Heap`] holds spans of addresses, cut into blocks that are free, live or held. Allocating and
//! freeing take constant time. Small and large blocks lie in different spans.

mod bins;
mod blocks;
mod live;
mod node;
mod recent;
mod space;
mod spans;
#[cfg(test)]
mod tests;

pub use blocks::{Live, Mark, Place, Shelved};
pub use live::warm;
pub use node::{NodeId, Zone};
pub use space::{Edges, Site, Space};

use crate::size::{DEFAULT_ALIGNMENT, Layout};
use bins::Bins;
use blocks::may_round;
use live::LiveTable;
use node::{Node, Nodes, State};
use recent::Recent;
use spans::Span;
use std::collections::BTreeMap;
use std::ops::Range;

/// Every block's address and size is a multiple of this.
pub const UNIT: usize = DEFAULT_ALIGNMENT;

/// The bytes that a block of this size takes.
#[inline(always)]
pub fn footprint(bytes: usize) -> usize {
    (bytes + (UNIT - 1)) & !(UNIT - 1)
}

/// Where a block would start in this range, if it fits.
#[inline(always)]
pub fn fit(range: &Range<usize>, layout: Layout) -> Option<usize> {
    let start = (range.start + (layout.alignment() - 1)) & !(layout.alignment() - 1);
    (start + footprint(layout.bytes()) <= range.end).then_some(start)
}

#[derive(Default)]
#[repr(C)]
pub struct Heap {
    nodes: Nodes,
    live: LiveTable,
    shelved: usize,
    spanned: [usize; 2],
    /// The bytes of each zone that are not free.
    taken: [usize; 2],
    /// The end of the span of large blocks that grew last. The free block before it is used last,
    /// since only that one can be extended.
    frontier: NodeId,
    recent: Recent,
    bins: [Bins; 2],
    spans: BTreeMap<usize, Span>,
}

impl Heap {
    /// Places a block, close to best fit. It can miss a fit that [`Self::allocate_anywhere`] finds.
    pub fn allocate(&mut self, layout: Layout) -> Option<usize> {
        self.allocate_named(layout, None)
    }

    /// The same, with a name for the block that lasts for this life.
    #[inline(always)]
    pub fn allocate_named(&mut self, layout: Layout, name: Option<usize>) -> Option<usize> {
        if let Some(address) = self.take_kept(layout, name) {
            return Some(address);
        }
        match self.recent.is_crowded() || layout.alignment() > UNIT {
            true => self.allocate_padded(layout, name),
            false => self.allocate_from_bins(layout.bytes(), name),
        }
    }

    /// A free block that is close to the best fit.
    #[inline(always)]
    fn choose(&self, zone: Zone, size: usize) -> Option<NodeId> {
        let bins = &self.bins[zone as usize];
        let node = bins.find(&self.nodes, size)?;
        if self.nodes[node].after != self.frontier {
            return Some(node);
        }
        bins.other_than(&self.nodes, node, size).or(Some(node))
    }

    #[inline(never)]
    fn allocate_from_bins(&mut self, bytes: usize, name: Option<usize>) -> Option<usize> {
        let size = footprint(bytes);
        let held = self.hold_front(self.choose(Zone::of(size), size)?, size);
        Some(self.make_live(held, bytes, name))
    }

    /// For a block that is to be aligned, or rounded to its class.
    #[inline(never)]
    fn allocate_padded(&mut self, layout: Layout, name: Option<usize>) -> Option<usize> {
        let size = footprint(layout.bytes());
        let (zone, rounded) = (Zone::of(size), self.recent.round(size));
        let mut node = self.choose(zone, rounded)?;
        if fit(&self.range(node), layout).is_none() {
            node = self.choose(zone, rounded + layout.alignment() - UNIT)?;
        }
        let (range, start) = (self.range(node), fit(&self.range(node), layout)?);
        let rounds = (start + rounded <= range.end) & may_round(start, size, rounded);
        let length = if rounds { rounded } else { size };
        let held = match start == range.start {
            true => self.hold_front(node, length),
            false => self.hold(node, start..start + length),
        };
        Some(self.make_live(held, layout.bytes(), name))
    }

    /// Places a block if one of the first `tries` free blocks of about its size or more can hold it.
    pub fn allocate_anywhere(&mut self, zone: Zone, layout: Layout, tries: usize) -> Option<usize> {
        let fits = |node| Some((node, fit(&self.range(node), layout)?));
        let candidates = self.bins[zone as usize].from(&self.nodes, footprint(layout.bytes()));
        let (node, address) = candidates.take(tries).find_map(fits)?;
        Some(self.take(node, address, layout.bytes()))
    }

    /// Makes part of a free block live.
    pub fn take(&mut self, node: NodeId, address: usize, bytes: usize) -> usize {
        let held = self.hold(node, address..address + footprint(bytes));
        self.make_live(held, bytes, None)
    }

    #[inline(always)]
    fn hold_front(&mut self, node: NodeId, size: usize) -> NodeId {
        let free = self.nodes[node];
        let (bins, mut held) = (&mut self.bins[free.zone() as usize], node);
        if free.size == size {
            bins.remove(&mut self.nodes, node);
        } else {
            // The remainder keeps the node, and often its place in its bin.
            bins.resize(&mut self.nodes, node, free.address + size, free.size - size);
            held = self.nodes.insert_between(free.before, node, Node { size, ..free });
        }
        self.nodes[held].set_taken();
        self.taken[free.zone() as usize] += size;
        held
    }

    /// See [`warm`].
    pub fn warming_hint(&self) -> usize {
        self.live.warming_hint()
    }

    /// Makes a held block free and joins it to its free neighbours. The result's stamp is the
    /// highest of all of theirs and `stamp`.
    #[inline(never)]
    pub fn release(&mut self, node: NodeId, stamp: u64) -> NodeId {
        let block = self.nodes[node];
        let (before, after) = (self.nodes[block.before], self.nodes[block.after]);
        let (mut range, mut stamp) = (block.range(), stamp.max(block.stamp()));
        let bins = &mut self.bins[block.zone() as usize];
        let mut keeper = node;
        self.taken[block.zone() as usize] -= block.size;
        if after.state() == State::Free {
            (range.end, stamp, keeper) = (after.range().end, stamp.max(after.stamp()), block.after);
        }
        if before.state() == State::Free {
            if keeper != node {
                bins.remove(&mut self.nodes, keeper);
                self.nodes.remove(keeper);
            }
            (range.start, stamp, keeper) =
                (before.address, stamp.max(before.stamp()), block.before);
        }
        if keeper == node {
            bins.insert(&mut self.nodes, node);
        } else {
            self.nodes.remove(node);
            bins.resize(&mut self.nodes, keeper, range.start, range.end - range.start);
        }
        self.nodes[keeper].set_free(stamp);
        keeper
    }

    /// Makes part of a free block held. What lies before that part keeps the node.
    pub fn hold(&mut self, node: NodeId, part: Range<usize>) -> NodeId {
        let free = self.nodes[node];
        assert!(
            free.state() == State::Free
                && free.address <= part.start
                && part.end <= free.range().end
        );
        let zone = free.zone() as usize;
        self.bins[zone].remove(&mut self.nodes, node);
        let mut held = node;
        if part.start > free.address {
            held = self.nodes.split(node, part.start);
            self.bins[zone].insert(&mut self.nodes, node);
        }
        if part.end < free.range().end {
            let rest = self.nodes.split(held, part.end);
            self.bins[zone].insert(&mut self.nodes, rest);
        }
        self.nodes[held].set_taken();
        self.taken[zone] += part.len();
        held
    }

    /// Whether `second` directly follows `first` in one span.
    pub fn adjoins(&self, first: NodeId, second: NodeId) -> bool {
        self.nodes[first].after == second
    }

    /// Joins a held block to the held block before it.
    pub fn join_held(&mut self, first: NodeId, second: NodeId) {
        assert!(self.adjoins(first, second));
        let joined = self.nodes[second];
        self.nodes.remove(second);
        let first = &mut self.nodes[first];
        first.size += joined.size;
        first.set_stamp(first.stamp().max(joined.stamp()));
    }

    /// Makes part of a held block live, and gives the held blocks that remain.
    pub fn revive(&mut self, node: NodeId, address: usize, bytes: usize) -> Vec<NodeId> {
        let (whole, end) = (self.range(node), address + footprint(bytes));
        let (mut block, mut rest) = (node, Vec::new());
        if address > whole.start {
            block = self.nodes.split(node, address);
            rest.push(node);
        }
        if end < whole.end {
            rest.push(self.nodes.split(block, end));
        }
        self.make_live(block, bytes, None);
        rest
    }

    /// The free blocks of at least `size` bytes, smaller ones first.
    pub fn free_blocks(&self, zone: Zone, size: usize) -> impl Iterator<Item = NodeId> {
        self.bins[zone as usize]
            .from(&self.nodes, size)
            .filter(move |&node| self.nodes[node].size >= size)
    }

    /// The free blocks of at least about `size` bytes, larger ones first.
    pub fn largest_free_blocks(&self, zone: Zone, size: usize) -> impl Iterator<Item = NodeId> {
        self.bins[zone as usize].down_to(&self.nodes, size)
    }

    pub fn free_bytes(&self, zone: Zone) -> usize {
        self.spanned[zone as usize] - self.taken[zone as usize]
    }

    /// Panics unless the spans, the bins and the table agree. Gives the bytes that are held, and the
    /// footprints of the live blocks.
    pub fn check(&self) -> (usize, usize) {
        let (mut free, mut entries, mut held, mut live) = ([0; 2], 0, 0, 0);
        for (&start, span) in &self.spans {
            let (mut end, mut follows_free) = (span.end, false);
            for (id, node) in self.blocks_of(*span).map(|id| (id, &self.nodes[id])) {
                let is_free = node.state() == State::Free;
                assert!(node.range().end == end && node.size > 0 && node.zone() == span.zone);
                assert!(!(is_free && follows_free), "free neighbours were not joined");
                (end, follows_free) = (node.address, is_free);
                match self.live.get(node.address) {
                    Some(entry) => {
                        assert!(entry.node == id && !is_free, "a live block is also free");
                        entries += 1;
                        live += self.live(node.address).map_or(0, |live| footprint(live.bytes));
                    }
                    None if is_free => free[span.zone as usize] += node.size,
                    None => held += node.size,
                }
            }
            assert_eq!(end, start);
        }
        for zone in Zone::BOTH {
            let binned: usize = self.free_blocks(zone, UNIT).map(|id| self.nodes[id].size).sum();
            assert!(binned == free[zone as usize] && binned == self.free_bytes(zone));
        }
        assert_eq!(entries, self.live.len());
        assert_eq!(self.live_blocks().count(), self.live_count());
        (held, live)
    }

    #[inline(always)]
    pub fn range(&self, node: NodeId) -> Range<usize> {
        self.nodes[node].range()
    }

    /// The highest stamp with which any part of the block was released.
    #[inline(always)]
    pub fn stamp(&self, node: NodeId) -> u64 {
        self.nodes[node].stamp()
    }
}
