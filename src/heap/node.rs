//! The 40-byte record of one block, and the store that keeps records in address order.

use crate::driver::table::Table;
use crate::size::MIB;
use std::ops::{Index, IndexMut, Range};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Zone {
    Small = 0,
    Large = 1,
}

impl Zone {
    pub(crate) const BOTH: [Self; 2] = [Self::Small, Self::Large];

    #[inline(always)]
    pub fn of(size: usize) -> Self {
        if size <= MIB { Self::Small } else { Self::Large }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct NodeId(u32);

impl NodeId {
    /// Ends every list. Its record exists, so that writing a link to it needs no test.
    pub(super) const NONE: Self = Self(0);
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum State {
    /// An empty block at either end of a span, so that every real block has two neighbours.
    Edge = 0,
    Free = 1,
    /// Live, kept whole, or held for the heap's owner.
    Taken = 2,
}

const STATE: u64 = 0b11;
const LARGE: u64 = 1 << 2;
const STAMP_SHIFT: u32 = 3;

#[derive(Clone, Copy, Default)]
pub struct Node {
    pub address: usize,
    pub size: usize,
    pub bits: u64,
    /// The neighbours by address.
    pub before: NodeId,
    pub after: NodeId,
    /// The neighbours in a free block's bin, or a live block's name. `next` also chains unused records.
    pub previous: NodeId,
    pub next: NodeId,
}

impl Node {
    pub fn new(range: Range<usize>, zone: Zone, state: State) -> Self {
        let bits = state as u64 | if zone == Zone::Large { LARGE } else { 0 };
        Self { address: range.start, size: range.len(), bits, ..Self::default() }
    }

    #[inline(always)]
    pub fn range(&self) -> Range<usize> {
        self.address..self.address + self.size
    }

    #[inline(always)]
    pub fn state(&self) -> State {
        match self.bits & STATE {
            0 => State::Edge,
            1 => State::Free,
            _ => State::Taken,
        }
    }

    #[inline(always)]
    pub fn zone(&self) -> Zone {
        if self.bits & LARGE == 0 { Zone::Small } else { Zone::Large }
    }

    #[inline(always)]
    pub fn stamp(&self) -> u64 {
        self.bits >> STAMP_SHIFT
    }

    #[inline(always)]
    pub fn name(&self) -> usize {
        (self.previous.0 as usize) << u32::BITS | self.next.0 as usize
    }

    #[inline(always)]
    pub fn set_name(&mut self, name: usize) {
        (self.previous, self.next) = (NodeId((name >> u32::BITS) as u32), NodeId(name as u32));
    }

    #[inline(always)]
    pub fn set_taken(&mut self) {
        self.bits = self.bits & !STATE | State::Taken as u64;
    }

    #[inline(always)]
    pub fn set_free(&mut self, stamp: u64) {
        self.bits = self.bits & LARGE | stamp << STAMP_SHIFT | State::Free as u64;
    }

    #[inline(always)]
    pub fn set_stamp(&mut self, stamp: u64) {
        self.bits = self.bits & ((1 << STAMP_SHIFT) - 1) | stamp << STAMP_SHIFT;
    }
}

pub struct Nodes {
    records: Table<Node>,
    /// The records from here on have never been used.
    fresh: u32,
    unused: NodeId,
}

impl Default for Nodes {
    fn default() -> Self {
        Self { records: Table::new(16, Node::default()), fresh: 1, unused: NodeId::NONE }
    }
}

impl Nodes {
    #[inline(always)]
    pub fn insert_between(&mut self, before: NodeId, after: NodeId, node: Node) -> NodeId {
        if self.unused == NodeId::NONE {
            self.grow();
        }
        let id = self.unused;
        self.unused = self[id].next;
        self[id] = Node { before, after, ..node };
        self[before].after = id;
        self[after].before = id;
        id
    }

    #[inline(never)]
    fn grow(&mut self) {
        let length = self.records.len();
        if self.fresh as usize == length {
            // Doubling could leave as many records unused as there are blocks.
            let mut larger = Table::new(length / 4 * 5 + 16, Node::default());
            larger[..length].copy_from_slice(&self.records);
            self.records = larger;
        }
        self.unused = NodeId(self.fresh);
        self.fresh = self.fresh.checked_add(1).expect("over 2^32 blocks in one heap");
    }

    /// Cuts a block at an address inside it, and gives the second part.
    pub fn split(&mut self, id: NodeId, address: usize) -> NodeId {
        let whole = self[id];
        self[id].size = address - whole.address;
        self.insert_between(
            id,
            whole.after,
            Node { address, size: whole.range().end - address, ..whole },
        )
    }

    #[inline(always)]
    pub fn remove(&mut self, id: NodeId) {
        let Node { before, after, .. } = self[id];
        self[before].after = after;
        self[after].before = before;
        self[id].next = self.unused;
        self.unused = id;
    }
}

impl Index<NodeId> for Nodes {
    type Output = Node;

    #[inline(always)]
    fn index(&self, id: NodeId) -> &Node {
        &self.records[id.0 as usize]
    }
}

impl IndexMut<NodeId> for Nodes {
    #[inline(always)]
    fn index_mut(&mut self, id: NodeId) -> &mut Node {
        &mut self.records[id.0 as usize]
    }
}
