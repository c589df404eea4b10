//! Bringing a buffer back to the device.

use super::account::{Room, signed};
use super::block::Place;
use super::callback::patience;
use super::errands::{Purpose, Step};
use super::items::{Item, Wish};
use super::shelf::{Errand, Locked, inside_its_move};
use super::transfer::Route;
use super::uses::Uses;
use super::worker::Backoff;
use super::{BufferResource, MemoryType};
use crate::buffer::Active;
use crate::driver::nvtx;
use crate::error::Result;
use crate::order::Progress;
use crate::resource::adaptor::FailureCallback;

impl BufferResource {
    /// Gives the buffer's device address, counted as one acquisition if there is a `user` stream,
    /// and the work that this stream has yet to follow.
    pub(super) fn bring(&self, id: u64, user: Option<&Active>) -> Result<(usize, Uses)> {
        let mut may_retry = true;
        loop {
            let mut state = self.shelf.lock();
            let has_rival = self.await_rivals(&mut state, id)?;
            if let Some(address) = state.items.get(id).block.device_address() {
                if user.is_some() {
                    state.items.change(id, Item::acquire);
                }
                return Ok((address, state.items.get(id).block.uses.clone()));
            }
            // A prefetch that has not begun is taken over, and still runs beside the user's work.
            let is_prefetched = state.items.get(id).wish == Some(Wish::Fetch);
            let errand = Errand::begin(self, &mut state, id, Purpose::Deliver, Step::Preparing);
            drop(state);
            let _range = nvtx::Range::begin(c"restore", errand.block.size);
            let room = self.room_for_acquisition(errand.block.size);
            let restored = room.and_then(|room| self.restore(&errand, room, user, is_prefetched));
            drop(errand);
            match restored {
                Ok(Some(address)) => return Ok((address, Uses::default())),
                Ok(None) => {}
                // The rival may have taken the only room.
                Err(_) if has_rival && std::mem::take(&mut may_retry) => {}
                Err(error) => return Err(error),
            }
        }
    }

    /// A failure callback is there to hear that the pool is full, and may raise its cap.
    fn room_for_acquisition(&self, bytes: usize) -> Result<Room> {
        let tier = self.tier(MemoryType::Device)?;
        tier.reread_known_cap();
        let has_callback = tier.upstream.as_ref().find::<FailureCallback>().is_some();
        let is_left_to_it = has_callback && self.shortfall(signed(bytes)) > 0;
        let room = is_left_to_it.then(|| Room::take_beyond_cap(&tier.account, bytes)).flatten();
        room.map_or_else(|| self.device_room(bytes, true), Ok)
    }

    /// Waits for other threads' moves of a buffer. One that is still getting memory may be waiting
    /// for a lock of the caller's, so in time this gives up, and says true: both then try.
    fn await_rivals(&self, state: &mut Locked<'_>, id: u64) -> Result<bool> {
        let mut clock = None;
        loop {
            self.shelf.settle(state, id)?;
            let rivals = || state.errands.at(id, Step::Preparing);
            if state.items.get(id).block.device_address().is_some() || rivals().next().is_none() {
                return Ok(false);
            }
            if rivals().any(|errand| errand.is_this_thread()) {
                return Err(inside_its_move());
            }
            let left = patience().saturating_sub(clock.get_or_insert_with(Backoff::start).waited());
            if left.is_zero() {
                return Ok(true);
            }
            self.shelf.changed.wait_for(state, left);
        }
    }

    /// Allocates and copies. A copy from pinned memory is left to the `user` stream, unless it
    /// was prefetched and can start at once.
    /// `None` if the buffer was moved by another thread meanwhile, or is no longer wanted.
    pub(super) fn restore(
        &self,
        errand: &Errand<'_>,
        room: Room,
        user: Option<&Active>,
        is_prefetched: bool,
    ) -> Result<Option<usize>> {
        let (block, own) = (&errand.block, &mut None);
        let is_pinned = matches!(block.place, Place::Memory(MemoryType::PinnedHost, _));
        let may_overlap = is_prefetched && block.uses.clone().poll() == Progress::Complete;
        let stream = match user.filter(|_| is_pinned && !may_overlap) {
            Some(stream) => stream,
            None => own.insert(self.route(Route::In)?),
        };
        let target = self.allocate_target(block, room, stream)?;
        if !errand.claim() {
            self.free_target(block, target, stream);
            return Ok(None);
        }
        self.move_to(errand, target, stream, user).map(|_| Some(target.address))
    }
}
