//! `weir report`.

mod bounds;
mod figures;
mod history;
mod occupancy;
mod page;
mod snapshot;

use std::fs;
use std::io::{Write, stdout};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};

use crate::input;
use crate::log::Log;
use crate::progress::Progress;
use crate::replay::Recording;
use snapshot::Snapshot;

#[derive(clap::Args)]
pub struct Arguments {
    /// A log in RMM's CSV format or a pool's JSON snapshot; - reads standard input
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
    if output == Path::new("-") {
        return Ok(stdout().write_all(page.as_bytes())?);
    }
    fs::write(output, page).with_context(|| format!("cannot write {}", output.display()))?;
    Ok(writeln!(stdout(), "Wrote {}", output.display())?)
}

fn render(path: &Path) -> Result<String> {
    // A page gets passed around, so it names the file and not its folder.
    let name = input::name(path.file_name().map_or(path, Path::new));
    let mut text = input::open(path)?;
    if input::is_json(&mut text)? {
        return Ok(page::of_snapshot(&name, &Snapshot::read(text)?));
    }

    let mut progress = Progress::new();
    let mut log = Log::new(text)?;
    let mut recording = Recording::of(&mut log, &mut progress)?;
    let history = history::read(&mut recording, &log.totals)?;
    let replayed = history::replay(&mut recording, &log.totals, &mut progress);
    drop(progress);
    for note in log.totals.notes().into_iter().chain(replayed.as_ref().err().map(not_replayed)) {
        eprintln!("weir: {note}");
    }
    Ok(page::of_log(&name, &log, &history, &replayed))
}

fn not_replayed(error: &anyhow::Error) -> String {
    format!(
        "Held bytes, the map of the pages and the smallest limit are left out, because the log \
         could not be replayed: {error:#}"
    )
}
