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

/// As [`Locked`], without asking twice whether the thread is panicking. Only [`Self::unlock`] leaves
/// the cache usable.
#[must_use]
pub struct Brief<'a> {
    /// It drops first, so that the poison is set before anyone else has the lock.
    fuse: Fuse<'a>,
    cache: SpinGuard<'a, StreamCache>,
}

struct Fuse<'a>(&'a Slot);

impl Drop for Fuse<'_> {
    fn drop(&mut self) {
        self.0.poison.set();
    }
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
    pub fn credit(&self) -> &Credit {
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
    pub fn lock_briefly(&self) -> Brief<'_> {
        self.brief(self.cache.lock())
    }

    #[inline(always)]
    pub fn try_lock_briefly(&self) -> Option<Brief<'_>> {
        Some(self.brief(self.cache.try_lock()?))
    }

    #[inline(always)]
    fn brief<'a>(&'a self, cache: SpinGuard<'a, StreamCache>) -> Brief<'a> {
        self.poison.check();
        Brief { fuse: Fuse(self), cache }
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

impl<'a> Brief<'a> {
    #[inline(always)]
    pub fn slot(&self) -> &'a Slot {
        self.fuse.0
    }

    #[inline(always)]
    pub fn unlock(self) {
        std::mem::forget(self.fuse);
    }

    /// Locks a second cache too. If there is none, or this one changes hands while the two are put
    /// in order, nothing stays locked.
    #[inline(always)]
    pub fn and(self, other: Option<&'a Slot>) -> Option<(Self, Self)> {
        match other.and_then(Slot::try_lock_briefly) {
            Some(other) => Some((self, other)),
            None => self.wait_for(other),
        }
    }

    #[cold]
    fn wait_for(self, other: Option<&'a Slot>) -> Option<(Self, Self)> {
        let (slot, tenant) = (self.slot(), self.tenant());
        self.unlock();
        let other = other.filter(|other| other.index != slot.index)?;
        let first = (other.index < slot.index).then(|| other.lock_briefly());
        let this = slot.lock_briefly();
        let other = first.unwrap_or_else(|| other.lock_briefly());
        if this.tenant() == tenant {
            return Some((this, other));
        }
        [this, other].into_iter().for_each(Self::unlock);
        None
    }
}

impl<'a> From<Brief<'a>> for Locked<'a> {
    #[inline(always)]
    fn from(Brief { fuse, cache }: Brief<'a>) -> Self {
        std::mem::ManuallyDrop::new(fuse).0.guard(cache)
    }
}

macro_rules! derefs_to_cache {
    ($($guard:ident),*) => {$(
        impl Deref for $guard<'_> {
            type Target = StreamCache;

            #[inline(always)]
            fn deref(&self) -> &StreamCache {
                &self.cache
            }
        }

        impl DerefMut for $guard<'_> {
            #[inline(always)]
            fn deref_mut(&mut self) -> &mut StreamCache {
                &mut self.cache
            }
        }
    )*};
}

derefs_to_cache!(Locked, Brief);

impl Drop for Locked<'_> {
    #[inline(always)]
    fn drop(&mut self) {
        self.slot.poison.before_unlocking();
    }
}
