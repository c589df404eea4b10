//! Where a buffer goes when it leaves the device: pinned memory, host memory, or the disk.

use super::account::{Room, signed};
use super::block::Block;
use super::items::{Queue, Wish};
use super::shelf::Errand;
use super::transfer::{Route, Target};
use super::uses::{Uses, out_of_reach};
use super::worker::Backoff;
use super::{Balance, BufferResource, MemoryType};
use crate::buffer::Active;
use crate::error::{Error, Result};
use crate::order::Progress;
use crate::resource::pool::Access;
use crate::size::Bytes;

/// Whether a thread may wait for the GPU. Weir's own put a move off instead, and look again.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Pace {
    Caller,
    Background,
}

impl Pace {
    /// Whether a move must be put off because of the work before it.
    pub fn defers(self, uses: &Uses) -> bool {
        self == Self::Background && uses.clone().poll() == Progress::Fenced
    }

    /// The last resort could break a capture, so it is never applied in the background.
    pub fn check_reaches(self, progress: Progress) -> Result<()> {
        let is_barred = self == Self::Background && progress == Progress::Unfenced;
        if is_barred { Err(out_of_reach()) } else { Ok(()) }
    }
}

/// `None` is a move that was put off.
pub type Attempt<T> = Result<Option<T>>;

impl BufferResource {
    /// Moves a claimed buffer off the device, and gives the copy, which may still be running.
    pub(super) fn spill_block(&self, mut errand: Errand<'_>, pace: Pace) -> Attempt<Uses> {
        self.descend(&mut errand, pace).inspect_err(|error| {
            self.statistics.add("spill-failures", 1.0);
            errand.change(|item| item.fail(Wish::Spill, error));
        })
    }

    fn descend(&self, errand: &mut Errand<'_>, pace: Pace) -> Attempt<Uses> {
        let (size, address) = (errand.block.size, errand.block.device_address().unwrap_or(0));
        // No room is made for a buffer that cannot be read.
        drop(Access::to(address)?);
        // Streams and graphs may have been declared on the block while it was acquired.
        errand.block.uses.add(Uses::of_ties(self.resource(MemoryType::Device)?, address)?);
        let progress = errand.block.uses.poll();
        pace.check_reaches(progress)?;
        let largest = self.host_balances().map(|balance| balance.limit).into_iter().max();
        let mut demoted = 0;
        loop {
            match self.host_target(&errand.block, progress, pace) {
                Ok(Some((target, stream))) => {
                    return self.move_to(errand, target, &stream, None).map(Some);
                }
                Err(error) if error.is_out_of_memory() && self.store.is_some() => {}
                failed => return failed.map(|_| None),
            }
            // Other threads may take the room that this one makes, so it tries only so far.
            if demoted >= size || Some(signed(size)) > largest {
                break;
            }
            match self.demote_oldest(pace) {
                Ok(None) => return Ok(None),
                Ok(Some(bytes @ 1..)) => demoted += bytes,
                Ok(Some(0)) | Err(_) => break,
            }
        }
        self.move_to_disk(errand).map(|()| Some(Uses::default()))
    }

    /// Pinned or else host memory, and the stream on which to copy into it.
    fn host_target(
        &self,
        block: &Block,
        progress: Progress,
        pace: Pace,
    ) -> Attempt<(Target, Active)> {
        let attempt = |kind| {
            let Some(room) = self.host_room(kind, block.size, pace)? else {
                return Ok(None);
            };
            let is_behind = kind == MemoryType::PinnedHost && progress != Progress::Complete;
            let stream = self.route(if is_behind { Route::Behind } else { Route::Out })?;
            Ok(Some((self.allocate_target(block, room, &stream)?, stream)))
        };
        attempt(MemoryType::PinnedHost).or_else(|_: Error| attempt(MemoryType::Host))
    }

    fn host_balances(&self) -> [Balance; 2] {
        [MemoryType::PinnedHost, MemoryType::Host].map(|kind| self.known_balance(kind))
    }

    /// What `spill_host_limit` leaves for pinned and pageable memory together.
    pub(super) fn shared_host_room(&self, pinned: &Balance, host: &Balance) -> Option<i64> {
        self.shares_host_limit.then(|| host.reservable().saturating_sub(pinned.used()))
    }

    /// Pinned memory that restores are still reading counts against the shared limit.
    fn host_room(&self, kind: MemoryType, bytes: usize, pace: Pace) -> Attempt<Room> {
        let (tier, backoff) = (self.tier(kind)?, Backoff::start());
        tier.reread_known_cap();
        let mut state = self.shelf.lock();
        while let [pinned, host] = self.host_balances()
            && let Some(room) = self.shared_host_room(&pinned, &host)
        {
            if signed(bytes) > room {
                let limit = Bytes(host.limit.max(0) as usize);
                return Err(Error::OutOfMemory(format!(
                    "{} do not fit in pinned and host memory under their shared limit of {limit}",
                    Bytes(bytes)
                )));
            }
            if signed(bytes + state.in_flight(MemoryType::PinnedHost)) <= room {
                break;
            }
            if pace == Pace::Background {
                return Ok(None);
            }
            self.shelf.pause(&mut state, MemoryType::PinnedHost, &backoff)?;
        }
        Room::take(&tier.account, bytes, 0).map(Some).ok_or_else(|| self.no_room(&[kind], bytes))
    }

    /// Moves the least recently used buffer in pinned or host memory to the disk. Gives the bytes
    /// that this frees, which are 0 if there is no such buffer.
    pub(super) fn demote_oldest(&self, pace: Pace) -> Attempt<usize> {
        let mut state = self.shelf.lock();
        let Some(id) = state.items.queue(Queue::Hosted).next() else { return Ok(Some(0)) };
        if pace.defers(&state.items.get(id).block.uses) {
            return Ok(None);
        }
        let mut errand = Errand::vacate(self, &mut state, id);
        drop(state);
        pace.check_reaches(errand.block.uses.poll())
            .and_then(|()| self.move_to_disk(&errand))
            .inspect_err(|_| self.statistics.add("spill-failures", 1.0))?;
        Ok(Some(errand.block.layout.bytes()))
    }
}
