//! The stream-ordered pool. `docs/architecture.md` describes how its parts fit together.
//!
//! Locks are taken in this order: the turn to pause, the page store, the cache table's index, the
//! caches by slot (each with its graph memory), a timeline. Out of that order a lock is only ever
//! tried. No driver call runs under a cache's lock, and no upstream call under any.

mod all_caches;
mod allocate;
mod cache_table;
mod common;
mod counters;
mod create;
mod free;
mod neighbour;
mod page_store;
mod pages;
mod pause;
mod poison;
mod reclaim;
mod release;
mod request;
mod sharing;
mod snapshot;
mod statistics;
mod stream_cache;
#[cfg(test)]
mod tests;
mod upkeep;

pub use neighbour::forget_stream;
pub(crate) use page_store::held_changes;
pub use pause::PauseTo;
pub(crate) use pause::{Access, PausedAddresses};
pub use sharing::ShareHandle;
pub(crate) use sharing::{close_shared, open_shared};
pub use snapshot::Snapshot;
pub use statistics::PoolStatistics;

use super::adaptor::branches;
use super::pool_properties::BackingKind;
use super::property::{WEIR_PROPERTY_SHAREABLE, WEIR_PROPERTY_STREAM_ORDERED};
use super::source::not_live;
use super::{Query, Resource, ResourceRef, Traits};
use crate::driver::{self, Relaxed, Stream, life};
use crate::error::Result;
use crate::heap::{Live, footprint};
use crate::order::janitor::{self, Effort};
use crate::order::{Home, KeptStream, Lease, Ties};
use crate::record::Recording;
use crate::size::Layout;
use all_caches::{AllCaches, poll};
use cache_table::CacheTable;
use page_store::{PageStore, Store};
use pause::Pausing;
use reclaim::Floor;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed as Unordered};
use stream_cache::Holdings;
use upkeep::Upkeep;

/// The owner of a pool. Its parts can outlive it, while a graph still uses their memory.
pub struct Pool(Arc<Parts>);

struct Settings {
    /// If the memory is host accessible the CPU may touch a block at once, so every block comes
    /// from the shared cache.
    traits: Traits,
    eager_fences: bool,
    compact: bool,
}

#[repr(C)]
struct Parts {
    /// `None` for host memory.
    home: Option<Home>,
    settings: Settings,
    /// See [`Pool::cap`].
    cap: AtomicUsize,
    /// A limit below the mapping granularity, which bounds live bytes; 0 while the store is
    /// closed; otherwise `usize::MAX`.
    live_cap: AtomicUsize,
    caches: CacheTable,
    /// It drops before the store, whose addresses it may have closed.
    pausing: Pausing,
    store: PageStore,
    upkeep: Upkeep,
    openings: sharing::Openings,
}

impl Parts {
    /// Keeps this thread's driver calls from breaking a capture, if CUDA is in use at all.
    fn relax(&self) -> Result<Option<Relaxed>> {
        (self.home.is_some() || driver::is_loaded()).then(Relaxed::enter).transpose()
    }

    #[inline(always)]
    fn live_cap(&self) -> usize {
        self.live_cap.load(Unordered)
    }

    /// Under a live cap, blocks are placed only with the store locked, so the answer stays true.
    fn is_within_live_cap(&self, layout: Layout) -> bool {
        self.live_cap() == usize::MAX
            || self.caches.live_bytes() + footprint(layout.bytes()) <= self.live_cap()
    }

    fn set_max_size(&self, store: &mut Store<'_>, bytes: usize) {
        let live_cap = store.set_max_size(bytes).unwrap_or(usize::MAX);
        self.live_cap.store(if store.is_closed() { 0 } else { live_cap }, Unordered);
        let cap = if bytes == usize::MAX { bytes } else { store.limit().min(live_cap) };
        self.cap.store(cap, Unordered);
        if !self.settings.eager_fences {
            self.caches.budget().fit_to(bytes);
        }
    }

    fn with_block<T>(
        &self,
        address: usize,
        visit: impl FnOnce(&mut Holdings, &Live) -> T,
    ) -> Result<T> {
        let mut owner = self.caches.lock_owner(address)?;
        let holdings = owner.holdings_mut().ok_or_else(|| not_live(address))?;
        let live = holdings.heap().live(address).ok_or_else(|| not_live(address))?;
        Ok(visit(holdings, &live))
    }

    /// Panics unless every part's invariant holds. It takes time in proportion to the blocks.
    fn check(&self) {
        let store = self.store.lock();
        store.check(self.caches.check());
    }
}

impl Pool {
    pub fn backing(&self) -> BackingKind {
        self.0.store.kind()
    }

    /// The most bytes that its limit lets be live. It takes no lock.
    pub fn cap(&self) -> usize {
        self.0.cap.load(Unordered)
    }

    /// Also collects what has completed and applies the release threshold, so the counts are current.
    pub fn usage(&self) -> Result<PoolStatistics> {
        let pool = &self.0;
        if cfg!(debug_assertions) {
            pool.check();
        }
        if life::is_running() {
            poll(&pool.caches);
        }
        let mut store = pool.store.lock();
        if life::is_running() {
            pool.upkeep.apply_threshold(pool, &mut store);
        }
        Ok(statistics::read(pool, &store, &mut AllCaches::lock(&pool.caches, &store)))
    }

    /// As [`Self::trim`], but only memory whose work has completed goes.
    pub(crate) fn shed(&self, keep: usize) -> Result<usize> {
        life::check()?;
        let _relaxed = self.0.relax()?;
        reclaim::shed(&self.0, &mut self.0.store.lock(), keep, Floor::NONE)
    }

    /// Has the idle timeout leave this many bytes held.
    pub(crate) fn keep_when_idle(&self, bytes: usize) {
        self.0.upkeep.keep_when_idle(bytes);
    }

    /// Tells a recording what the pool holds, now and at each change.
    pub(crate) fn record_held(&self, recording: Arc<Recording>) {
        self.0.store.lock().record_held(recording);
    }

    /// Whether an address lies in the pool's reservations or slabs.
    pub(crate) fn covers(&self, address: usize) -> bool {
        self.0.store.lock().covers(address)
    }

    /// The first run of held addresses that starts at or above `address`, in any pool of a stack.
    pub(crate) fn next_held_range(stack: ResourceRef<'_>, address: usize) -> Option<Range<usize>> {
        let pools = branches::<Self>(stack).into_iter().filter_map(ResourceRef::downcast::<Self>);
        pools.filter_map(|pool| pool.0.store.lock().run_from(address)).min_by_key(|run| run.start)
    }

    /// Makes each peak its present value.
    pub fn reset_peaks(&self) {
        let mut store = self.0.store.lock();
        store.reset_peak();
        AllCaches::lock(&self.0.caches, &store).reset_peaks();
    }

    /// Gives idle memory back until at most `keep` bytes are held, and says how much went.
    pub fn trim(&self, keep: usize) -> Result<usize> {
        life::check()?;
        let (pool, _counting) = (&self.0, self.0.upkeep.stand_aside());
        janitor::run(if pool.settings.eager_fences && !pool.settings.traits.host {
            Effort::Poll
        } else {
            Effort::Force
        });
        let released = reclaim::trim(pool, keep, Floor::NONE, true)?;
        pool.caches.recover_shares();
        if cfg!(debug_assertions) {
            pool.check();
        }
        Ok(released)
    }

    pub fn set_max_size(&self, bytes: usize) -> Result<()> {
        life::check()?;
        let (pool, _relaxed) = (&self.0, self.0.relax()?);
        let mut store = pool.store.lock();
        let old = store.usage().max_size;
        pool.set_max_size(&mut store, bytes);
        let limit = store.limit();
        let wide =
            store.has_pages_too_wide().then(|| reclaim::shed(pool, &mut store, 0, Floor::NONE));
        let trimmed = wide
            .transpose()
            .and_then(|_| store.unlocked(|| reclaim::trim(pool, limit, Floor::NONE, true)));
        if trimmed.is_err() {
            pool.set_max_size(&mut store, old);
        }
        pool.upkeep.start_if_needed(&store);
        trimmed.map(drop)
    }
}

impl Resource for Pool {
    #[inline(always)]
    fn allocate(&self, stream: Stream, layout: Layout) -> Result<usize> {
        match self.0.try_allocate(stream, layout) {
            Some(address) => Ok(address),
            None => self.0.allocate(stream, layout),
        }
    }

    #[inline(always)]
    fn deallocate(&self, stream: Stream, address: usize, layout: Layout) -> Result<()> {
        let bytes = Some(layout.bytes());
        if self.0.try_free(stream, address, bytes) {
            Ok(())
        } else {
            self.0.free(stream, address, bytes)
        }
    }

    fn free(&self, stream: Stream, address: usize) -> Result<()> {
        if self.0.try_free(stream, address, None) {
            Ok(())
        } else {
            self.0.free(stream, address, None)
        }
    }

    fn allocate_sync(&self, layout: Layout) -> Result<usize> {
        self.0.allocate_sync(layout)
    }

    fn deallocate_sync(&self, address: usize, layout: Layout) -> Result<()> {
        self.0.free_sync(address, Some(layout.bytes()))
    }

    fn property(&self, query: &mut Query<'_>) -> Result<bool> {
        match self.upstream() {
            _ if query.name == WEIR_PROPERTY_SHAREABLE => query.flag(self.0.store.is_shareable()),
            Some(upstream) if query.name != WEIR_PROPERTY_STREAM_ORDERED => {
                Ok(upstream.property(query)? || self.0.settings.traits.answer(query)?)
            }
            _ => self.0.settings.traits.answer(query),
        }
    }

    fn upstream(&self) -> Option<ResourceRef<'_>> {
        self.0.store.upstream()
    }

    fn record_stream(&self, address: usize, stream: &KeptStream) -> Result<()> {
        let capture = stream.capture()?;
        self.0.with_block(address, |holdings, live| {
            holdings.ties_of(live).declare(stream, capture.as_ref())
        })
    }

    fn find_block(&self, inside: usize) -> Result<(usize, Layout)> {
        let owner = self.0.caches.lock_owner(inside)?;
        let live = owner.holdings().and_then(|holdings| holdings.heap().containing(inside));
        let live = live.ok_or_else(|| not_live(inside))?;
        Ok((live.address, Layout::new(live.bytes, 0)?))
    }

    fn ties(&self, address: usize) -> Result<Ties> {
        self.0.with_block(address, |holdings, _| holdings.ties(address))
    }

    fn lease(&self, address: usize, fresh: &Arc<Lease>) -> Result<Arc<Lease>> {
        self.0.with_block(address, |holdings, live| holdings.ties_of(live).lease(fresh))
    }
}
