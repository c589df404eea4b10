//! Copies that count in a BufferResource's statistics.

use super::{MemoryType, Statistics, Tier};
use crate::buffer::{Active, Buffer, plain_copy};
use crate::error::Result;
use once_cell::sync::OnceCell;
use std::sync::Arc;
use std::time::Instant;

/// Copies between buffers. The statistics are the destination's, or else the source's.
pub fn copy(
    to: &mut Buffer,
    offset: usize,
    from: &Buffer,
    from_offset: usize,
    bytes: usize,
) -> Result<()> {
    let enabled = |buffer: &Buffer| {
        let statistics = &buffer.resource().find::<Tier>()?.statistics;
        statistics.is_enabled().then(|| statistics.clone())
    };
    let Some(statistics) = enabled(to).or_else(|| enabled(from)) else {
        return to.copy_from(offset, from, from_offset, bytes, &plain_copy);
    };
    let carry =
        carrier(&statistics, MemoryType::of(from.resource()), MemoryType::of(to.resource()));
    to.copy_from(offset, from, from_offset, bytes, &carry)
}

/// Counts a copy to or from the disk, which has just ended.
pub(super) fn count_file_copy(
    statistics: &Statistics,
    source: &str,
    target: &str,
    bytes: usize,
    start: Instant,
) {
    if statistics.is_enabled() {
        statistics.add(&format!("copy-{source}-to-{target}-bytes"), bytes as f64);
        statistics.add(&format!("copy-{source}-to-{target}-time"), start.elapsed().as_secs_f64());
    }
}

/// Queues copies in one direction. Times are taken by the stream as it passes each end of a copy.
pub(super) fn carrier(
    statistics: &Statistics,
    source: MemoryType,
    target: MemoryType,
) -> impl Fn(Option<&Active>, usize, usize, usize) -> Result<()> {
    move |stream, to, from, bytes| {
        if !statistics.is_enabled() {
            return plain_copy(stream, to, from, bytes);
        }
        let name = format!("copy-{}-to-{}", source.name(), target.name());
        let (queued, started) = (Instant::now(), Arc::new(OnceCell::new()));
        // A captured copy runs any number of times, later, and is counted once without a time.
        let timed = stream.filter(|stream| stream.id().is_some());
        if let Some(stream) = timed {
            let started = started.clone();
            let _ = stream.within(|| stream.stream().then(move || _ = started.set(Instant::now())));
        }
        plain_copy(stream, to, from, bytes)?;
        statistics.add(&format!("{name}-bytes"), bytes as f64);
        if let Some(stream) = timed {
            let statistics = statistics.clone();
            let finish = move || {
                let Some(started) = started.get() else { return };
                statistics.add(&format!("{name}-time"), started.elapsed().as_secs_f64());
                statistics.add(&format!("{name}-stream-delay"), (*started - queued).as_secs_f64());
            };
            let _ = stream.within(|| stream.stream().then(finish));
        }
        Ok(())
    }
}
