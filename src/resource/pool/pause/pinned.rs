//! Pinned host memory that grows in chunks, so that copying can start before all of it is pinned.

use crate::driver::host::{self, HUGE_PAGE, Placement, Region, Room};
use crate::driver::{Context, memory};
use crate::error::{Error, Result};
use crate::order::Home;
use crate::size::{Bytes, MIB};
use std::ops::Range;
use std::sync::mpsc::sync_channel;

/// Each chunk is as large as all before it, within these bounds.
const CHUNK: [usize; 2] = [16 * MIB, 512 * MIB];

enum Memory {
    Registered(Region),
    /// The driver's own, for a device that takes no other. It is several times slower to get.
    Allocated(usize),
}

pub struct Chunk {
    /// `None` once it has gone back.
    memory: Option<Memory>,
    /// Its place among all the bytes.
    offsets: Range<usize>,
    context: Context,
}

impl Chunk {
    /// Without a region, the driver allocates one.
    fn pin(region: Option<Region>, offsets: Range<usize>, context: Context) -> Result<Self> {
        let pinned = match region {
            Some(it) => memory::pin(it.address(), offsets.len()).map(|()| Memory::Registered(it)),
            None => memory::allocate_pinned(offsets.len()).map(Memory::Allocated),
        };
        match pinned {
            Ok(memory) => Ok(Self { memory: Some(memory), offsets, context }),
            Err(Error::OutOfMemory(cause)) => Err(Error::OutOfMemory(format!(
                "pinning {} of host memory was refused: {cause}",
                Bytes(offsets.end)
            ))),
            Err(error) => Err(error),
        }
    }

    /// No copy may be using it.
    pub fn give_back(&mut self) -> Result<()> {
        let Some(pinned) = &self.memory else { return Ok(()) };
        let _entered = self.context.enter()?;
        match pinned {
            Memory::Registered(region) => memory::unpin(region.address()),
            Memory::Allocated(address) => memory::free_pinned(*address),
        }
        .map(|()| self.memory = None)
    }

    /// The host address of the first of some bytes that lie in this chunk, and which those are.
    pub fn part_of(&self, offsets: &Range<usize>) -> Option<(usize, Range<usize>)> {
        let part = offsets.start.max(self.offsets.start)..offsets.end.min(self.offsets.end);
        let start = match self.memory.as_ref().filter(|_| !part.is_empty())? {
            Memory::Registered(region) => region.address(),
            Memory::Allocated(address) => *address,
        };
        Some((start + (part.start - self.offsets.start), part))
    }
}

impl Drop for Chunk {
    fn drop(&mut self) {
        if self.give_back().is_err() {
            std::mem::forget(self.memory.take());
        }
    }
}

#[derive(Default)]
pub struct PinnedMemory {
    chunks: Vec<Chunk>,
}

impl PinnedMemory {
    pub fn bytes(&self) -> usize {
        self.chunks.last().map_or(0, |last| last.offsets.end)
    }

    /// The chunks that have any of these bytes.
    pub fn chunks_of(&self, offsets: Range<usize>) -> impl Iterator<Item = &Chunk> {
        let first = self.chunks.partition_point(|chunk| chunk.offsets.end <= offsets.start);
        self.chunks[first..].iter().take_while(move |chunk| chunk.offsets.start < offsets.end)
    }

    /// Takes off the last chunks, until at most this many bytes are left.
    pub fn shrink_to(&mut self, bytes: usize) -> Vec<Chunk> {
        self.chunks.split_off(self.chunks.partition_point(|chunk| chunk.offsets.end <= bytes))
    }

    /// Grows to hold `bytes`. `on_growth` is given the offsets that have become usable, beginning
    /// with those that already are. Another thread faults the next chunks in meanwhile.
    pub fn grow_to(
        &mut self,
        bytes: usize,
        home: Home,
        mut on_growth: impl FnMut(&Self, Range<usize>) -> Result<()>,
    ) -> Result<()> {
        let (had, total) = (self.bytes(), bytes.next_multiple_of(HUGE_PAGE));
        if total > had {
            Room::for_pinned(None).require(total - had)?;
        }
        on_growth(self, 0..had)?;
        let from = move |start: usize| {
            (start < total).then(|| start..total.min(start + start.clamp(CHUNK[0], CHUNK[1])))
        };
        let Some(first) = from(had) else { return Ok(()) };
        let (registers, near) =
            (home.device.can_register()?, Placement::Near(host::current_node()));
        let region = move |bytes| registers.then(|| Region::withheld(bytes, near)).transpose();
        std::thread::scope(|scope| {
            let (sender, regions) = sync_channel(2);
            let fault_in = move || {
                std::iter::successors(Some(first), |last| from(last.end))
                    .try_for_each(|part| sender.send((region(part.len()), part)).ok())
            };
            std::thread::Builder::new().spawn_scoped(scope, fault_in).map_err(|cause| {
                Error::OutOfMemory(format!("a thread cannot be started: {cause}"))
            })?;
            regions.into_iter().try_for_each(|(region, offsets)| {
                self.chunks.push(Chunk::pin(region?, offsets.clone(), home.context)?);
                on_growth(self, offsets)
            })
        })
    }
}
