//! Finds a stream's arena, and a block's, without a pool-wide lock.

use super::arena::Arena;
use super::counters::{Credit, Gauge};
use crate::driver::{Context, Stream, StreamId};
use crate::error::Result;
use crate::order::{Progress, Timeline};
use crate::sync::{Mutex, SpinGuard, SpinLock};
use rustc_hash::FxHashMap;
use std::sync::atomic::{AtomicU8, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};

/// The commons and 255 streams. A further stream takes over the arena of one that has been silent.
const SLOTS: usize = 256;
const STREAM_HINTS: usize = 4096;
const ADDRESS_HINTS: usize = 32768;
/// Arenas trade memory in pages of at least 2 MiB.
const ADDRESS_SHIFT: u32 = 21;

#[repr(C, align(128))]
pub struct Lane {
    pub credit: Credit,
    pub slot: u8,
    pub arena: SpinLock<Arena>,
}

/// A locked lane.
pub struct Entry<'a> {
    pub lane: &'a Lane,
    pub arena: SpinGuard<'a, Arena>,
}

impl Lane {
    fn new(slot: u8, arena: Arena) -> Box<Self> {
        Box::new(Self { credit: Credit::default(), slot, arena: SpinLock::new(arena) })
    }

    #[inline(always)]
    pub fn enter(&self) -> Entry<'_> {
        Entry { lane: self, arena: self.arena.lock() }
    }
}

#[derive(Default)]
struct Registry {
    slots: FxHashMap<StreamId, u8>,
    /// Each tenant's handle when it was first seen.
    handles: Vec<(Stream, u8)>,
    /// Where the search for a silent stream goes on.
    hand: usize,
}

pub struct Lanes {
    /// Filled in order, and never emptied.
    slots: [OnceLock<Box<Lane>>; SLOTS],
    /// Guesses, which are checked under the lane's lock.
    by_stream: [AtomicU8; STREAM_HINTS],
    by_address: Box<[AtomicU8; ADDRESS_HINTS]>,
    registry: Mutex<Registry>,
}

impl Lanes {
    pub fn new(context: Context) -> Self {
        let slots = [const { OnceLock::new() }; SLOTS];
        slots[0].get_or_init(|| Lane::new(0, Arena::new(None, Stream::NULL, context)));
        Self {
            slots,
            by_stream: [const { AtomicU8::new(0) }; STREAM_HINTS],
            by_address: Box::new([const { AtomicU8::new(0) }; ADDRESS_HINTS]),
            registry: Mutex::default(),
        }
    }

    #[inline(always)]
    fn lane(&self, slot: u8) -> Option<&Lane> {
        self.slots[usize::from(slot)].get().map(Box::as_ref)
    }

    #[inline]
    pub fn commons(&self) -> &Lane {
        self.lane(0).expect("the commons is made with the pool")
    }

    /// Every lane, the commons first.
    pub fn iter(&self) -> impl Iterator<Item = &Lane> {
        (0..=u8::MAX).map_while(|slot| self.lane(slot))
    }

    /// Locks the stream's lane. `describe` gives its handle and context if it has none yet.
    #[inline(always)]
    pub fn enter(
        &self,
        id: StreamId,
        describe: impl FnOnce() -> Result<(Stream, Context)>,
        pending: &Gauge,
    ) -> Result<Entry<'_>> {
        match self.enter_known(id) {
            Some(entry) => Ok(entry),
            None => self.register(id, describe()?, pending),
        }
    }

    /// Locks the stream's lane if the guess at it is right.
    #[inline(always)]
    pub fn enter_known(&self, id: StreamId) -> Option<Entry<'_>> {
        let entry = self.lane(self.by_stream[id.0 as usize % STREAM_HINTS].load(Relaxed))?.enter();
        (entry.arena.tenant == Some(id)).then_some(entry)
    }

    #[cold]
    fn register(
        &self,
        id: StreamId,
        (handle, context): (Stream, Context),
        pending: &Gauge,
    ) -> Result<Entry<'_>> {
        let mut registry = self.registry.lock();
        let known = registry.slots.get(&id).copied();
        let slot = known.or_else(|| self.vacated_slot(&registry, handle)).unwrap_or_else(|| {
            match u8::try_from(registry.slots.len() + 1) {
                Ok(slot) => slot,
                Err(_) => self.silent_slot(&mut registry),
            }
        });
        let make = || Lane::new(slot, Arena::new(Some(id), handle, context));
        let mut entry = self.slots[usize::from(slot)].get_or_init(make).enter();
        if let Some(old) = entry.arena.tenant.filter(|&old| old != id) {
            registry.slots.remove(&old);
            entry.arena.change_tenant(id, handle, context, pending);
        }
        entry.arena.used = true;
        if registry.slots.insert(id, slot).is_none() {
            registry.handles.retain(|&(_, other)| other != slot);
            registry.handles.push((handle, slot));
        }
        self.by_stream[id.0 as usize % STREAM_HINTS].store(slot, Relaxed);
        Ok(entry)
    }

    /// A recycled handle shows that its earlier stream is destroyed. Once that stream's frees are
    /// complete the new one inherits its arena, so short-lived streams do not multiply the lanes.
    fn vacated_slot(&self, registry: &Registry, handle: Stream) -> Option<u8> {
        let earlier =
            registry.handles.iter().filter(|(old, _)| *old == handle && !old.is_default());
        earlier.map(|&(_, slot)| slot).find(|&slot| {
            self.lane(slot).is_some_and(|lane| {
                let arena = lane.arena.lock();
                arena.timeline().poll();
                arena.ledger.latest().progress() == Progress::Complete
            })
        })
    }

    /// The next lane that has not been used since the hand last passed it; any, after one round.
    fn silent_slot(&self, registry: &mut Registry) -> u8 {
        for _ in 0..SLOTS {
            registry.hand = registry.hand % (SLOTS - 1) + 1;
            if self
                .lane(registry.hand as u8)
                .is_some_and(|lane| !std::mem::take(&mut lane.arena.lock().used))
            {
                break;
            }
        }
        registry.hand as u8
    }

    #[inline(always)]
    fn owner_hint(&self, address: usize) -> &AtomicU8 {
        &self.by_address[(address >> ADDRESS_SHIFT) % ADDRESS_HINTS]
    }

    /// Locks the lane that probably has this address, unless that would mean waiting.
    #[inline(always)]
    pub fn try_enter_likely_owner(&self, address: usize) -> Option<Entry<'_>> {
        let lane = self.lane(self.owner_hint(address).load(Relaxed))?;
        Some(Entry { lane, arena: lane.arena.try_lock()? })
    }

    /// Locks the lane in which this address is live. A live block never changes its lane.
    #[inline]
    pub fn enter_owner(&self, address: usize) -> Option<Entry<'_>> {
        let hint = self.owner_hint(address);
        let owner = |slot| {
            Some(self.lane(slot)?.enter()).filter(|entry| entry.arena.heap.live(address).is_some())
        };
        owner(hint.load(Relaxed)).or_else(|| {
            let mut slots = (0..=u8::MAX).take_while(|&slot| self.lane(slot).is_some());
            slots.find_map(|slot| owner(slot).inspect(|_| hint.store(slot, Relaxed)))
        })
    }

    /// The timeline of the newest stream seen with this handle, for a stream that cannot be asked
    /// for its id. If that was an earlier stream, it is destroyed, and only the last resort will
    /// ever fence its timeline; so a wrong guess costs memory and never safety.
    pub fn timeline_by_handle(&self, handle: Stream, context: Context) -> Arc<Timeline> {
        let matching = self.iter().skip(1).filter_map(|lane| {
            let arena = lane.arena.lock();
            let same = arena.handle == handle
                && handle != Stream::PER_THREAD
                && arena.timeline().context() == context;
            same.then(|| (arena.tenant, arena.timeline().clone()))
        });
        matching
            .max_by_key(|(id, _)| *id)
            .map_or_else(|| Timeline::of_unknown_streams(context), |(_, timeline)| timeline)
    }
}
