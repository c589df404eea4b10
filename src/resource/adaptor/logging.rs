//! Writes every allocation and free to a file, in RMM's CSV format.

use super::forward::{Adaptor, Call};
use super::log_file::LogFile;
use crate::driver::process::{self, TimeOfDay};
use crate::error::{Error, Result};
use crate::resource::{AnyResource, ResourceRef};
use crate::size::Layout;
use crate::sync::Mutex;
use std::fmt;
use std::path::Path;
use std::sync::Arc;

const HEADING: &str = "Thread,Time,Action,Pointer,Size,Stream";
const PATH_VARIABLE: &str = "RMM_LOG_FILE";

/// Its time is that at which it is written, so times follow the order of the rows.
#[derive(Clone, Copy, PartialEq)]
struct Row {
    thread: u32,
    action: &'static str,
    address: usize,
    bytes: usize,
    stream: usize,
}

impl Row {
    fn new(action: &'static str, call: Call, address: usize, layout: Layout) -> Self {
        let (thread, stream) = (process::thread_id(), call.stream().0);
        Self { thread, action, address, bytes: layout.bytes(), stream }
    }

    fn overlaps(&self, other: &Row) -> bool {
        self.address < other.address.saturating_add(other.bytes)
            && other.address < self.address.saturating_add(self.bytes)
    }
}

impl fmt::Display for Row {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { thread, action, address, bytes, stream } = *self;
        write!(out, "{thread},{},{action},", TimeOfDay::now())?;
        match address {
            0 => write!(out, "(nil),{bytes},")?,
            _ => write!(out, "{address:#x},{bytes},")?,
        }
        match stream {
            0 => write!(out, "0"),
            _ => write!(out, "{stream:#x}"),
        }
    }
}

pub struct Logging {
    upstream: AnyResource,
    file: Arc<LogFile>,
    auto_flush: bool,
    /// Frees that the upstream has not answered yet. One that it refuses gets no row; one whose
    /// memory another thread is given first gets its row ahead of that allocation's.
    freeing: Mutex<Vec<Row>>,
}

impl Logging {
    pub fn new(upstream: AnyResource, path: Option<&Path>, auto_flush: bool) -> Result<Self> {
        let unnamed = || {
            Error::InvalidArgument(format!("the log has no path, and {PATH_VARIABLE} is not set"))
        };
        let path = path.map(Into::into).or_else(|| std::env::var_os(PATH_VARIABLE));
        let file = LogFile::open(Path::new(&path.ok_or_else(unnamed)?), HEADING)?;
        Ok(Self { upstream, file, auto_flush, freeing: Mutex::default() })
    }

    pub fn flush(&self) -> Result<()> {
        self.file.flush()
    }

    fn write(&self, row: Row) {
        self.file.write_line(row, self.auto_flush);
    }
}

impl Adaptor for Logging {
    fn inner(&self) -> ResourceRef<'_> {
        self.upstream.as_ref()
    }

    fn obtain(&self, call: Call, layout: Layout) -> Result<usize> {
        let result = call.allocate(self.inner(), layout);
        match result {
            _ if !self.file.is_ours() => {}
            Err(_) => self.write(Row::new("allocate failure", call, 0, layout)),
            Ok(address) => {
                let row = Row::new("allocate", call, address, layout);
                let mut freeing = self.freeing.lock();
                freeing
                    .extract_if(.., |free| free.overlaps(&row))
                    .for_each(|free| self.write(free));
                self.write(row);
            }
        }
        result
    }

    fn give_back(&self, call: Call, address: usize, layout: Layout) -> Result<()> {
        if !self.file.is_ours() {
            return call.deallocate(self.inner(), address, layout);
        }
        let row = Row::new("free", call, address, layout);
        self.freeing.lock().push(row);
        let result = call.deallocate(self.inner(), address, layout);
        let mut freeing = self.freeing.lock();
        if let Some(index) = freeing.iter().position(|free| *free == row) {
            freeing.swap_remove(index);
            if result.is_ok() {
                self.write(row);
            }
        }
        result
    }
}

impl Drop for Logging {
    fn drop(&mut self) {
        // A failure has been reported on standard error.
        let _ = self.flush();
    }
}
