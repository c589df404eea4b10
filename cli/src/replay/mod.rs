//! `weir replay`.

pub mod least;
mod player;
mod source;
mod summary;

use std::io::stdout;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, ensure};

use crate::gpu::{Gpu, PoolOptions};
use crate::input;
use crate::log::Log;
use crate::pool_arguments::PoolArguments;
use crate::progress::Progress;
pub use player::Player;
pub use source::Recording;
use source::Source;
use summary::Summary;

#[derive(clap::Args)]
pub struct Arguments {
    /// A log in RMM's CSV format, plain or compressed with xz; - reads standard input
    trace: PathBuf,
    #[command(flatten)]
    pool: PoolArguments,
    /// Also find the smallest --max-size under which the log finishes
    #[arg(long)]
    least: bool,
    /// Replay this many times on one pool, and time the last pass
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = clap::value_parser!(u32).range(1..))]
    passes: u32,
    /// Print one JSON object in place of the summary
    #[arg(long)]
    json: bool,
}

fn open(path: &Path) -> Result<Log> {
    let mut text = input::open(path)?;
    ensure!(!input::is_json(&mut text)?, "this is JSON, not a log; `weir report` reads a snapshot");
    Log::new(text)
}

pub fn run(arguments: &Arguments) -> Result<()> {
    let name = || input::name(&arguments.trace);
    let log = open(&arguments.trace).with_context(name)?;
    let gpu = Gpu::open()?;
    let options = arguments.pool.on(&gpu)?;
    let summary = replay(&gpu, options, log, arguments).with_context(name)?;
    for note in summary.totals.notes() {
        eprintln!("weir: {note}");
    }
    if arguments.json {
        summary.write_json(&mut stdout())?;
    } else {
        summary.write_text(&mut stdout())?;
    }
    Ok(())
}

fn replay(gpu: &Gpu, options: PoolOptions, mut log: Log, arguments: &Arguments) -> Result<Summary> {
    let mut progress = Progress::new();
    let mut recording = (arguments.least || arguments.passes > 1)
        .then(|| Recording::of(&mut log, &mut progress))
        .transpose()?;
    let source: &mut dyn Source = match &mut recording {
        Some(recording) => recording,
        None => &mut log,
    };

    let mut player = Player::new(gpu, options)?;
    let mut last_pass = Duration::ZERO;
    for pass in 1..=arguments.passes {
        last_pass = player.play(source, &mut progress, &format!("replaying, pass {pass}"))?;
    }
    let statistics = player.pool.statistics()?;
    drop(player);

    let mut least = None;
    if arguments.least
        && let Some(recording) = &mut recording
    {
        let (peak, held) = (log.totals.peak_live_bytes, statistics.peak_held_bytes as u64);
        least = Some(least::find(gpu, options, recording, peak, held, &mut progress)?);
    }

    Ok(Summary {
        device: gpu.name()?,
        options,
        totals: log.totals,
        statistics,
        passes: arguments.passes,
        last_pass,
        least,
    })
}
