//! Finds a stream's cache, and a block's, without a pool-wide lock.
//!
//! The invariant: a stream id has at most one cache, the caches that have memory are those marked
//! as holders, and the streams' shares add up to what the budget has given out.

mod budget;
mod index;
mod slot;

pub use budget::{Budget, Claim, Share};
pub use slot::{Brief, Locked, Slot};

use super::counters::Counters;
use super::pages::Pages;
use super::stream_cache::StreamCache;
use crate::driver::{Context, Stream, StreamId};
use crate::error::Result;
use crate::heap::{Zone, footprint, warm};
use crate::order::{Bound, Ticket, Tickets, Timeline};
use crate::resource::source::not_live;
use crate::sync::{Mutex, MutexGuard};
use index::Index;
use once_cell::race::OnceBox;
use std::iter::successors;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicU16, AtomicU64, AtomicUsize};

const GROUP: usize = 256;
const SLOTS: usize = GROUP * GROUP;
const STREAM_HINTS: usize = 16384;
const ADDRESS_HINTS: usize = 32768;
/// Caches trade memory in pages of at least 2 MiB.
const ADDRESS_SHIFT: u32 = 21;

type Group = [OnceBox<Slot>; GROUP];

pub struct CacheTable {
    /// Filled in order, and never emptied. The first has the shared cache.
    first_slots: Group,
    later_slots: [OnceBox<Group>; GROUP],
    slots_in_use: AtomicUsize,
    /// Guesses at slots, which are checked under the slot's lock.
    by_stream: [AtomicU16; STREAM_HINTS],
    by_address: Box<[AtomicU16; ADDRESS_HINTS]>,
    /// From the last heap that was found to have very many live blocks.
    warming_hint: AtomicUsize,
    /// A bit for each slot whose cache has a heap. They change only under the store's lock.
    holders: [AtomicU64; SLOTS / 64],
    holder_count: AtomicUsize,
    /// How often live blocks have moved from one cache to another.
    adoptions: AtomicUsize,
    turn: AtomicUsize,
    index: Mutex<Index>,
    budget: Budget,
    counters: Arc<Counters>,
}

impl CacheTable {
    pub fn new(context: Context) -> Self {
        let table = Self {
            first_slots: [const { OnceBox::new() }; GROUP],
            later_slots: [const { OnceBox::new() }; GROUP],
            slots_in_use: 0.into(),
            by_stream: [const { AtomicU16::new(0) }; STREAM_HINTS],
            by_address: Box::new([const { AtomicU16::new(0) }; ADDRESS_HINTS]),
            warming_hint: 0.into(),
            holders: [const { AtomicU64::new(0) }; SLOTS / 64],
            holder_count: 0.into(),
            adoptions: 0.into(),
            turn: 0.into(),
            index: Mutex::default(),
            budget: Budget::default(),
            counters: Arc::default(),
        };
        table
            .add_slot(StreamCache::new(None, context, false))
            .inspect(|slot| table.furnish(&mut slot.lock()));
        table
    }

    #[inline(always)]
    fn slot(&self, index: usize) -> Option<&Slot> {
        match self.first_slots.get(index) {
            Some(slot) => slot.get(),
            None => self.later_slots[index / GROUP % GROUP].get()?[index % GROUP].get(),
        }
    }

    fn add_slot(&self, cache: StreamCache) -> Option<&Slot> {
        let index = Some(self.slots_in_use.load(Relaxed)).filter(|&index| index < SLOTS)?;
        let group = match index / GROUP {
            0 => &self.first_slots,
            later => {
                self.later_slots[later].get_or_init(|| Box::new([const { OnceBox::new() }; GROUP]))
            }
        };
        let slot = group[index % GROUP].get_or_init(|| Box::new(Slot::new(index as u16, cache)));
        self.slots_in_use.store(index + 1, Release);
        Some(slot)
    }

    #[inline(always)]
    pub fn shared(&self) -> &Slot {
        self.slot(0).expect("the shared cache is made with the pool")
    }

    fn slots(&self) -> impl Iterator<Item = &Slot> {
        (0..SLOTS).map_while(|index| self.slot(index))
    }

    /// The caches that have memory, in the order of their locks. The shared one is first.
    pub fn holders(&self) -> impl Iterator<Item = &Slot> {
        let words = &self.holders[..self.slots_in_use.load(Acquire).div_ceil(64)];
        words.iter().enumerate().flat_map(move |(word, bits)| {
            let rest =
                successors(Some(bits.load(Acquire)), |bits| Some(bits & bits.wrapping_sub(1)));
            let bits =
                rest.take_while(|&bits| bits != 0).map(|bits| bits.trailing_zeros() as usize);
            bits.filter_map(move |bit| self.slot(word * 64 + bit))
        })
    }

    #[inline(always)]
    pub fn holder_count(&self) -> usize {
        self.holder_count.load(Relaxed)
    }

    pub fn next_turn(&self) -> usize {
        self.turn.fetch_add(1, Relaxed)
    }

    /// Readies a cache to receive memory. The store must be locked.
    pub fn furnish(&self, cache: &mut Locked<'_>) {
        if cache.furnish(&self.counters) {
            self.holders[cache.index() / 64].fetch_or(1 << (cache.index() % 64), Release);
            self.holder_count.fetch_add(1, Relaxed);
        }
    }

    /// Forgets a holder that has no memory left. The store must be locked.
    pub fn shrink(&self, cache: &mut Locked<'_>) {
        let (word, bit) = (&self.holders[cache.index() / 64], 1 << (cache.index() % 64));
        if cache.shrink() && word.fetch_and(!bit, Release) & bit != 0 {
            cache.credit().give_up(&self.counters);
            self.holder_count.fetch_sub(1, Relaxed);
        }
    }

    #[inline(always)]
    pub fn likely_slot(&self, id: StreamId) -> Option<&Slot> {
        self.slot(self.by_stream[id.0 as usize % STREAM_HINTS].load(Relaxed).into())
    }

    /// Locks the stream's cache if the guess at it is right.
    fn lock_known(&self, id: StreamId) -> Option<Locked<'_>> {
        Some(self.likely_slot(id)?.lock()).filter(|cache| cache.tenant() == Some(id))
    }

    /// Locks the cache of a stream that is in this call. `None`: the table is full.
    pub fn lock_stream(&self, bound: &Bound, id: StreamId) -> Result<Option<Locked<'_>>> {
        if let Some(mut cache) = self.lock_known(id).filter(|cache| cache.handle().is_some()) {
            cache.touch();
            return Ok(Some(cache));
        }
        Ok(self.lock_or_add(id, bound.context()?, Some(bound.stream)))
    }

    #[cold]
    fn lock_or_add(
        &self,
        id: StreamId,
        context: Context,
        handle: Option<Stream>,
    ) -> Option<Locked<'_>> {
        let mut index = self.lock_tidy_index();
        let slot = index.find_or_add(self, id, context)?;
        if let Some(handle) = handle {
            index.set_handle(self, slot, handle, context);
        }
        self.by_stream[id.0 as usize % STREAM_HINTS].store(slot.index() as u16, Relaxed);
        let mut cache = slot.lock();
        cache.touch();
        Some(cache)
    }

    /// Events are destroyed with the index unlocked, since that can stall.
    fn lock_tidy_index(&self) -> MutexGuard<'_, Index> {
        let left_behind = self.index.lock().take_left_behind();
        left_behind.into_iter().for_each(|timeline| timeline.retire());
        self.index.lock()
    }

    pub fn timeline_of(&self, id: StreamId, context: Context) -> Option<Arc<Timeline>> {
        let cache = self.lock_known(id).or_else(|| self.lock_or_add(id, context, None));
        cache.map(|cache| cache.timeline().clone())
    }

    /// The timeline of the newest stream seen with this handle, for a stream that cannot be asked
    /// for its id. If that was an earlier stream, it is destroyed, and only a context fence will
    /// ever fence its timeline; so a wrong guess costs memory and never safety.
    pub fn timeline_by_handle(&self, handle: Stream, context: Context) -> Arc<Timeline> {
        let index = self.index.lock();
        let slot = index.by_handle(handle, context).and_then(|slot| self.slot(slot));
        slot.map_or_else(
            || Timeline::of_unknown_streams(context),
            |slot| slot.lock().timeline().clone(),
        )
    }

    /// Keeps the timelines of tickets that go into a cache, since the end of one calls the driver.
    pub fn keep_alive(&self, tickets: &Tickets) {
        let mut index = self.lock_tidy_index();
        tickets.as_slice().iter().for_each(|ticket| index.keep_alive(&ticket.timeline));
    }

    /// Has the call fence its stream, after it has `freed` a range or nothing. If that fails, the frees
    /// before it wait for a later fence.
    #[inline(never)]
    pub fn fence(&self, mut cache: Locked<'_>, stream: Stream, freed: Range<usize>) {
        cache.renew(freed, &self.budget, &self.counters);
        let timeline = cache.timeline().clone();
        drop(cache);
        let _ = timeline.fence(&Bound::explicit(stream));
    }

    /// Fences a stream that may now be destroyed, if it can be touched, and takes back its share.
    pub fn forget(&self, id: StreamId, ready: Option<&Bound>) {
        let lock = || {
            Some(self.slot(self.index.lock().find(id)?)?.lock())
                .filter(|cache| cache.tenant() == Some(id))
        };
        let is_due =
            |cache: &Locked<'_>| cache.has_unfenced_frees() || cache.timeline().is_wanted();
        match (lock().filter(is_due), ready) {
            (Some(cache), Some(bound)) => self.fence(cache, bound.stream, 0..0),
            (Some(cache), None) => cache.timeline().want(),
            (None, _) => {}
        }
        if let Some(mut cache) = lock() {
            cache.give_up_share(&self.budget);
            cache.end();
        }
    }

    /// A ticket for each stream's unfenced frees.
    pub fn unfenced(&self) -> impl Iterator<Item = Ticket> {
        let caches = self.slots().map(Slot::lock);
        caches.filter_map(|cache| cache.has_unfenced_frees().then(|| cache.last_free()))
    }

    /// Takes back the shares of the streams whose frees are all fenced.
    pub fn recover_shares(&self) {
        self.slots().for_each(|slot| slot.lock().give_up_share(&self.budget));
    }

    pub fn budget(&self) -> &Budget {
        &self.budget
    }

    #[inline(always)]
    fn owner_hint(&self, address: usize) -> &AtomicU16 {
        &self.by_address[(address >> ADDRESS_SHIFT) % ADDRESS_HINTS]
    }

    /// Adds pages to a furnished cache.
    pub fn give(&self, cache: &mut Locked<'_>, pages: Pages, zone: Zone) {
        pages.ranges().for_each(|range| self.note_owner(range, cache));
        cache.receive(pages, zone);
    }

    pub fn note_owner(&self, range: Range<usize>, owner: &Locked<'_>) {
        let addresses = range.step_by(1 << ADDRESS_SHIFT).take(ADDRESS_HINTS);
        addresses.for_each(|address| self.owner_hint(address).store(owner.index() as u16, Relaxed));
    }

    /// Called with both caches locked.
    pub fn note_adoption(&self) {
        self.adoptions.fetch_add(1, Release);
    }

    /// Starts loading the record of a block, with no lock held.
    #[inline(always)]
    pub fn warm(&self, address: usize) {
        warm(self.warming_hint.load(Relaxed), address);
    }

    #[inline(always)]
    pub fn likely_owner(&self, address: usize) -> Option<&Slot> {
        self.slot(self.owner_hint(address).load(Relaxed).into())
    }

    /// Locks the cache whose pages include this address.
    pub fn lock_owner(&self, address: usize) -> Result<Locked<'_>> {
        let owns =
            |cache: &Locked<'_>| cache.holdings().is_some_and(|held| held.heap().spans(address));
        if let Some(cache) = self.likely_owner(address).map(Slot::lock).filter(owns) {
            return Ok(cache);
        }
        loop {
            let adoptions = self.adoptions.load(Acquire);
            if let Some(cache) = self.holders().map(Slot::lock).find(owns) {
                self.note_owner(address..address + 1, &cache);
                return Ok(cache);
            }
            if self.adoptions.load(Acquire) == adoptions {
                return Err(not_live(address));
            }
        }
    }

    #[inline(always)]
    pub fn counters(&self) -> &Counters {
        &self.counters
    }

    /// Counts a new block in a cache. If that gives true, [`Self::settle_peak`] must follow.
    #[inline(always)]
    #[must_use]
    pub fn count(&self, slot: &Slot, cache: &StreamCache, bytes: usize) -> bool {
        let may_be_peak = slot.credit().spend(footprint(bytes), &self.counters);
        if may_be_peak {
            self.update_warming_hint(cache);
        }
        may_be_peak
    }

    /// A heap's table grows as the peak does, so that is the moment to look at it.
    #[cold]
    fn update_warming_hint(&self, cache: &StreamCache) {
        let hint = cache.holdings().map_or(0, |holdings| holdings.heap().warming_hint());
        if hint != 0 && hint != self.warming_hint.load(Relaxed) {
            self.warming_hint.store(hint, Relaxed);
        }
    }

    /// No cache may be locked.
    #[inline(never)]
    pub fn settle_peak(&self) {
        for slot in self.holders().filter(|slot| slot.credit().get() > 0) {
            self.counters.bound_credit();
            slot.lock().credit().give_up(&self.counters);
        }
        self.counters.charged.raise_peak(self.live_bytes());
    }

    pub fn live_bytes(&self) -> usize {
        let charged = self.counters.charged.now();
        charged.saturating_sub(self.holders().map(|slot| slot.credit().get()).sum())
    }

    /// Panics unless the invariant holds, and each cache's. Gives the bytes that the caches have.
    pub fn check(&self) -> usize {
        let index = self.index.lock();
        let caches: Vec<_> = self.slots().map(Slot::lock).collect();
        let holders = caches.iter().filter(|cache| cache.holdings().is_some());
        assert!(holders.map(Locked::index).eq(self.holders().map(Slot::index)));
        assert!(
            caches[1..]
                .iter()
                .all(|cache| cache.tenant().and_then(|id| index.find(id)) == Some(cache.index()))
        );
        self.budget.check(caches.iter().map(|cache| cache.share()));
        let counts = caches.iter().map(|cache| cache.check());
        let counts = counts.fold((0, 0), |sum, (live, pending)| (sum.0 + live, sum.1 + pending));
        assert_eq!(counts, (self.live_bytes(), self.counters.pending.now()));
        caches.iter().flat_map(|cache| Zone::BOTH.map(|zone| cache.spanned(zone))).sum()
    }
}
