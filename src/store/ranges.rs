//! Which parts of a file are in use, and which of the others may still take disk space.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

/// Gaps never touch each other.
#[derive(Default)]
pub struct Ranges {
    /// Each gap's length by its start, and the same gaps by length and start.
    gaps: BTreeMap<usize, usize>,
    by_length: BTreeSet<(usize, usize)>,
    end: usize,
    /// No gap before this offset takes disk space. `None`: no gap at all does.
    kept_from: Option<usize>,
}

impl Ranges {
    /// Nothing beyond it takes disk space.
    pub fn end(&self) -> usize {
        self.end
    }

    pub fn has_kept(&self) -> bool {
        self.kept_from.is_some()
    }

    /// From the smallest gap that fits, or else from the end.
    pub fn take(&mut self, length: usize) -> Range<usize> {
        let fitting = self.by_length.range((length, 0)..).next().map(|&(_, start)| start);
        let start = fitting.unwrap_or_else(|| self.start_of_gap_ending_at(self.end));
        let gap = self.close(start);
        self.open(start + length..start + gap);
        self.end = self.end.max(start + length);
        start..start + length
    }

    /// `is_kept` says that the range still takes disk space.
    pub fn give_back(&mut self, range: Range<usize>, is_kept: bool) {
        if range.is_empty() {
            return;
        }
        if is_kept {
            self.kept_from = Some(self.kept_from.map_or(range.start, |from| from.min(range.start)));
        }
        let start = self.start_of_gap_ending_at(range.start);
        self.close(start);
        let end = range.end + self.close(range.end);
        self.open(start..end);
        self.shorten();
    }

    /// Takes the first free range that may take disk space, or the start of it.
    pub fn take_kept(&mut self, longest: usize) -> Option<Range<usize>> {
        let from = self.kept_from.take()?;
        let around = self.gaps.range(..from).next_back().filter(|&(start, gap)| start + gap > from);
        let Some((&start, &gap)) = around.or_else(|| self.gaps.range(from..).next()) else {
            self.shorten();
            return None;
        };
        let taken = start.max(from)..(start + gap).min(start.max(from) + longest);
        self.close(start);
        self.open(start..taken.start);
        self.open(taken.end..start + gap);
        self.kept_from = Some(taken.end);
        Some(taken)
    }

    fn shorten(&mut self) {
        if !self.has_kept() {
            self.end = self.start_of_gap_ending_at(self.end);
            self.close(self.end);
        }
    }

    /// Without such a gap, the offset itself.
    fn start_of_gap_ending_at(&self, offset: usize) -> usize {
        let before = self.gaps.range(..offset).next_back();
        before.filter(|&(start, gap)| start + gap == offset).map_or(offset, |(&start, _)| start)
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

    #[derive(Clone, Copy, PartialEq, Debug)]
    enum Unit {
        Hole,
        Live,
        Kept,
    }

    fn sweep(ranges: &mut Ranges, file: &mut [Unit]) -> bool {
        let Some(range) = ranges.take_kept(5) else { return false };
        assert!(!file[range.clone()].contains(&Unit::Live));
        file[range.clone()].fill(Unit::Hole);
        ranges.give_back(range, false);
        true
    }

    #[test]
    fn ranges_never_overlap_the_file_does_not_creep_and_sweeps_miss_nothing() {
        for seed in 0..20 {
            let mut random = fastrand::Rng::with_seed(seed);
            let (mut ranges, mut live) = (Ranges::default(), Vec::new());
            let mut file = [Unit::Hole; 40 * 16];
            for step in (0..1000).rev() {
                let new = ranges.take(random.usize(0..=16));
                assert!(!file[new.clone()].contains(&Unit::Live), "seed {seed}");
                file[new.clone()].fill(Unit::Live);
                live.push(new);
                while live.len() > random.usize(20..40).min(step) {
                    let (old, is_kept) =
                        (live.swap_remove(random.usize(..live.len())), random.bool());
                    file[old.clone()].fill(if is_kept { Unit::Kept } else { Unit::Hole });
                    ranges.give_back(old, is_kept);
                }
                while random.u8(..10) > 0 && sweep(&mut ranges, &mut file) {}
                assert!(ranges.has_kept() || !file.contains(&Unit::Kept), "seed {seed}");
                assert!(file[ranges.end()..].iter().all(|&unit| unit == Unit::Hole), "seed {seed}");
            }
            while sweep(&mut ranges, &mut file) {}
            assert_eq!((ranges.end(), ranges.gaps.len(), ranges.by_length.len()), (0, 0, 0));
        }
    }
}
