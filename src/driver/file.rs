//! A file with no name, and the system's calls on it that the standard library lacks.

use std::ffi::CString;
use std::fs::{File, Permissions};
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::sync::Once;
use std::sync::atomic::{AtomicI32, Ordering::SeqCst};

/// The descriptors that a forked child closes, so that it does not keep their disk space in use.
/// A child may find any lock held, so this is a fixed table; a file beyond it stays open there.
static OPEN: [AtomicI32; 256] = [const { AtomicI32::new(-1) }; 256];

extern "C" fn close_in_child() {
    for descriptor in OPEN.iter().map(|entry| entry.swap(-1, SeqCst)).filter(|&open| open >= 0) {
        // SAFETY: a child neither uses nor drops the objects that own these descriptors.
        unsafe { libc::close(descriptor) };
    }
}

fn check(result: i32) -> io::Result<i32> {
    if result == -1 { Err(io::Error::last_os_error()) } else { Ok(result) }
}

/// The size of the file system that holds a directory.
pub fn capacity_of(directory: &Path) -> io::Result<usize> {
    let path = CString::new(directory.as_os_str().as_bytes())?;
    // SAFETY: zeroes are a valid `statvfs`, the path ends in NUL and the result goes to a local.
    unsafe {
        let mut figures: libc::statvfs = std::mem::zeroed();
        check(libc::statvfs(path.as_ptr(), &mut figures))?;
        Ok(figures.f_blocks.saturating_mul(figures.f_frsize) as usize)
    }
}

/// Only this user can open it, and it goes with the process however that ends.
pub struct UnnamedFile(File);

impl UnnamedFile {
    pub fn create_in(directory: &Path) -> io::Result<Self> {
        static WATCHING: Once = Once::new();
        WATCHING.call_once(|| {
            // SAFETY: the handler is a plain function of a library that is never unloaded.
            unsafe { libc::pthread_atfork(None, None, Some(close_in_child)) };
        });
        let file = tempfile::tempfile_in(directory)?;
        // A file system that has no permissions refuses this, and the file has no name to open.
        let _ = file.set_permissions(Permissions::from_mode(0o600));
        replace_entry(-1, file.as_raw_fd());
        Ok(Self(file))
    }

    pub fn file(&self) -> &File {
        &self.0
    }

    /// Whether reads and writes go around the page cache.
    pub fn set_direct(&self, direct: bool) -> io::Result<()> {
        let flags = if direct { libc::O_DIRECT } else { 0 };
        // SAFETY: the descriptor is this object's, and it has no other status flag to keep.
        check(unsafe { libc::fcntl(self.0.as_raw_fd(), libc::F_SETFL, flags) }).map(drop)
    }

    fn allocate(&self, mode: i32, start: usize, bytes: usize) -> io::Result<()> {
        loop {
            // SAFETY: the descriptor is this object's, and the call touches no memory.
            let code = unsafe { libc::fallocate(self.0.as_raw_fd(), mode, start as _, bytes as _) };
            match check(code) {
                Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                Err(error) if error.kind() == io::ErrorKind::Unsupported => return Ok(()),
                result => return result.map(drop),
            }
        }
    }

    /// Sets disk space aside for a range, on a file system that can.
    pub fn reserve(&self, start: usize, bytes: usize) -> io::Result<()> {
        require_size_allowed(start + bytes)?;
        self.allocate(0, start, bytes)
    }

    /// Gives a range's disk space back, on a file system that can.
    pub fn discard(&self, start: usize, bytes: usize) -> io::Result<()> {
        self.allocate(libc::FALLOC_FL_PUNCH_HOLE | libc::FALLOC_FL_KEEP_SIZE, start, bytes)
    }

    /// Drops whatever the page cache holds of the file and need not write, and reads no more ahead.
    pub fn evict_from_cache(&self) {
        for advice in [libc::POSIX_FADV_RANDOM, libc::POSIX_FADV_DONTNEED] {
            // SAFETY: the descriptor is this object's, and the advice changes no content.
            unsafe { libc::posix_fadvise(self.0.as_raw_fd(), 0, 0, advice) };
        }
    }
}

fn replace_entry(old: i32, new: i32) {
    let _ = OPEN.iter().find(|entry| entry.compare_exchange(old, new, SeqCst, SeqCst).is_ok());
}

impl Drop for UnnamedFile {
    fn drop(&mut self) {
        replace_entry(self.0.as_raw_fd(), -1);
    }
}

/// The system would answer a larger file with a signal that ends the process.
pub(crate) fn require_size_allowed(bytes: usize) -> io::Result<()> {
    let mut limit = libc::rlimit { rlim_cur: libc::RLIM_INFINITY, rlim_max: 0 };
    // SAFETY: the result goes to a local, which stays unlimited if the call fails.
    unsafe { libc::getrlimit(libc::RLIMIT_FSIZE, &mut limit) };
    if bytes as u64 > limit.rlim_cur {
        return Err(io::Error::other("the process's limit on the size of a file is reached"));
    }
    Ok(())
}
