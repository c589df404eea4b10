//! Which addresses a pool holds, and a count that tells an observer when to look again.

use super::{Backing, Store};
use std::ops::Range;
use std::sync::atomic::{AtomicU64, Ordering};

static CHANGES: AtomicU64 = AtomicU64::new(0);

/// How often any pool of the process has taken, moved or given back memory.
pub fn held_changes() -> u64 {
    CHANGES.load(Ordering::Acquire)
}

impl Store<'_> {
    /// The lock is still held, so whoever sees the new count also sees the change.
    pub(super) fn count_change(&mut self) {
        CHANGES.fetch_add(1, Ordering::Release);
    }

    /// The first run of adjacent pages or slabs that starts at or above an address.
    pub fn run_from(&self, address: usize) -> Option<Range<usize>> {
        match &self.state.backing {
            Backing::Mapped(mapped) => first_run(mapped.pages_in(address..usize::MAX)),
            Backing::Slabs(slabs) => first_run(slabs.starting_from(address)),
        }
    }
}

fn first_run(mut pieces: impl Iterator<Item = Range<usize>>) -> Option<Range<usize>> {
    let mut run = pieces.next()?;
    while let Some(next) = pieces.next().filter(|next| next.start == run.end) {
        run.end = next.end;
    }
    Some(run)
}
