//! Every cache that has memory, locked at once. This is the only way that pages leave a cache.

use super::cache_table::{CacheTable, Locked, Slot};
use super::page_store::Store;
use super::pages::{Pages, joined};
use super::stream_cache::Idle;
use crate::heap::{NodeId, Zone};
use crate::order::{Progress, Tickets};
use crate::size::MIB;
use std::cmp::Reverse;
use std::ops::Range;

const LEAST_SAMPLE: usize = 128;
const BYTES_FOR_A_LOOK: usize = MIB / 4;

/// Whole pages in one free block.
#[derive(Clone)]
pub struct Run {
    /// The cache's place in [`AllCaches`].
    pub cache: usize,
    pub range: Range<usize>,
    idle: Idle,
}

pub struct AllCaches<'a> {
    table: &'a CacheTable,
    caches: Vec<Locked<'a>>,
}

/// Some of the caches: one slot in so many, the shared cache and the requester's.
#[derive(Clone, Copy)]
pub struct Sample {
    one_in: usize,
    turn: usize,
    own: usize,
}

impl Sample {
    /// cbindgen:ignore
    pub const ALL: Self = Self { one_in: 1, turn: 0, own: 0 };

    /// So few that a look at them costs less than new pages for a request. Each turn has others.
    pub fn for_request(table: &CacheTable, size: usize, own: Option<&Slot>) -> Self {
        let one_in = table.holder_count().div_ceil(LEAST_SAMPLE + size / BYTES_FOR_A_LOOK);
        Self { one_in, turn: table.next_turn() % one_in, own: own.map_or(0, Slot::index) }
    }

    fn of(self, table: &CacheTable) -> impl Iterator<Item = &Slot> {
        let has = move |index| index % self.one_in == self.turn || index == 0 || index == self.own;
        table.holders().filter(move |slot| has(slot.index()))
    }

    /// Asks the driver about the fences that their freed memory waits for. None stays locked.
    pub fn poll(self, table: &CacheTable) {
        let mut tickets = Vec::new();
        self.of(table).for_each(|slot| slot.lock().worth_polling(&mut tickets));
        Tickets::from_iter(tickets).poll();
    }
}

pub fn poll(table: &CacheTable) {
    Sample::ALL.poll(table);
}

impl<'a> AllCaches<'a> {
    /// The store's lock keeps the set of caches from changing. Deferred blocks whose fences are
    /// known to be complete are freed.
    pub fn lock(table: &'a CacheTable, store: &Store<'_>) -> Self {
        Self::lock_some(table, store, Sample::ALL, |_| true)
    }

    /// Leaves out each cache that is in use, unless it is `needed`.
    pub fn lock_some(
        table: &'a CacheTable,
        _: &Store<'_>,
        sample: Sample,
        needed: impl Fn(&Slot) -> bool,
    ) -> Self {
        let lock = |slot: &'a Slot| if needed(slot) { Some(slot.lock()) } else { slot.try_lock() };
        let mut caches: Vec<_> = sample.of(table).filter_map(lock).collect();
        caches.iter_mut().for_each(|cache| cache.collect(Progress::Complete));
        Self { table, caches }
    }

    pub fn iter(&self) -> impl Iterator<Item = &Locked<'a>> {
        self.caches.iter()
    }

    pub fn iter_mut(&mut self) -> impl Iterator<Item = &mut Locked<'a>> {
        self.caches.iter_mut()
    }

    pub fn len(&self) -> usize {
        self.caches.len()
    }

    /// The whole pages in some idle parts of a cache.
    pub fn runs_in(
        &self,
        store: &Store<'_>,
        cache: usize,
        parts: Vec<Idle>,
    ) -> impl Iterator<Item = Run> {
        parts.into_iter().filter_map(move |idle| {
            Some(Run { cache, range: store.whole_pages(&idle.range)?, idle })
        })
    }

    /// The pages in these free blocks of a cache whose fences have come this far.
    pub fn runs(
        &self,
        store: &Store<'_>,
        cache: usize,
        nodes: impl Iterator<Item = NodeId>,
        progress: Progress,
    ) -> Vec<Run> {
        let nodes = nodes.take_while(|_| self[cache].waits_progress() <= progress);
        let parts = nodes.flat_map(|node| self[cache].idle_parts(node, progress));
        self.runs_in(store, cache, parts.collect()).collect()
    }

    /// All the idle pages whose fences have come this far. `None` asks for those that are complete
    /// and have not been used since the caches last began to watch.
    pub fn all_runs(&mut self, store: &Store<'_>, progress: Option<Progress>) -> Vec<Run> {
        self.iter_mut().for_each(|cache| cache.flush());
        let mut runs = Vec::new();
        for (place, cache) in self.iter().enumerate() {
            for (zone, holdings) in Zone::BOTH.into_iter().zip(cache.holdings().into_iter().cycle())
            {
                let nodes = holdings.heap().free_blocks(zone, store.smallest_page());
                match progress {
                    Some(progress) => runs.extend(self.runs(store, place, nodes, progress)),
                    None if cache.waits_progress() == Progress::Complete => {
                        let parts = nodes.flat_map(|node| cache.quiet_parts(node)).collect();
                        runs.extend(self.runs_in(store, place, parts));
                    }
                    None => {}
                }
            }
        }
        runs
    }

    pub fn is_pending(&self, run: &Run) -> bool {
        self[run.cache].is_pending(&run.idle)
    }

    /// Takes pages out of the runs that have them.
    pub fn cut(&mut self, runs: &[Run], pages: Vec<Range<usize>>) -> Pages {
        let (pages, mut taken, mut after) = (joined(pages), Vec::new(), Vec::new());
        // From the top down, since what lies below a cut keeps its node.
        let mut runs: Vec<_> = runs.iter().collect();
        runs.sort_unstable_by_key(|run| Reverse(run.range.start));
        for run in runs {
            let below_end = &pages[..pages.partition_point(|pages| pages.start < run.range.end)];
            for pages in below_end.iter().rev().take_while(|pages| pages.end > run.range.start) {
                let part = pages.start.max(run.range.start)..pages.end.min(run.range.end);
                taken.push((part.clone(), self[run.cache].cut(&run.idle, part, &mut after)));
            }
        }
        Pages::new(taken, after.into_iter().collect())
    }

    /// Gives all of one cache's memory to another.
    pub fn adopt(&mut self, giver: usize, taker: usize) {
        let [giver, taker] = self.caches.get_disjoint_mut([giver, taker]).expect("they differ");
        let spans = giver.holdings().into_iter().flat_map(|holdings| holdings.heap().span_ranges());
        spans.for_each(|span| self.table.note_owner(span, taker));
        self.table.note_adoption();
        taker.adopt(giver);
        self.table.shrink(giver);
    }

    /// Makes the live count exact and each peak its present value.
    pub fn reset_peaks(&mut self) {
        let counters = self.table.counters();
        self.iter().for_each(|cache| cache.credit().give_up(counters));
        counters.charged.reset_peak();
        counters.pending.reset_peak();
    }

    /// Forgets the caches that have no memory left, except that in one slot.
    pub fn shrink(&mut self, except: usize) {
        let others = self.caches.iter_mut().filter(|cache| cache.index() != except);
        others.for_each(|cache| self.table.shrink(cache));
    }
}

impl<'a> std::ops::Index<usize> for AllCaches<'a> {
    type Output = Locked<'a>;

    fn index(&self, place: usize) -> &Locked<'a> {
        &self.caches[place]
    }
}

impl std::ops::IndexMut<usize> for AllCaches<'_> {
    fn index_mut(&mut self, place: usize) -> &mut Self::Output {
        &mut self.caches[place]
    }
}
