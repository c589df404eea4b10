//! Keeps the contents of host or device memory on disk.
//!
//! One unnamed file holds any number of extents. Data passes through a few fixed staging slots,
//! several at a time, so that the disk never waits for a copy.

mod file;
mod ranges;
mod space;

use crate::driver::{Context, Staging, Stream};
use crate::error::Result;
use crate::sync::atomic::{AtomicU32, AtomicUsize, Ordering::Relaxed};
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
        Ok(self.save_all(std::slice::from_ref(&(address..address + bytes)), stream)?.remove(0))
    }

    /// The same for several ranges, each to an extent. It writes nothing unless all have room.
    pub fn save_all(&self, ranges: &[Range<usize>], stream: Option<Stream>) -> Result<Vec<Extent>> {
        let mut extents = Vec::new();
        for bytes in ranges.iter().map(Range::len) {
            let (space, range) = (self.space.clone(), self.space.take(bytes)?);
            let extent = Extent { space, range, bytes, checksum: 0 };
            self.space.reserve(&extent.range)?;
            extents.push(extent);
        }
        let sums = self.for_each_piece(ranges.iter().map(Range::len), |slot, which, piece| {
            slot.fill(ranges[which].start + piece.start, piece.len(), stream)?;
            let blocks = &slot.bytes()?[..piece.len().next_multiple_of(BLOCK)];
            self.space.file.write(blocks, extents[which].range.start + piece.start)?;
            Ok(checksum(blocks, piece.start))
        })?;
        extents.iter_mut().zip(sums).for_each(|(extent, sum)| extent.checksum = sum);
        Ok(extents)
    }

    /// The reverse of [`Self::save`]. After a failure the memory may hold anything.
    pub fn load(&self, extent: &Extent, address: usize, stream: Option<Stream>) -> Result<()> {
        self.load_all(&[(extent, address)], stream)
    }

    /// The same for several extents, each with its address.
    pub fn load_all(&self, targets: &[(&Extent, usize)], stream: Option<Stream>) -> Result<()> {
        let extents = || targets.iter().map(|&(extent, _)| extent);
        let sums =
            self.for_each_piece(extents().map(|each| each.bytes), |slot, which, piece| {
                let (extent, address) = targets[which];
                let blocks = &mut slot.bytes()?[..piece.len().next_multiple_of(BLOCK)];
                self.space.file.read(blocks, extent.range.start + piece.start)?;
                let sum = checksum(blocks, piece.start);
                slot.drain(address + piece.start, piece.len(), stream).map(|()| sum)
            })?;
        let is_whole = extents().map(|extent| extent.checksum).eq(sums);
        if is_whole { Ok(()) } else { Err(self.space.file.damaged()) }
    }

    fn slot(&self) -> MutexGuard<'_, Staging> {
        self.space.note_use();
        let free = self.slots.iter().find_map(|slot| slot.try_lock());
        free.unwrap_or_else(|| self.slots[self.next_slot.fetch_add(1, Relaxed) % SLOTS].lock())
    }

    /// Cuts data of these sizes into pieces. Gives `carry` a slot for each, with the place of its
    /// size and its offsets, and adds up the checksums for each size.
    fn for_each_piece(
        &self,
        sizes: impl ExactSizeIterator<Item = usize>,
        carry: impl Fn(&mut Staging, usize, Range<usize>) -> Result<u32> + Sync,
    ) -> Result<Vec<u32>> {
        let sums: Vec<_> = (0..sizes.len()).map(|_| AtomicU32::new(0)).collect();
        let cut = |(which, bytes): (usize, usize)| {
            let starts = (0..bytes).step_by(Staging::BYTES);
            starts.map(move |start| (which, start..bytes.min(start + Staging::BYTES)))
        };
        let (pieces, next): (Vec<_>, _) =
            (sizes.enumerate().flat_map(cut).collect(), AtomicUsize::new(0));
        let work = || {
            let mut mine = std::iter::from_fn(|| pieces.get(next.fetch_add(1, Relaxed)));
            let carried: Result<()> = mine.try_for_each(|(which, piece)| {
                sums[*which].fetch_add(carry(&mut self.slot(), *which, piece.clone())?, Relaxed);
                Ok(())
            });
            carried.inspect_err(|_| next.store(pieces.len(), Relaxed))
        };
        std::thread::scope(|scope| {
            // The pieces of a thread that cannot start fall to the others.
            let start = |_| std::thread::Builder::new().spawn_scoped(scope, work).ok();
            let helpers: Vec<_> = (1..pieces.len().min(SLOTS)).filter_map(start).collect();
            helpers.into_iter().fold(work(), |ours, helper| {
                ours.and(helper.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)))
            })
        })?;
        Ok(sums.into_iter().map(AtomicU32::into_inner).collect())
    }
}

/// It depends on the offset too, so that pieces which change places are noticed.
fn checksum(blocks: &[u8], offset: usize) -> u32 {
    let mut hasher = crc32fast::Hasher::new_with_initial((offset / BLOCK) as u32);
    hasher.update(blocks);
    hasher.finalize()
}
