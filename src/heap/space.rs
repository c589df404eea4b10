//! Reserved addresses with nothing mapped, and the choice of where to map next.

use super::{UNIT, footprint};
use crate::size::{Layout, MAX_ALIGNMENT};
use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

/// Of more gaps than twice this, a site is chosen among this many tight ones and this many wide ones.
const CANDIDATES: usize = 24;

/// The free bytes that adjoin a gap, on each side where the heap has a span.
#[derive(Clone, Copy, Default)]
pub struct Edges {
    pub below: Option<usize>,
    pub above: Option<usize>,
}

/// A place at which mapping `need` bytes makes room for a block.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Site {
    /// The addresses that may be mapped.
    pub gap: Range<usize>,
    pub segment: usize,
    pub need: usize,
    /// Whether the block would fill those bytes to the last, so that no other shares its last page.
    pub flush: bool,
    /// Whether pages go against the gap's end, and not its start.
    pub from_end: bool,
    /// The gap and the free blocks beside it that the new block counts on.
    pub reach: Range<usize>,
}

impl Site {
    /// Where this many bytes of pages go.
    pub fn place(&self, bytes: usize) -> Range<usize> {
        let start = if self.from_end { self.gap.end - bytes } else { self.gap.start };
        start..start + bytes
    }
}

#[derive(Default)]
pub struct Space {
    /// Each gap's end and segment, by its start.
    gaps: BTreeMap<usize, (usize, usize)>,
    /// Each gap's length and start.
    by_length: BTreeSet<(usize, usize)>,
}

impl Space {
    fn insert(&mut self, gap: Range<usize>, segment: usize) {
        self.gaps.insert(gap.start, (gap.end, segment));
        self.by_length.insert((gap.len(), gap.start));
    }

    fn remove(&mut self, gap: Range<usize>) {
        self.gaps.remove(&gap.start);
        self.by_length.remove(&(gap.len(), gap.start));
    }

    pub fn give(&mut self, mut range: Range<usize>, segment: usize) {
        if let Some((&start, &lower)) = self.gaps.range(..range.start).next_back()
            && lower == (range.start, segment)
        {
            self.remove(start..range.start);
            range.start = start;
        }
        if let Some(&(end, _)) = self.gaps.get(&range.end).filter(|upper| upper.1 == segment) {
            self.remove(range.end..end);
            range.end = end;
        }
        self.insert(range, segment);
    }

    /// The range must lie in one gap.
    pub fn take(&mut self, range: Range<usize>) {
        let (&start, &(end, segment)) =
            self.gaps.range(..=range.start).next_back().expect("the range lies in a gap");
        assert!(range.end <= end);
        self.remove(start..end);
        for rest in [start..range.start, range.end..end] {
            if !rest.is_empty() {
                self.insert(rest, segment);
            }
        }
    }

    /// The starts of the gaps that are worth a look for a block of this size.
    fn candidates(&self, size: usize) -> BTreeSet<usize> {
        let tight = self.by_length.range((size, 0)..).take(CANDIDATES);
        let wide = if self.gaps.len() > 2 * CANDIDATES { CANDIDATES } else { usize::MAX };
        tight.chain(self.by_length.iter().rev().take(wide)).map(|&(_, start)| start).collect()
    }

    /// The site that needs the fewest bytes mapped, with at least `spare` more beyond them.
    ///
    /// A block that extends no span, and fits no hole below `wide_from`, starts in the middle of the
    /// widest gap, so that both it and its neighbour can grow in one piece.
    pub fn site(
        &self,
        layout: Layout,
        granule: usize,
        spare: usize,
        wide_from: usize,
        edges: impl Fn(&Range<usize>, usize) -> Edges,
    ) -> Option<Site> {
        let (size, alignment) = (footprint(layout.bytes()), layout.alignment());
        let candidates = self.candidates(size + spare).into_iter().filter_map(|start| {
            let (end, segment) = self.gaps[&start];
            let gap = start..end;
            let Edges { below, above } = edges(&gap, segment);
            let first = (start - below.unwrap_or(0)).next_multiple_of(alignment);
            let (lowest, above_free) = (start - below.unwrap_or(0), above.unwrap_or(0));
            let upward = (first + size).saturating_sub(start).max(1).next_multiple_of(granule);
            let downward = size.saturating_sub(above_free).max(1).next_multiple_of(granule);
            let (need, from_end, reach) = if above.is_some()
                && alignment <= UNIT
                && downward < upward
                && downward + spare <= gap.len()
            {
                (downward, true, start..end + above_free)
            } else if upward + spare <= gap.len() {
                (upward, false, lowest..end)
            } else if spare == 0 && first + size <= end + above_free {
                (gap.len(), false, lowest..end + above_free)
            } else {
                return None;
            };
            let flush =
                if from_end { need + above_free == size } else { first + size == start + need };
            let extends = below.is_some() || from_end;
            let wide = !extends && gap.len() >= wide_from.max(4 * (need + spare));
            let rank =
                (need, !extends, wide, if wide { usize::MAX - gap.len() } else { gap.len() });
            let skip = if wide && start != segment {
                gap.len() / 2 / granule.max(MAX_ALIGNMENT) * granule.max(MAX_ALIGNMENT)
            } else {
                0
            };
            Some((rank, Site { gap: start + skip..end, segment, need, flush, from_end, reach }))
        });
        candidates.min_by_key(|(rank, _)| *rank).map(|(_, site)| site)
    }
}
