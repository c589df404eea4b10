//! The common paths: a known stream outside any capture, or none, that one or two caches serve at once.
//!
//! They are inlined into the C functions. Whatever they cannot do, they leave as it was.

use super::Parts;
use super::cache_table::{Brief, Slot};
use crate::driver::{Stream, StreamId};
use crate::order::registered;
use crate::size::Layout;

impl Parts {
    /// The stream is probed in the caller's context. Each context's default streams have ids of
    /// their own, so the cache tells whether that is the pool's.
    #[inline(always)]
    fn lock_own(&self, stream: Stream) -> Option<Brief<'_>> {
        let id = registered::quick_id(stream)?;
        let own = self.caches.likely_slot(id)?.lock_briefly();
        let is_at_home = || self.home.is_some_and(|home| home.context == own.timeline().context());
        if own.tenant() == Some(id) && (!stream.is_default() || is_at_home()) {
            return Some(own);
        }
        own.unlock();
        None
    }

    #[inline(always)]
    pub(super) fn try_allocate(&self, stream: Stream, layout: Layout) -> Option<usize> {
        if self.settings.traits.host || self.live_cap() != usize::MAX {
            return None;
        }
        let mut own = self.lock_own(stream)?;
        match own.allocate(layout) {
            Some(address) => Some(self.count(own, layout, address)),
            None => self.try_allocate_as_guest(own, layout),
        }
    }

    /// For a caller with no stream.
    #[inline(always)]
    pub(super) fn try_allocate_sync(&self, layout: Layout) -> Option<usize> {
        if self.live_cap() != usize::MAX {
            return None;
        }
        let mut shared = self.caches.shared().lock_briefly();
        let Some(address) = shared.allocate_idle(layout) else {
            shared.unlock();
            return None;
        };
        Some(self.count(shared, layout, address))
    }

    /// Counts a new block and unlocks its cache.
    #[inline(always)]
    fn count(&self, cache: Brief<'_>, layout: Layout, address: usize) -> usize {
        let may_be_peak = self.caches.count(cache.slot(), &cache, layout.bytes());
        cache.unlock();
        if may_be_peak {
            self.caches.settle_peak();
        }
        address
    }

    /// The shared cache is locked out of order, so this gives up rather than wait.
    #[inline(never)]
    fn try_allocate_as_guest(&self, mut own: Brief<'_>, layout: Layout) -> Option<usize> {
        if own.is_guest(layout, self.caches.holder_count()) {
            match self.caches.shared().try_lock_briefly() {
                Some(mut shared) => match shared.allocate_for(&mut own, layout) {
                    Some(address) => {
                        own.unlock();
                        return Some(self.count(shared, layout, address));
                    }
                    None => shared.unlock(),
                },
                None => own.note_collision(),
            }
        }
        own.unlock();
        None
    }

    /// `bytes` is the size that the caller gave, if it gave one.
    #[inline(always)]
    pub(super) fn try_free(&self, stream: Stream, address: usize, bytes: Option<usize>) -> bool {
        // The load runs while the driver is asked about the stream.
        self.caches.warm(address);
        // Host memory on a default stream must not start the driver.
        if (!stream.is_default() || self.home.is_some())
            && let Some(own) = self.lock_own(stream)
        {
            return self.try_free_in(own, stream, address, bytes);
        }
        false
    }

    /// The same for a stream that has been identified, with the context that it needs current.
    pub(super) fn try_free_as(
        &self,
        id: StreamId,
        stream: Stream,
        address: usize,
        bytes: Option<usize>,
    ) -> bool {
        match self.caches.likely_slot(id).map(Slot::lock_briefly) {
            Some(own) if own.tenant() == Some(id) => self.try_free_in(own, stream, address, bytes),
            other => {
                other.into_iter().for_each(Brief::unlock);
                false
            }
        }
    }

    #[inline(always)]
    fn try_free_in(
        &self,
        mut own: Brief<'_>,
        stream: Stream,
        address: usize,
        bytes: Option<usize>,
    ) -> bool {
        let Some((size, is_due)) = own.free(address, bytes) else {
            return self.try_free_elsewhere(own, stream, address, bytes);
        };
        own.slot().credit().earn(size, self.caches.counters());
        self.finish_free(own, is_due, stream, address, size);
        true
    }

    #[inline(always)]
    fn finish_free(
        &self,
        own: Brief<'_>,
        is_due: bool,
        stream: Stream,
        address: usize,
        size: usize,
    ) {
        match is_due {
            true => self.caches.fence(own.into(), stream, address..address + size),
            false => own.unlock(),
        }
    }

    #[inline(never)]
    fn try_free_elsewhere(
        &self,
        own: Brief<'_>,
        stream: Stream,
        address: usize,
        bytes: Option<usize>,
    ) -> bool {
        let Some((mut own, mut owner)) = own.and(self.caches.likely_owner(address)) else {
            return false;
        };
        let Some((size, is_due)) = owner.free_for(&mut own, address, bytes) else {
            owner.unlock();
            own.unlock();
            return false;
        };
        owner.slot().credit().earn(size, self.caches.counters());
        owner.unlock();
        self.finish_free(own, is_due, stream, address, size);
        true
    }
}
