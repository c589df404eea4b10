//! Adding address ranges to a heap and taking them out.

use super::node::{Node, NodeId, State, Zone};
use super::{Edges, Heap};
use rustc_hash::FxHashMap;
use std::iter::successors;
use std::ops::Range;

/// Contiguous addresses between two edge records.
#[derive(Clone, Copy)]
pub struct Span {
    pub(super) end: usize,
    /// Names the reservation or slab. A block never crosses from one to another.
    segment: usize,
    pub(super) zone: Zone,
    head: NodeId,
    tail: NodeId,
}

impl Heap {
    /// The bytes in the zone's spans, whatever their state.
    pub fn spanned(&self, zone: Zone) -> usize {
        self.spanned[zone as usize]
    }

    /// The span that contains an address, and its start.
    pub(super) fn span_at(&self, address: usize) -> Option<(usize, Span)> {
        let (&start, &span) = self.spans.range(..=address).next_back()?;
        (address < span.end).then_some((start, span))
    }

    pub fn spans(&self, address: usize) -> bool {
        self.span_at(address).is_some()
    }

    pub fn span_ranges(&self) -> impl Iterator<Item = Range<usize>> {
        self.spans.iter().map(|(&start, span)| start..span.end)
    }

    /// From the top down.
    pub(super) fn blocks_of(&self, span: Span) -> impl Iterator<Item = NodeId> {
        let nodes = successors(Some(span.tail), |&node| Some(self.nodes[node].before));
        nodes.skip(1).take_while(move |&node| node != span.head)
    }

    /// Takes over all of a heap that keeps no block whole. Its stamps are dropped, and its nameless
    /// live blocks get `name`. Gives the new node of each of its held blocks.
    pub fn absorb(&mut self, other: &Heap, name: usize) -> FxHashMap<NodeId, NodeId> {
        let mut held = FxHashMap::default();
        for (&start, &span) in &other.spans {
            let free = self.add(start..span.end, span.segment, span.zone);
            for old in other.blocks_of(span).filter(|&old| other.nodes[old].state() != State::Free)
            {
                let new = self.hold(free, other.range(old));
                match other.live(other.range(old).start) {
                    Some(live) => self.relive(new, &live, name),
                    None => _ = held.insert(old, new),
                }
            }
        }
        held
    }

    fn span_ending_at(&self, address: usize, segment: usize, zone: Zone) -> Option<(usize, Span)> {
        let (&start, &span) = self.spans.range(..address).next_back()?;
        (span.end == address && span.segment == segment && span.zone == zone)
            .then_some((start, span))
    }

    fn span_starting_at(&self, address: usize, segment: usize, zone: Zone) -> Option<Span> {
        self.spans
            .get(&address)
            .copied()
            .filter(|span| span.segment == segment && span.zone == zone)
    }

    fn edge(&mut self, before: NodeId, after: NodeId, zone: Zone) -> NodeId {
        self.nodes.insert_between(before, after, Node::new(0..0, zone, State::Edge))
    }

    /// Adds free addresses, joining them to the spans that they touch. Gives their free block.
    pub fn add(&mut self, range: Range<usize>, segment: usize, zone: Zone) -> NodeId {
        let (mut start, mut span) = (
            range.start,
            Span { end: range.end, segment, zone, head: NodeId::NONE, tail: NodeId::NONE },
        );
        let before = match self.span_ending_at(range.start, segment, zone) {
            Some((lower_start, lower)) => {
                (start, span.head) = (lower_start, lower.head);
                let last = self.nodes[lower.tail].before;
                self.nodes.remove(lower.tail);
                last
            }
            None => {
                span.head = self.edge(NodeId::NONE, NodeId::NONE, zone);
                span.head
            }
        };
        let after = match self.span_starting_at(range.end, segment, zone) {
            Some(upper) => {
                self.spans.remove(&range.end);
                (span.end, span.tail) = (upper.end, upper.tail);
                let first = self.nodes[upper.head].after;
                self.nodes.remove(upper.head);
                first
            }
            None => {
                span.tail = self.edge(NodeId::NONE, NodeId::NONE, zone);
                span.tail
            }
        };
        self.spans.insert(start, span);
        if zone == Zone::Large {
            self.frontier = span.tail;
        }
        self.spanned[zone as usize] += range.len();
        self.taken[zone as usize] += range.len();
        if zone == Zone::Small {
            self.tune();
        }
        let node = self.nodes.insert_between(before, after, Node::new(range, zone, State::Taken));
        self.release(node, 0)
    }

    /// Takes part of a free block out of the heap, and gives its segment. What lies before that
    /// part keeps the node.
    pub fn remove(&mut self, node: NodeId, part: Range<usize>) -> usize {
        let held = self.hold(node, part.clone());
        let (start, span) = self.span_at(part.start).expect("a block lies in a span");
        self.taken[span.zone as usize] -= part.len();
        let Node { before, after, .. } = self.nodes[held];
        self.nodes.remove(held);
        self.spanned[span.zone as usize] -= part.len();
        (self.nodes[before].after, self.nodes[after].before) = (NodeId::NONE, NodeId::NONE);
        if part.start == start {
            self.spans.remove(&start);
            self.nodes.remove(span.head);
        } else {
            let tail = self.edge(before, NodeId::NONE, span.zone);
            self.spans.insert(start, Span { end: part.start, tail, ..span });
        }
        if part.end == span.end {
            if self.frontier == span.tail {
                self.frontier = NodeId::NONE;
            }
            self.nodes.remove(span.tail);
        } else {
            let head = self.edge(NodeId::NONE, after, span.zone);
            self.spans.insert(part.end, Span { head, ..span });
        }
        span.segment
    }

    /// What this heap has on either side of a gap, for a block that would reach across it.
    pub fn edges(&self, gap: &Range<usize>, segment: usize, zone: Zone) -> Edges {
        let free_size = |node: NodeId| {
            if self.nodes[node].state() == State::Free { self.nodes[node].size } else { 0 }
        };
        let below = self.span_ending_at(gap.start, segment, zone);
        let above = self.span_starting_at(gap.end, segment, zone);
        Edges {
            below: below.map(|(_, span)| free_size(self.nodes[span.tail].before)),
            above: above.map(|span| free_size(self.nodes[span.head].after)),
        }
    }
}
