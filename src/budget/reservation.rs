//! Reservations: bytes promised against a limit, and the buffers made from them.

use super::account::Room;
use super::copy::carrier;
use super::{BufferResource, MemoryType, Owner};
use crate::buffer::Buffer;
use crate::driver::Stream;
use crate::error::{Error, Result};
use crate::size::{Bytes, Layout};
use std::sync::Arc;

/// Bytes of one memory type, set aside. It owns its BufferResource. For one thread at a time.
pub struct Reservation {
    room: Room,
    owner: Arc<Owner>,
}

fn too_large(bytes: usize) -> Error {
    Error::InvalidArgument(format!("reserving {bytes} bytes would exceed 2^63 - 1"))
}

impl BufferResource {
    /// Checks a request, brings the limit up to date with the pool's cap, and gives the owner.
    pub(super) fn prepare_reservation(&self, kind: MemoryType, bytes: usize) -> Result<Arc<Owner>> {
        i64::try_from(bytes).map_err(|_| too_large(bytes))?;
        let (tier, owner) = (self.tier(kind)?, self.promote()?);
        tier.read_cap();
        Ok(owner)
    }

    /// Also gives the overbooking. If that is refused, the reservation is empty.
    pub fn reserve(
        &self,
        kind: MemoryType,
        bytes: usize,
        allow_overbooking: bool,
    ) -> Result<(Reservation, usize)> {
        let owner = self.prepare_reservation(kind, bytes)?;
        let account = self.tier(kind)?.account.clone();
        let (granted, overbooking) = account.reserve(bytes as i64, allow_overbooking);
        if allow_overbooking && !granted {
            return Err(too_large(bytes));
        }
        let room = Room { account, bytes: if granted { bytes } else { 0 } };
        Ok((Reservation { room, owner }, overbooking))
    }

    pub fn reserve_first(&self, kinds: &[MemoryType], bytes: usize) -> Result<Reservation> {
        for &kind in kinds.iter().filter(|&&kind| self.tier(kind).is_ok()) {
            if let (reservation, 0) = self.reserve(kind, bytes, false)? {
                return Ok(reservation);
            }
        }
        Err(self.no_room(kinds, bytes))
    }

    pub(super) fn no_room(&self, kinds: &[MemoryType], bytes: usize) -> Error {
        let describe = |&kind: &MemoryType| {
            let (name, balance) = (kind.name(), self.known_balance(kind));
            let [live, reserved, limit] =
                [balance.record.live_bytes, balance.reserved, balance.limit]
                    .map(|figure| Bytes(figure.max(0) as usize));
            match self.tier(kind) {
                Ok(_) => format!(
                    "{name} memory has {live} live and {reserved} reserved under a limit of {limit}"
                ),
                Err(_) => format!("{name} memory is disabled"),
            }
        };
        let causes = kinds.iter().map(describe).collect::<Vec<_>>().join("; ");
        Error::OutOfMemory(format!("{} cannot be reserved: {causes}", Bytes(bytes)))
    }
}

impl Reservation {
    pub(super) fn of(room: Room, owner: Arc<Owner>) -> Self {
        Self { room, owner }
    }

    pub fn size(&self) -> usize {
        self.room.bytes
    }

    pub fn kind(&self) -> MemoryType {
        self.room.account.kind
    }

    pub fn whole(&self) -> &BufferResource {
        &self.owner
    }

    fn check_holds(&self, bytes: usize) -> Result<()> {
        if bytes > self.room.bytes {
            return Err(Error::InvalidArgument(format!(
                "the reservation holds {} bytes, fewer than {bytes}",
                self.room.bytes
            )));
        }
        Ok(())
    }

    pub fn split(&mut self, bytes: usize) -> Result<Self> {
        self.check_holds(bytes)?;
        self.room.bytes -= bytes;
        Ok(Self::of(Room { account: self.room.account.clone(), bytes }, self.owner.clone()))
    }

    pub fn make_buffer(&mut self, stream: Stream, layout: Layout) -> Result<Buffer> {
        let resource = self.owner.resource(self.kind())?.promote()?;
        Buffer::served_by(resource, stream, layout, |_, stream, layout| {
            self.check_holds(layout.bytes())?;
            self.owner.tier(self.kind())?.obtain_in(&mut self.room, stream, layout)
        })
    }

    /// Moves a buffer into this type of memory, unless it is there already.
    pub fn take_in(&mut self, buffer: &mut Buffer) -> Result<()> {
        let (from, bytes) = (MemoryType::of(buffer.resource()), buffer.size());
        // With the stream's context current, a default handle keeps its meaning in host memory.
        let _entered = buffer.enter()?;
        if from == self.kind() {
            return Ok(());
        }
        let next =
            self.make_buffer(buffer.stream(), Layout::new(bytes, buffer.layout().alignment())?)?;
        let moved = buffer.relocate(next, &carrier(self.owner.statistics(), from, self.kind()));
        if moved.is_err() && self.room.account.reserve(bytes as i64, true).0 {
            self.room.bytes += bytes;
        }
        moved
    }
}
