//! Choosing which buffers leave the device.

use super::BufferResource;
use super::descent::Pace;
use super::items::{Items, Queue, Wish};
use super::shelf::{Errand, State};
use super::uses::{Uses, is_open_elsewhere};
use crate::error::Error;
use crate::resource::pool::PausedAddresses;
use rustc_hash::FxHashSet;

/// After this many buffers have failed to move, the rest are not tried. One that another process
/// has open says nothing about the rest, and does not count.
const MOST_FAILURES: usize = 16;

/// The queues that give up buffers, after those that were asked to leave.
pub type Victims = &'static [Queue];
/// cbindgen:ignore
pub const ANY: Victims = &[Queue::Idle, Queue::Expected];
/// cbindgen:ignore
pub const UNEXPECTED: Victims = &[Queue::Idle];

/// One pass over the spillable buffers.
#[derive(Default)]
pub struct Eviction {
    pub freed: usize,
    /// The copies, which may still be running.
    pub copies: Uses,
    /// Whether it stopped at a buffer that will be ready to move later.
    pub is_deferred: bool,
    /// Whether it stopped because no buffer was left to try.
    pub is_exhausted: bool,
    pub failure: Option<Error>,
    failed: FxHashSet<u64>,
    counted_failures: usize,
    /// The size of a buffer that found no room, after which only smaller ones are worth trying.
    refused_size: Option<usize>,
}

impl Eviction {
    fn choose(&self, items: &Items, victims: Victims, paused: &PausedAddresses) -> Option<u64> {
        let is_paused =
            |id| items.get(id).block.device_address().is_some_and(|at| paused.contains(at));
        let is_untried = |id| !self.failed.contains(&id) && !is_paused(id);
        let is_spared =
            |id| items.get(id).wish == Some(Wish::Fetch) && !victims.contains(&Queue::Expected);
        match self.refused_size {
            _ if self.counted_failures >= MOST_FAILURES => None,
            Some(size) => items.smaller_than(size).find(|&id| is_untried(id) && !is_spared(id)),
            None => items
                .oldest(&[Queue::Leaving], is_untried)
                .or_else(|| items.oldest(victims, is_untried)),
        }
    }
}

impl BufferResource {
    /// Starts spilling the least recently used, while `missing`, given the bytes freed so far, says
    /// that more are needed. It is asked under the lock, so threads do not spill for the same need.
    pub(super) fn evict(
        &self,
        victims: Victims,
        pace: Pace,
        missing: impl Fn(&State, usize) -> usize,
    ) -> Eviction {
        let mut pass = Eviction::default();
        while !pass.is_deferred {
            let (paused, mut state) = (PausedAddresses::now(), self.shelf.lock());
            if missing(&state, pass.freed) == 0 {
                break;
            }
            let Some(id) = pass.choose(&state.items, victims, &paused) else {
                pass.is_exhausted = true;
                break;
            };
            if pace.defers(&state.items.get(id).block.uses) {
                pass.is_deferred = true;
                break;
            }
            state.items.change(id, |item| item.forget(Wish::Fetch));
            let errand = Errand::vacate(self, &mut state, id);
            drop(state);
            let (size, bytes) = (errand.block.size, errand.block.device_bytes());
            match self.spill_block(errand, pace) {
                Ok(Some(copy)) => {
                    pass.freed += bytes;
                    pass.copies.add(copy);
                }
                Ok(None) => pass.is_deferred = true,
                Err(error) => {
                    if matches!(error, Error::OutOfMemory(_) | Error::Io(_)) {
                        pass.refused_size = Some(size);
                    }
                    pass.failed.insert(id);
                    pass.counted_failures += usize::from(!is_open_elsewhere(&error));
                    pass.failure = Some(error);
                }
            }
        }
        pass
    }
}
