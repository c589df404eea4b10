//! Freed small blocks kept whole, by exact size.
//!
//! Reusing one touches no neighbour and no bin, which in a large heap saves most of the cache
//! misses. They are held blocks until [`Heap::flush_recent`] makes them free.

use super::node::{NodeId, Zone};
use super::{Heap, UNIT};
use crate::size::KIB;

const SIZES: usize = 1024;
const MOST_BLOCKS: usize = 32;
/// Each size keeps this many bytes, or this share of the small zone if that is more.
const LEAST_BYTES: usize = 32 * KIB;
const SHARE_OF_ZONE: usize = 4096;

#[derive(Clone, Copy, Default)]
struct Stack {
    top: NodeId,
    count: u32,
}

pub struct Recent {
    count: usize,
    stacks: [Stack; SIZES],
}

impl Default for Recent {
    fn default() -> Self {
        Self { count: 0, stacks: [Stack::default(); SIZES] }
    }
}

impl Heap {
    /// Keeps a held block for the next request of its size. False if there is no room for it.
    #[inline(always)]
    pub fn keep_recent(&mut self, node: NodeId, size: usize, stamp: u64) -> bool {
        let most_bytes = LEAST_BYTES.max(self.spanned(Zone::Small) / SHARE_OF_ZONE);
        let Some(stack) = self.recent.stacks.get_mut(size / UNIT) else { return false };
        let count = stack.count as usize + 1;
        if (count > MOST_BLOCKS) | (count * size > most_bytes) {
            return false;
        }
        let record = &mut self.nodes[node];
        record.set_stamp(stamp.max(record.stamp()));
        record.next = std::mem::replace(&mut stack.top, node);
        stack.count += 1;
        self.recent.count += 1;
        true
    }

    #[inline(always)]
    pub(super) fn take_recent(&mut self, size: usize) -> Option<NodeId> {
        let stack = self.recent.stacks.get_mut(size / UNIT).filter(|stack| stack.count > 0)?;
        let node = stack.top;
        stack.top = self.nodes[node].next;
        stack.count -= 1;
        self.recent.count -= 1;
        Some(node)
    }

    pub fn flush_recent(&mut self) {
        let mut size = 0;
        while self.recent.count > 0 {
            match self.take_recent(size) {
                Some(node) => _ = self.release(node, 0),
                None => size += UNIT,
            }
        }
    }
}
