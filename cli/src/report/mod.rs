//! `weir report`.

mod axis;
mod bounds;
mod figures;
mod flame;
mod history;
mod kinds;
mod names;
mod occupancy;
mod page;
mod pool;
mod section;
mod sites;
mod snapshot;
#[cfg(test)]
mod tests;
mod timeline;
mod tree;

use std::fs;
use std::io::{Write, stdout};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};

use crate::input::{self, Format};
use crate::log::Log;
use crate::profile::{Origin, Profile};
use crate::progress::Progress;
use crate::{pytorch, stacks};
pub use names::clip;
use snapshot::Snapshot;

#[derive(clap::Args)]
pub struct Arguments {
    /// A log in RMM's CSV format, a PyTorch memory snapshot or a pool's JSON snapshot; - reads standard input
    #[arg(value_name = "LOG_OR_SNAPSHOT")]
    input: PathBuf,
    /// Where to write the page; - is standard output
    #[arg(short, long, value_name = "FILE", default_value = "weir-report.html")]
    output: PathBuf,
}

pub fn run(Arguments { input, output }: &Arguments) -> Result<()> {
    let identity = |path| fs::metadata(path).ok().map(|file| (file.dev(), file.ino()));
    ensure!(
        identity(input).is_none_or(|input| Some(input) != identity(output)),
        "the page would overwrite its own input, {}",
        output.display()
    );
    let page = render(input).with_context(|| input::name(input))?;
    save(&page, output)?;
    if output != Path::new("-") {
        writeln!(stdout(), "Wrote {}", output.display())?;
    }
    Ok(())
}

/// `-` is standard output.
pub fn save(page: &str, output: &Path) -> Result<()> {
    if output == Path::new("-") {
        return Ok(stdout().write_all(page.as_bytes())?);
    }
    fs::write(output, page).with_context(|| format!("cannot write {}", output.display()))
}

fn render(path: &Path) -> Result<String> {
    // A page gets passed around, so it names the file and not its folder.
    let title = input::name(path.file_name().map_or(path, Path::new));
    let mut text = input::open(path)?;
    let mut profile = Profile { title, ..Profile::default() };
    let mut progress = Progress::new();
    let mut notes = Vec::new();
    let traces = match input::format(&mut text)? {
        Format::Json => return Ok(pool::page(&profile.title, &Snapshot::read(text)?)),
        Format::Log => {
            let mut log = Log::new(text)?;
            let trace = history::read(&mut log, &mut progress)?;
            notes = log.totals.notes();
            vec![trace]
        }
        Format::Stacks => {
            let part = stacks::load(text, &mut profile)?;
            profile.parts.push(part);
            Vec::new()
        }
        Format::Pickle => {
            let devices = pytorch::read(text, &mut profile.stacks, &mut progress)?;
            devices.into_iter().map(|device| (device.part, device.recording)).collect()
        }
    };

    let mut replays = Vec::new();
    for (mut part, mut recording) in traces {
        let replayed = history::replay(&mut recording, &part, &mut progress).inspect_err(|error| {
            let note = format!(
                "What Weir would hold, the map of its pages and its smallest limit are left out, \
                 because the allocations could not be replayed: {error:#}"
            );
            notes.push(note.clone());
            part.notes.push(note);
        });
        replays.push(replayed.ok());
        if matches!(part.origin, Origin::Log { .. }) {
            stacks::add_to_log(path, &mut part, &mut profile);
        }
        profile.parts.push(part);
    }
    drop(progress);
    notes.dedup();
    notes.iter().for_each(|note| eprintln!("weir: {note}"));
    Ok(page::of_profile(&profile, &replays))
}

/// The page about a profile that is not replayed.
pub fn page_of(profile: &Profile) -> String {
    page::of_profile(profile, &[])
}
