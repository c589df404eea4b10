//! What the threads that use a BufferResource's spillable buffers share, under one lock.

use super::block::{Block, Place};
use super::errands::{Errands, Purpose, Step};
use super::flights::Flights;
use super::items::{Item, Items, Wish};
use super::line::Line;
use super::uses::LONGEST_POLLING;
use super::worker::Backoff;
use super::{BufferResource, MemoryType};
use crate::error::{Error, Result};
use crate::order::Tickets;
use crate::sync::{Condvar, Mutex, MutexGuard};

#[derive(Default)]
pub struct State {
    pub items: Items,
    pub errands: Errands,
    /// By memory type.
    pub flights: [Flights; 3],
    /// Those who are making room on the device.
    pub line: Line,
    /// By memory type, those who will wait until a timeout.
    pub patient: [Line; 3],
    /// Counts the times that a buffer has become spillable or has left the device.
    pub openings: u64,
}

pub type Locked<'a> = MutexGuard<'a, State>;

impl State {
    pub fn in_flight(&mut self, kind: MemoryType) -> usize {
        self.flights[kind as usize].poll()
    }

    pub fn is_copying(&self, id: u64) -> bool {
        self.errands.at(id, Step::Copying).next().is_some()
    }

    fn update_claim(&mut self, id: u64) {
        if self.items.contains(id) {
            let is_claimed = self.errands.of(id).any(|errand| errand.step != Step::Freeing);
            self.items.change(id, |item| item.is_claimed = is_claimed);
        }
    }
}

/// The accounts and the bells may be locked under it. No resource is called under it.
#[derive(Default)]
pub struct Shelf {
    state: Mutex<State>,
    pub changed: Condvar,
}

impl Shelf {
    pub fn lock(&self) -> Locked<'_> {
        self.state.lock()
    }

    /// Waits until nobody is copying a buffer.
    pub fn settle(&self, state: &mut Locked<'_>, id: u64) -> Result<()> {
        while state.is_copying(id) {
            if state.errands.at(id, Step::Copying).any(|errand| errand.is_this_thread()) {
                return Err(inside_its_move());
            }
            self.changed.wait(state);
        }
        Ok(())
    }

    /// One step of a wait that a change, or the end of a flight of this type, may finish.
    pub fn pause(&self, state: &mut Locked<'_>, kind: MemoryType, backoff: &Backoff) -> Result<()> {
        match state.flights[kind as usize].next().filter(|_| backoff.waited() > LONGEST_POLLING) {
            Some(ticket) => MutexGuard::unlocked(state, || Tickets::from(ticket).wait_fenced()),
            None => {
                self.changed.wait_for(state, backoff.pause());
                Ok(())
            }
        }
    }
}

pub fn inside_its_move() -> Error {
    let cause = "a callback cannot wait for the buffer whose spill or restore it is running in";
    Error::InvalidState(cause.into())
}

/// This thread's work on one buffer. Drop it only with the shelf unlocked.
pub struct Errand<'a> {
    whole: &'a BufferResource,
    number: u64,
    pub id: u64,
    purpose: Purpose,
    moves: u64,
    /// The buffer's block when the errand began.
    pub block: Block,
}

impl<'a> Errand<'a> {
    pub fn begin(
        whole: &'a BufferResource,
        state: &mut State,
        id: u64,
        purpose: Purpose,
        step: Step,
    ) -> Self {
        let number = state.errands.begin(id, purpose, step);
        state.update_claim(id);
        let item = state.items.get(id);
        Self { whole, number, id, purpose, moves: item.moves, block: item.block.clone() }
    }

    /// Claims a buffer that nobody holds, to move it further from the device.
    pub fn vacate(whole: &'a BufferResource, state: &mut State, id: u64) -> Self {
        let purpose = Purpose::Vacate(state.items.get(id).block.device_bytes());
        Self::begin(whole, state, id, purpose, Step::Copying)
    }

    /// Goes on from preparing to copying, unless the buffer has moved or is no longer wanted.
    pub fn claim(&self) -> bool {
        let mut state = self.whole.shelf.lock();
        let item = state.items.get(self.id);
        let is_wanted = self.purpose != Purpose::Prefetch || item.wish == Some(Wish::Fetch);
        let may_copy = is_wanted && item.moves == self.moves && !state.is_copying(self.id);
        self.advance(&mut state, if may_copy { Step::Copying } else { Step::Freeing });
        may_copy
    }

    pub fn advance(&self, state: &mut State, step: Step) {
        state.errands.advance(self.number, step);
        state.update_claim(self.id);
        self.whole.shelf.changed.notify_all();
    }

    pub fn change<T>(&self, change: impl FnOnce(&mut Item) -> T) -> T {
        self.whole.shelf.lock().items.change(self.id, change)
    }
}

impl Drop for Errand<'_> {
    fn drop(&mut self) {
        // An extent that the buffer has left goes now, while others still see the errand.
        self.block.place = Place::NOWHERE;
        let (mut state, id) = (self.whole.shelf.lock(), self.id);
        // One that got nowhere must not wake the thread that would only try the same again.
        match state.errands.end(self.number) {
            Some(Step::Freeing) => self.whole.announce(&state),
            _ => _ = self.whole.shelf.changed.notify_all(),
        }
        state.update_claim(id);
        let is_abandoned = state.items.contains(id) && state.items.get(id).abandoned.is_some();
        if is_abandoned && state.errands.of(id).next().is_none() {
            self.whole.discard(state, id);
        }
    }
}

impl BufferResource {
    /// Wakes the callers and the moves that a change may let go on.
    pub(super) fn announce(&self, state: &State) {
        self.shelf.changed.notify_all();
        if state.items.has_wishes() {
            self.mover.bell.ring();
        }
    }

    /// Tells that there is more to spill than there was.
    pub(super) fn announce_opening(&self, state: &mut State) {
        state.openings += 1;
        self.announce(state);
        if self.shortfall(0) > 0 {
            self.checker.bell.ring();
        }
    }
}
