//! Which parts of a file are in use.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

/// Gaps never touch each other or the end.
#[derive(Default)]
pub struct Ranges {
    /// Each gap's length by its start, and the same gaps by length and start.
    gaps: BTreeMap<usize, usize>,
    by_length: BTreeSet<(usize, usize)>,
    end: usize,
    taken: usize,
}

impl Ranges {
    pub fn taken(&self) -> usize {
        self.taken
    }

    /// From the smallest gap that fits, or else from the end.
    pub fn take(&mut self, length: usize) -> Range<usize> {
        self.taken += length;
        let Some(&(gap, start)) = self.by_length.range((length, 0)..).next() else {
            self.end += length;
            return self.end - length..self.end;
        };
        self.close(start);
        self.open(start + length..start + gap);
        start..start + length
    }

    pub fn give_back(&mut self, range: Range<usize>) {
        if range.is_empty() {
            return;
        }
        self.taken -= range.len();
        let before = self.gaps.range(..range.start).next_back();
        let before = before.filter(|&(start, gap)| start + gap == range.start);
        let start = before.map_or(range.start, |(&start, _)| start);
        self.close(start);
        let end = range.end + self.close(range.end);
        if end == self.end { self.end = start } else { self.open(start..end) }
    }

    fn open(&mut self, gap: Range<usize>) {
        if !gap.is_empty() {
            self.gaps.insert(gap.start, gap.len());
            self.by_length.insert((gap.len(), gap.start));
        }
    }

    /// Removes the gap that starts here, if there is one, and gives its length.
    fn close(&mut self, start: usize) -> usize {
        let length = self.gaps.remove(&start).unwrap_or(0);
        self.by_length.remove(&(length, start));
        length
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ranges_never_overlap_and_the_file_does_not_creep() {
        for seed in 0..20 {
            let mut random = fastrand::Rng::with_seed(seed);
            let (mut ranges, mut live) = (Ranges::default(), Vec::<Range<usize>>::new());
            for _ in 0..2000 {
                let new = ranges.take(random.usize(0..=16));
                assert!(live.iter().all(|old| old.end.min(new.end) <= old.start.max(new.start)));
                live.push(new);
                while live.len() > random.usize(20..40) {
                    ranges.give_back(live.swap_remove(random.usize(..live.len())));
                }
                assert_eq!(ranges.taken(), live.iter().map(Range::len).sum::<usize>());
                assert!(ranges.end <= 40 * 16, "seed {seed}");
            }
            live.into_iter().for_each(|range| ranges.give_back(range));
            assert_eq!((ranges.end, ranges.gaps.len(), ranges.by_length.len()), (0, 0, 0));
        }
    }
}
