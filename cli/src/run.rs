//! `weir run`: becomes the program, with the library that stands before the driver preloaded.

mod report;
mod stand_in;
#[path = "../../front/src/variables.rs"]
mod variables;

use std::env;
use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io::{self, ErrorKind};
use std::os::unix::process::CommandExt;
use std::path::{self, Path, PathBuf};
use std::process::{Command, ExitCode};

use anyhow::{Context, Result, ensure};
use weir::value::Size;

use crate::pool_arguments::limit;

const LIBRARY: &str = "libweir_run.so";
/// Where the library lies, from the command's folder: in cargo's output, in an installation, in
/// CMake's build folder, and in a Python environment.
const PLACES: [&str; 6] = [
    ".",
    "../lib*/weir",
    "../lib/*/weir",
    "../weir",
    "../lib*/python*/*-packages/weir/lib/weir",
    "../weir/lib/weir",
];

#[derive(clap::Args)]
pub struct Arguments {
    /// The most that each process may hold of each GPU: 512MiB, 2GB, 80%, or none
    #[arg(long, value_name = "SIZE", value_parser = checked_limit)]
    max_size: Option<String>,
    /// Leave larger allocations to the driver
    #[arg(long, value_name = "SIZE", value_parser = bytes)]
    pass_above: Option<usize>,
    /// At exit, print the peak, the calls served and what was never freed
    #[arg(long)]
    summary: bool,
    /// Write the device allocations to a log for `weir replay` and `weir report`
    #[arg(long, value_name = "FILE")]
    log: Option<PathBuf>,
    /// Write one HTML page about the memory, and the code that allocated it
    #[arg(long, value_name = "FILE")]
    report: Option<PathBuf>,
    /// The program and its arguments
    #[arg(value_name = "PROGRAM", required = true, trailing_var_arg = true)]
    program: Vec<OsString>,
}

/// A share of the card is worked out in the program, so that this command need not start CUDA.
fn checked_limit(text: &str) -> Result<String> {
    limit(text).map(|_| text.to_owned())
}

fn bytes(text: &str) -> Result<usize> {
    Ok(Size::parse(text)?.of(0)?.unwrap_or(usize::MAX))
}

/// Without a report, this returns only if the program cannot be run.
pub fn run(arguments: &Arguments) -> Result<ExitCode> {
    let mut command = Command::new(&arguments.program[0]);
    command.args(&arguments.program[1..]);
    preload(&mut command, &find_library()?)?;
    let log = arguments.log.as_deref();
    let report = arguments.report.as_deref().map(|it| report::Target::new(it, log)).transpose()?;
    let log = log.map(start_log).transpose()?;
    let options: [(_, Option<OsString>); 4] = [
        (variables::MAX_SIZE, arguments.max_size.as_ref().map(Into::into)),
        (variables::PASS_ABOVE, arguments.pass_above.map(|bytes| bytes.to_string().into())),
        (variables::SUMMARY, arguments.summary.then(|| "1".into())),
        (variables::LOG, log.map(Into::into)),
    ];
    for (name, value) in options {
        match value {
            Some(value) => command.env(name, value),
            None => command.env_remove(name),
        };
    }
    crate::broken_pipe::restore_for(&mut command);
    if let Some(target) = report {
        return report::run(command, target);
    }
    let cause = command.exec();
    Ok(cannot_run(&command, &cause))
}

/// Gives the status that a shell would.
fn cannot_run(command: &Command, cause: &io::Error) -> ExitCode {
    eprintln!("weir: cannot run {:?}: {cause}", command.get_program());
    ExitCode::from(if cause.kind() == ErrorKind::NotFound { 127 } else { 126 })
}

fn start_log(path: &Path) -> Result<PathBuf> {
    let cannot = || format!("cannot write the log {path:?}");
    // A pipe's reader would take an early close for the end.
    if !path.metadata().is_ok_and(|known| !known.is_file() && !known.is_dir()) {
        File::create(path).with_context(cannot)?;
    }
    path::absolute(path).with_context(cannot)
}

fn find_library() -> Result<PathBuf> {
    let command = env::current_exe().context("cannot find this command's own file")?;
    let folder = command.parent().and_then(Path::to_str);
    let folder = folder.with_context(|| format!("the path {command:?} is not UTF-8"))?;
    let pattern = |place| format!("{}/{place}/{LIBRARY}", glob::Pattern::escape(folder));
    let mut found = PLACES.iter().flat_map(|place| glob::glob(&pattern(place))).flatten().flatten();
    let missing = || format!("{LIBRARY} is not installed beside {command:?}, in ../lib/weir");
    Ok(found.next().with_context(missing)?.canonicalize()?)
}

/// The library goes last, so that the user's own stand before it as they would before the driver.
fn preload(command: &mut Command, library: &Path) -> Result<()> {
    let has_any = |letters: &[u8]| {
        library.as_os_str().as_encoded_bytes().iter().any(|letter| letters.contains(letter))
    };
    ensure!(!has_any(b":;$"), "the loader cannot preload {library:?}, whose path has one of : ; $");
    // LD_PRELOAD is also split at spaces. The folder holds nothing else for a search to find.
    if let Some(folder) = library.parent().filter(|_| has_any(b" ")) {
        append(command, "LD_LIBRARY_PATH", folder.as_ref());
        append(command, "LD_PRELOAD", LIBRARY.as_ref());
    } else {
        append(command, "LD_PRELOAD", library.as_ref());
    }
    // AddressSanitizer otherwise refuses to start behind any preloaded library.
    append(command, "ASAN_OPTIONS", "verify_asan_link_order=0".as_ref());
    Ok(())
}

/// An empty item in a search path would mean the current folder.
fn append(command: &mut Command, variable: &str, item: &OsStr) {
    let mut list = env::var_os(variable).unwrap_or_default();
    if !env::split_paths(&list).any(|known| known == item) {
        list.extend([if list.is_empty() { "" } else { ":" }.as_ref(), item]);
        command.env(variable, list);
    }
}
