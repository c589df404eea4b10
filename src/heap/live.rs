//! Live blocks, and those kept whole, by address: a hash table chained through their own records.

use super::node::{NodeId, Nodes, State};
use crate::driver::table::{Table, prefetch};

/// Buckets for each block, at least. A collision costs a cache miss and a bucket four bytes.
const SPREAD: usize = 2;
const FIRST_BUCKETS: usize = 512;

pub struct LiveTable {
    buckets: Table<NodeId>,
    shift: u32,
    count: usize,
}

#[inline(always)]
fn bucket_of(address: usize, shift: u32) -> usize {
    ((address as u64 >> 8).wrapping_mul(0x9e37_79b9_7f4a_7c15) >> shift) as usize
}

/// Starts loading the bucket of an address, with no lock held. A stale hint only wastes the load.
#[inline(always)]
pub fn warm(hint: usize, address: usize) {
    if hint != 0 {
        prefetch((hint & !63) + bucket_of(address, hint as u32 % 64) * size_of::<NodeId>());
    }
}

impl Default for LiveTable {
    fn default() -> Self {
        Self::with_buckets(FIRST_BUCKETS)
    }
}

impl LiveTable {
    fn with_buckets(buckets: usize) -> Self {
        let buckets = Table::new(buckets, NodeId::NONE);
        Self { shift: u64::BITS - buckets.len().ilog2(), buckets, count: 0 }
    }

    #[inline(always)]
    fn bucket(&self, address: usize) -> usize {
        bucket_of(address, self.shift)
    }

    /// Describes a table that is too large for the processor's caches, for [`warm`]. Otherwise 0.
    pub fn warming_hint(&self) -> usize {
        self.buckets.huge_address().map_or(0, |address| address | self.shift as usize)
    }

    pub fn len(&self) -> usize {
        self.count
    }

    #[inline(always)]
    pub fn insert(&mut self, nodes: &mut Nodes, id: NodeId) {
        if self.count * SPREAD >= self.buckets.len() {
            self.grow(nodes);
        }
        self.link(nodes, id);
    }

    #[inline(always)]
    fn link(&mut self, nodes: &mut Nodes, id: NodeId) {
        let bucket = self.bucket(nodes[id].address);
        nodes[id].next = std::mem::replace(&mut self.buckets[bucket], id);
        self.count += 1;
    }

    #[cold]
    fn grow(&mut self, nodes: &mut Nodes) {
        let old = std::mem::replace(self, Self::with_buckets(self.buckets.len() * 2));
        for mut id in old.buckets.iter().copied() {
            while id != NodeId::NONE {
                let next = nodes[id].next;
                self.link(nodes, id);
                id = next;
            }
        }
    }

    #[inline(always)]
    pub fn find(&self, nodes: &Nodes, address: usize) -> Option<NodeId> {
        let mut id = self.buckets[self.bucket(address)];
        while id != NodeId::NONE && nodes[id].address != address {
            id = nodes[id].next;
        }
        // The record that ends every chain is never live.
        (nodes[id].state() == State::Live).then_some(id)
    }

    pub fn iter<'a>(&'a self, nodes: &'a Nodes) -> impl Iterator<Item = NodeId> + 'a {
        let all = self.buckets.iter().flat_map(move |&first| chain(nodes, first));
        all.filter(|&id| nodes[id].state() == State::Live)
    }

    /// Takes out a block that is in the table, and makes it held.
    #[inline(always)]
    pub fn remove(&mut self, nodes: &mut Nodes, id: NodeId) {
        let node = &mut nodes[id];
        node.set_state(State::Held);
        let (bucket, next) = (self.bucket(node.address), node.next);
        let mut link = &mut self.buckets[bucket];
        while *link != id {
            let previous = *link;
            link = &mut nodes[previous].next;
        }
        *link = next;
        self.count -= 1;
    }
}

#[inline]
fn chain(nodes: &Nodes, first: NodeId) -> impl Iterator<Item = NodeId> {
    std::iter::successors(Some(first), |&id| Some(nodes[id].next))
        .take_while(|&id| id != NodeId::NONE)
}
