//! Free blocks by size: 64 lists for each power of two, and a two-level bitmap of those in use.

use super::UNIT;
use super::node::{NodeId, Nodes};
use std::iter::successors;

const STEP_BITS: u32 = 6;
const WORDS: usize = 64;
const BINS: usize = WORDS * 64;
/// How many blocks of the request's own bin are tried before a larger bin. Sizes recur, so these
/// are often exact fits.
const OWN_BIN_TRIES: usize = 4;

/// Sizes below 128 units have a bin each; above that a bin is at most 1/64 wide.
#[inline(always)]
fn bin_of(size: usize) -> usize {
    let units = size / UNIT;
    let shift = (units | 1 << STEP_BITS).ilog2() - STEP_BITS;
    (((shift as usize) << STEP_BITS) + (units >> shift)) % BINS
}

pub struct Bins {
    summary: u64,
    words: [u64; WORDS],
    heads: [NodeId; BINS],
}

impl Default for Bins {
    fn default() -> Self {
        Self { summary: 0, words: [0; WORDS], heads: [NodeId::NONE; BINS] }
    }
}

impl Bins {
    #[inline(always)]
    pub fn insert(&mut self, nodes: &mut Nodes, id: NodeId) {
        self.link(nodes, id, bin_of(nodes[id].size));
    }

    #[inline(always)]
    pub fn remove(&mut self, nodes: &mut Nodes, id: NodeId) {
        self.unlink(nodes, id, bin_of(nodes[id].size));
    }

    /// Changes the extent of a block that is in a bin.
    #[inline(always)]
    pub fn resize(&mut self, nodes: &mut Nodes, id: NodeId, address: usize, size: usize) {
        let node = &mut nodes[id];
        let (old, new) = (bin_of(node.size), bin_of(size));
        (node.address, node.size) = (address, size);
        if old != new {
            self.unlink(nodes, id, old);
            self.link(nodes, id, new);
        }
    }

    #[inline(always)]
    fn link(&mut self, nodes: &mut Nodes, id: NodeId, bin: usize) {
        let next = std::mem::replace(&mut self.heads[bin], id);
        let node = &mut nodes[id];
        (node.previous, node.next) = (NodeId::NONE, next);
        nodes[next].previous = id;
        self.words[bin / 64] |= 1 << (bin % 64);
        self.summary |= 1 << (bin / 64);
    }

    #[inline(always)]
    fn unlink(&mut self, nodes: &mut Nodes, id: NodeId, bin: usize) {
        let (previous, next) = (nodes[id].previous, nodes[id].next);
        nodes[next].previous = previous;
        nodes[previous].next = next;
        // Sizes are random, so these are arithmetic and not branches.
        let head = if previous == NodeId::NONE { next } else { self.heads[bin] };
        self.heads[bin] = head;
        let word = &mut self.words[bin / 64];
        *word &= !(u64::from(head == NodeId::NONE) << (bin % 64));
        self.summary &= !(u64::from(*word == 0) << (bin / 64));
    }

    /// The first bin in use from this one on.
    #[inline(always)]
    fn first_from(&self, bin: usize) -> Option<usize> {
        let word = bin / 64 % WORDS;
        let bits = self.words[word] & !0 << (bin % 64);
        if bits != 0 {
            return Some(word * 64 + bits.trailing_zeros() as usize);
        }
        let later = self.summary & !1 << word;
        let word = later.trailing_zeros() as usize % WORDS;
        (later != 0).then(|| word * 64 + self.words[word].trailing_zeros() as usize % 64)
    }

    /// A block of at least `size` bytes: one of the first few in its own bin, or one in the next.
    #[inline(always)]
    pub fn find(&self, nodes: &Nodes, size: usize) -> Option<NodeId> {
        let own = bin_of(size);
        let mut id = self.heads[self.first_from(own)?];
        for _ in 0..OWN_BIN_TRIES {
            if nodes[id].size >= size {
                return Some(id);
            }
            id = nodes[id].next;
            if id == NodeId::NONE {
                break;
            }
        }
        Some(self.heads[self.first_from(own + 1)?])
    }

    /// The next choice after `found`, which [`Self::find`] gave for this size.
    #[inline(always)]
    pub fn other_than(&self, nodes: &Nodes, found: NodeId, size: usize) -> Option<NodeId> {
        let next = nodes[found].next;
        if next != NodeId::NONE && nodes[next].size >= size {
            return Some(next);
        }
        Some(self.heads[self.first_from(bin_of(nodes[found].size) + 1)?])
    }

    /// Every block in the bin of `size` and above.
    pub fn from<'a>(&'a self, nodes: &'a Nodes, size: usize) -> impl Iterator<Item = NodeId> + 'a {
        let bins = successors(self.first_from(bin_of(size)), |&bin| self.first_from(bin + 1));
        bins.flat_map(move |bin| self.list(nodes, bin))
    }

    /// The same from the top down.
    pub fn down_to<'a>(&'a self, nodes: &'a Nodes, size: usize) -> impl Iterator<Item = NodeId> {
        let bits = |word: u64| {
            let highest = |word: u64| word.checked_ilog2().map(|bit| (bit, word ^ 1 << bit));
            successors(highest(word), move |&(_, rest)| highest(rest)).map(|(bit, _)| bit as usize)
        };
        let in_word = move |word| bits(self.words[word]).map(move |bit| word * 64 + bit);
        let bins = bits(self.summary).flat_map(in_word).take_while(move |&bin| bin >= bin_of(size));
        bins.flat_map(move |bin| self.list(nodes, bin))
    }

    fn list<'a>(&self, nodes: &'a Nodes, bin: usize) -> impl Iterator<Item = NodeId> + use<'a> {
        let next = |&id: &NodeId| Some(nodes[id].next).filter(|&next| next != NodeId::NONE);
        successors(Some(self.heads[bin]), next)
    }
}
