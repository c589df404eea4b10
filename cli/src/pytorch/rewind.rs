//! Works back from a snapshot's end to what the device held when its history began.

use std::collections::BTreeMap;
use std::ops::Range;

use rustc_hash::FxHashMap;

use super::snapshot::{Action, Entry, Recorded};
use crate::profile::StackId;

/// What PyTorch has from the driver.
#[derive(Default)]
pub struct Reserved {
    pub bytes: u64,
    /// The part that is in private pools.
    pub private: u64,
}

impl Reserved {
    pub fn add(&mut self, bytes: u64, private: bool) {
        self.bytes = self.bytes.saturating_add(bytes);
        self.private = self.private.saturating_add(if private { bytes } else { 0 });
    }

    pub fn remove(&mut self, bytes: u64, private: bool) {
        self.bytes = self.bytes.saturating_sub(bytes);
        self.private = self.private.saturating_sub(if private { bytes } else { 0 });
    }
}

/// Ranges that do not overlap, as each one's start and end.
#[derive(Default)]
struct Ranges(BTreeMap<u64, u64>);

impl Ranges {
    fn contains(&self, address: u64) -> bool {
        self.0.range(..=address).next_back().is_some_and(|(_, &end)| address < end)
    }

    fn remove(&mut self, gone: Range<u64>) {
        while let Some((&start, &end)) = self.0.range(..gone.end).next_back()
            && end > gone.start
            && !gone.is_empty()
        {
            self.0.remove(&start);
            let rest = [(start, gone.start), (gone.end, end)];
            self.0.extend(rest.into_iter().filter(|(start, end)| start < end));
        }
    }
}

/// The blocks that were live, by address, and what was reserved.
///
/// Also completes the history's entries with what only the segments tell: their pools, and stacks.
pub fn rewind(device: &mut Recorded) -> (Vec<Entry>, Reserved) {
    let mut reserved = Reserved::default();
    let mut private = Ranges::default();
    for segment in &device.segments {
        reserved.add(segment.range.end - segment.range.start, segment.private);
        if segment.private {
            private.0.insert(segment.range.start, segment.range.end);
        }
    }
    // `skip_actions` can leave a history with only the first half of each free.
    let completes = device.history.iter().any(|entry| entry.action == Action::Free);

    let mut live: FxHashMap<u64, Entry> = device.blocks.iter().map(|b| (b.address, *b)).collect();
    for entry in device.history.iter_mut().rev() {
        entry.private |= private.contains(entry.address);
        if entry.action == Action::FreeRequested && !completes && !live.contains_key(&entry.address)
        {
            entry.action = Action::Free;
        }
        match entry.action {
            Action::Allocate => {
                if let Some(block) = live.remove(&entry.address)
                    && entry.stack == StackId::default()
                {
                    entry.stack = block.stack;
                }
            }
            Action::Free => drop(live.insert(entry.address, *entry)),
            Action::Reserve => {
                reserved.remove(entry.bytes, entry.private);
                private.remove(entry.address..entry.address + entry.bytes);
            }
            Action::Release => reserved.add(entry.bytes, entry.private),
            Action::FreeRequested | Action::OutOfMemory { .. } | Action::Other => {}
        }
    }
    let mut blocks = Vec::from_iter(live.into_values());
    blocks.sort_unstable_by_key(|block| block.address);
    (blocks, reserved)
}
