//! Where a replay's events come from: the log itself, or a recording of it that can be read again.

use std::io::{Read, Seek, Write};

use anyhow::{Context, Result};
use bytemuck::{Zeroable, cast_slice, cast_slice_mut};
use tempfile::SpooledTempFile;

use crate::log::{Event, Log};
use crate::progress::Progress;

/// Reading and replaying take turns in batches, so that only the pool's calls are timed.
const BATCH: usize = 1 << 16;
const MOST_BYTES_IN_MEMORY: usize = 8 << 20;

pub trait Source {
    /// Replaces `batch` with the next events. It is left empty at the end.
    fn next_batch(&mut self, batch: &mut Vec<Event>) -> Result<()>;

    /// Goes back to the first event. A source that cannot is only ever read once.
    fn restart(&mut self) -> Result<()> {
        Ok(())
    }
}

impl Source for Log {
    fn next_batch(&mut self, batch: &mut Vec<Event>) -> Result<()> {
        batch.clear();
        while batch.len() < BATCH
            && let Some(event) = self.next_event()?
        {
            batch.push(event);
        }
        Ok(())
    }
}

/// A log's events, in a temporary file if there are many.
pub struct Recording {
    file: SpooledTempFile,
    events: usize,
    unread: usize,
}

impl Recording {
    pub fn of(log: &mut Log, progress: &mut Progress) -> Result<Self> {
        let mut file = SpooledTempFile::new(MOST_BYTES_IN_MEMORY);
        let mut batch = Vec::new();
        let mut events = 0;
        loop {
            log.next_batch(&mut batch)?;
            let Some(last) = batch.last() else {
                return Ok(Self { file, events, unread: 0 });
            };
            file.write_all(cast_slice(&batch))
                .context("cannot write a temporary file; set TMPDIR to a folder with room")?;
            events += batch.len();
            progress.update(format_args!("reading line {}", last.line));
        }
    }

    /// Visits every event with its number, counted from 1.
    pub fn for_each(&mut self, mut visit: impl FnMut(u64, &Event) -> Result<()>) -> Result<()> {
        self.restart()?;
        let mut batch = Vec::new();
        let mut numbers = 1..;
        while self.unread > 0 {
            self.next_batch(&mut batch)?;
            batch.iter().zip(&mut numbers).try_for_each(|(event, number)| visit(number, event))?;
        }
        Ok(())
    }
}

impl Source for Recording {
    fn next_batch(&mut self, batch: &mut Vec<Event>) -> Result<()> {
        batch.resize(self.unread.min(BATCH), Event::zeroed());
        self.unread -= batch.len();
        Ok(self.file.read_exact(cast_slice_mut(batch))?)
    }

    fn restart(&mut self) -> Result<()> {
        self.unread = self.events;
        Ok(self.file.rewind()?)
    }
}
