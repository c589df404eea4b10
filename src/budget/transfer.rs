//! Copying a spillable buffer to its new place, and freeing the old one.

use super::account::Room;
use super::block::{Block, Place};
use super::copy::{carrier, count_file_copy};
use super::errands::{Purpose, Step};
use super::items::Wish;
use super::shelf::{Errand, Locked};
use super::uses::Uses;
use super::{BufferResource, MemoryType};
use crate::buffer::Active;
use crate::driver::{Context, OwnedStream};
use crate::error::{Error, Result, warn};
use crate::order::KeptStream;
use crate::resource::pool::Access;
use crate::store::FileStore;
use std::sync::Arc;
use std::time::Instant;

/// The streams on which Weir moves buffers. Only `Behind` and `Frees` are given work that waits
/// for a user's, so a long kernel holds up no other buffer's copy.
#[derive(Clone, Copy)]
pub enum Route {
    Out,
    In,
    /// Outwards, after a buffer's last kernel.
    Behind,
    Frees,
}

pub struct Routes([OwnedStream; 4]);

impl Routes {
    pub fn new(context: Context) -> Result<Self> {
        let new = || OwnedStream::new(context);
        Ok(Self([new()?, new()?, new()?, new()?]))
    }
}

/// New memory for a buffer, allocated on the stream of its copy.
#[derive(Clone, Copy)]
pub struct Target {
    pub kind: MemoryType,
    pub address: usize,
}

impl BufferResource {
    pub(super) fn route(&self, route: Route) -> Result<Active> {
        Active::new(self.routes.0[route as usize].stream(), self.home.context)
    }

    pub(super) fn store(&self) -> Result<&FileStore> {
        self.store.as_ref().ok_or_else(|| Error::Internal("there is no disk tier".into()))
    }

    pub(super) fn allocate_target(
        &self,
        block: &Block,
        mut room: Room,
        stream: &Active,
    ) -> Result<Target> {
        let kind = room.account.kind;
        let address =
            self.tier(kind)?.obtain_in(&mut room, stream.stream(), block.trimmed_layout())?;
        Ok(Target { kind, address })
    }

    pub(super) fn free_target(&self, block: &Block, target: Target, stream: &Active) {
        let (stream, layout) = (stream.stream(), block.trimmed_layout());
        report(
            self.resource(target.kind).and_then(|to| to.deallocate(stream, target.address, layout)),
        );
    }

    fn copy_block(&self, block: &Block, target: Target, stream: &Active) -> Result<()> {
        let Target { kind, address } = target;
        let _access = Access::between(address, block.device_address().unwrap_or(0))?;
        match &block.place {
            Place::Disk(extent) => {
                let (start, is_device) = (Instant::now(), kind == MemoryType::Device);
                self.store()?.load(extent, address, is_device.then(|| stream.stream()))?;
                count_file_copy(&self.statistics, "disk", kind.name(), block.size, start);
                Ok(())
            }
            &Place::Memory(source, from) => {
                // The driver may touch pageable memory during the call, ahead of the stream.
                let is_pageable = [source, kind].contains(&MemoryType::Host);
                if is_pageable { block.uses.wait() } else { block.uses.precede(stream) }?;
                if block.size == 0 {
                    return Ok(());
                }
                carrier(&self.statistics, source, kind)(Some(stream), address, from, block.size)
            }
        }
    }

    /// Moves a claimed buffer into new memory, and gives the copy, which may still be running. A
    /// `user` stream follows the copy and acquires the buffer. A failure leaves it where it was.
    pub(super) fn move_to(
        &self,
        errand: &Errand<'_>,
        target: Target,
        stream: &Active,
        user: Option<&Active>,
    ) -> Result<Uses> {
        let copied = self.copy_block(&errand.block, target, stream).and_then(|()| {
            let copy = Uses::of_queued_work(stream);
            let followed = user.filter(|user| !user.is(stream)).map(|user| copy.precede(user));
            if let Some(Err(error)) = followed {
                errand.change(|item| item.block.uses.add(copy));
                return Err(error);
            }
            Ok(copy)
        });
        match &copied {
            Ok(copy) => {
                self.commit(
                    errand,
                    Place::Memory(target.kind, target.address),
                    copy,
                    user.is_some(),
                );
                self.free_source(&errand.block, stream);
            }
            Err(_) => {
                errand.advance(&mut self.shelf.lock(), Step::Freeing);
                self.free_target(&errand.block, target, stream);
            }
        }
        copied
    }

    /// As [`Self::move_to`], for the disk. It returns when the data is there.
    pub(super) fn move_to_disk(&self, errand: &Errand<'_>) -> Result<()> {
        let (block, stream) = (&errand.block, self.route(Route::Out)?);
        let Place::Memory(kind, address) = block.place else { return Ok(()) };
        block.uses.wait()?;
        let access = Access::to(address)?;
        let (start, is_device) = (Instant::now(), kind == MemoryType::Device);
        let saved = self.store()?.save(address, block.size, is_device.then(|| stream.stream()));
        drop(access);
        if is_device && matches!(saved, Err(Error::Cuda { .. })) {
            // A copy out of the block may have been queued and not waited for.
            let copy = Uses::of_queued_work(&stream);
            errand.change(|item| item.block.uses.add(copy));
        }
        let place = Place::Disk(Arc::new(saved?));
        count_file_copy(&self.statistics, kind.name(), "disk", block.size, start);
        self.commit(errand, place, &Uses::default(), false);
        match is_device {
            true => self.free_source(block, &stream),
            false => report(self.resource(kind)?.deallocate_sync(address, block.layout)),
        }
        Ok(())
    }

    fn commit(&self, errand: &Errand<'_>, place: Place, copy: &Uses, is_acquired: bool) {
        let (old, mut state) = (&errand.block, self.shelf.lock());
        state.items.change(errand.id, |item| {
            item.block =
                Block { place, layout: old.trimmed_layout(), size: old.size, uses: copy.clone() };
            (item.moves, item.last_move) = (item.moves + 1, copy.clone());
            if is_acquired {
                item.acquire();
            } else if item.block.device_address().is_none() {
                item.forget(Wish::Spill);
            }
        });
        // Pageable memory is gone in fact when its free returns.
        if old.kind() != MemoryType::Host {
            state.flights[old.kind() as usize].add(copy, old.layout.bytes());
        }
        state.openings += 1;
        errand.advance(&mut state, Step::Freeing);
    }

    /// An extent goes with the last block that names it.
    fn free_source(&self, block: &Block, stream: &Active) {
        if let Place::Memory(kind, address) = block.place {
            let free = self.resource(kind);
            report(free.and_then(|from| from.deallocate(stream.stream(), address, block.layout)));
        }
    }

    /// Removes a buffer that has no errand, and frees it after the work that uses it.
    pub(super) fn discard(&self, mut state: Locked<'_>, id: u64) {
        let purpose = Purpose::Vacate(state.items.get(id).block.device_bytes());
        let errand = Errand::begin(self, &mut state, id, purpose, Step::Freeing);
        let item = state.items.remove(id);
        drop(state);
        report(self.free_block(&errand.block, item.as_ref().is_some_and(|item| item.users > 0)));
        // The item may hold the last owner, whose end waits for threads that wait for errands.
        drop((errand, item));
    }

    /// The streams of users who never gave the buffer back are unknown, so all work is waited for.
    fn free_block(&self, block: &Block, is_acquired: bool) -> Result<()> {
        let Place::Memory(kind, address @ 1..) = block.place else { return Ok(()) };
        let (context, resource) = (self.home.context, self.resource(kind)?);
        let ordered = self.route(Route::Frees).and_then(|stream| {
            if is_acquired {
                stream.follow_context(context)?;
            }
            block.uses.precede(&stream).or_else(|_| block.uses.wait()).map(|()| stream)
        });
        match ordered {
            Ok(stream) => resource.deallocate(stream.stream(), address, block.layout),
            Err(_) => {
                resource.deallocate_kept(&KeptStream::unknown(context), address, block.layout)
            }
        }
    }
}

fn report(free: Result<()>) {
    if let Err(error) = free {
        warn(format_args!("a spillable buffer's memory could not be freed: {error}"));
    }
}
