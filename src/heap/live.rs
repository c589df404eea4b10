//! Live blocks, and those kept whole, by address.
//!
//! An entry has all that a free checks, so that it costs one cache line and no node.

use super::UNIT;
use super::node::NodeId;
use crate::driver::table::{Table, prefetch};

const FIRST_ENTRIES: usize = 256;
/// A table this small is only a quarter full, since each collision is a mispredicted branch.
const SPARSE_ENTRIES: usize = 16384;

/// An address leaves its lowest eight bits for these.
pub mod flag {
    /// Not live, but kept whole for the next request of its size.
    pub const KEPT: usize = 1;
    /// The two marks that a heap's owner can set.
    pub const TIED: usize = 2;
    pub const LENT: usize = 4;
    /// The size has more than the entry's 32 bits.
    pub const HUGE: usize = 8;
    /// The node has a name.
    pub const NAMED: usize = 16;
    /// The block is as long as its size class.
    pub const ROUNDED: usize = 32;
    /// The block was kept before this life, so its node's stamp may be out of date.
    pub const REUSED: usize = 64;
}

#[derive(Clone, Copy, Default)]
#[repr(C, align(16))]
pub struct Entry {
    /// The address and the flags, or 0.
    pub key: usize,
    pub node: NodeId,
    /// As requested, not rounded.
    pub bytes: u32,
}

impl Entry {
    #[inline(always)]
    pub fn address(&self) -> usize {
        self.key & !(UNIT - 1)
    }

    #[inline(always)]
    pub fn has(&self, flags: usize) -> bool {
        self.key & flags != 0
    }
}

/// Open addressing with linear probing, at most two thirds full.
pub struct LiveTable {
    entries: Table<Entry>,
    shift: u32,
    count: usize,
    most: usize,
}

#[inline(always)]
fn first_place(address: usize, shift: u32) -> usize {
    ((address as u64 >> 8).wrapping_mul(0x9e37_79b9_7f4a_7c15) >> shift) as usize
}

/// Starts loading the entry of an address, with no lock held. A stale hint only wastes the load.
#[inline(always)]
pub fn warm(hint: usize, address: usize) {
    if hint != 0 {
        let place = (hint & !63) + first_place(address, hint as u32 % 64) * size_of::<Entry>();
        prefetch(place);
        prefetch(place + 2 * size_of::<Entry>());
    }
}

impl Default for LiveTable {
    fn default() -> Self {
        Self::with_entries(FIRST_ENTRIES)
    }
}

impl LiveTable {
    fn with_entries(entries: usize) -> Self {
        let shift = u64::BITS - entries.ilog2();
        let most = if entries <= SPARSE_ENTRIES { entries / 4 } else { entries / 3 * 2 };
        Self { entries: Table::new(entries, Entry::default()), shift, count: 0, most }
    }

    /// Describes a table that is too large for the processor's caches, for [`warm`]. Otherwise 0.
    pub fn warming_hint(&self) -> usize {
        self.entries.huge_address().map_or(0, |address| address | self.shift as usize)
    }

    pub fn len(&self) -> usize {
        self.count
    }

    #[inline(always)]
    fn after(&self, place: usize) -> usize {
        (place + 1) & (self.entries.len() - 1)
    }

    #[inline(always)]
    pub fn insert(&mut self, entry: Entry) {
        if self.count >= self.most {
            self.grow();
        }
        self.put(entry);
    }

    #[inline(always)]
    fn put(&mut self, entry: Entry) {
        let mut place = first_place(entry.key, self.shift);
        while self.entries[place].key != 0 {
            place = self.after(place);
        }
        self.entries[place] = entry;
        self.count += 1;
    }

    /// The hash's top bits give the place, so both tables are walked in order.
    #[cold]
    fn grow(&mut self) {
        let old = std::mem::replace(self, Self::with_entries(self.entries.len() * 2));
        old.iter().for_each(|&entry| self.put(entry));
    }

    /// The entry of a live or kept block, and its place until the table next changes.
    #[inline(always)]
    pub fn find(&mut self, address: usize) -> Option<(usize, &mut Entry)> {
        self.place_of(address).map(|place| (place, &mut self.entries[place]))
    }

    #[inline(always)]
    pub fn at(&mut self, place: usize) -> &mut Entry {
        &mut self.entries[place]
    }

    #[inline(always)]
    pub fn get(&self, address: usize) -> Option<&Entry> {
        self.place_of(address).map(|place| &self.entries[place])
    }

    #[inline(always)]
    fn place_of(&self, address: usize) -> Option<usize> {
        let mut place = first_place(address, self.shift);
        loop {
            match self.entries[place] {
                Entry { key: 0, .. } => return None,
                entry if entry.address() == address => return Some(place),
                _ => place = self.after(place),
            }
        }
    }

    pub fn iter(&self) -> impl Iterator<Item = &Entry> {
        self.entries.iter().filter(|entry| entry.key != 0)
    }

    /// Later entries that were pushed past this place move up, so that no search ends early.
    #[inline(always)]
    pub fn remove(&mut self, mut hole: usize) {
        let (mask, mut place) = (self.entries.len() - 1, self.after(hole));
        while self.entries[place].key != 0 {
            let entry = self.entries[place];
            let pushed = place.wrapping_sub(first_place(entry.key, self.shift)) & mask;
            self.entries[hole] = entry;
            hole = if pushed >= place.wrapping_sub(hole) & mask { place } else { hole };
            place = self.after(place);
        }
        self.entries[hole].key = 0;
        self.count -= 1;
    }
}
