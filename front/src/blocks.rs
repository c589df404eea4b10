//! The blocks that the program has from Weir.

use crate::interface::Shape;
use crate::process::lock;
use std::collections::BTreeMap;
use std::sync::{Mutex, MutexGuard};

pub const MAX_DEVICES: usize = 64;
const MIB: usize = 1 << 20;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    /// From `cuMemAlloc` or `cuMemAllocPitch`.
    Device,
    /// From a device's default pool.
    Ordered,
    Pinned,
    /// Another process's, opened by its IPC handle.
    Imported,
}

impl Kind {
    /// The driver's alignments, as measured.
    pub fn shape(self, bytes: usize) -> Shape {
        Shape { bytes, alignment: if bytes > MIB && self != Self::Ordered { 2 * MIB } else { 512 } }
    }
}

#[derive(Clone, Copy)]
pub struct Block {
    pub address: usize,
    pub bytes: usize,
    pub kind: Kind,
    pub device: usize,
    /// Counts the process's blocks from 1.
    pub number: u64,
    pub sync_memops: bool,
}

#[derive(Clone, Copy)]
pub struct Level {
    pub now: usize,
    pub peak: usize,
}

impl Level {
    const ZERO: Self = Self { now: 0, peak: 0 };

    fn raise(&mut self, bytes: usize) {
        self.now += bytes;
        self.peak = self.peak.max(self.now);
    }
}

/// One device's stream-ordered blocks, as its default pool reports them.
#[derive(Clone, Copy)]
pub struct Ordered {
    pub used: Level,
    /// The most that has been used since the last trim, which the driver's pool would still have.
    pub reserved: Level,
}

pub struct Blocks {
    live: BTreeMap<usize, Block>,
    /// By [`Kind`].
    pub served: [u64; 4],
    pub on_devices: Level,
    pub pinned: Level,
    pub ordered: [Ordered; MAX_DEVICES],
}

#[inline]
pub fn blocks() -> MutexGuard<'static, Blocks> {
    static BLOCKS: Mutex<Blocks> = Mutex::new(Blocks {
        live: BTreeMap::new(),
        served: [0; 4],
        on_devices: Level::ZERO,
        pinned: Level::ZERO,
        ordered: [Ordered { used: Level::ZERO, reserved: Level::ZERO }; MAX_DEVICES],
    });
    lock(&BLOCKS)
}

impl Blocks {
    pub fn add(&mut self, address: usize, bytes: usize, kind: Kind, device: usize) {
        self.served[kind as usize] += 1;
        let number = self.served.iter().sum();
        self.live
            .insert(address, Block { address, bytes, kind, device, number, sync_memops: false });
        self.level(kind).into_iter().for_each(|level| level.raise(bytes));
        if kind == Kind::Ordered {
            let Ordered { used, reserved } = &mut self.ordered[device];
            used.raise(bytes);
            reserved.raise(used.now.saturating_sub(reserved.now));
        }
    }

    /// Says whether the block was still live: two threads may free it at once.
    pub fn remove(&mut self, block: &Block) -> bool {
        let std::collections::btree_map::Entry::Occupied(entry) = self.live.entry(block.address)
        else {
            return false;
        };
        if entry.get().number != block.number {
            return false;
        }
        entry.remove();
        self.level(block.kind).into_iter().for_each(|level| level.now -= block.bytes);
        if block.kind == Kind::Ordered {
            self.ordered[block.device].used.now -= block.bytes;
        }
        true
    }

    fn level(&mut self, kind: Kind) -> Option<&mut Level> {
        match kind {
            Kind::Device | Kind::Ordered => Some(&mut self.on_devices),
            Kind::Pinned => Some(&mut self.pinned),
            Kind::Imported => None,
        }
    }

    pub fn containing(&mut self, address: usize) -> Option<&mut Block> {
        let (_, block) = self.live.range_mut(..=address).next_back()?;
        (address - block.address < block.bytes).then_some(block)
    }

    pub fn all(&self) -> impl Iterator<Item = Block> {
        self.live.values().copied()
    }
}

#[inline]
pub fn block_with(address: usize) -> Option<Block> {
    blocks().containing(address).copied()
}
