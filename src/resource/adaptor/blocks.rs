//! Notes on live blocks, by address, that many threads can keep at once.

use crate::error::Result;
use crate::sync::Mutex;
use rustc_hash::{FxBuildHasher, FxHashMap};
use std::hash::BuildHasher;

const SHARDS: usize = 32;

#[repr(align(64))]
struct Shard<T>(Mutex<FxHashMap<usize, T>>);

pub struct Blocks<T>([Shard<T>; SHARDS]);

impl<T> Blocks<T> {
    pub fn new() -> Self {
        Self(std::array::from_fn(|_| Shard(Mutex::default())))
    }

    fn shard(&self, address: usize) -> &Mutex<FxHashMap<usize, T>> {
        // The map within picks its bucket by the hash's lowest bits.
        &self.0[(FxBuildHasher.hash_one(address) >> 20) as usize % SHARDS].0
    }

    pub fn insert(&self, address: usize, note: T) -> Option<T> {
        self.shard(address).lock().insert(address, note)
    }

    pub fn get<V>(&self, address: usize, read: impl FnOnce(&T) -> V) -> Option<V> {
        self.shard(address).lock().get(&address).map(read)
    }

    /// Runs a block's free on its note, which stays only if the free is refused. The note is taken
    /// out first, because another thread may be given the address before the free returns.
    pub fn release(
        &self,
        address: usize,
        free: impl FnOnce(Option<&T>) -> Result<()>,
    ) -> Result<()> {
        let note = self.shard(address).lock().remove(&address);
        let freed = free(note.as_ref());
        if let (Err(_), Some(note)) = (&freed, note) {
            self.insert(address, note);
        }
        freed
    }

    /// `visit` runs under a lock.
    pub fn for_each(&self, mut visit: impl FnMut(&T)) {
        for shard in &self.0 {
            shard.0.lock().values().for_each(&mut visit);
        }
    }
}
