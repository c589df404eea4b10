//! A block's life in a heap: live, kept whole, and held.

use super::live::{Entry, flag};
use super::recent::class_size;
use super::{Heap, NodeId, UNIT, Zone, footprint};
use crate::size::{Layout, MAX_ALIGNMENT, MIB};

/// Either keeps [`Heap::free`] from taking a block.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Mark {
    Tied = flag::TIED as isize,
    Lent = flag::LENT as isize,
}

/// A live block.
#[derive(Clone, Copy)]
pub struct Live {
    pub address: usize,
    pub node: NodeId,
    /// As requested, not rounded.
    pub bytes: usize,
    pub name: Option<usize>,
    key: usize,
}

impl Live {
    pub fn has(&self, mark: Mark) -> bool {
        self.key & mark as usize != 0
    }
}

pub struct Place(usize);

/// A small block that is no longer live and keeps its entry in the table, as a kept one does.
#[derive(Clone, Copy)]
pub struct Shelved {
    pub address: usize,
    pub length: usize,
}

/// What [`Heap::free`] did.
pub struct Freed {
    /// The footprint of the request, and the length of the block, which may be rounded further.
    pub footprint: usize,
    pub length: usize,
}

/// Rounding must not make a block touch a page that its own bytes do not.
#[inline(always)]
pub(super) fn may_round(address: usize, size: usize, rounded: usize) -> bool {
    (address + size - 1) ^ (address + rounded - 1) < MAX_ALIGNMENT
}

impl Heap {
    #[inline(always)]
    pub(super) fn take_kept(&mut self, layout: Layout, name: Option<usize>) -> Option<usize> {
        let size = footprint(layout.bytes());
        let is_aligned = |address: usize| address & (layout.alignment() - 1) == 0;
        let (address, flags) = if self.recent.is_crowded() {
            let rounded = self.recent.round(size);
            let suits = |address| is_aligned(address) & may_round(address, size, rounded);
            (self.recent.take(rounded, suits)?, usize::from(rounded != size) * flag::ROUNDED)
        } else {
            (self.recent.take(size, is_aligned)?, 0)
        };
        self.wake(address, flags, layout.bytes(), name);
        Some(address)
    }

    /// Makes a kept or shelved block live.
    #[inline(always)]
    fn wake(&mut self, address: usize, flags: usize, bytes: usize, name: Option<usize>) {
        let (_, entry) = self.live.find(address).expect("a kept block is in the table");
        (entry.key, entry.bytes) = (address | flags | flag::REUSED, bytes as u32);
        if let Some(name) = name {
            entry.key |= flag::NAMED;
            self.nodes[entry.node].set_name(name);
        }
    }

    /// Makes a held block live. Its length is the footprint of `bytes`, or that of its class.
    #[inline(always)]
    pub(super) fn make_live(&mut self, node: NodeId, bytes: usize, name: Option<usize>) -> usize {
        let record = &mut self.nodes[node];
        let (address, mut flags) = (record.address, 0);
        flags |= usize::from(record.size != footprint(bytes)) * flag::ROUNDED;
        flags |= usize::from(bytes > u32::MAX as usize) * flag::HUGE;
        if let Some(name) = name {
            flags |= flag::NAMED;
            record.set_name(name);
        }
        self.live.insert(Entry { key: address | flags, node, bytes: bytes as u32 });
        address
    }

    /// Sets aside the small live block that has just been found.
    #[inline(always)]
    pub fn shelve(&mut self, place: Place, live: &Live) -> Shelved {
        self.live.at(place.0).key = live.address | flag::KEPT | live.key & flag::REUSED;
        self.shelved += 1;
        let size = footprint(live.bytes);
        let length = if live.key & flag::ROUNDED != 0 { class_size(size) } else { size };
        Shelved { address: live.address, length }
    }

    /// Whether [`Self::reuse`] takes this block for the request.
    #[inline(always)]
    pub fn suits(&self, block: Shelved, layout: Layout) -> bool {
        let (Shelved { address, length }, size) = (block, footprint(layout.bytes()));
        let is_rounded = || length == self.recent.round(size) && may_round(address, size, length);
        address & (layout.alignment() - 1) == 0 && (length == size || is_rounded())
    }

    #[inline(always)]
    pub fn reuse(&mut self, block: Shelved, bytes: usize, name: usize, mark: Option<Mark>) {
        let rounded = usize::from(block.length != footprint(bytes)) * flag::ROUNDED;
        self.shelved -= 1;
        self.wake(block.address, rounded | mark.map_or(0, |mark| mark as usize), bytes, Some(name));
    }

    /// Makes a shelved block held.
    #[inline(always)]
    pub fn unshelve(&mut self, block: Shelved) -> NodeId {
        let (place, &mut entry) = self.live.find(block.address).expect("it is shelved");
        if entry.has(flag::REUSED) {
            let stamp = self.stamp(entry.node).max(self.recent.stamp());
            self.nodes[entry.node].set_stamp(stamp);
        }
        self.live.remove(place);
        self.shelved -= 1;
        entry.node
    }

    /// Frees a live block that has no mark, less than 4 GiB, and this size if one is given.
    #[inline(always)]
    pub fn free(&mut self, address: usize, bytes: Option<usize>, stamp: u64) -> Option<Freed> {
        let (place, entry) = self.live.find(address)?;
        let plain = !entry.has(flag::KEPT | flag::TIED | flag::LENT | flag::HUGE);
        if !plain || bytes.is_some_and(|bytes| bytes != entry.bytes as usize) {
            return None;
        }
        let footprint = footprint(entry.bytes as usize);
        let length = if entry.has(flag::ROUNDED) { class_size(footprint) } else { footprint };
        if self.recent.keep(address, length, stamp) {
            entry.key = address | flag::KEPT;
        } else {
            let node = entry.node;
            self.free_unkept(place, node, length, stamp);
        }
        Some(Freed { footprint, length })
    }

    #[inline(never)]
    fn free_unkept(&mut self, place: usize, node: NodeId, length: usize, stamp: u64) {
        self.live.remove(place);
        self.claim_stack(length);
        self.release(node, stamp);
    }

    #[inline(always)]
    fn claim_stack(&mut self, length: usize) {
        if let Some(displaced) = self.recent.claim(length) {
            self.empty_stack(displaced);
        }
    }

    /// Frees a shelved block, keeping it whole if there is room.
    #[inline(always)]
    pub fn release_shelved(&mut self, block: Shelved) {
        if self.recent.keep(block.address, block.length, 0) {
            self.shelved -= 1;
        } else {
            let node = self.unshelve(block);
            self.claim_stack(block.length);
            self.release(node, 0);
        }
    }

    fn empty_stack(&mut self, size: usize) {
        while let Some(address) = self.recent.take(size, |_| true) {
            let (place, &mut Entry { node, .. }) = self.live.find(address).expect("it is kept");
            self.live.remove(place);
            self.release(node, self.recent.stamp());
        }
    }

    /// Frees the blocks that are kept whole.
    pub fn flush(&mut self) {
        if self.recent.len() > 0 {
            self.recent.sizes().into_iter().for_each(|size| self.empty_stack(size));
        }
        self.tune();
    }

    pub(super) fn tune(&mut self) {
        self.recent.tune(self.spanned(Zone::Small), self.live.len());
    }

    /// Whether there are so many blocks that [`Self::flush`] costs more than the memory is worth.
    pub fn is_crowded(&self) -> bool {
        self.recent.is_crowded()
    }

    #[inline(always)]
    fn describe(&self, entry: &Entry) -> Option<Live> {
        let (node, mut bytes) = (&self.nodes[entry.node], entry.bytes as usize);
        if entry.has(flag::HUGE) {
            bytes = node.size - (node.size as u32).wrapping_sub(entry.bytes) as usize;
        }
        let name = entry.has(flag::NAMED).then(|| node.name());
        let live = Live { address: entry.address(), node: entry.node, bytes, name, key: entry.key };
        (!entry.has(flag::KEPT)).then_some(live)
    }

    #[inline(always)]
    pub fn live(&self, address: usize) -> Option<Live> {
        self.describe(self.live.get(address)?)
    }

    pub fn live_blocks(&self) -> impl Iterator<Item = Live> {
        self.live.iter().filter_map(|entry| self.describe(entry))
    }

    pub fn live_count(&self) -> usize {
        self.live.len() - self.recent.len() - self.shelved
    }

    /// The live block whose requested bytes include an address.
    pub fn containing(&self, inside: usize) -> Option<Live> {
        let (start, span) = self.span_at(inside)?;
        let unit = inside / UNIT * UNIT;
        // A small zone can have very many blocks, but one that is small starts close by.
        let reach = if span.zone == Zone::Small { (unit - start).min(MIB) } else { 0 };
        let near = (0..=reach).step_by(UNIT).find_map(|back| self.live.get(unit - back));
        let live = match near {
            Some(entry) => self.describe(entry),
            None => {
                let mut blocks = self.blocks_of(span).map(|node| self.range(node).start);
                self.live(blocks.find(|&start| start <= inside)?)
            }
        };
        live.filter(|live| inside < live.address + live.bytes)
    }

    pub fn mark(&mut self, live: &Live, mark: Mark) {
        self.set_flags(live.address, mark as usize);
    }

    /// Gives a live block a name that lasts for this life.
    #[inline(always)]
    pub fn name(&mut self, address: usize, name: usize) {
        let node = self.set_flags(address, flag::NAMED);
        self.nodes[node].set_name(name);
    }

    #[inline(always)]
    fn set_flags(&mut self, address: usize, flags: usize) -> NodeId {
        let (_, entry) = self.live.find(address).expect("the block is live");
        entry.key |= flags;
        entry.node
    }

    /// The highest stamp with which any part of a live block was freed in its earlier lives.
    #[inline(always)]
    pub fn earlier_stamp(&self, live: &Live) -> u64 {
        let kept = if live.key & flag::REUSED != 0 { self.recent.stamp() } else { 0 };
        self.stamp(live.node).max(kept)
    }

    /// A live block, and where the table has it until the heap next changes.
    #[inline(always)]
    pub fn find(&mut self, address: usize) -> Option<(Place, Live)> {
        let (place, &mut entry) = self.live.find(address)?;
        Some((Place(place), self.describe(&entry)?))
    }

    /// Makes the live block that has just been found held.
    #[inline(always)]
    pub fn retire(&mut self, place: Place, live: &Live) {
        let stamp = self.earlier_stamp(live);
        self.nodes[live.node].set_stamp(stamp);
        self.live.remove(place.0);
    }

    /// Makes a held block live, as a block of another heap was.
    pub(super) fn relive(&mut self, node: NodeId, live: &Live, name: usize) {
        self.make_live(node, live.bytes, live.name.or(Some(name)));
        self.set_flags(live.address, live.key & (flag::TIED | flag::LENT));
    }
}
