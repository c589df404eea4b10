//! Host memory that a fork does not copy, even while it is pinned.
//!
//! The kernel copies every pinned page of a private mapping at a fork, and none of a shared one. So
//! the memory is a shared mapping of an unnamed file. A second, private mapping of that file lies
//! unused until a child moves it over the first, which keeps the child's writes to itself. No
//! descriptor stays open.

use super::host::HUGE_PAGE;
use super::{file, process};
use libc::{MAP_ANONYMOUS, MAP_FIXED, MAP_NORESERVE, MAP_PRIVATE, MAP_SHARED, PROT_NONE, c_int};
use std::cell::Cell;
use std::collections::BTreeMap;
use std::fs::File;
use std::io;
use std::mem::ManuallyDrop;
use std::os::fd::{AsRawFd, FromRawFd};
use std::sync::{Mutex, MutexGuard, Once, PoisonError};

const READ_WRITE: c_int = libc::PROT_READ | libc::PROT_WRITE;

/// Addresses that this object has mapped.
struct Span {
    start: usize,
    bytes: usize,
}

impl Span {
    /// Addresses that cannot be touched, and so cost no memory.
    fn closed(bytes: usize, file: Option<&File>) -> io::Result<Self> {
        // SAFETY: the kernel chooses the addresses.
        let start = unsafe { map(0, bytes, PROT_NONE, MAP_PRIVATE | MAP_NORESERVE, file) }?;
        Ok(Self { start, bytes })
    }
}

impl Drop for Span {
    fn drop(&mut self) {
        // SAFETY: this object owns the mapping.
        unsafe { libc::munmap(self.start as *mut _, self.bytes) };
    }
}

/// With `MAP_FIXED`, the range must be the caller's and unused.
unsafe fn map(
    at: usize,
    bytes: usize,
    access: c_int,
    flags: c_int,
    file: Option<&File>,
) -> io::Result<usize> {
    let (kind, descriptor) = file.map_or((MAP_ANONYMOUS, -1), |file| (0, file.as_raw_fd()));
    // SAFETY: the caller's promise.
    match unsafe { libc::mmap(at as *mut _, bytes, access, flags | kind, descriptor, 0) } {
        libc::MAP_FAILED => Err(io::Error::last_os_error()),
        start => Ok(start.expose_provenance()),
    }
}

fn unnamed_file(bytes: usize) -> Option<File> {
    file::require_size_allowed(bytes).ok()?;
    // SAFETY: the name is a C string.
    let descriptor = unsafe { libc::memfd_create(c"weir-pinned".as_ptr(), libc::MFD_CLOEXEC) };
    // SAFETY: the descriptor is new, and nobody else's.
    let file = (descriptor >= 0).then(|| unsafe { File::from_raw_fd(descriptor) })?;
    file.set_len(bytes as u64).ok().map(|()| file)
}

/// Untouched memory that starts on a huge page.
pub struct ForkSafe {
    padded: Span,
}

impl ForkSafe {
    /// A process that may make no such file gets private memory, which a fork does copy.
    pub fn new(bytes: usize) -> io::Result<Self> {
        let memory = Self { padded: Span::closed(bytes + HUGE_PAGE, None)? };
        let file = unnamed_file(bytes);
        let sharing = if file.is_some() { MAP_SHARED } else { MAP_PRIVATE };
        // SAFETY: the range lies in the one that was just taken.
        unsafe { map(memory.address(), bytes, READ_WRITE, sharing | MAP_FIXED, file.as_ref()) }?;
        if file.is_some() {
            static WATCH: Once = Once::new();
            WATCH.call_once(|| process::at_fork(before_fork, in_parent, in_child));
            let twin = Span::closed(bytes, file.as_ref())?;
            twins().insert(memory.address(), twin);
        }
        Ok(memory)
    }

    /// Memory that a child does not get at all. It has huge pages on any kernel.
    pub fn withheld(bytes: usize) -> io::Result<Self> {
        let memory = Self { padded: Span::closed(bytes + HUGE_PAGE, None)? };
        // SAFETY: the range lies in the one that was just taken, which a child does not use.
        unsafe {
            map(memory.address(), bytes, READ_WRITE, MAP_PRIVATE | MAP_FIXED, None)?;
            libc::madvise(memory.address() as *mut _, bytes, libc::MADV_DONTFORK);
        }
        Ok(memory)
    }

    pub fn address(&self) -> usize {
        self.padded.start.next_multiple_of(HUGE_PAGE)
    }
}

impl Drop for ForkSafe {
    fn drop(&mut self) {
        let _twin = twins().remove(&self.address());
    }
}

/// The private mappings, by the address of the shared ones. The standard mutex is a bare futex,
/// which a child can unlock.
type Twins = MutexGuard<'static, BTreeMap<usize, Span>>;

fn twins() -> Twins {
    static TWINS: Mutex<BTreeMap<usize, Span>> = Mutex::new(BTreeMap::new());
    TWINS.lock().unwrap_or_else(PoisonError::into_inner)
}

thread_local! {
    /// It has no destructor, so a fork works at any point in a thread's life.
    static HELD_FOR_FORK: Cell<Option<ManuallyDrop<Twins>>> = const { Cell::new(None) };
}

extern "C" fn before_fork() {
    HELD_FOR_FORK.set(Some(ManuallyDrop::new(twins())));
}

extern "C" fn in_parent() {
    drop(HELD_FOR_FORK.take().map(ManuallyDrop::into_inner));
}

extern "C" fn in_child() {
    let Some(mut twins) = HELD_FOR_FORK.take().map(ManuallyDrop::into_inner) else { return };
    for (shared, twin) in std::mem::take(&mut *twins) {
        let (twin, shared) = (ManuallyDrop::new(twin), shared as *mut libc::c_void);
        let (bytes, onto) = (twin.bytes, libc::MREMAP_MAYMOVE | libc::MREMAP_FIXED);
        // SAFETY: both ranges are this module's and show the same bytes, and no other thread exists.
        unsafe {
            let moved = libc::mremap(twin.start as *mut _, bytes, bytes, onto, shared) == shared;
            if !moved || libc::mprotect(shared, bytes, READ_WRITE) != 0 {
                // Better that the child cannot write than that it writes to its parent.
                libc::mprotect(shared, bytes, libc::PROT_READ);
            }
        }
    }
}
