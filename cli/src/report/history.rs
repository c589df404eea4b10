//! What a log shows over time: by itself, and replayed on a pool.

use anyhow::Result;

use super::snapshot::Snapshot;
use crate::gpu::{Gpu, PoolOptions};
use crate::log::{ALIGNMENT, Event, Totals};
use crate::progress::Progress;
use crate::replay::{Player, Recording, least};

/// The chart has at most this many points. Each is the highest value in its stretch of events.
const POINTS: u64 = 1000;

/// A block that was live at the peak.
pub struct Survivor {
    pub allocation: Event,
    pub freed_on_line: Option<u64>,
}

pub struct History {
    /// The last line of each stretch, and the live bytes.
    pub live: Vec<(u64, u64)>,
    pub at_peak: Vec<Survivor>,
}

pub struct Replayed {
    pub device: String,
    /// For the same stretches as the live bytes.
    pub held: Vec<u64>,
    pub at_peak: Option<Snapshot>,
    pub least: u64,
}

/// Whether a stretch ends with this event, counted from 1.
fn ends_a_stretch(number: u64, totals: &Totals) -> bool {
    number.is_multiple_of(totals.events().div_ceil(POINTS)) || number == totals.events()
}

pub fn read(recording: &mut Recording, totals: &Totals) -> Result<History> {
    let mut history = History { live: Vec::new(), at_peak: Vec::new() };
    // Each slot's allocation, and its place among the survivors if it is one.
    let mut slots: Vec<Option<(Event, Option<usize>)>> = Vec::new();
    let (mut live, mut highest) = (0, 0);
    recording.for_each(|number, event| {
        slots.resize(slots.len().max(event.slot as usize + 1), None);
        let slot = &mut slots[event.slot as usize];
        if let Some((allocation, survivor)) = slot.take() {
            live -= allocation.bytes.next_multiple_of(ALIGNMENT);
            if let Some(index) = survivor {
                history.at_peak[index].freed_on_line = Some(event.line);
            }
        } else {
            *slot = Some((*event, None));
            live += event.bytes.next_multiple_of(ALIGNMENT);
        }
        if event.line == totals.peak_line {
            for (allocation, survivor) in slots.iter_mut().flatten() {
                *survivor = Some(history.at_peak.len());
                history.at_peak.push(Survivor { allocation: *allocation, freed_on_line: None });
            }
        }
        highest = live.max(highest);
        if ends_a_stretch(number, totals) {
            history.live.push((event.line, std::mem::take(&mut highest)));
        }
        Ok(())
    })?;
    Ok(history)
}

pub fn replay(
    recording: &mut Recording,
    totals: &Totals,
    progress: &mut Progress,
) -> Result<Replayed> {
    let gpu = Gpu::open()?;
    let options = PoolOptions::default();
    let mut player = Player::new(&gpu, options)?;
    let mut held = Vec::new();
    let mut at_peak = None;
    recording.for_each(|number, event| {
        player.play_batch(std::slice::from_ref(event))?;
        if event.line == totals.peak_line {
            at_peak = Some(Snapshot::parse(&player.pool.snapshot()?)?);
        }
        if ends_a_stretch(number, totals) {
            held.push(player.pool.statistics()?.held_bytes as u64);
            progress.update(format_args!("replaying, line {}", event.line));
        }
        Ok(())
    })?;
    drop(player);

    let enough = held.iter().copied().max().unwrap_or(0);
    let least = least::find(&gpu, options, recording, totals.peak_live_bytes, enough, progress)?;
    Ok(Replayed { device: gpu.name()?, held, at_peak, least })
}
