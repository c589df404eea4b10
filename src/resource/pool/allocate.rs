//! Allocating: the common paths, and who may be given what.

use super::cache_table::Locked;
use super::request::{Request, Requester};
use super::stream_cache::Point;
use super::{Parts, reclaim};
use crate::driver::{Stream, StreamId, life};
use crate::error::Result;
use crate::heap::{Zone, footprint};
use crate::order::{Bound, Position, Standing, Tickets, Ties, registered};
use crate::size::Layout;

impl Parts {
    #[inline(always)]
    pub(super) fn allocate(&self, stream: Stream, layout: Layout) -> Result<usize> {
        if !self.settings.traits.host & (self.live_cap() == usize::MAX)
            && let Some(mut cache) = self.lock_unbound(stream)
        {
            return match cache.allocate(layout) {
                Some(address) => Ok(self.count(cache, layout, address)),
                None => self.allocate_as_guest(cache, stream, layout),
            };
        }
        self.allocate_slowly(stream, layout)
    }

    /// Locks the cache of a known stream that is not capturing. It is probed in the caller's context:
    /// each context's default streams have ids of their own, so the cache tells if that is the pool's.
    #[inline(always)]
    pub(super) fn lock_unbound(&self, stream: Stream) -> Option<Locked<'_>> {
        let cache = self.caches.lock_known(registered::probe(stream).ok()?)?;
        let is_at_home =
            || self.home.is_some_and(|home| home.context == cache.timeline().context());
        (!stream.is_default() || is_at_home()).then_some(cache)
    }

    /// Counts a new block and unlocks its cache.
    #[inline(always)]
    fn count(&self, cache: Locked<'_>, layout: Layout, address: usize) -> usize {
        let may_be_peak = self.caches.count(&cache, layout.bytes());
        drop(cache);
        if may_be_peak {
            self.caches.settle_peak();
        }
        address
    }

    #[inline(always)]
    fn is_guest(&self, cache: &Locked<'_>, layout: Layout) -> bool {
        Zone::of(footprint(layout.bytes())) == Zone::Small
            && cache.is_guest(self.caches.holder_count())
    }

    /// The shared cache is locked out of order, so this gives up rather than wait.
    #[inline(never)]
    fn allocate_as_guest(
        &self,
        mut own: Locked<'_>,
        stream: Stream,
        layout: Layout,
    ) -> Result<usize> {
        if self.is_guest(&own, layout) {
            let Some(mut shared) = self.caches.shared().try_lock() else {
                own.note_collision();
                drop(own);
                return self.allocate_slowly(stream, layout);
            };
            if let Some(address) = shared.allocate_for(&mut own, layout) {
                drop(own);
                return Ok(self.count(shared, layout, address));
            }
        }
        drop(own);
        self.allocate_slowly(stream, layout)
    }

    #[inline(never)]
    fn allocate_slowly(&self, stream: Stream, layout: Layout) -> Result<usize> {
        life::check()?;
        let Some(bound) = Bound::at(stream, self.home.as_ref())? else {
            return self.allocate_sync(layout);
        };
        match bound.standing()? {
            Standing::Ready(id) if !self.settings.traits.host => {
                self.allocate_on(&bound, id, layout)
            }
            Standing::Capturing => self.allocate_in_capture(&Position::of(&bound)?, layout),
            Standing::Ready(_) | Standing::Barred => self.serve(Request::synchronous(layout)),
        }
    }

    pub(super) fn allocate_sync(&self, layout: Layout) -> Result<usize> {
        life::check()?;
        self.serve(Request::synchronous(layout))
    }

    fn allocate_on(&self, bound: &Bound, id: StreamId, layout: Layout) -> Result<usize> {
        let Some(mut own) = self.caches.lock_stream(bound, id)? else {
            return self.serve(Request::synchronous(layout));
        };
        let (timeline, slot, is_guest) =
            (own.timeline().clone(), own.slot(), self.is_guest(&own, layout));
        if is_guest {
            own.note_guest_bytes(footprint(layout.bytes()));
        }
        // The allocation does not depend on this fence.
        if timeline.is_wanted() {
            self.caches.fence(own, bound.stream, 0..0)
        } else {
            drop(own)
        }
        let stream = Some(Requester { bound, id, timeline: &timeline, slot, is_guest });
        self.serve(Request { layout, stream, is_initial: false })
    }

    /// Takes from the cache that the block belongs in, and otherwise from the rest of the pool.
    pub(super) fn serve(&self, mut request: Request<'_>) -> Result<usize> {
        let (own, shared) =
            (request.stream.filter(|stream| !stream.is_guest), self.caches.shared());
        let nearby = own.map_or(shared, |own| own.slot);
        let placed = self.within_live_cap(request.layout, || request.place_nearby(self, nearby));
        if placed.is_none()
            && let Some(guest) = request.stream.filter(|stream| stream.is_guest)
            && shared.lock().is_burdened_by(guest.timeline)
            && request.stream_cache().is_some_and(|mut own| own.stop_being_a_guest())
        {
            request.stream = Some(Requester { is_guest: false, ..guest });
        }
        request.hand_out(self, placed.map_or_else(|| reclaim::find(self, request), Ok)?)
    }

    fn within_live_cap<T>(&self, layout: Layout, place: impl FnOnce() -> Option<T>) -> Option<T> {
        let _one_at_a_time = (self.live_cap() != usize::MAX).then(|| self.store.lock());
        self.is_within_live_cap(layout).then(place)?
    }

    /// The graph may be launched on any stream, so it gets completed memory, or its own.
    fn allocate_in_capture(&self, position: &Position, layout: Layout) -> Result<usize> {
        let request = Request::synchronous(layout);
        let reuse = |thorough| {
            let caches = self.caches.holders().take(if thorough { usize::MAX } else { 1 });
            let mut caches = caches.filter(|_| !self.settings.traits.host).map(|slot| slot.lock());
            let placed = position.with_ancestors(|precedes| {
                self.within_live_cap(layout, || {
                    caches.find_map(|mut cache| {
                        let at = Point { position, precedes };
                        let address = cache.holdings_mut()?.reuse(layout, &at, thorough)?;
                        Some(request.placed(self, &mut cache, address, Tickets::default()))
                    })
                })
            });
            placed.map(|placed| request.hand_out(self, placed))
        };
        let address = reuse(false).unwrap_or_else(|| match self.serve(request) {
            Err(error) if error.is_out_of_memory() => reuse(true).unwrap_or(Err(error)),
            served => served,
        })?;
        self.with_block(address, |holdings, live| {
            *holdings.ties_of(live) = Ties::born_at(position)
        })?;
        Ok(address)
    }
}
