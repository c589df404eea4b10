//! Runs events through one pool.

use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use weir::driver::OwnedStream;

use super::source::Source;
use crate::gpu::{Block, Gpu, Pool, PoolOptions};
use crate::log::Event;
use crate::progress::Progress;

pub struct Player<'gpu> {
    gpu: &'gpu Gpu,
    pub pool: Pool,
    /// Indexed by an event's stream and slot.
    streams: Vec<OwnedStream>,
    blocks: Vec<Option<Block>>,
}

impl<'gpu> Player<'gpu> {
    pub fn new(gpu: &'gpu Gpu, options: PoolOptions) -> Result<Self> {
        Ok(Self { gpu, pool: Pool::new(gpu, options)?, streams: Vec::new(), blocks: Vec::new() })
    }

    /// Plays the source from its start, and returns the time spent in the pool.
    pub fn play(
        &mut self,
        source: &mut dyn Source,
        progress: &mut Progress,
        activity: &str,
    ) -> Result<Duration> {
        self.free_what_is_live()?;
        source.restart()?;
        let mut elapsed = Duration::ZERO;
        let mut batch = Vec::new();
        loop {
            source.next_batch(&mut batch)?;
            let Some(last) = batch.last() else {
                return Ok(elapsed);
            };
            elapsed += self.play_batch(&batch, source.unit())?;
            progress.update(format_args!("{activity}, {} {}", source.unit(), last.line));
        }
    }

    pub fn play_batch(&mut self, batch: &[Event], unit: &str) -> Result<Duration> {
        self.make_room_for(batch)?;
        let start = Instant::now();
        for event in batch {
            self.apply(event).with_context(|| format!("{unit} {}", event.line))?;
        }
        Ok(start.elapsed())
    }

    fn make_room_for(&mut self, batch: &[Event]) -> Result<()> {
        for event in batch {
            while self.blocks.len() <= event.slot as usize {
                self.blocks.push(None);
            }
            while self.streams.len() <= event.stream as usize {
                self.streams.push(self.gpu.new_stream()?);
            }
        }
        Ok(())
    }

    fn apply(&mut self, event: &Event) -> Result<()> {
        let stream = self.streams[event.stream as usize].stream();
        let slot = &mut self.blocks[event.slot as usize];
        match slot.take() {
            Some(block) => self.pool.free(stream, block),
            None => {
                *slot = Some(self.pool.allocate(stream, event.bytes)?);
                Ok(())
            }
        }
    }

    fn free_what_is_live(&mut self) -> Result<()> {
        for block in self.blocks.iter_mut().filter_map(Option::take) {
            self.pool.free(self.streams[0].stream(), block)?;
        }
        self.gpu.synchronize()
    }
}

impl Drop for Player<'_> {
    /// A pool that is released with live blocks reports them as leaks and keeps their memory.
    fn drop(&mut self) {
        let _ = self.free_what_is_live();
    }
}
