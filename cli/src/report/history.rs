//! What allocations show over time: by themselves, and replayed on a pool.

use anyhow::Result;

use super::snapshot::Snapshot;
use crate::gpu::{Gpu, PoolOptions};
use crate::log::{Log, Record};
use crate::profile::{Block, Failure, Origin, Part, Series, StackId, When};
use crate::progress::Progress;
use crate::replay::{Player, Recording, Source, least};

/// The pool is asked what it holds this often along each axis.
const SAMPLES: u64 = 4096;
/// The smallest limit is found to this part of the peak. Each trial maps the job's memory anew.
const LIMIT_STEPS: u64 = 1000;

pub struct Replayed {
    pub device: String,
    pub held: Series,
    pub at_peak: Snapshot,
    pub least: u64,
}

pub fn read(log: &mut Log, progress: &mut Progress) -> Result<(Part, Recording)> {
    let (mut part, mut recording) = (Part::default(), Recording::new(log.unit()));
    let (mut streams, stack) = (Vec::new(), StackId::default());
    while let Some(record) = log.next_record()? {
        let event = match record {
            Record::Event(event) => event,
            Record::Failure { line, nanoseconds, bytes } => {
                let failure = Failure { bytes, stack, message: String::new() };
                part.fail(failure, When { nanoseconds, position: line });
                continue;
            }
        };
        recording.push(event)?;
        if event.stream as usize == streams.len() {
            streams.push(part.stream(&log.stream_name(event.stream)));
        }
        let (key, stream) = (event.slot.into(), streams[event.stream as usize]);
        let when = When { nanoseconds: event.nanoseconds, position: event.line };
        match event.bytes {
            0 => drop(part.free(key, when)),
            bytes => part.allocate(key, Block { bytes, stream, stack, allocated: Some(when) }),
        }
        progress.update_rarely(format_args!("reading line {}", event.line));
    }
    part.origin = Origin::Log { timed: log.is_timed() };
    part.notes.extend(log.totals.notes().iter().map(|note| format!("The reader {note}.")));
    Ok((part, recording))
}

pub fn replay(recording: &mut Recording, part: &Part, progress: &mut Progress) -> Result<Replayed> {
    let gpu = Gpu::open()?;
    let options = PoolOptions::default();
    let mut player = Player::new(&gpu, options)?;
    let (unit, end) = (recording.unit(), part.moment().when);
    let stretch = |when: When| {
        (
            when.nanoseconds / (end.nanoseconds / SAMPLES + 1),
            when.position / (end.position / SAMPLES + 1),
        )
    };
    let holds = |player: &Player| player.pool.statistics().map(|now| now.held_bytes as u64);
    let snapshot = |player: &Player| Snapshot::parse(&player.pool.snapshot()?);

    let (mut held, mut at_peak, mut last) = (Series::default(), None, None);
    recording.for_each(|event| {
        let when = When { nanoseconds: event.nanoseconds, position: event.line };
        if let Some(last) = last.replace(when).filter(|&last| stretch(last) != stretch(when)) {
            held.set(last, holds(&player)?);
            progress.update(format_args!("replaying, {unit} {}", event.line));
        }
        if at_peak.is_none() && event.line > part.peak().when.position {
            at_peak = Some(snapshot(&player)?);
        }
        player.play_batch(std::slice::from_ref(event), unit).map(drop)
    })?;
    held.set(last.unwrap_or(end), holds(&player)?);
    held.peak = player.pool.statistics()?.peak_held_bytes as u64;
    let at_peak = at_peak.map_or_else(|| snapshot(&player), Ok)?;
    drop(player);

    let peak = part.live().peak;
    let least =
        least::find(&gpu, options, recording, peak, held.peak, peak / LIMIT_STEPS, progress)?;
    Ok(Replayed { device: gpu.name()?, held, at_peak, least })
}
