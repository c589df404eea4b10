//! The contents of a paused pool.

use super::parts_in;
use super::pinned::PinnedMemory;
use crate::driver::Stream;
use crate::error::Result;
use crate::store::{Extent, FileStore};
use std::ops::Range;
use std::path::Path;

/// Where a pause puts the contents.
#[derive(Clone, Copy)]
pub enum PauseTo<'a> {
    Host,
    Disk(&'a Path),
    Discard,
}

pub(super) enum Image {
    Host(Packing),
    Disk(Box<Saved>),
    Discarded,
}

/// Ranges of device memory, laid end to end in pinned memory.
pub(super) struct Packing {
    ranges: Vec<Range<usize>>,
    /// Where each lies there.
    offsets: Vec<Range<usize>>,
}

/// One copy's two ends. It lies in one chunk, since a copy cannot span two registrations.
pub(super) struct Piece {
    pub device: usize,
    pub host: usize,
    pub bytes: usize,
}

impl Packing {
    pub fn new(ranges: Vec<Range<usize>>) -> Self {
        let lay = |end: &mut usize, range: &Range<usize>| {
            *end += range.len();
            Some(*end - range.len()..*end)
        };
        Self { offsets: ranges.iter().scan(0, lay).collect(), ranges }
    }

    pub fn bytes(&self) -> usize {
        self.offsets.last().map_or(0, |last| last.end)
    }

    /// The offset before which lies all that is below an address.
    pub fn offset_of(&self, address: usize) -> usize {
        let place = self.ranges.partition_point(|range| range.end <= address);
        self.ranges.get(place).map_or(self.bytes(), |range| {
            self.offsets[place].start + address.saturating_sub(range.start)
        })
    }

    pub fn pieces(
        &self,
        offsets: Range<usize>,
        memory: &PinnedMemory,
    ) -> impl Iterator<Item = Piece> {
        let parts = parts_in(&self.offsets, offsets).filter(|(_, part)| !part.is_empty());
        parts.flat_map(move |(place, part)| {
            let (address, offset) = (self.ranges[place].start, self.offsets[place].start);
            memory.chunks_of(part.clone()).filter_map(move |chunk| {
                let (host, part) = chunk.part_of(&part)?;
                Some(Piece { device: address + (part.start - offset), host, bytes: part.len() })
            })
        })
    }
}

/// Ranges of device memory in a file.
pub(super) struct Saved {
    store: FileStore,
    /// Each with its addresses. They lie in one page, which is restored whole or not at all.
    extents: Vec<(Range<usize>, Extent)>,
}

impl Saved {
    pub fn write(store: FileStore, ranges: Vec<Range<usize>>, stream: Stream) -> Result<Self> {
        let extents = store.save_all(&ranges, Some(stream))?;
        Ok(Self { store, extents: ranges.into_iter().zip(extents).collect() })
    }

    /// Reads back the ranges that have any of these addresses.
    pub fn read(&self, wanted: &[Range<usize>], stream: Stream) -> Result<()> {
        let is_wanted = |range: &Range<usize>| parts_in(wanted, range.clone()).next().is_some();
        let extents = self.extents.iter().filter(|(range, _)| is_wanted(range));
        let targets: Vec<_> = extents.map(|(range, extent)| (extent, range.start)).collect();
        self.store.load_all(&targets, Some(stream))
    }
}
