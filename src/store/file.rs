//! Reading and writing whole blocks without filling the page cache.

use crate::driver::file::UnnamedFile;
use crate::error::{Error, Result};
use std::io;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

/// Direct I/O needs addresses, offsets and lengths to be multiples of this.
pub const BLOCK: usize = 4096;

pub struct DataFile {
    file: UnnamedFile,
    directory: PathBuf,
    is_direct: AtomicBool,
}

fn failure(action: &str, directory: &Path, cause: io::Error) -> Error {
    Error::Io(format!("a file in {} cannot be {action}: {cause}", directory.display()))
}

impl DataFile {
    pub fn create_in(directory: &Path) -> Result<Self> {
        let file =
            UnnamedFile::create_in(directory).map_err(|cause| failure("made", directory, cause))?;
        let is_direct = file.set_direct(true).is_ok().into();
        Ok(Self { file, directory: directory.into(), is_direct })
    }

    pub fn reserve(&self, range: Range<usize>) -> Result<()> {
        if range.is_empty() {
            return Ok(());
        }
        let reserved = self.file.reserve(range.start, range.len());
        reserved.map_err(|cause| failure("written", &self.directory, cause))
    }

    /// Space that the file system keeps is still used again by a later extent.
    pub fn discard(&self, range: Range<usize>) {
        let _ = self.file.discard(range.start, range.len());
    }

    pub fn write(&self, blocks: &[u8], offset: usize) -> Result<()> {
        self.access("written", || {
            self.file.file().write_all_at(blocks, offset as u64)?;
            // A write into the cache can still fail later, when its source is gone.
            if self.is_direct.load(SeqCst) { Ok(()) } else { self.file.file().sync_data() }
        })
    }

    pub fn read(&self, blocks: &mut [u8], offset: usize) -> Result<()> {
        self.access("read", || self.file.file().read_exact_at(blocks, offset as u64))
    }

    pub fn damaged(&self) -> Error {
        failure("read", &self.directory, io::Error::other("it does not hold what was written"))
    }

    /// Some file systems accept the flag for direct I/O, and then refuse the transfer. Another thread
    /// that was refused may not have cleared the flag yet, so each clears it for itself.
    fn access(&self, action: &str, mut transfer: impl FnMut() -> io::Result<()>) -> Result<()> {
        let result = match transfer() {
            Err(cause) if cause.kind() == io::ErrorKind::InvalidInput => {
                self.is_direct.store(false, SeqCst);
                self.file.set_direct(false).and_then(|()| transfer())
            }
            result => result,
        };
        if !self.is_direct.load(SeqCst) {
            self.file.evict_from_cache();
        }
        result.map_err(|cause| failure(action, &self.directory, cause))
    }
}
