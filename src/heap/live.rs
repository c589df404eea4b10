//! Live blocks by address: a hash table chained through the blocks' own records.

use super::node::{Node, NodeId, Nodes, State};

/// Buckets for each block, at least. A collision costs a cache miss and a bucket four bytes.
const SPREAD: usize = 2;
const FIRST_BUCKETS: usize = 512;

pub struct LiveTable {
    buckets: Vec<NodeId>,
    shift: u32,
    count: usize,
}

impl Default for LiveTable {
    fn default() -> Self {
        Self::with_buckets(FIRST_BUCKETS)
    }
}

impl LiveTable {
    fn with_buckets(buckets: usize) -> Self {
        Self { buckets: vec![NodeId::NONE; buckets], shift: u64::BITS - buckets.ilog2(), count: 0 }
    }

    #[inline(always)]
    fn bucket(&self, address: usize) -> usize {
        ((address as u64 >> 8).wrapping_mul(0x9e37_79b9_7f4a_7c15) >> self.shift) as usize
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
        for mut id in old.buckets {
            while id != NodeId::NONE {
                let next = nodes[id].next;
                self.link(nodes, id);
                id = next;
            }
        }
    }

    pub fn find(&self, nodes: &Nodes, address: usize) -> Option<NodeId> {
        chain(nodes, self.buckets[self.bucket(address)]).find(|&id| nodes[id].address == address)
    }

    pub fn iter<'a>(&'a self, nodes: &'a Nodes) -> impl Iterator<Item = NodeId> + 'a {
        self.buckets.iter().flat_map(move |&first| chain(nodes, first))
    }

    /// Removes the block at this address, and makes it held, if `accept` agrees.
    #[inline(always)]
    pub fn remove_if(
        &mut self,
        nodes: &mut Nodes,
        address: usize,
        accept: impl FnOnce(&Node) -> bool,
    ) -> Option<NodeId> {
        let bucket = self.bucket(address);
        let (mut previous, mut id) = (NodeId::NONE, self.buckets[bucket]);
        while id != NodeId::NONE && nodes[id].address != address {
            (previous, id) = (id, nodes[id].next);
        }
        if id == NodeId::NONE || !accept(&nodes[id]) {
            return None;
        }
        let next = nodes[id].next;
        nodes[id].set_state(State::Held);
        if previous == NodeId::NONE {
            self.buckets[bucket] = next;
        } else {
            nodes[previous].next = next;
        }
        self.count -= 1;
        Some(id)
    }
}

#[inline]
fn chain(nodes: &Nodes, first: NodeId) -> impl Iterator<Item = NodeId> {
    std::iter::successors(Some(first), |&id| Some(nodes[id].next))
        .take_while(|&id| id != NodeId::NONE)
}
