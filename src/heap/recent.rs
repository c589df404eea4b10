//! Freed small blocks kept whole, by size.
//!
//! Reusing one touches no node and no bin, which in a large heap saves most of the cache misses.
//! A heap with very many blocks also rounds sizes up to classes, so that a few kept blocks serve
//! most requests.

use super::UNIT;
use crate::size::{KIB, MIB};

/// Each size up to this has a stack of its own.
const OWN_SIZES: usize = 32 * KIB;
/// Such a stack keeps this many bytes, or this share of the small zone if that is more.
const LEAST_BYTES: usize = 32 * KIB;
const SHARE_OF_ZONE: usize = 4096;
const MOST_BLOCKS: usize = 32;
/// A larger size gets the stack of its class once it has been freed twice running there. Sizes that
/// a program repeats are kept, and random ones are not.
const MOST_REPEATED_BLOCKS: usize = 4;

/// With this many blocks a heap is crowded: its nodes no longer fit the processor's caches.
const CROWD: usize = 8192;
const CROWDED_SHARE_OF_ZONE: usize = 384;
const CROWDED_MOST_BLOCKS: usize = 64;

/// Each power of two has 16 classes, so rounding adds 2% on average.
const CLASS_BITS: u32 = 4;
const STACKS: usize = 256;

#[inline(always)]
const fn class_shift(size: usize) -> u32 {
    ((size - 1) | UNIT << CLASS_BITS).ilog2() - CLASS_BITS
}

/// The largest size of a size's class.
#[inline(always)]
pub const fn class_size(size: usize) -> usize {
    ((size - 1) | ((1 << class_shift(size)) - 1)) + 1
}

/// The stack of each small size in units. Sizes are random, so a branch would often be mispredicted.
static STACK_OF: [u8; MIB / UNIT + 1] = {
    let (mut stacks, mut units) = ([0; MIB / UNIT + 1], 1);
    while units < stacks.len() {
        let is_last = units * UNIT <= OWN_SIZES || class_size(units * UNIT) == units * UNIT;
        if units + 1 < stacks.len() {
            stacks[units + 1] = stacks[units] + is_last as u8;
        }
        units += 1;
    }
    stacks
};

#[inline(always)]
fn stack_of(size: usize) -> usize {
    STACK_OF[(size / UNIT).min(MIB / UNIT)].into()
}

#[derive(Clone, Copy, Default)]
struct Stack {
    top: u32,
    size: u32,
    count: u32,
    /// The most blocks that it takes.
    depth: u32,
}

/// One kept block, or a spare.
#[derive(Clone, Copy)]
struct Link {
    address: usize,
    next: u32,
}

#[repr(C)]
pub struct Recent {
    count: usize,
    /// The highest stamp with which any block has been kept.
    stamp: u64,
    crowded: bool,
    /// The first spare link; past the last if there is none.
    spare: u32,
    links: Vec<Link>,
    zone_bytes: usize,
    stacks: [Stack; STACKS],
}

impl Default for Recent {
    fn default() -> Self {
        let (links, stacks) = (Vec::new(), [Stack::default(); STACKS]);
        Self { count: 0, stamp: 0, crowded: false, spare: 0, links, zone_bytes: 0, stacks }
    }
}

impl Recent {
    pub fn len(&self) -> usize {
        self.count
    }

    pub fn stamp(&self) -> u64 {
        self.stamp
    }

    pub fn is_crowded(&self) -> bool {
        self.crowded
    }

    /// Fits the stacks to the heap's present size.
    pub fn tune(&mut self, zone_bytes: usize, blocks: usize) {
        let fit = (zone_bytes.checked_ilog2(), blocks >= CROWD);
        if (self.zone_bytes.checked_ilog2(), self.crowded) == fit {
            return;
        }
        (self.zone_bytes, self.crowded) = (zone_bytes, fit.1);
        let (share, most) = match self.crowded {
            true => (CROWDED_SHARE_OF_ZONE, CROWDED_MOST_BLOCKS),
            false => (SHARE_OF_ZONE, MOST_BLOCKS),
        };
        let next =
            |&size: &usize| Some(if size < OWN_SIZES { size + UNIT } else { class_size(size + 1) });
        for size in std::iter::successors(Some(UNIT), next).take_while(|&size| size <= MIB) {
            let least = if size > OWN_SIZES { MOST_REPEATED_BLOCKS } else { 0 };
            let depth = (LEAST_BYTES.max(zone_bytes / share) / size).clamp(least, most);
            self.stacks[stack_of(size)].depth = depth as u32;
        }
    }

    /// The length that a block of this footprint should have.
    #[inline(always)]
    pub fn round(&self, size: usize) -> usize {
        if self.crowded && size <= MIB { class_size(size) } else { size }
    }

    /// False if there is no room, or the stack is another size's: see [`Self::claim`].
    #[inline(always)]
    pub fn keep(&mut self, address: usize, size: usize, stamp: u64) -> bool {
        let stack = &mut self.stacks[stack_of(size)];
        if (stack.size as usize != size) | (stack.count >= stack.depth) {
            return false;
        }
        let Some(link) = self.links.get_mut(self.spare as usize) else { return false };
        let spare = std::mem::replace(link, Link { address, next: stack.top }).next;
        stack.top = std::mem::replace(&mut self.spare, spare);
        stack.count += 1;
        self.count += 1;
        self.stamp = self.stamp.max(stamp);
        true
    }

    /// Prepares to keep the next block of a size that [`Self::keep`] refused. If that would displace
    /// kept blocks, it gives their size instead.
    #[inline(always)]
    pub fn claim(&mut self, size: usize) -> Option<usize> {
        let index = stack_of(size);
        let stack = self.stacks[index];
        if stack.size as usize == size {
            if self.spare as usize == self.links.len() {
                self.add_links();
            }
            return None;
        }
        if size > MIB || (size > OWN_SIZES && self.round(size) != size) {
            return None;
        }
        if stack.count == 0 {
            self.stacks[index] = Stack { size: size as u32, ..stack };
        }
        (stack.count > 0).then_some(stack.size as usize)
    }

    #[cold]
    fn add_links(&mut self) {
        let next = self.spare + 1..self.spare + 33;
        self.links.extend(next.map(|next| Link { address: 0, next }));
    }

    /// The last block kept of this size, if `suits` its address.
    #[inline(always)]
    pub fn take(&mut self, size: usize, suits: impl FnOnce(usize) -> bool) -> Option<usize> {
        let stack = &mut self.stacks[stack_of(size)];
        if (stack.size as usize != size) | (stack.count == 0) {
            return None;
        }
        let link = Some(&mut self.links[stack.top as usize]).filter(|link| suits(link.address))?;
        let next = std::mem::replace(&mut link.next, self.spare);
        self.spare = std::mem::replace(&mut stack.top, next);
        stack.count -= 1;
        self.count -= 1;
        Some(link.address)
    }

    /// The sizes of which blocks are kept.
    pub fn sizes(&self) -> Vec<usize> {
        let in_use = self.stacks.iter().filter(|stack| stack.count > 0);
        in_use.map(|stack| stack.size as usize).collect()
    }
}
