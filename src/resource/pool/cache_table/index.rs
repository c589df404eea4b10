//! Which stream has which slot, and who gives one up for a new stream.

use super::{CacheTable, Slot};
use crate::driver::{Context, Stream, StreamId};
use crate::order::Timeline;
use crate::resource::pool::stream_cache::StreamCache;
use crate::sync::this_thread;
use rustc_hash::FxHashMap;
use std::collections::VecDeque;
use std::sync::Arc;

/// So many streams with no memory and no unfenced frees are remembered, and one more for each that
/// has come back after it was forgotten.
const REMEMBERED: usize = 128;
const MOST_RETURNS: usize = 16384;
/// A pool's first streams may have pages at once.
const EARLY: usize = 4;

/// A handle as this thread means it. The per-thread handle is a different stream on each.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Name(Stream, Context, Option<u64>);

impl Name {
    fn of(handle: Stream, context: Context) -> Self {
        Self(handle, context, (handle == Stream::PER_THREAD).then(this_thread))
    }
}

#[derive(Default)]
pub struct Index {
    slots: FxHashMap<StreamId, usize>,
    /// The slot of the newest stream seen with each name, and the reverse.
    handles: FxHashMap<Name, usize>,
    names: FxHashMap<usize, Name>,
    /// Slots in the order in which they may be given up, and those that could not be at last look.
    in_turn: VecDeque<usize>,
    in_use: VecDeque<usize>,
    /// The low bits of the ids of forgotten streams, each at the place that its id gives.
    forgotten: Vec<u32>,
    returns: usize,
    /// Timelines that tickets in the caches may still name, by address.
    kept: FxHashMap<usize, Arc<Timeline>>,
    kept_after_pruning: usize,
    /// Timelines whose spare events are to be destroyed.
    left_behind: Vec<Arc<Timeline>>,
}

impl Index {
    pub fn find(&self, id: StreamId) -> Option<usize> {
        self.slots.get(&id).copied()
    }

    pub fn by_handle(&self, handle: Stream, context: Context) -> Option<usize> {
        self.handles.get(&Name::of(handle, context)).copied()
    }

    pub fn find_or_add<'a>(
        &mut self,
        table: &'a CacheTable,
        id: StreamId,
        context: Context,
    ) -> Option<&'a Slot> {
        if let Some(known) = self.find(id) {
            return table.slot(known);
        }
        if self.forgotten.get(id.0 as usize % MOST_RETURNS) == Some(&(id.0 as u32)) {
            self.returns = MOST_RETURNS.min(self.returns + 1);
        }
        let mut fresh = Some(StreamCache::new(Some(id), context, self.slots.len() < EARLY));
        let slot = self.vacate(table, &mut fresh).or_else(|| table.add_slot(fresh?))?;
        self.slots.insert(id, slot.index());
        self.in_turn.push_back(slot.index());
        Some(slot)
    }

    /// Puts a fresh cache in the place of one that has nothing and has not been used lately.
    fn vacate<'a>(
        &mut self,
        table: &'a CacheTable,
        fresh: &mut Option<StreamCache>,
    ) -> Option<&'a Slot> {
        self.in_turn.extend(self.in_use.pop_front());
        let mut second_chances = self.in_turn.len();
        while self.in_turn.len() >= REMEMBERED + self.returns {
            let slot = table.slot(self.in_turn.pop_front()?)?;
            let mut cache = slot.lock();
            if cache.holdings().is_some() || cache.has_unfenced_frees() {
                self.left_behind.push(cache.timeline().clone());
                self.in_use.push_back(slot.index());
            } else if cache.observe() && second_chances > 0 {
                second_chances -= 1;
                self.in_turn.push_back(slot.index());
            } else {
                cache.give_up_share(table.budget());
                let old = std::mem::replace(&mut *cache, fresh.take()?);
                drop(cache);
                self.forget(old, slot.index());
                return Some(slot);
            }
        }
        None
    }

    fn forget(&mut self, old: StreamCache, slot: usize) {
        let (timeline, id) = (old.timeline(), old.tenant().expect("the shared cache stays"));
        self.slots.remove(&id);
        self.forgotten.resize(MOST_RETURNS, 0);
        self.forgotten[id.0 as usize % MOST_RETURNS] = id.0 as u32;
        if let Some(name) = self.names.remove(&slot) {
            self.handles.remove(&name);
        }
        if Arc::strong_count(timeline) > 1 {
            self.keep_alive(timeline);
        }
        self.left_behind.push(timeline.clone());
    }

    pub fn take_left_behind(&mut self) -> Vec<Arc<Timeline>> {
        std::mem::take(&mut self.left_behind)
    }

    /// A recycled handle shows that its earlier stream is destroyed.
    pub fn set_handle(
        &mut self,
        table: &CacheTable,
        slot: &Slot,
        handle: Stream,
        context: Context,
    ) {
        let mut cache = slot.lock();
        if cache.handle().is_some() {
            return;
        }
        cache.set_handle(handle);
        drop(cache);
        let name = Name::of(handle, context);
        self.names.insert(slot.index(), name);
        if let Some(earlier) = self.handles.insert(name, slot.index())
            && let Some(mut earlier) = table.slot(earlier).map(Slot::lock)
        {
            self.names.remove(&earlier.index());
            earlier.give_up_share(table.budget());
            earlier.end();
        }
    }

    pub fn keep_alive(&mut self, timeline: &Arc<Timeline>) {
        if self.kept.len() > 2 * self.kept_after_pruning + 16 {
            let unused = self.kept.extract_if(|_, timeline| Arc::strong_count(timeline) == 1);
            self.left_behind.extend(unused.map(|(_, timeline)| timeline));
            self.kept_after_pruning = self.kept.len();
        }
        self.kept.entry(Arc::as_ptr(timeline).addr()).or_insert_with(|| timeline.clone());
    }
}
