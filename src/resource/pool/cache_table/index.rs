//! Which stream has which slot, and who gives one up for a new stream.

use super::{CacheTable, Slot};
use crate::driver::{Context, Stream, StreamId};
use crate::order::Timeline;
use crate::resource::pool::stream_cache::StreamCache;
use rustc_hash::FxHashMap;
use std::collections::VecDeque;
use std::sync::Arc;

/// So many streams with no memory and no unfenced frees are remembered, and one more for each that
/// has come back after it was forgotten.
const REMEMBERED: usize = 128;
const MOST_RETURNS: usize = 16384;
/// A pool's first streams may have pages at once.
const EARLY: usize = 4;

#[derive(Default)]
pub struct Index {
    slots: FxHashMap<StreamId, usize>,
    /// The newest stream seen with each handle.
    handles: FxHashMap<(Stream, Context), usize>,
    /// Slots in the order in which they may be given up, and those that could not be at last look.
    in_turn: VecDeque<usize>,
    in_use: VecDeque<usize>,
    /// The low bits of the ids of forgotten streams, each at the place that its id gives.
    forgotten: Vec<u32>,
    returns: usize,
    /// Timelines that tickets in the caches may still name, by address.
    kept: FxHashMap<usize, Arc<Timeline>>,
    kept_after_pruning: usize,
}

impl Index {
    pub fn find(&self, id: StreamId) -> Option<usize> {
        self.slots.get(&id).copied()
    }

    pub fn by_handle(&self, handle: Stream, context: Context) -> Option<usize> {
        self.handles.get(&(handle, context)).copied()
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
                let timeline = cache.timeline().clone();
                drop(cache);
                timeline.retire();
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
        if let Some(key) = old.handle().map(|handle| (handle, timeline.context()))
            && self.handles.get(&key) == Some(&slot)
        {
            self.handles.remove(&key);
        }
        if Arc::strong_count(timeline) > 1 {
            timeline.retire();
            self.keep_alive(timeline);
        }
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
        // The per-thread handle means a different stream on each thread.
        if handle != Stream::PER_THREAD
            && let Some(earlier) = self.handles.insert((handle, context), slot.index())
            && let Some(mut earlier) = table.slot(earlier).map(Slot::lock)
        {
            earlier.give_up_share(table.budget());
            earlier.end();
        }
    }

    pub fn keep_alive(&mut self, timeline: &Arc<Timeline>) {
        if self.kept.len() > 2 * self.kept_after_pruning + 16 {
            self.kept.retain(|_, timeline| Arc::strong_count(timeline) > 1);
            self.kept_after_pruning = self.kept.len();
        }
        self.kept.entry(Arc::as_ptr(timeline).addr()).or_insert_with(|| timeline.clone());
    }
}
