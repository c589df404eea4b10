//! Turns one device's history into a part of a report, and into events for a pool.

use anyhow::{Context, Result, ensure};
use indexmap::IndexMap;
use rustc_hash::{FxBuildHasher, FxHashMap};

use super::rewind::rewind;
use super::snapshot::{Action, Entry, Recorded};
use crate::log::{Event, MOST_LIVE_BLOCKS, MOST_STREAMS, Totals};
use crate::profile::{Block, Failure, Origin, Part, Stream, When};
use crate::replay::Recording;
use crate::units::{count, counted, size};

pub struct Device {
    pub number: u64,
    pub part: Part,
    /// What Weir would be asked for. In it, a private pool's segments stand for the pool's blocks.
    pub recording: Recording,
    pub totals: Totals,
    pub older_blocks: u64,
}

struct Builder {
    device: Device,
    now: When,
    /// By handle, in the order of the recording's numbers.
    streams: IndexMap<u64, Stream, FxBuildHasher>,
    /// The live blocks by address, with their slots unless they are private.
    live: FxHashMap<u64, Option<u32>>,
    spare_slots: Vec<u32>,
    /// The slots that stand for private pools, each with the bytes of those up to it.
    private: Vec<(u32, u64)>,
}

impl Device {
    pub fn new(number: u64, mut recorded: Recorded) -> Result<Self> {
        let (older, mut reserved) = rewind(&mut recorded);
        let mut part = Part::new(format!("Device {number}"));
        part.origin = Origin::PyTorch;
        let (recording, totals) = (Recording::new("entry"), Totals::default());
        let device = Self { number, part, recording, totals, older_blocks: older.len() as u64 };
        let (now, streams, live, spare_slots, private) = Default::default();
        let mut builder = Builder { device, now, streams, live, spare_slots, private };

        builder.device.part.hold(reserved.bytes, now);
        builder.set_private(reserved.private)?;
        older.iter().try_for_each(|block| builder.allocate(block, None))?;
        let older_bytes = builder.device.part.live().latest();
        let mut most_private = reserved.private;

        let start = recorded.history.iter().find_map(|entry| entry.microseconds).unwrap_or(0);
        for (position, entry) in (1..).zip(&recorded.history) {
            let nanoseconds =
                entry.microseconds.unwrap_or(0).saturating_sub(start).saturating_mul(1000);
            builder.now = builder.device.part.advance(When { nanoseconds, position });
            match entry.action {
                Action::Reserve => reserved.add(entry.bytes, entry.private),
                Action::Release => reserved.remove(entry.bytes, entry.private),
                _ => {}
            }
            builder.device.part.hold(reserved.bytes, builder.now);
            most_private = most_private.max(reserved.private);
            let applied = builder.set_private(reserved.private).and_then(|()| builder.apply(entry));
            applied.with_context(|| format!("entry {position}"))?;
        }
        builder.end_with(&recorded.blocks)?;

        let mut device = builder.device;
        // With `enabled="state"` PyTorch keeps the last entry alone.
        let has_history = recorded.history.len() > 1;
        device.add_notes(has_history, older_bytes, most_private);
        device.totals.live_bytes = device.part.live().latest();
        device.totals.peak_live_bytes = device.part.live().peak;
        Ok(device)
    }

    pub fn peak_reserved_bytes(&self) -> u64 {
        self.part.held().map_or(0, |held| held.peak)
    }

    fn add_notes(&mut self, has_history: bool, older_bytes: u64, most_private: u64) {
        let lacks_segments = self.peak_reserved_bytes() < self.part.live().peak;
        let notes = &mut self.part.notes;
        if lacks_segments {
            notes.push(
                "The history lacks some segments, so PyTorch reserved more than is shown.".into(),
            );
        }
        if !has_history {
            notes.push(
                "The snapshot has no history of allocations, so its figures are of one moment and \
                 not of the job's peak. Call torch.cuda.memory._record_memory_history() first."
                    .into(),
            );
        } else if self.older_blocks > 0 {
            notes.push(format!(
                "When the history began, {} was already live, in {}. Those are counted, but an \
                 earlier peak cannot be seen.",
                size(older_bytes),
                counted(self.older_blocks, "block")
            ));
        }
        if most_private > 0 {
            notes.push(format!(
                "The private pools of CUDA graphs and MemPools reserved up to {}. Weir's figures \
                 count all of that as in use.",
                size(most_private)
            ));
        }
        if self.totals.unmatched_frees > 0 {
            notes.push(format!(
                "The history lacks the allocations of some frees, which are skipped: {}.",
                count(self.totals.unmatched_frees)
            ));
        }
    }
}

impl Builder {
    fn apply(&mut self, entry: &Entry) -> Result<()> {
        match entry.action {
            Action::Allocate => self.allocate(entry, Some(self.now))?,
            Action::Free if !self.free(entry.address, entry.stream)? => {
                self.device.totals.unmatched_frees += 1;
            }
            Action::OutOfMemory { free_on_card } => self.fail(entry, free_on_card),
            _ => {}
        }
        Ok(())
    }

    /// The segments are the last word, where the history was stopped or left actions out.
    fn end_with(&mut self, blocks: &[Entry]) -> Result<()> {
        let mut gone = self.live.clone();
        let missing = Vec::from_iter(blocks.iter().filter(|b| gone.remove(&b.address).is_none()));
        let mut gone = Vec::from_iter(gone.into_keys());
        gone.sort_unstable();
        gone.into_iter().try_for_each(|address| self.free(address, 0).map(drop))?;
        missing.into_iter().try_for_each(|block| self.allocate(block, Some(self.now)))
    }

    fn allocate(&mut self, entry: &Entry, allocated: Option<When>) -> Result<()> {
        self.free(entry.address, entry.stream)?;
        if entry.bytes == 0 {
            return Ok(());
        }
        ensure!(self.live.len() < MOST_LIVE_BLOCKS, "more than {MOST_LIVE_BLOCKS} blocks are live");
        let slot =
            (!entry.private).then(|| self.take_slot(entry.bytes, entry.stream)).transpose()?;
        self.live.insert(entry.address, slot);
        let stream = self.stream(entry.stream)?.1;
        let block = Block { bytes: entry.bytes, stream, stack: entry.stack, allocated };
        self.device.part.allocate(entry.address, block);
        ensure!(
            self.device.part.live().peak < u64::MAX,
            "its blocks overflow a 64-bit address space"
        );
        Ok(())
    }

    fn free(&mut self, address: u64, stream: u64) -> Result<bool> {
        let Some(slot) = self.live.remove(&address) else { return Ok(false) };
        slot.map(|slot| self.release_slot(slot, stream)).transpose()?;
        Ok(self.device.part.free(address, self.now))
    }

    fn fail(&mut self, entry: &Entry, free_on_card: Option<u64>) {
        let now = self.device.part.moment();
        let message = free_on_card.map(|free| {
            let needed = now.live_bytes.saturating_add(entry.bytes);
            let available = now.held_bytes.unwrap_or(0).saturating_add(free);
            let verdict = match needed > available {
                true => "so no allocator could have served it",
                false => {
                    "so the memory was there, but in pieces, in private pools or beyond a set limit"
                }
            };
            format!(
                "The live blocks and the request come to {}. What PyTorch had reserved and the {} \
                 free on the card come to {}, {verdict}.",
                size(needed),
                size(free),
                size(available)
            )
        });
        let failure = Failure {
            bytes: entry.bytes,
            stack: entry.stack,
            message: message.unwrap_or_default(),
        };
        self.device.part.fail(failure, self.now);
        self.device.totals.failed_allocations += 1;
    }

    /// A graph needs its memory whenever it is launched, also that which its capture freed.
    fn set_private(&mut self, bytes: u64) -> Result<()> {
        while let Some((slot, _)) = self.private.pop_if(|(_, total)| *total > bytes) {
            self.release_slot(slot, 0)?;
        }
        let missing = bytes - self.private.last().map_or(0, |&(_, total)| total);
        if missing > 0 {
            let slot = self.take_slot(missing, 0)?;
            self.private.push((slot, bytes));
        }
        Ok(())
    }

    fn take_slot(&mut self, bytes: u64, stream: u64) -> Result<u32> {
        let totals = &mut self.device.totals;
        let slot = self.spare_slots.pop().unwrap_or((totals.allocations - totals.frees) as u32);
        totals.allocations += 1;
        self.record(slot, bytes, stream).map(|()| slot)
    }

    fn release_slot(&mut self, slot: u32, stream: u64) -> Result<()> {
        self.device.totals.frees += 1;
        self.spare_slots.push(slot);
        self.record(slot, 0, stream)
    }

    fn record(&mut self, slot: u32, bytes: u64, stream: u64) -> Result<()> {
        let (When { nanoseconds, position }, (stream, _)) = (self.now, self.stream(stream)?);
        self.device.recording.push(Event { line: position, nanoseconds, bytes, slot, stream })
    }

    /// Its number in the recording, and in the part.
    fn stream(&mut self, handle: u64) -> Result<(u32, Stream)> {
        let entry = self.streams.entry(handle);
        let number = entry.index() as u32;
        ensure!(number < MOST_STREAMS, "it has more than {MOST_STREAMS} streams");
        let stream = *entry.or_insert_with(|| match handle {
            0 => self.device.part.stream("default"),
            _ => self.device.part.stream(&format!("{handle:#x}")),
        });
        self.device.totals.streams = self.streams.len() as u32;
        Ok((number, stream))
    }
}
