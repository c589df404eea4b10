//! Reads RMM's CSV log as a stream of events, in memory proportional to the blocks that are live.

mod clock;
mod lines;
mod row;
mod table;
#[cfg(test)]
mod tests;

use std::collections::hash_map::Entry;

use anyhow::{Context, Result, bail, ensure};
use bytemuck::{Pod, Zeroable};
use indexmap::IndexSet;
use rustc_hash::{FxBuildHasher, FxHashMap};

use crate::input::Text;
use clock::Clock;
use lines::Lines;
use row::{Action, Row, StreamName};
use table::Table;

/// Live bytes count each size rounded up to this, as the pool's statistics do.
pub const ALIGNMENT: u64 = 256;
/// Each takes host memory, and a small compressed file can name any number.
pub const MOST_LIVE_BLOCKS: usize = 5_000_000;
pub const MOST_STREAMS: u32 = 2_000_000;

/// An allocation or a free, with addresses and stream handles replaced by small numbers.
#[derive(Clone, Copy, Debug, PartialEq, Pod, Zeroable)]
#[repr(C)]
pub struct Event {
    /// The line of a log, or the entry of a PyTorch history.
    pub line: u64,
    /// Since the first of them.
    pub nanoseconds: u64,
    /// The size to allocate, or 0 to free the slot's block.
    pub bytes: u64,
    /// Names the block while it is live, and is then used again.
    pub slot: u32,
    /// Streams are numbered as they first appear.
    pub stream: u32,
}

pub enum Record {
    Event(Event),
    Failure { line: u64, nanoseconds: u64, bytes: u64 },
}

/// What has been read so far.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Totals {
    pub allocations: u64,
    pub frees: u64,
    pub streams: u32,
    pub live_bytes: u64,
    pub peak_live_bytes: u64,
    /// Rows that record an allocation which failed.
    pub failed_allocations: u64,
    /// Frees of blocks that were not live, such as those older than the log.
    pub unmatched_frees: u64,
    pub first_unmatched_line: Option<u64>,
    /// The last line, if it was incomplete and so left out.
    pub cut_off_line: Option<u64>,
}

impl Totals {
    pub fn events(&self) -> u64 {
        self.allocations + self.frees
    }

    /// What the log held that gave no event.
    pub fn notes(&self) -> Vec<String> {
        let failed = (self.failed_allocations > 0).then(|| {
            format!(
                "skipped allocations that failed in the logged run: {}",
                self.failed_allocations
            )
        });
        let unmatched = self.first_unmatched_line.map(|line| {
            format!(
                "skipped frees of blocks that were not live: {}, the first on line {line}. \
                 Blocks older than the log are not in these figures",
                self.unmatched_frees
            )
        });
        let cut_off =
            self.cut_off_line.map(|line| format!("skipped line {line}, which is cut off"));
        [failed, unmatched, cut_off].into_iter().flatten().collect()
    }
}

struct Block {
    slot: u32,
    size: u64,
    line: u64,
}

pub struct Log {
    table: Table,
    live: FxHashMap<u64, Block>,
    spare_slots: Vec<u32>,
    streams: IndexSet<StreamName, FxBuildHasher>,
    clock: Clock,
    pub totals: Totals,
}

impl Log {
    pub fn new(input: Text) -> Result<Self> {
        Ok(Self {
            table: Table::new(Lines::new(input))?,
            live: FxHashMap::default(),
            spare_slots: Vec::new(),
            streams: IndexSet::default(),
            clock: Clock::default(),
            totals: Totals::default(),
        })
    }

    pub fn next_event(&mut self) -> Result<Option<Event>> {
        loop {
            match self.next_record()? {
                Some(Record::Event(event)) => return Ok(Some(event)),
                Some(Record::Failure { .. }) => {}
                None => return Ok(None),
            }
        }
    }

    pub fn next_record(&mut self) -> Result<Option<Record>> {
        while self.table.advance()? {
            let line = self.table.line;
            let record = match Row::parse(&self.table) {
                Err(_) if Row::is_cut_off(&self.table) => {
                    self.totals.cut_off_line = Some(line);
                    break;
                }
                row => row.and_then(|row| self.apply(&row, line)),
            };
            if let Some(record) = record.with_context(|| format!("line {line}"))? {
                return Ok(Some(record));
            }
        }
        Ok(None)
    }

    /// Whether every row so far has had a time that could be read.
    pub fn is_timed(&self) -> bool {
        self.clock.is_sound()
    }

    pub fn stream_name(&self, stream: u32) -> String {
        match self.streams[stream as usize] {
            StreamName::Legacy => "default".to_owned(),
            StreamName::PerThread(thread) => format!("thread {thread}'s default"),
            StreamName::Handle(handle) => format!("{handle:#x}"),
        }
    }

    fn apply(&mut self, row: &Row, line: u64) -> Result<Option<Record>> {
        let Table { cells, columns, .. } = &self.table;
        let nanoseconds = self.clock.read(columns.time.map_or("", |column| cells.get(column)));
        let (slot, bytes) = match row.action {
            Action::Allocate if row.size == 0 => return Ok(None),
            Action::Allocate if row.pointer != 0 => (self.allocate(row, line)?, row.size),
            Action::Allocate | Action::Failure => {
                self.totals.failed_allocations += 1;
                return Ok(Some(Record::Failure { line, nanoseconds, bytes: row.size }));
            }
            Action::Free => match self.free(row, line)? {
                Some(slot) => (slot, 0),
                None => return Ok(None),
            },
        };
        let (stream, is_new) = self.streams.insert_full(row.stream);
        self.totals.streams += u32::from(is_new);
        ensure!(
            self.totals.streams <= MOST_STREAMS,
            "the log has more than {MOST_STREAMS} streams"
        );
        let stream = stream as u32;
        Ok(Some(Record::Event(Event { line, nanoseconds, bytes, slot, stream })))
    }

    fn allocate(&mut self, row: &Row, line: u64) -> Result<u32> {
        let totals = &mut self.totals;
        let Some(live_bytes) = (row.size.checked_next_multiple_of(ALIGNMENT))
            .and_then(|rounded| totals.live_bytes.checked_add(rounded))
        else {
            bail!("{} bytes more would overflow a 64-bit address space", row.size);
        };
        ensure!(self.live.len() < MOST_LIVE_BLOCKS, "more than {MOST_LIVE_BLOCKS} blocks are live");
        let unused_slot = self.live.len() as u32;
        let entry = match self.live.entry(row.pointer) {
            Entry::Vacant(entry) => entry,
            Entry::Occupied(entry) => bail!(
                "{:#x} is allocated again, but has been live since line {}",
                row.pointer,
                entry.get().line
            ),
        };
        let slot = self.spare_slots.pop().unwrap_or(unused_slot);
        entry.insert(Block { slot, size: row.size, line });
        totals.allocations += 1;
        totals.live_bytes = live_bytes;
        totals.peak_live_bytes = totals.peak_live_bytes.max(live_bytes);
        Ok(slot)
    }

    fn free(&mut self, row: &Row, line: u64) -> Result<Option<u32>> {
        let totals = &mut self.totals;
        let Some(block) = self.live.remove(&row.pointer) else {
            if row.pointer != 0 && row.size != 0 {
                totals.unmatched_frees += 1;
                totals.first_unmatched_line.get_or_insert(line);
            }
            return Ok(None);
        };
        let rounded = block.size.next_multiple_of(ALIGNMENT);
        if row.size.checked_next_multiple_of(ALIGNMENT) != Some(rounded) {
            bail!(
                "{:#x} is freed as {} bytes, but line {} allocated {}",
                row.pointer,
                row.size,
                block.line,
                block.size
            );
        }
        totals.frees += 1;
        totals.live_bytes -= rounded;
        self.spare_slots.push(block.slot);
        Ok(Some(block.slot))
    }
}
