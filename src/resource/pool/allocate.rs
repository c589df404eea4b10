//! Allocating beyond the common path: who may be given what.

use super::request::{Request, Requester};
use super::stream_cache::Point;
use super::{Parts, reclaim};
use crate::driver::{Stream, StreamId, life};
use crate::error::Result;
use crate::heap::footprint;
use crate::order::{Bound, Position, Standing, Tickets, Ties};
use crate::size::Layout;

impl Parts {
    #[inline(never)]
    pub(super) fn allocate(&self, stream: Stream, layout: Layout) -> Result<usize> {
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
        self.try_allocate_sync(layout).map_or_else(|| self.serve(Request::synchronous(layout)), Ok)
    }

    fn allocate_on(&self, bound: &Bound, id: StreamId, layout: Layout) -> Result<usize> {
        let Some(mut own) = self.caches.lock_stream(bound, id)? else {
            return self.serve(Request::synchronous(layout));
        };
        let (timeline, slot, is_guest) =
            (own.timeline().clone(), own.slot(), own.is_guest(layout, self.caches.holder_count()));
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
