//! All arenas locked at once: finding idle pages, and taking them out.

use super::Core;
use super::arena::Arena;
use super::backing::Backing;
use super::lanes::{Entry, Lane};
use crate::heap::{NodeId, Zone};
use crate::order::{Progress, Tickets};
use std::cmp::Reverse;
use std::ops::Range;

/// Whole pages in one free block.
#[derive(Clone)]
pub struct Run {
    pub slot: usize,
    pub zone: Zone,
    pub range: Range<usize>,
    node: NodeId,
    /// The fence of its arena that covers it.
    number: u64,
}

pub struct Survey<'a> {
    pub entries: Vec<Entry<'a>>,
}

impl Core {
    /// Polls every fence that matters, one lane at a time, and frees what has become free.
    pub(super) fn refresh(&self, backing: &Backing) {
        for lane in self.lanes.iter() {
            let arena = &mut *lane.arena.lock();
            arena.collect(&self.counters.pending);
            arena.heap.flush_recent();
            arena.debts.poll();
            let has_page =
                |zone| arena.heap.free_blocks(zone, backing.smallest_page()).next().is_some();
            if Zone::BOTH.into_iter().any(has_page) || !arena.parking.is_empty() {
                arena.timeline().poll();
            }
        }
    }

    /// What all the pool's freed memory waits for, apart from graphs.
    pub(super) fn outstanding(&self, backing: &Backing) -> Tickets {
        let mut tickets = Tickets::default();
        for lane in self.lanes.iter() {
            let arena = lane.arena.lock();
            tickets.add(arena.ledger.latest());
            tickets.add_all(&arena.debts);
            tickets.add_all(&arena.parking.tickets());
        }
        if let Backing::Mapped(mapped) = backing {
            mapped.alias_tickets().for_each(|until| tickets.add_all(until));
        }
        tickets
    }

    pub(super) fn survey(&self) -> Survey<'_> {
        let mut entries: Vec<_> = self.lanes.iter().map(Lane::enter).collect();
        for entry in &mut entries {
            entry.arena.heap.flush_recent();
            entry.arena.parking.publish(&self.counters.pending);
        }
        Survey { entries }
    }
}

impl Survey<'_> {
    pub fn arena(&self, slot: usize) -> &Arena {
        &self.entries[slot].arena
    }

    /// The idle pages whose fences have come this far. In the arena at `own`, which its stream may
    /// use anyway, any recorded fence will do.
    pub fn idle(&self, backing: &Backing, progress: Progress, own: Option<usize>) -> Vec<Run> {
        let mut runs = Vec::new();
        for (slot, Entry { arena, .. }) in self.entries.iter().enumerate() {
            let progress = if own == Some(slot) { Progress::Fenced } else { progress };
            for zone in Zone::BOTH.into_iter().filter(|_| arena.debts.progress() <= progress) {
                for node in arena.heap.free_blocks(zone, backing.smallest_page()) {
                    for (stretch, number) in arena.stretches(node, progress) {
                        runs.extend(backing.whole_pages(&stretch).map(|range| Run {
                            slot,
                            zone,
                            range,
                            node,
                            number,
                        }));
                    }
                }
            }
        }
        runs
    }

    pub fn is_pending(&self, run: &Run) -> bool {
        self.arena(run.slot).timeline().progress(run.number) != Progress::Complete
    }

    /// Takes pages out of the runs that have them, and gives what their next user must wait for.
    pub fn cut(&mut self, runs: &[Run], pages: &[Range<usize>]) -> Tickets {
        let (pages, mut tickets) = (joined(pages.to_vec()), Tickets::default());
        // From the top down, since what lies below a cut keeps its node.
        let mut runs: Vec<_> = runs.iter().collect();
        runs.sort_unstable_by_key(|run| Reverse(run.range.start));
        for run in runs {
            let arena = &mut *self.entries[run.slot].arena;
            let below_end = &pages[..pages.partition_point(|pages| pages.start < run.range.end)];
            for pages in below_end.iter().rev().take_while(|pages| pages.end > run.range.start) {
                arena.heap.remove(
                    run.node,
                    pages.start.max(run.range.start)..pages.end.min(run.range.end),
                );
                tickets.add(arena.timeline().ticket(run.number));
                tickets.add_all(&arena.debts);
            }
        }
        tickets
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
