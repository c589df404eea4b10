//! A file that grows through a shared mapping. A record costs no system call, and is the kernel's
//! as soon as it is stored, so it outlives a crash. No descriptor stays open.
#![allow(unsafe_code)]

use super::format::{Kind, MAGIC, Record, WORD};
use crate::driver::file::require_size_allowed;
use crate::error::warn;
use memmap2::{MmapMut, MmapOptions};
use std::fs::File;
use std::io::{self, ErrorKind};
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering::Release};

const FIRST_WINDOW: usize = 4 << 10;
const LARGEST_WINDOW: usize = 256 << 10;
/// A program that never stops allocating must not fill the disk.
const LARGEST_FILE: usize = 1 << 30;

pub struct Tape {
    path: PathBuf,
    identity: (u64, u64),
    /// The end of the file. It always has a word to spare, for [`Kind::Cut`]. `None` after that.
    window: Option<MmapMut>,
    /// The window's place in the file.
    start: usize,
    used: usize,
}

impl Tape {
    /// Takes a new, empty file, and the path at which it stays.
    pub fn new(file: &File, path: &Path) -> io::Result<Self> {
        let mut window = extend(file, 0, FIRST_WINDOW)?;
        window[..WORD].copy_from_slice(MAGIC);
        let identity = identity(file)?;
        Ok(Self { path: path.into(), identity, window: Some(window), start: 0, used: WORD })
    }

    pub fn has_ended(&self) -> bool {
        self.window.is_none()
    }

    /// Gives the record's place in the file.
    #[inline]
    pub fn append(&mut self, record: Record<'_>) -> Option<u64> {
        let record = record.clipped();
        let needed = record.bytes() + WORD;
        if self.window.as_ref()?.len() - self.used < needed
            && let Err(cause) = self.move_window(needed)
        {
            self.end(&cause);
        }
        self.store(record)
    }

    #[inline]
    fn store(&mut self, record: Record<'_>) -> Option<u64> {
        let (head, body) = self.window.as_mut()?[self.used..].split_at_mut(WORD);
        let (numbers, text) = body.split_at_mut(WORD * record.numbers.len());
        for (word, number) in numbers.as_chunks_mut().0.iter_mut().zip(record.numbers) {
            *word = number.to_le_bytes();
        }
        text[..record.text.len()].copy_from_slice(record.text);
        // SAFETY: these are eight bytes of the window, and every record starts on a whole word.
        unsafe { AtomicU64::from_ptr(head.as_mut_ptr().cast()) }
            .store(record.head().to_le(), Release);
        let place = self.start + self.used;
        self.used += record.bytes();
        Some(place as u64)
    }

    /// Makes the record at a place [`Kind::Void`].
    pub fn strike_out(&mut self, place: u64) {
        if let Err(cause) =
            self.open().and_then(|file| file.write_all_at(&[Kind::Void as u8], place))
        {
            self.end(&cause);
        }
    }

    fn open(&self) -> io::Result<File> {
        let file = File::options().read(true).write(true).open(&self.path)?;
        if identity(&file)? == self.identity { Ok(file) } else { Err(ErrorKind::NotFound.into()) }
    }

    #[cold]
    fn move_window(&mut self, needed: usize) -> io::Result<()> {
        let start = self.start + self.used;
        self.window = Some(extend(&self.open()?, start, start.min(LARGEST_WINDOW) + needed)?);
        (self.start, self.used) = (start, 0);
        Ok(())
    }

    #[cold]
    fn end(&mut self, cause: &io::Error) {
        self.store(Record::of(Kind::Cut, &[]));
        self.window = None;
        // Nobody waits for a file that has been removed.
        if cause.kind() != ErrorKind::NotFound {
            warn(format_args!("cannot write {:?}: {cause}; the recording ends here", self.path));
        }
    }
}

fn identity(file: &File) -> io::Result<(u64, u64)> {
    file.metadata().map(|it| (it.dev(), it.ino()))
}

/// Writing the zeroes finds a full disk now. A store into a hole would find it by a signal.
fn extend(file: &File, start: usize, bytes: usize) -> io::Result<MmapMut> {
    if start + bytes > LARGEST_FILE {
        return Err(io::Error::other("it has reached its limit of 1 GiB"));
    }
    require_size_allowed(start + bytes)?;
    file.write_all_at(&vec![0; bytes], start as u64)?;
    // SAFETY: this process made the file, and nothing else writes to it or shortens it.
    unsafe { MmapOptions::new().offset(start as u64).len(bytes).map_mut(file) }
}
