//! Pages on their way between the caches and the store.

use crate::order::Tickets;
use std::ops::Range;

/// Whole pages that no cache has, and the fences that their next user must wait for. They must be
/// given to a cache or to the store, or the pool would hold them for ever.
#[must_use]
#[derive(Default)]
pub struct Pages {
    /// Each with the reservation or slab that it lies in.
    runs: Vec<(Range<usize>, usize)>,
    after: Tickets,
}

impl Pages {
    pub fn new(runs: Vec<(Range<usize>, usize)>, after: Tickets) -> Self {
        Self { runs, after }
    }

    pub fn bytes(&self) -> usize {
        self.ranges().map(|range| range.len()).sum()
    }

    pub fn ranges(&self) -> impl Iterator<Item = Range<usize>> {
        self.runs.iter().map(|(range, _)| range.clone())
    }

    pub fn after(&self) -> &Tickets {
        &self.after
    }

    /// For a cache or the store, which then answers for them.
    pub fn into_parts(mut self) -> (Vec<(Range<usize>, usize)>, Tickets) {
        (std::mem::take(&mut self.runs), std::mem::take(&mut self.after))
    }
}

impl Drop for Pages {
    fn drop(&mut self) {
        debug_assert!(self.runs.is_empty() || std::thread::panicking(), "pages were lost");
    }
}

/// Sorts ranges and joins those that touch.
pub fn joined(mut ranges: Vec<Range<usize>>) -> Vec<Range<usize>> {
    ranges.sort_unstable_by_key(|range| range.start);
    ranges
        .chunk_by(|a, b| a.end == b.start)
        .map(|run| run[0].start..run[run.len() - 1].end)
        .collect()
}
