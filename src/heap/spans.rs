//! Adding address ranges to a heap and taking them out.

use super::node::{Node, NodeId, State, Zone};
use super::{Edges, Heap};
use std::ops::Range;

/// Contiguous addresses between two edge records.
#[derive(Clone, Copy)]
pub struct Span {
    end: usize,
    /// Names the reservation or slab. A block never crosses from one to another.
    segment: usize,
    zone: Zone,
    head: NodeId,
    tail: NodeId,
}

impl Heap {
    /// The bytes in the zone's spans, whatever their state.
    pub fn spanned(&self, zone: Zone) -> usize {
        self.spanned[zone as usize]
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

    /// Adds free addresses, joining them to the spans that they touch.
    pub fn add(&mut self, range: Range<usize>, segment: usize, zone: Zone) {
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
        let node = self.nodes.insert_between(before, after, Node::new(range, zone, State::Held));
        self.release(node, 0);
    }

    /// Takes part of a free block out of the heap. What lies before that part keeps the node.
    pub fn remove(&mut self, node: NodeId, part: Range<usize>) {
        let held = self.hold(node, part.clone());
        let (&start, &span) =
            self.spans.range(..=part.start).next_back().expect("a block lies in a span");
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
