//! Buffers that Weir may move out of device memory while nobody has acquired them.

use super::account::{Room, signed};
use super::block::{Block, LocationCode, Place};
use super::callback::patience;
use super::descent::Pace;
use super::errands::{Purpose, Step};
use super::items::{Item, Wish};
use super::shelf::{Errand, Locked};
use super::transfer::Route;
use super::uses::{Uses, in_a_graph, outside_capture};
use super::{MemoryType, Owner, Tier, dying};
use crate::buffer::{Active, Buffer};
use crate::driver::{Stream, life, nvtx};
use crate::error::{Error, Result};
use crate::order::Bound;
use std::sync::Arc;
use std::time::Instant;

/// A buffer whose memory Weir may move. It owns its BufferResource and keeps no stream of the
/// user's. Any number of threads may use it at once.
pub struct Spillable {
    owner: Arc<Owner>,
    id: u64,
    size: usize,
}

impl Spillable {
    /// Takes the buffer's block, and leaves it with none.
    pub fn adopt(buffer: &mut Buffer) -> Result<Self> {
        let foreign =
            "only a buffer made directly from a BufferResource's resource can be spillable";
        let tier = buffer.resource().downcast::<Tier>();
        let tier = tier.ok_or_else(|| Error::InvalidArgument(foreign.into()))?;
        let (owner, kind) = (tier.whole.upgrade().ok_or_else(dying)?.promote()?, tier.account.kind);
        if buffer.is_in_a_graph() {
            return Err(in_a_graph());
        }
        let mut uses =
            buffer.enter()?.as_ref().map(Uses::of_stream).transpose()?.unwrap_or_default();
        uses.add(Uses::of_ties(buffer.resource(), buffer.address())?);
        owner.expect_spillables()?;
        let (layout, size) = (buffer.layout(), buffer.size());
        let block = Block { place: Place::Memory(kind, buffer.take_address()), layout, size, uses };
        let mut state = owner.shelf.lock();
        let id = state.items.insert(block);
        owner.announce_opening(&mut state);
        drop(state);
        Ok(Self { owner, id, size })
    }

    pub fn size(&self) -> usize {
        self.size
    }

    pub fn kind(&self) -> MemoryType {
        self.owner.shelf.lock().items.get(self.id).block.kind()
    }

    pub fn location(&self) -> LocationCode {
        self.owner.shelf.lock().items.get(self.id).block.location()
    }

    /// A default handle means what it does to a buffer: that of the caller's own context, if that
    /// is on the device.
    fn enter(&self, stream: Stream) -> Result<Active> {
        let context = Bound::new(stream, &self.owner.home)?.context()?;
        let stream = Active::new(stream, context)?;
        outside_capture(&stream).map(|_| stream)
    }

    pub fn acquire(&self, stream: Stream) -> Result<usize> {
        let stream = self.enter(stream)?;
        let (address, earlier) = self.owner.bring(self.id, Some(&stream))?;
        let ordered = earlier.precede(&stream);
        if ordered.is_err() {
            self.end_use(&mut self.owner.shelf.lock(), Uses::default());
        }
        ordered.map(|()| address)
    }

    pub fn give_back(&self, stream: Stream) -> Result<()> {
        if !life::is_running() {
            return Ok(());
        }
        let stream = self.enter(stream)?;
        // Under the lock, so that of two fences on one stream the later is the one kept.
        let mut state = self.owner.shelf.lock();
        if state.items.get(self.id).users == 0 {
            return Err(Error::InvalidState("the spillable buffer is not acquired".into()));
        }
        self.end_use(&mut state, Uses::of_stream(&stream)?);
        Ok(())
    }

    fn end_use(&self, state: &mut Locked<'_>, work: Uses) {
        state.items.touch(self.id, |item| {
            item.block.uses.add(work);
            item.users = item.users.saturating_sub(1);
        });
        self.owner.announce_opening(state);
    }

    fn check_unused(&self, state: &Locked<'_>) -> Result<()> {
        let is_being_acquired = state
            .errands
            .of(self.id)
            .any(|errand| errand.purpose == Purpose::Deliver && errand.step != Step::Freeing);
        if is_being_acquired || state.items.get(self.id).users > 0 {
            return Err(Error::InvalidState("the spillable buffer is acquired".into()));
        }
        Ok(())
    }

    /// Locks the shelf with the buffer at rest, held by nobody and wished nowhere.
    fn unused(&self) -> Result<Locked<'_>> {
        let mut state = self.owner.shelf.lock();
        self.owner.shelf.settle(&mut state, self.id)?;
        self.check_unused(&state)?;
        state.items.change(self.id, |item| item.wish = None);
        Ok(state)
    }

    pub fn spill(&self) -> Result<()> {
        life::check()?;
        self.spill_now(self.unused()?)
    }

    fn spill_now(&self, mut state: Locked<'_>) -> Result<()> {
        let item = state.items.get(self.id);
        let copy = if item.block.device_address().is_none() {
            let copy = item.last_move.clone();
            drop(state);
            Some(copy)
        } else {
            let errand = Errand::vacate(&self.owner, &mut state, self.id);
            drop(state);
            let _range = nvtx::Range::begin(c"spill", self.size);
            self.owner.spill_block(errand, Pace::Caller)?
        };
        // After a failed wait the fence still orders every later use.
        let _ = copy.map(|copy| copy.wait());
        Ok(())
    }

    /// Queues a move for the BufferResource's thread, in place of any that has not begun.
    fn wish(&self, wish: Wish) -> Result<()> {
        self.owner.mover.start(&self.owner)?;
        let mut state = self.owner.shelf.lock();
        let queue = |item: &mut Item| (item.wish, item.failure) = (Some(wish), None);
        match (wish, self.check_unused(&state)) {
            (Wish::Spill, unused) => unused.map(|()| state.items.change(self.id, queue))?,
            (Wish::Fetch, Ok(())) => state.items.touch(self.id, queue),
            (Wish::Fetch, Err(_)) => {}
        }
        self.owner.announce(&state);
        Ok(())
    }

    pub fn spill_async(&self) -> Result<()> {
        life::check()?;
        self.wish(Wish::Spill)
    }

    pub fn prefetch(&self) -> Result<()> {
        life::check()?;
        let tier = self.owner.tier(MemoryType::Device)?;
        tier.reread_known_cap();
        if self.kind() != MemoryType::Device && signed(self.size) > tier.account.balance().limit {
            return Err(self.owner.no_room(&[MemoryType::Device], self.size));
        }
        self.wish(Wish::Fetch)
            .inspect(|()| self.owner.statistics.add("prefetch-bytes", self.size as f64))
    }

    /// Finishes a queued move, on this thread if it has not begun, and reports how it ended.
    pub fn wait(&self) -> Result<()> {
        life::check()?;
        let mut state = self.owner.shelf.lock();
        self.owner.shelf.settle(&mut state, self.id)?;
        let item = state.items.get(self.id);
        let (wish, is_on_device) = (item.wish, item.block.device_address().is_some());
        let made = match (wish, is_on_device) {
            (Some(Wish::Spill), true) => Some(self.spill_now(state)),
            (Some(Wish::Fetch), false) => {
                drop(state);
                Some(self.owner.bring(self.id, None).map(drop))
            }
            _ => {
                drop(state);
                None
            }
        };
        let mut state = self.owner.shelf.lock();
        self.await_errands(&mut state);
        let (failure, copy) =
            state.items.change(self.id, |item| (item.failure.take(), item.last_move.clone()));
        drop(state);
        made.unwrap_or_else(|| failure.map_or(Ok(()), Err)).and_then(|()| copy.wait())
    }

    /// Gives the block, wherever it is, to an ordinary buffer, and is left with none.
    pub fn surrender(&self, stream: Stream) -> Result<Buffer> {
        let (entered, owner) = (self.enter(stream)?, &self.owner);
        // It counts as acquired, so that it stays in place while the resource is called.
        let mut state = self.unused()?;
        let errand = Errand::begin(owner, &mut state, self.id, Purpose::Deliver, Step::Copying);
        state.items.change(self.id, |item| item.users = 1);
        drop(state);
        let buffer = self.in_memory(errand).and_then(|(block, address)| {
            block.uses.precede(&entered)?;
            let resource = owner.resource(block.kind())?.promote()?;
            Buffer::served_by(resource, stream, block.layout, |_, _, _| Ok(address))
        });
        owner.shelf.lock().items.change(self.id, |item| {
            item.users = 0;
            if buffer.is_ok() {
                item.block.place = Place::NOWHERE;
            }
        });
        buffer.map(|buffer| buffer.holding(self.size))
    }

    /// The block and its address. One on the disk is read into host memory, whatever its limit.
    fn in_memory(&self, errand: Errand<'_>) -> Result<(Block, usize)> {
        if let Place::Memory(_, address) = errand.block.place {
            return Ok((errand.block.clone(), address));
        }
        let (owner, kind) = (&self.owner, MemoryType::Host);
        let room = Room::overbook(&owner.tier(kind)?.account, self.size);
        let room = room.ok_or_else(|| owner.no_room(&[kind], self.size))?;
        let stream = owner.route(Route::In)?;
        let target = owner.allocate_target(&errand.block, room, &stream)?;
        owner.move_to(&errand, target, &stream, None)?;
        Ok((errand.change(|item| item.block.clone()), target.address))
    }

    /// Gives other threads time to finish with the buffer, and says if they have.
    fn await_errands(&self, state: &mut Locked<'_>) -> bool {
        let start = Instant::now();
        while state.errands.of(self.id).next().is_some() {
            let left = patience().saturating_sub(start.elapsed());
            if left.is_zero() || state.errands.of(self.id).any(|errand| errand.is_this_thread()) {
                return false;
            }
            self.owner.shelf.changed.wait_for(state, left);
        }
        true
    }
}

impl Drop for Spillable {
    fn drop(&mut self) {
        if !life::is_running() {
            return;
        }
        let mut state = self.owner.shelf.lock();
        state.items.change(self.id, |item| item.wish = None);
        if self.await_errands(&mut state) {
            self.owner.discard(state, self.id);
        } else {
            state.items.change(self.id, |item| item.abandoned = Some(self.owner.clone()));
        }
    }
}
