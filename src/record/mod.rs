//! Recordings: timed allocations with their call stacks, as raw addresses that the `weir` command
//! gives names to afterwards. `weir run --report` and `WEIR_DEBUG=stacks` both write them.

mod forks;
pub mod format;
mod modules;
#[cfg(target_arch = "x86_64")]
mod realigned;
mod stacks;
mod tape;
#[cfg(test)]
mod tests;
mod walk;

use crate::error::warn;
use format::{Kind, Record};
use rustc_hash::FxHashSet;
use stacks::Stack;
use std::ffi::OsString;
use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, PoisonError};
use std::time::{Instant, SystemTime, UNIX_EPOCH};
use tape::Tape;
use tempfile::NamedTempFile;

/// Names the folder in which `weir run --report` collects recordings.
pub const FOLDER_VARIABLE: &str = crate::driver::front::interface::RECORDINGS;
pub const EXTENSION: &str = "stacks";

/// One file, for one kind of memory in one process. No call waits in a buffer, and none can fail:
/// a recording that cannot go on says so once, and ends.
pub struct Recording {
    began: Instant,
    /// A forked child must leave the file and its lock to the parent.
    generation: usize,
    state: Mutex<State>,
}

struct State {
    tape: Tape,
    held: u64,
    /// The ids of the stacks and modules that the file has.
    described: FxHashSet<u64>,
}

/// Where a free was written.
pub struct Receipt(Option<u64>);

impl Recording {
    /// Replaces any file at the path. `subject` is what a report calls the memory: `device 0`.
    pub fn create(path: &Path, subject: &str) -> io::Result<Self> {
        // Emptying a file would end any process that has it mapped.
        match fs::remove_file(path) {
            Err(cause) if cause.kind() != ErrorKind::NotFound => Err(cause),
            _ => Ok(Self::on(Tape::new(&File::create_new(path)?, path)?, subject)),
        }
    }

    fn on(mut tape: Tape, subject: &str) -> Self {
        let (began, date) = (Instant::now(), SystemTime::now().duration_since(UNIX_EPOCH));
        let command = PathBuf::from(std::env::args_os().next().unwrap_or_default());
        let program = command.file_name().unwrap_or_default().as_bytes();
        let numbers = [std::process::id().into(), date.unwrap_or_default().as_nanos() as u64];
        let text = [subject.as_bytes(), program].join(&0);
        tape.append(Record { kind: Kind::Heading, numbers: &numbers, text: &text });
        let state = Mutex::new(State { tape, held: 0, described: FxHashSet::default() });
        Self { began, generation: forks::generation(), state }
    }

    /// A recording for `weir run --report`, if this process runs under that.
    pub fn for_the_report(subject: &str) -> Option<Self> {
        let folder = PathBuf::from(Self::report_folder()?);
        // The id alone is not enough: it outlasts an exec, and containers repeat it.
        let create = || -> io::Result<_> {
            let file = NamedTempFile::with_suffix_in(format!(".{EXTENSION}"), &folder)?;
            let recording = Self::on(Tape::new(file.as_file(), file.path())?, subject);
            file.keep()?;
            Ok(recording)
        };
        match create() {
            // The process has outlived the command.
            Err(cause) if cause.kind() == ErrorKind::NotFound => {}
            Err(cause) => warn(format_args!("the report will lack {subject}: {cause}")),
            Ok(recording) => return Some(recording),
        }
        None
    }

    pub fn report_folder() -> Option<OsString> {
        std::env::var_os(FOLDER_VARIABLE)
    }

    /// `key` names the block until it is freed, as its address does.
    pub fn allocated(&self, key: usize, bytes: usize, stream: usize) {
        self.with_stack(|tape, time, stack| {
            let numbers = [time, key as u64, bytes as u64, stream as u64, stack];
            tape.append(Record::of(Kind::Allocation, &numbers))
        });
    }

    /// `bytes` is 0 if the driver wanted memory for itself.
    pub fn ran_out(&self, bytes: usize, message: &str) {
        self.with_stack(|tape, time, stack| {
            let numbers = [time, bytes as u64, stack];
            tape.append(Record { kind: Kind::Failure, numbers: &numbers, text: message.as_bytes() })
        });
    }

    /// Call before the key can name another block.
    pub fn freed(&self, key: usize) -> Receipt {
        Receipt(
            self.write(|state, time| {
                state.tape.append(Record::of(Kind::Free, &[time, key as u64]))
            }),
        )
    }

    /// Takes back a free that was then refused.
    pub fn not_freed(&self, receipt: Receipt) {
        self.write(|state, _| receipt.0.inspect(|&place| state.tape.strike_out(place)));
    }

    /// The program never freed the block, but has destroyed its context.
    pub fn lost(&self, key: usize) {
        self.write(|state, time| state.tape.append(Record::of(Kind::Loss, &[time, key as u64])));
    }

    /// Memory was taken from the system, or given back. Several pools may add to one recording.
    pub fn change_held(&self, bytes: isize) {
        self.write(|state, time| {
            state.held = state.held.saturating_add_signed(bytes as i64);
            state.tape.append(Record::of(Kind::Held, &[time, state.held]))
        });
    }

    fn with_stack(&self, append: impl FnOnce(&mut Tape, u64, u64) -> Option<u64>) {
        let stack = stacks::current();
        self.write(|state, time| {
            if !state.described.contains(&stack.id) {
                state.describe(&stack);
            }
            append(&mut state.tape, time, stack.id)
        });
    }

    /// The time is read under the lock, so that it follows the order of the records.
    fn write(&self, append: impl FnOnce(&mut State, u64) -> Option<u64>) -> Option<u64> {
        if self.generation != forks::generation() {
            return None;
        }
        let mut state = self.state.lock().unwrap_or_else(PoisonError::into_inner);
        if state.tape.has_ended() {
            return None;
        }
        append(&mut state, self.began.elapsed().as_nanos() as u64)
    }
}

impl State {
    #[cold]
    fn describe(&mut self, stack: &Stack) {
        for module in stack.modules.iter().filter(|module| self.described.insert(module.id)) {
            let numbers = [module.id, module.file_size, module.modified];
            let text = [module.path.as_os_str().as_bytes(), &module.build_id].join(&0);
            self.tape.append(Record { kind: Kind::Module, numbers: &numbers, text: &text });
        }
        self.tape.append(Record::of(Kind::Stack, &[&[stack.id], &*stack.frames].concat()));
        self.described.insert(stack.id);
    }
}
