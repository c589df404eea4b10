//! One attempt to serve a request from the whole pool.

use super::Reach;
use crate::error::Result;
use crate::heap::{Edges, Site, UNIT, Zone, fit};
use crate::order::Progress;
use crate::resource::pool::Parts;
use crate::resource::pool::all_caches::{AllCaches, Run, Sample};
use crate::resource::pool::cache_table::{Locked, Slot};
use crate::resource::pool::page_store::{Demand, Grain, Moves, Refusal, Store, Terms};
use crate::resource::pool::pages::Pages;
use crate::resource::pool::request::{Placed, QUICK_TRIES, Request};
use crate::size::{GIB, Layout, MIB};
use std::ops::Range;
use std::sync::Arc;

/// A zone of small blocks grows by the smallest pages until it has this much.
const SMALL_START: usize = 64 * MIB;
const SHARED_SMALL_START: usize = 256 * MIB;
/// It prefers to take from a run of this length, so that its next pages can lie beside the first.
const ROOM_FOR_SMALL: usize = 32 * MIB;
const SLACK_SHARE_OF_PEAK: usize = 16;

pub(super) struct Search<'a> {
    pool: &'a Parts,
    request: Request<'a>,
    reach: Reach,
    sample: Sample,
    /// The cache that is to have the block: the stream's, or the shared one.
    target: &'a Slot,
    /// Whether idle pages move before new ones are taken.
    is_compact: bool,
    placed: Option<Placed>,
}

impl<'a> Search<'a> {
    pub fn new(pool: &'a Parts, request: Request<'a>, reach: Reach, sample: Sample) -> Self {
        Self {
            sample,
            pool,
            request,
            reach,
            target: pool.caches.shared(),
            is_compact: pool.settings.compact,
            placed: None,
        }
    }

    pub fn into_placed(self) -> Option<Placed> {
        self.placed
    }

    pub fn run(&mut self, store: &mut Store<'_>, refusal: &mut Refusal) -> Result<()> {
        if !self.pool.is_within_live_cap(self.request.layout) {
            return Ok(());
        }
        self.aim();
        let mut all = self.lock_all(store);
        let target = self.place_of_target(&all);
        if self.reach == Reach::Easy {
            self.observe(&mut all);
        }
        if self.reach == Reach::Deferred || self.moves_pending_first() {
            all.iter_mut().for_each(|cache| cache.collect(Progress::Fenced));
        }
        let served = self.place(&mut all[target])
            || self.take_idle(store, &mut all, target)
            || (self.reach == Reach::Easy && self.take_own_frees(&mut all))
            || (self.reach == Reach::Easy && self.adopt(&mut all, target))
            || self.join_idle(store, &mut all, target);
        self.is_compact |= self.reach == Reach::Easy && self.is_scattered(store, &all, target);
        let terms = self.terms(&all[target]);
        all.shrink(self.target.index());
        drop(all);
        if !served {
            store.grow(self, terms, refusal)?;
        }
        if self.placed.is_none() && self.reach > Reach::Easy {
            self.borrow(&mut self.lock_all(store));
        }
        Ok(())
    }

    /// Chooses the target and gives it a heap, which it keeps while the store stays locked.
    fn aim(&mut self) {
        let caches = &self.pool.caches;
        self.target = match self.request.own_cache() {
            Some(mut own) => {
                caches.furnish(&mut own);
                own.slot()
            }
            None => caches.shared(),
        };
    }

    /// A quick look does not wait for a cache that is in use.
    fn lock_all(&self, store: &Store<'_>) -> AllCaches<'a> {
        let needed =
            |slot: &Slot| self.reach > Reach::Moving || slot.index() == self.target.index();
        let mut all = AllCaches::lock_some(&self.pool.caches, store, self.sample, needed);
        if self.reach > Reach::Easy {
            all.iter_mut().for_each(|cache| cache.flush());
        }
        all
    }

    fn place_of_target(&self, all: &AllCaches<'_>) -> usize {
        all.iter().position(|cache| cache.index() == self.target.index()).expect("it is furnished")
    }

    /// Notes which streams are silent, and asks the others to fence in their next calls.
    fn observe(&self, all: &mut AllCaches<'_>) {
        let is_own =
            |timeline: &_| self.request.timeline().is_some_and(|own| Arc::ptr_eq(own, timeline));
        for cache in all.iter_mut() {
            if !cache.observe() && cache.tenant().is_some() {
                cache.flush();
            }
            cache.each_awaited(|timeline, number| {
                if timeline.progress(number) == Progress::Unfenced && !is_own(timeline) {
                    timeline.want();
                }
            });
        }
    }

    /// A compact pool would rather have a stream wait than grow.
    fn moves_pending_first(&self) -> bool {
        self.reach == Reach::Easy && self.pool.settings.compact && self.request.stream.is_some()
    }

    /// Streams that come and go scatter a large pool's idle pages, so that none fit where they lie.
    /// Moving a page costs about what a new one does, but could recur, so there is a bound.
    fn is_scattered(&self, store: &Store<'_>, all: &AllCaches<'_>, target: usize) -> bool {
        let (caches, size, held) = (&self.pool.caches, self.request.size(), store.held());
        let peak = caches.counters().charged.peak().max(caches.live_bytes() + size);
        let others = all.iter().filter(|cache| cache.tenant().is_some() && !self.is_own(cache));
        self.request.zone() == Zone::Large
            && held >= GIB
            && held + size > peak + peak / SLACK_SHARE_OF_PEAK
            && store.usage().remapped < held
            && !all[target].is_long_lived()
            && others.filter(|cache| !cache.is_active()).any(|cache| cache.spanned(Zone::Large) > 0)
    }

    fn is_own(&self, cache: &Locked<'_>) -> bool {
        cache.tenant().is_some() && cache.tenant() == self.request.id()
    }

    fn tries(&self) -> usize {
        if self.reach > Reach::Moving { usize::MAX } else { QUICK_TRIES }
    }

    fn place(&mut self, cache: &mut Locked<'_>) -> bool {
        self.placed = self.request.place(self.pool, cache, Some(self.tries()));
        self.placed.is_some()
    }

    fn terms(&self, target: &Locked<'_>) -> Terms {
        let start = if target.tenant().is_some() { SMALL_START } else { SHARED_SMALL_START };
        let is_young = self.request.zone() == Zone::Small && target.spanned(Zone::Small) < start;
        Terms {
            moves: match self.reach {
                _ if self.is_compact => Moves::First,
                Reach::Easy => Moves::Never,
                _ => Moves::IfShort,
            },
            grain: match is_young {
                _ if self.request.is_initial => Grain::Narrow,
                true => Grain::Fine,
                false => Grain::Usual,
            },
            takes_headroom: self.reach >= Reach::Complete,
        }
    }

    /// How far the fences of a cache's memory must have come. The stream may use its own anyway.
    fn progress_in(&self, cache: &Locked<'_>, progress: Progress) -> Progress {
        if self.is_own(cache) { Progress::Fenced } else { progress }
    }

    /// The idle pages in the zones that are `open`.
    /// At first an active stream keeps a working set, so that streams do not take the same pages
    /// back and forth.
    fn available(
        &self,
        store: &Store<'_>,
        all: &AllCaches<'_>,
        progress: Progress,
        open: impl Fn(&Locked<'_>, Zone) -> bool,
    ) -> Vec<Run> {
        let (mut found, compact) = (Vec::new(), self.is_compact);
        let (size, tries) = (store.smallest_page(), self.tries());
        let widest = tries.saturating_add(self.request.size() / store.smallest_page());
        for (place, cache) in all.iter().enumerate() {
            let Some(heap) = cache.holdings().map(|holdings| holdings.heap()) else { continue };
            let own = cache.index() == self.target.index();
            let keeps = self.reach == Reach::Easy
                && cache.is_active()
                && !(own && compact && self.request.zone() == Zone::Large);
            for zone in Zone::BOTH {
                let can_spare = |idle| !keeps || cache.can_spare(zone, idle, compact);
                if heap.free_bytes(zone) < size
                    || !open(cache, zone)
                    || !can_spare(heap.free_bytes(zone))
                {
                    continue;
                }
                let mut nodes: Vec<_> = heap.free_blocks(zone, size).take(tries).collect();
                if tries != usize::MAX {
                    nodes.extend(heap.largest_free_blocks(zone, size).take(widest));
                    nodes.sort_unstable_by_key(|&node| heap.range(node).start);
                    nodes.dedup();
                }
                // A guest's pending pages would make every user of the shared cache wait.
                let progress = if own { self.progress_in(cache, progress) } else { progress };
                let runs = all.runs(store, place, nodes.into_iter(), progress);
                if can_spare(runs.iter().map(|run| run.range.len()).sum()) {
                    found.extend(runs);
                }
            }
        }
        found
    }

    fn is_elsewhere(&self, cache: &Locked<'_>, zone: Zone) -> bool {
        cache.index() != self.target.index() || zone != self.request.zone()
    }

    /// Takes, where it lies, the shortest run of idle pages in which the block fits.
    fn take_idle(&mut self, store: &Store<'_>, all: &mut AllCaches<'_>, target: usize) -> bool {
        let (layout, size) = (self.request.layout, self.request.size());
        let runs = self.available(store, all, self.reach.progress(), |cache, zone| {
            self.is_elsewhere(cache, zone)
        });
        let fitting = runs.iter().filter_map(|run| Some((run, fit(&run.range, layout)?)));
        let is_small = self.request.zone() == Zone::Small;
        let rank = |run: &Run| (is_small && run.range.len() < ROOM_FOR_SMALL, run.range.len());
        let taken = fitting.min_by_key(|(run, _)| rank(run)).and_then(|(run, start)| {
            // Small blocks go at the far end, out of the way of large ones.
            Some(if is_small && layout.alignment() <= UNIT {
                store.page_at(run.range.end - size)?.start..run.range.end
            } else {
                run.range.start..store.page_at(start + size - 1)?.end
            })
        });
        self.take(all, target, &runs, taken.into_iter().collect())
    }

    /// Takes many runs where they lie, since they may join each other or the target's free blocks:
    /// those of silent streams, or at the limit, if pages cannot move, all.
    fn join_idle(&mut self, store: &Store<'_>, all: &mut AllCaches<'_>, target: usize) -> bool {
        let joins = |cache: &Locked<'_>| match self.reach {
            Reach::Easy => self.request.zone() == Zone::Large && !cache.is_active(),
            _ => !store.moves_pages(),
        };
        let open = |cache: &Locked<'_>, zone| joins(cache) && self.is_elsewhere(cache, zone);
        let runs = self.available(store, all, self.reach.progress(), open);
        self.take(all, target, &runs, runs.iter().map(|run| run.range.clone()).collect())
    }

    fn take(
        &mut self,
        all: &mut AllCaches<'_>,
        target: usize,
        runs: &[Run],
        pages: Vec<Range<usize>>,
    ) -> bool {
        if pages.is_empty() {
            return false;
        }
        let pages = all.cut(runs, pages);
        self.pool.caches.give(&mut all[target], pages, self.request.zone());
        self.place(&mut all[target])
    }

    /// Reuses large blocks that this stream has freed into other caches.
    fn take_own_frees(&mut self, all: &mut AllCaches<'_>) -> bool {
        let (pool, request) = (self.pool, self.request);
        let timeline = request.timeline().filter(|_| request.zone() == Zone::Large);
        self.placed = timeline.and_then(|timeline| {
            all.iter_mut().find_map(|cache| {
                let address = cache.revive(request.layout, timeline)?;
                Some(request.placed(pool, cache, address, Default::default()))
            })
        });
        self.placed.is_some()
    }

    /// Takes over small caches whose streams have no use for them, until the block fits.
    fn adopt(&mut self, all: &mut AllCaches<'_>, target: usize) -> bool {
        let (zone, size, is_shared) =
            (self.request.zone(), self.request.size(), self.target.index() == 0);
        (0..all.len()).filter(|&giver| giver != target).any(|giver| {
            all[giver].is_worth_adopting(zone, size, is_shared) && {
                all.adopt(giver, target);
                all[target].collect(Progress::Complete);
                self.place(&mut all[target])
            }
        })
    }

    /// Places the block in a partly used page of any cache and zone. It stays in that cache.
    fn borrow(&mut self, all: &mut AllCaches<'_>) {
        let (pool, request) = (self.pool, self.request);
        self.placed = all.iter_mut().find_map(|cache| {
            let progress = self.progress_in(cache, self.reach.progress());
            let (address, after) = cache.lend_room(request.layout, progress, self.tries())?;
            Some(request.placed(pool, cache, address, after))
        });
    }
}

impl Demand for Search<'_> {
    fn layout(&self) -> Layout {
        self.request.layout
    }

    fn edges(&self, gap: &Range<usize>, segment: usize) -> Edges {
        let (target, zone) = (self.target.lock(), self.request.zone());
        target.holdings().map(|held| held.heap().edges(gap, segment, zone)).unwrap_or_default()
    }

    fn idle_pages(
        &mut self,
        store: &Store<'_>,
        site: &Site,
        wanted: usize,
        least: usize,
    ) -> Option<Pages> {
        let mut all = self.lock_all(store);
        let progress =
            if self.moves_pending_first() { Progress::Fenced } else { self.reach.progress() };
        let mut runs = self.available(store, &all, progress, |_, _| true);
        runs.retain(|run| run.range.end <= site.reach.start || site.reach.end <= run.range.start);
        // Short runs are the least use where they lie.
        runs.sort_by_key(|run| run.range.len());
        let (mut pages, mut bytes) = (Vec::new(), 0);
        for page in runs.iter().flat_map(|run| store.pieces_in(run.range.clone())) {
            if bytes >= wanted {
                break;
            } else if bytes + page.len() <= site.gap.len() {
                bytes += page.len();
                pages.push(page);
            }
        }
        (bytes >= least).then(|| all.cut(&runs, pages))
    }

    fn receive(&mut self, pages: Pages) -> bool {
        // The store is unlocked while an upstream is called, so the target may have changed hands.
        self.aim();
        let mut target = self.target.lock();
        self.pool.caches.give(&mut target, pages, self.request.zone());
        self.place(&mut target)
    }
}
