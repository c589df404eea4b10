//! A table of live blocks, each with its layout and a note, that many threads can keep at once.
//!
//! Closures that are lent a note run under a spin lock, unless they are said not to: they may not
//! call the driver or a user, nor drop anything that does. The table drops no note under its locks.

use super::source::{not_live, wrong_size};
use crate::error::Result;
use crate::size::Layout;
use crate::sync::SpinLock;
use rustc_hash::{FxBuildHasher, FxHashMap};
use std::collections::BTreeSet;
use std::hash::BuildHasher;

const SHARDS: usize = 32;

struct ByStart<T> {
    blocks: FxHashMap<usize, (Layout, T)>,
    /// The same starts in order. Keeping them slows every call, so it begins with the first search
    /// for an address that is not a start.
    ordered: Option<BTreeSet<usize>>,
}

impl<T> ByStart<T> {
    const fn new() -> Self {
        Self { blocks: FxHashMap::with_hasher(FxBuildHasher), ordered: None }
    }

    fn insert(&mut self, start: usize, entry: (Layout, T)) -> Option<(Layout, T)> {
        if let Some(ordered) = &mut self.ordered {
            ordered.insert(start);
        }
        self.blocks.insert(start, entry)
    }

    fn remove(&mut self, start: usize) -> Option<(Layout, T)> {
        if let Some(ordered) = &mut self.ordered {
            ordered.remove(&start);
        }
        self.blocks.remove(&start)
    }

    fn last_before(&mut self, end: usize, ours: impl Fn(&T) -> bool) -> Option<(usize, Layout)> {
        let ordered = self.ordered.get_or_insert_with(|| self.blocks.keys().copied().collect());
        let &start = ordered.range(..end).rfind(|start| ours(&self.blocks[*start].1))?;
        Some((start, self.blocks[&start].0))
    }
}

#[repr(align(64))]
struct Shard<T>(SpinLock<ByStart<T>>);

pub struct Blocks<T>([Shard<T>; SHARDS]);

impl<T> Blocks<T> {
    pub const fn new() -> Self {
        Self([const { Shard(SpinLock::new(ByStart::new())) }; SHARDS])
    }

    fn shard(&self, address: usize) -> &SpinLock<ByStart<T>> {
        &self.0[(FxBuildHasher.hash_one(address) >> 20) as usize % SHARDS].0
    }

    /// Gives the note that this one replaces.
    pub fn insert(&self, address: usize, layout: Layout, note: T) -> Option<T> {
        let replaced = self.shard(address).lock().insert(address, (layout, note));
        replaced.map(|(_, note)| note)
    }

    /// Visits the block that starts at this address.
    pub fn with<V>(&self, address: usize, visit: impl FnOnce(Layout, &mut T) -> V) -> Option<V> {
        self.shard(address)
            .lock()
            .blocks
            .get_mut(&address)
            .map(|(layout, note)| visit(*layout, note))
    }

    /// Takes out a block that is being freed. One that is unknown, not `ours` or of another size is
    /// refused.
    pub fn take(&self, address: usize, bytes: usize, ours: impl Fn(&T) -> bool) -> Result<T> {
        let mut shard = self.shard(address).lock();
        let found = shard.blocks.get(&address).filter(|(_, note)| ours(note));
        let allocated = found.map(|(layout, _)| layout.bytes());
        if allocated == Some(bytes)
            && let Some((_, note)) = shard.remove(address)
        {
            return Ok(note);
        }
        drop(shard);
        Err(allocated.map_or_else(|| not_live(address), |size| wrong_size(address, size, bytes)))
    }

    /// Runs a block's free, with no lock held. Its entry stays only if the free is refused. That is
    /// taken out first, because another thread may be given the address before the free returns.
    pub fn release(
        &self,
        address: usize,
        free: impl FnOnce(Option<&(Layout, T)>) -> Result<()>,
    ) -> Result<()> {
        let entry = self.shard(address).lock().remove(address);
        let freed = free(entry.as_ref());
        if let (Err(_), Some((layout, note))) = (&freed, entry) {
            self.insert(address, layout, note);
        }
        freed
    }

    /// The start and the layout of the block of `ours` that contains an address. A block's start
    /// is found in one shard; any other address is looked for in all.
    pub fn containing(&self, inside: usize, ours: impl Fn(&T) -> bool) -> Result<(usize, Layout)> {
        if let Some(Some(layout)) = self.with(inside, |layout, note| ours(note).then_some(layout)) {
            return Ok((inside, layout));
        }
        let found = self.0.iter().filter_map(|shard| shard.0.lock().last_before(inside, &ours));
        let found = found.filter(|(start, layout)| inside - start < layout.bytes());
        found.max_by_key(|&(start, _)| start).ok_or_else(|| not_live(inside))
    }

    pub fn for_each(&self, mut visit: impl FnMut(&T)) {
        for shard in &self.0 {
            shard.0.lock().blocks.values().for_each(|(_, note)| visit(note));
        }
    }
}
