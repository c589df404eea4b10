//! `weir run --report`. The command stays to wait for the program, and a process of its own writes
//! the page. That one has left the session, so it outlasts a signal that kills the whole job.

use std::fs::{self, File, Permissions};
use std::io::{self, PipeReader, Read, Write};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::os::unix::process::ExitStatusExt;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode, ExitStatus};
use std::time::{SystemTime, UNIX_EPOCH};

use anyhow::{Context, Result, ensure};
use bytemuck::{Pod, Zeroable};
use tempfile::TempDir;

use super::stand_in::{self, StandIn};
use crate::profile::Profile;
use crate::stacks::{self, Run};

const LONGEST_TITLE: usize = 200;

/// Where the page goes. It is checked before the program starts, and changed only after its end.
pub enum Target {
    File(PathBuf),
    /// A pipe or a device.
    Stream(File),
}

impl Target {
    pub fn new(path: &Path, log: Option<&Path>) -> Result<Self> {
        Self::check(path, log).with_context(|| format!("cannot write the report {path:?}"))
    }

    fn check(path: &Path, log: Option<&Path>) -> Result<Self> {
        ensure!(path != Path::new("-"), "standard output is the program's");
        let is_new = !path.exists();
        let file = File::options().write(true).create(true).truncate(false).open(path)?;
        let metadata = file.metadata()?;
        if !metadata.is_file() {
            return Ok(Self::Stream(file));
        }
        let is_log = (log.and_then(|log| log.metadata().ok()))
            .is_some_and(|log| (log.dev(), log.ino()) == (metadata.dev(), metadata.ino()));
        let path = path.canonicalize()?;
        if is_new {
            fs::remove_file(&path)?;
        }
        ensure!(!is_log, "it is also the log");
        ensure!(
            is_new || metadata.permissions().mode() & 0o111 == 0 || !is_program(&path)?,
            "it is a program; --report takes the page's name first"
        );
        Ok(Self::File(path))
    }

    fn write(self, page: &str) -> Result<()> {
        match self {
            Self::Stream(mut stream) => Ok(stream.write_all(page.as_bytes())?),
            Self::File(path) => {
                crate::report::save(page, &path)?;
                say(&format!("wrote {}", path.display()));
                Ok(())
            }
        }
    }
}

/// Some file systems call every file executable.
fn is_program(path: &Path) -> io::Result<bool> {
    let mut start = Vec::new();
    File::open(path)?.take(4).read_to_end(&mut start)?;
    Ok(start == b"\x7fELF" || start.starts_with(b"#!"))
}

/// What the command tells the writer.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Ending {
    /// 0 if the program never started.
    process: u32,
    status: i32,
}

pub fn run(mut command: Command, target: Target) -> Result<ExitCode> {
    let stand_in = StandIn::new();
    let private = Permissions::from_mode(0o700);
    let folder = tempfile::Builder::new().prefix("weir-run-").permissions(private).tempdir();
    let folder = folder.context("cannot make a temporary folder for the recordings")?;
    command.env(weir::record::FOLDER_VARIABLE, folder.path());
    let (title, began) = (title_of(&command), now());
    let (hearing, mut telling) = io::pipe()?;
    let Some(writer) = stand_in::fork_detached().context("cannot start the report's writer")?
    else {
        drop(telling);
        if let Err(cause) = write(hearing, folder, title, began, target) {
            say(&format!("there is no report: {cause:#}"));
        }
        std::process::exit(0);
    };
    drop((hearing, folder.keep(), target));

    let outcome = stand_in.run(&mut command);
    let ending =
        |&(process, status): &(u32, ExitStatus)| Ending { process, status: status.into_raw() };
    let told =
        telling.write_all(bytemuck::bytes_of(&outcome.as_ref().map_or(Ending::zeroed(), ending)));
    if !writer.wait().success() || told.is_err() {
        say("the report's writer was stopped before it had finished");
    }
    Ok(match outcome {
        Ok((_, status)) => stand_in::end_as(status),
        Err(cause) => super::cannot_run(&command, &cause),
    })
}

fn write(
    mut hearing: PipeReader,
    folder: TempDir,
    title: String,
    began: u64,
    target: Target,
) -> Result<()> {
    let mut ending = Ending::zeroed();
    let ending = hearing.read_exact(bytemuck::bytes_of_mut(&mut ending)).ok().map(|()| ending);
    if ending.is_some_and(|ending| ending.process == 0) {
        return Ok(());
    }
    let run = Run { began, end: ending.map(|ending| (ending.process.into(), now())) };
    let mut profile = Profile { title, ..Profile::default() };
    profile.notes.extend(note_on(ending.map(|ending| ExitStatus::from_raw(ending.status))));
    stacks::load_all(folder.path(), &run, &mut profile)?;
    drop(folder);
    if profile.parts.is_empty() {
        say("no process was seen to allocate memory through CUDA");
    }
    target.write(&crate::report::page_of(&profile))
}

fn note_on(status: Option<ExitStatus>) -> Option<String> {
    const LEFT: &str = "What it had not freed yet counts as never freed.";
    match status.map(|status| (status, status.code())) {
        None => Some(format!("The command was killed, and the program with it. {LEFT}")),
        Some((_, Some(0))) => None,
        Some((_, Some(code))) => Some(format!("The program exited with status {code}.")),
        Some((status, None)) => Some(format!(
            "The program was ended by {}. {LEFT}",
            status.to_string().replace(':', "")
        )),
    }
}

/// A page gets passed around, so it names the program and not its folder.
fn title_of(command: &Command) -> String {
    let program = Path::new(command.get_program()).file_name().unwrap_or_default();
    let words = Vec::from_iter([program].into_iter().chain(command.get_args()));
    crate::report::clip(&words.join(" ".as_ref()).to_string_lossy(), LONGEST_TITLE)
}

fn now() -> u64 {
    SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().as_nanos() as u64
}

/// Standard error may have closed with the program's reader.
fn say(text: &str) {
    let _ = io::stderr().write_all(format!("weir run: {text}\n").as_bytes());
}
