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

    /// What an event's `line` counts, for messages.
    fn unit(&self) -> &'static str {
        "line"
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

/// Events that are written once and then read, in a temporary file if there are many.
pub struct Recording {
    file: SpooledTempFile,
    unwritten: Vec<Event>,
    events: usize,
    unread: usize,
    unit: &'static str,
}

impl Recording {
    pub fn new(unit: &'static str) -> Self {
        let file = SpooledTempFile::new(MOST_BYTES_IN_MEMORY);
        Self { file, unwritten: Vec::new(), events: 0, unread: 0, unit }
    }

    pub fn of(log: &mut Log, progress: &mut Progress) -> Result<Self> {
        let mut recording = Self::new(log.unit());
        while let Some(event) = log.next_event()? {
            recording.push(event)?;
            progress.update_rarely(format_args!("reading line {}", event.line));
        }
        Ok(recording)
    }

    pub fn push(&mut self, event: Event) -> Result<()> {
        self.unwritten.push(event);
        self.events += 1;
        if self.unwritten.len() < BATCH { Ok(()) } else { self.flush() }
    }

    fn flush(&mut self) -> Result<()> {
        let written = self.file.write_all(cast_slice(&self.unwritten));
        self.unwritten.clear();
        written.context("cannot write a temporary file; set TMPDIR to a folder with room")
    }

    pub fn for_each(&mut self, mut visit: impl FnMut(&Event) -> Result<()>) -> Result<()> {
        self.restart()?;
        let mut batch = Vec::new();
        while self.unread > 0 {
            self.next_batch(&mut batch)?;
            batch.iter().try_for_each(&mut visit)?;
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
        self.flush()?;
        self.unread = self.events;
        Ok(self.file.rewind()?)
    }

    fn unit(&self) -> &'static str {
        self.unit
    }
}
