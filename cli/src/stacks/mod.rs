//! Reads the recordings of `weir run --report` and `WEIR_DEBUG=stacks`, and names their addresses.

mod binary;
mod events;
mod names;
#[cfg(test)]
mod tests;

use std::path::Path;

use anyhow::{Context, Result, bail};
use weir::record::EXTENSION;
use weir::record::format::{Kind, Reader, Record};

use crate::input::{self, Text};
use crate::profile::{Part, Profile, When};
use names::Names;

/// What a recording says of itself. Those of one process sort together.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Heading {
    process: u64,
    subject: String,
    /// In nanoseconds since 1970.
    began: u64,
    program: String,
}

type Records = Reader<Text>;

fn open(path: &Path) -> Result<(Heading, Records)> {
    begin(input::open(path)?)
}

fn begin(text: Text) -> Result<(Heading, Records)> {
    let mut records = Reader::new(text)?;
    let heading = match records.next_record()? {
        Some(record @ Record { kind: Kind::Heading, numbers: &[process, began, ..], .. }) => {
            let (subject, program) = record.texts();
            let [subject, program] =
                [subject, program].map(|it| String::from_utf8_lossy(it).into());
            Heading { process, subject, began, program }
        }
        _ => bail!("the recording has no heading"),
    };
    Ok((heading, records))
}

fn read(
    (heading, records): (&Heading, Records),
    origin: u64,
    names: &mut Names,
    profile: &mut Profile,
) -> Result<Part> {
    let Heading { process, subject, began, program } = heading;
    let part = Part::new(format!("{program} (process {process}), {subject}"));
    let part =
        events::read(records, part, began.saturating_sub(origin), names, &mut profile.stacks);
    profile.notes.append(&mut names.notes);
    part
}

/// Reads one recording. Its stacks and any notes on them go to the profile.
pub fn load(text: Text, profile: &mut Profile) -> Result<Part> {
    let (heading, records) = begin(text)?;
    read((&heading, records), heading.began, &mut Names::default(), profile)
}

/// Replaces a log's part by that of the recording beside it, if there is one.
pub fn add_to_log(log: &Path, part: &mut Part, profile: &mut Profile) {
    let path = log.with_extension(EXTENSION);
    if path == log || !path.is_file() {
        return;
    }
    let name = path.file_name().unwrap_or_default().display();
    match input::open(&path).map_err(Into::into).and_then(|text| load(text, profile)) {
        // Each allocation goes to the log first, so this log was shortened or is another's.
        Ok(recorded) if recorded.allocations() > part.allocations() => part.notes.push(format!(
            "The call stacks in {name} are left out, because it has more allocations than this log."
        )),
        Ok(mut recorded) => {
            recorded.notes.append(&mut part.notes);
            *part = recorded;
        }
        Err(cause) => {
            part.notes.push(format!("The call stacks in {name} are left out: {cause:#}."))
        }
    }
}

/// One run of a program. Times are in nanoseconds since 1970.
pub struct Run {
    pub began: u64,
    /// The first process's id, and when it ended.
    pub end: Option<(u64, u64)>,
}

/// Adds a part for each recording of a run that has an allocation or a failure.
pub fn load_all(folder: &Path, run: &Run, profile: &mut Profile) -> Result<()> {
    let mut found = Vec::new();
    for entry in folder.read_dir().with_context(|| format!("cannot read {folder:?}"))? {
        let path = entry?.path();
        match open(&path) {
            Ok((heading, _)) => found.push((heading, path)),
            Err(cause) => profile.notes.push(format!("A recording is left out: {cause}.")),
        }
    }
    found.sort();
    let mut names = Names::default();
    for (heading, path) in found {
        match open(&path).and_then(|it| read((&heading, it.1), run.began, &mut names, profile)) {
            Ok(part) if part.allocations() == 0 && part.failures().1 == 0 => {}
            Ok(mut part) => {
                if let Some((_, ended)) = run.end.filter(|end| end.0 == heading.process) {
                    part.advance(When {
                        nanoseconds: ended.saturating_sub(run.began),
                        position: 0,
                    });
                }
                profile.parts.push(part);
            }
            Err(cause) => profile.notes.push(format!(
                "The recording of process {}, {}, is left out: {cause:#}.",
                heading.process, heading.subject
            )),
        }
    }
    Ok(())
}
