//! A cache behind its lock.

use crate::resource::pool::counters::Credit;
use crate::resource::pool::poison::Poison;
use crate::resource::pool::stream_cache::StreamCache;
use crate::sync::{SpinGuard, SpinLock};
use std::ops::{Deref, DerefMut};

#[repr(C, align(128))]
pub struct Slot {
    credit: Credit,
    index: u16,
    poison: Poison,
    cache: SpinLock<StreamCache>,
}

pub struct Locked<'a> {
    slot: &'a Slot,
    cache: SpinGuard<'a, StreamCache>,
}

impl Slot {
    pub(super) fn new(index: u16, cache: StreamCache) -> Self {
        let (credit, poison) = Default::default();
        Self { credit, index, poison, cache: SpinLock::new(cache) }
    }

    #[inline(always)]
    pub fn index(&self) -> usize {
        self.index.into()
    }

    #[inline(always)]
    pub(super) fn credit(&self) -> &Credit {
        &self.credit
    }

    #[inline(always)]
    pub fn lock(&self) -> Locked<'_> {
        self.guard(self.cache.lock())
    }

    #[inline(always)]
    pub fn try_lock(&self) -> Option<Locked<'_>> {
        Some(self.guard(self.cache.try_lock()?))
    }

    #[inline(always)]
    fn guard<'a>(&'a self, cache: SpinGuard<'a, StreamCache>) -> Locked<'a> {
        self.poison.after_locking();
        Locked { slot: self, cache }
    }
}

impl<'a> Locked<'a> {
    #[inline(always)]
    pub fn slot(&self) -> &'a Slot {
        self.slot
    }

    #[inline(always)]
    pub fn index(&self) -> usize {
        self.slot.index()
    }

    #[inline(always)]
    pub fn credit(&self) -> &Credit {
        &self.slot.credit
    }
}

impl Deref for Locked<'_> {
    type Target = StreamCache;

    #[inline(always)]
    fn deref(&self) -> &StreamCache {
        &self.cache
    }
}

impl DerefMut for Locked<'_> {
    #[inline(always)]
    fn deref_mut(&mut self) -> &mut StreamCache {
        &mut self.cache
    }
}

impl Drop for Locked<'_> {
    #[inline(always)]
    fn drop(&mut self) {
        self.slot.poison.before_unlocking();
    }
}
