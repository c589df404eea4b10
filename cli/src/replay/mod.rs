//! `weir replay`.

pub mod least;
mod player;
mod source;
mod summary;

use std::cmp::Reverse;
use std::io::stdout;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};

use crate::gpu::{Gpu, PoolOptions};
use crate::input::{self, Format};
use crate::log::Log;
use crate::pool_arguments::PoolArguments;
use crate::profile::Stacks;
use crate::progress::Progress;
use crate::pytorch::{self, Device};
use crate::units::size;
pub use player::Player;
pub use source::{Recording, Source};
use summary::{PyTorchFigures, Summary};

#[derive(clap::Args)]
pub struct Arguments {
    /// A log in RMM's CSV format or a PyTorch memory snapshot, plain, gzip or xz; - reads standard input
    trace: PathBuf,
    #[command(flatten)]
    pool: PoolArguments,
    /// Also find the smallest --max-size under which the log finishes
    #[arg(long)]
    least: bool,
    /// Replay this many times on one pool, and time the last pass
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = clap::value_parser!(u32).range(1..))]
    passes: u32,
    /// Which device of a PyTorch snapshot to replay [default: the one with the highest peak]
    #[arg(long, value_name = "N")]
    snapshot_device: Option<u64>,
    /// Print one JSON object in place of the summary
    #[arg(long)]
    json: bool,
}

enum Trace {
    Log(Box<Log>),
    PyTorch(Box<Device>),
}

fn open(arguments: &Arguments) -> Result<Trace> {
    let mut text = input::open(&arguments.trace)?;
    match input::format(&mut text)? {
        Format::Json => bail!("this is JSON, not a log; `weir report` reads a snapshot"),
        Format::Stacks => bail!("this file has the call stacks; replay the .csv log beside it"),
        Format::Log => {
            ensure!(
                arguments.snapshot_device.is_none(),
                "--snapshot-device is for a PyTorch snapshot, and this is a log"
            );
            Ok(Trace::Log(Box::new(Log::new(text)?)))
        }
        Format::Pickle => {
            let devices = pytorch::read(text, &mut Stacks::default(), &mut Progress::new())?;
            Ok(Trace::PyTorch(Box::new(choose(devices, arguments.snapshot_device)?)))
        }
    }
}

fn choose(devices: Vec<Device>, wanted: Option<u64>) -> Result<Device> {
    let numbers = Vec::from_iter(devices.iter().map(|device| device.number.to_string()));
    let (several, numbers) = (numbers.len() > 1, numbers.join(", "));
    ensure!(!devices.is_empty(), "the snapshot has no device memory and no history");
    let allowed = devices.into_iter().filter(|device| wanted.is_none_or(|n| n == device.number));
    let fullest = allowed.min_by_key(|device| Reverse(device.totals.peak_live_bytes));
    let device = fullest
        .with_context(|| format!("--snapshot-device: the snapshot has only these: {numbers}"))?;
    if several && wanted.is_none() {
        eprintln!(
            "weir: of the snapshot's devices ({numbers}), {} has the highest peak and is replayed; \
             --snapshot-device chooses another",
            device.number
        );
    }
    Ok(device)
}

pub fn run(arguments: &Arguments) -> Result<()> {
    let name = || input::name(&arguments.trace);
    let trace = open(arguments).with_context(name)?;
    let gpu = Gpu::open()?;
    let options = arguments.pool.on(&gpu)?;
    let summary = replay(&gpu, options, trace, arguments).with_context(name)?;
    for note in &summary.notes {
        eprintln!("weir: {note}");
    }
    if arguments.json {
        summary.write_json(&mut stdout())?;
    } else {
        summary.write_text(&mut stdout())?;
    }
    Ok(())
}

fn replay(
    gpu: &Gpu,
    options: PoolOptions,
    mut trace: Trace,
    arguments: &Arguments,
) -> Result<Summary> {
    let mut progress = Progress::new();
    let mut copy = match &mut trace {
        Trace::Log(log) if arguments.least || arguments.passes > 1 => {
            Some(Recording::of(log, &mut progress)?)
        }
        _ => None,
    };
    let (source, peak): (&mut dyn Source, _) = match (&mut copy, &mut trace) {
        (_, Trace::PyTorch(device)) => (&mut device.recording, device.totals.peak_live_bytes),
        (Some(copy), Trace::Log(log)) => (copy, log.totals.peak_live_bytes),
        (None, Trace::Log(log)) => (&mut **log, 0),
    };

    let mut player = Player::new(gpu, options)?;
    let mut last_pass = Duration::ZERO;
    for pass in 1..=arguments.passes {
        last_pass = player.play(source, &mut progress, &format!("replaying, pass {pass}"))?;
    }
    let statistics = player.pool.statistics()?;
    drop(player);

    let held = statistics.peak_held_bytes as u64;
    let find_least = || least::find(gpu, options, source, peak, held, 0, &mut progress);
    let least = arguments.least.then(find_least).transpose()?;

    let (totals, notes, pytorch) = match trace {
        Trace::Log(log) => (log.totals.clone(), log.totals.notes(), None),
        Trace::PyTorch(device) => {
            let figures = PyTorchFigures::of(&device);
            let failure = device.part.failures().0.last().map(|(failure, _)| {
                let request = size(failure.bytes);
                format!("PyTorch refused {request}, which the replay skips. {}", failure.message)
            });
            (device.totals, device.part.notes.into_iter().chain(failure).collect(), Some(figures))
        }
    };
    let (device, passes) = (gpu.name()?, arguments.passes);
    Ok(Summary { device, options, totals, notes, pytorch, statistics, passes, last_pass, least })
}
