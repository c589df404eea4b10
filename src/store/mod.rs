//! Keeps the contents of host or device memory on disk.
//!
//! One unnamed file holds any number of extents. Data passes through a few fixed staging slots,
//! several at a time, so that the disk never waits for a copy.

mod file;
mod ranges;
mod space;

use crate::driver::{Context, Staging, Stream};
use crate::error::Result;
use crate::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use crate::sync::{Mutex, MutexGuard};
use file::{BLOCK, DataFile};
use space::Space;
use std::ops::Range;
use std::path::Path;
use std::sync::Arc;

const SLOTS: usize = 8;

/// Saved data. Dropping it frees its part of the file, which can block.
pub struct Extent {
    space: Arc<Space>,
    range: Range<usize>,
    bytes: usize,
    checksum: u32,
}

impl Drop for Extent {
    fn drop(&mut self) {
        self.space.give_back(self.range.clone());
    }
}

/// Any number of threads may use it at once.
pub struct FileStore {
    space: Arc<Space>,
    slots: Vec<Mutex<Staging>>,
    next_slot: AtomicUsize,
}

impl FileStore {
    /// `limit` bounds the disk space, and `context` is that of the device memory to be saved.
    pub fn open(directory: &Path, limit: usize, context: Context) -> Result<Self> {
        let space = Space::new(DataFile::create_in(directory)?, limit);
        let slots = (0..SLOTS).map(|_| Staging::new(context).map(Mutex::new));
        let slots = slots.collect::<Result<_>>()?;
        Ok(Self { space, slots, next_slot: AtomicUsize::new(0) })
    }

    pub fn limit(&self) -> usize {
        self.space.limit
    }

    /// The disk space of all extents, each in whole blocks.
    pub fn used(&self) -> usize {
        self.space.used()
    }

    /// Writes memory to the disk, and blocks until it is there. Device memory is read in the order
    /// of `stream`, which is no default stream and outlives the store's use. Host memory takes none.
    pub fn save(&self, address: usize, bytes: usize, stream: Option<Stream>) -> Result<Extent> {
        let (space, range) = (self.space.clone(), self.space.take(bytes)?);
        let mut extent = Extent { space, range, bytes, checksum: 0 };
        self.space.reserve(&extent.range)?;
        extent.checksum = self.for_each_piece(bytes, |slot, offset, length| {
            slot.fill(address + offset, length, stream)?;
            let blocks = &slot.bytes()?[..length.next_multiple_of(BLOCK)];
            self.space.file.write(blocks, extent.range.start + offset)?;
            Ok(checksum(blocks, offset))
        })?;
        Ok(extent)
    }

    /// The reverse of [`Self::save`]. After a failure the memory may hold anything.
    pub fn load(&self, extent: &Extent, address: usize, stream: Option<Stream>) -> Result<()> {
        let found = self.for_each_piece(extent.bytes, |slot, offset, length| {
            let blocks = &mut slot.bytes()?[..length.next_multiple_of(BLOCK)];
            self.space.file.read(blocks, extent.range.start + offset)?;
            let sum = checksum(blocks, offset);
            slot.drain(address + offset, length, stream).map(|()| sum)
        })?;
        if found == extent.checksum { Ok(()) } else { Err(self.space.file.damaged()) }
    }

    fn slot(&self) -> MutexGuard<'_, Staging> {
        self.space.note_use();
        let free = self.slots.iter().find_map(|slot| slot.try_lock());
        free.unwrap_or_else(|| self.slots[self.next_slot.fetch_add(1, Relaxed) % SLOTS].lock())
    }

    /// Gives `carry` a slot for each piece, by offset and length, and adds up its checksums.
    fn for_each_piece(
        &self,
        bytes: usize,
        carry: impl Fn(&mut Staging, usize, usize) -> Result<u32> + Sync,
    ) -> Result<u32> {
        let next = AtomicUsize::new(0);
        let work = || {
            let offsets = std::iter::repeat_with(|| next.fetch_add(Staging::BYTES, Relaxed));
            let sum = offsets.take_while(|&offset| offset < bytes).try_fold(0u32, |sum, offset| {
                let length = Staging::BYTES.min(bytes - offset);
                Ok(sum.wrapping_add(carry(&mut self.slot(), offset, length)?))
            });
            sum.inspect_err(|_| next.store(bytes, Relaxed))
        };
        std::thread::scope(|scope| {
            // The pieces of a thread that cannot start fall to the others.
            let start = |_| std::thread::Builder::new().spawn_scoped(scope, work).ok();
            let threads = bytes.div_ceil(Staging::BYTES).min(SLOTS);
            let helpers: Vec<_> = (1..threads).filter_map(start).collect();
            helpers.into_iter().fold(work(), |sum, helper| {
                let theirs = helper.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic));
                Ok(sum?.wrapping_add(theirs?))
            })
        })
    }
}

/// It depends on the offset too, so that pieces which change places are noticed.
fn checksum(blocks: &[u8], offset: usize) -> u32 {
    let mut hasher = crc32fast::Hasher::new_with_initial((offset / BLOCK) as u32);
    hasher.update(blocks);
    hasher.finalize()
}
