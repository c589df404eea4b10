//! A buffered file of lines that is complete at exit, whether or not anyone closes it.

use crate::driver::process;
use crate::error::{Error, Result, warn};
use crate::sync::Mutex;
use std::fmt;
use std::fs::File;
use std::io::{self, Write};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Once, Weak};
use std::time::Duration;

const BUFFER_BYTES: usize = 64 << 10;
/// How long exit waits for a lock, whose holder may be stuck or, after a fork, absent.
const EXIT_PATIENCE: Duration = Duration::from_secs(2);

static OPEN: Mutex<Vec<Weak<LogFile>>> = Mutex::new(Vec::new());
/// Static destructors may still free after the exit handler; their lines are not buffered.
static EXITING: AtomicBool = AtomicBool::new(false);

pub struct LogFile {
    path: PathBuf,
    device_and_inode: (u64, u64),
    opener: u32,
    /// A forked child usually ends by `_exit`, which runs no handler, so it keeps nothing back.
    is_buffered: bool,
    output: Mutex<Output>,
}

struct Output {
    /// After a failure nothing more is written, so that the log has an end but no hole.
    file: io::Result<File>,
    /// Whole lines, so that a crash cuts none in two.
    buffer: Vec<u8>,
}

impl LogFile {
    /// Empties the file and writes its heading, unless it is open already: then it is shared.
    pub fn open(path: &Path, heading: &str) -> Result<Arc<Self>> {
        static HOOK: Once = Once::new();
        HOOK.call_once(|| process::at_exit(flush_at_exit));
        let failed = |cause| cannot_write(path, &cause);
        let mut file = File::options().append(true).create(true).open(path).map_err(failed)?;
        let metadata = file.metadata().map_err(failed)?;
        let device_and_inode = (metadata.dev(), metadata.ino());
        let mut open = OPEN.lock();
        open.retain(|log| log.strong_count() > 0);
        let same = |log: &Arc<Self>| log.device_and_inode == device_and_inode && log.is_ours();
        if let Some(log) = open.iter().filter_map(Weak::upgrade).find(same) {
            return Ok(log);
        }
        if metadata.is_file() {
            file.set_len(0).map_err(failed)?;
        }
        file.write_all(format!("{heading}\n").as_bytes()).map_err(failed)?;
        let output = Mutex::new(Output { file: Ok(file), buffer: Vec::new() });
        let log = Arc::new(Self {
            path: path.into(),
            device_and_inode,
            opener: std::process::id(),
            is_buffered: !process::is_a_fork(),
            output,
        });
        open.push(Arc::downgrade(&log));
        Ok(log)
    }

    /// False in a forked child, which must leave the file and its locks to the parent.
    pub fn is_ours(&self) -> bool {
        self.opener == std::process::id()
    }

    /// Formats the line under the file's lock.
    pub fn write_line(&self, line: impl fmt::Display, flush: bool) {
        let mut output = self.output.lock();
        let _ = writeln!(output.buffer, "{line}");
        let may_wait = !flush && self.is_buffered && !EXITING.load(Ordering::Relaxed);
        if !may_wait || output.buffer.len() >= BUFFER_BYTES {
            self.drain(&mut output);
        }
    }

    /// Also reports a failure of any earlier write.
    pub fn flush(&self) -> Result<()> {
        if !self.is_ours() {
            return Ok(());
        }
        let mut output = self.output.lock();
        self.drain(&mut output);
        output.file.as_ref().map(drop).map_err(|cause| cannot_write(&self.path, cause))
    }

    fn drain(&self, output: &mut Output) {
        if let Ok(file) = &mut output.file
            && let Err(cause) = file.write_all(&output.buffer)
        {
            warn(format_args!("{}; the log ends here", cannot_write(&self.path, &cause)));
            output.file = Err(cause);
        }
        output.buffer.clear();
    }
}

fn cannot_write(path: &Path, cause: &io::Error) -> Error {
    Error::Io(format!("cannot write the log {path:?}: {cause}"))
}

extern "C" fn flush_at_exit() {
    EXITING.store(true, Ordering::Relaxed);
    let Some(open) = OPEN.try_lock_for(EXIT_PATIENCE) else { return };
    for log in open.iter().filter_map(Weak::upgrade).filter(|log| log.is_ours()) {
        if let Some(mut output) = log.output.try_lock_for(EXIT_PATIENCE) {
            log.drain(&mut output);
        }
    }
}
