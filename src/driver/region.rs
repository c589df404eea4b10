//! Host memory that is ready to be pinned.

use super::fork_safe::ForkSafe;
use super::host::{HUGE_PAGE, advise_huge_pages, nodes};
use super::room::Room;
use crate::error::{Error, Result};
use crate::size::{Bytes, MIB};
use std::io;
use std::ops::Range;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

const SMALL_PAGE: usize = 4096;
/// What a thread faults in at a time. Less would not repay the thread's start.
const PIECE: usize = 16 * MIB;
const MOST_THREADS: usize = 16;
const MOST_NODES: usize = 1024;
/// Since Linux 5.14.
const MADV_POPULATE_WRITE: i32 = 23;
/// Since Linux 6.1.
const MADV_COLLAPSE: i32 = 25;

/// A NUMA node, and how much it matters.
#[derive(Clone, Copy)]
pub enum Placement {
    /// On this node or not at all.
    On(i32),
    /// On this node if it has room and the process may choose.
    Near(i32),
}

/// Memory that is aligned to a huge page and present in RAM.
pub struct Region(ForkSafe);

impl Region {
    pub fn new(bytes: usize, node: i32) -> Result<Self> {
        Self::placed(bytes, Placement::On(node))
    }

    pub fn placed(bytes: usize, placement: Placement) -> Result<Self> {
        Self::of(ForkSafe::new, bytes, placement)
    }

    /// For memory that only Weir reads, and so no forked child. It is quicker to fill.
    pub fn withheld(bytes: usize, placement: Placement) -> Result<Self> {
        Self::of(ForkSafe::withheld, bytes, placement)
    }

    fn of(
        map: fn(usize) -> io::Result<ForkSafe>,
        bytes: usize,
        placement: Placement,
    ) -> Result<Self> {
        let room = Room::for_pinned(match placement {
            Placement::On(node) => Some(node),
            Placement::Near(_) => None,
        });
        room.require(bytes)?;
        let region = Self(map(bytes).map_err(|cause| refused(bytes, &cause))?);
        region.place(bytes, placement)?;
        advise_huge_pages(region.address(), bytes);
        region.fill(bytes, &room)?;
        Ok(region)
    }

    pub fn address(&self) -> usize {
        self.0.address()
    }

    fn place(&self, bytes: usize, placement: Placement) -> Result<()> {
        let (policy, node) = match placement {
            Placement::On(node) => (libc::MPOL_BIND, node),
            Placement::Near(node) => (libc::MPOL_PREFERRED, node),
        };
        let mut mask = [0u64; MOST_NODES / 64];
        mask[node as usize / 64] = 1 << (node % 64);
        // SAFETY: the range is this object's, and the mask has the stated number of bits.
        let result = unsafe {
            let (start, mask) = (self.address(), mask.as_ptr());
            libc::syscall(libc::SYS_mbind, start, bytes, policy, mask, MOST_NODES, 0)
        };
        let cause = io::Error::last_os_error();
        // Containers often forbid the call; with one node there is nowhere else for the pages to go.
        if result == 0 || policy == libc::MPOL_PREFERRED || nodes().count() <= 1 {
            return Ok(());
        }
        Err(Error::Unsupported(format!(
            "memory cannot be bound to NUMA node {node}: {cause}. Name no node or, in a container, \
             add the capability SYS_NICE"
        )))
    }

    /// Faults the pages in from several threads: zeroing them is most of the cost of pinning.
    /// Others may be taking memory meanwhile, so what is left must fit before each piece.
    fn fill(&self, bytes: usize, room: &Room) -> Result<()> {
        let (start, next) = (self.address(), AtomicUsize::new(0));
        let work = || {
            let offsets = std::iter::repeat_with(|| next.fetch_add(PIECE, Relaxed));
            let filled = offsets.take_while(|&offset| offset < bytes).try_for_each(|offset| {
                if offset > 0 {
                    room.require(bytes - offset)?;
                }
                fill_piece(start + offset..start + bytes.min(offset + PIECE))
                    .map_err(|cause| refused(bytes, &cause))
            });
            filled.inspect_err(|_| next.store(bytes, Relaxed))
        };
        let cores = || std::thread::available_parallelism().map_or(1, usize::from);
        let threads = (bytes / PIECE).min(MOST_THREADS);
        let threads = if threads > 1 { threads.min(cores()) } else { 1 };
        std::thread::scope(|scope| {
            let spawn = |_| std::thread::Builder::new().spawn_scoped(scope, work).ok();
            let others: Vec<_> = (1..threads).filter_map(spawn).collect();
            let own = work();
            others.into_iter().fold(own, |all, other| all.and(other.join().expect("no panic")))
        })
    }
}

fn refused(bytes: usize, cause: &io::Error) -> Error {
    Error::OutOfMemory(format!("the host refused {}: {cause}", Bytes(bytes)))
}

/// Shared memory seldom gets huge pages at a fault, but the kernel will make one on request
/// wherever a small page is present. Small pages fill in where it does not.
fn fill_piece(piece: Range<usize>) -> io::Result<()> {
    for page in piece.clone().step_by(HUGE_PAGE) {
        populate(page..page + 1)?;
    }
    let whole = piece.len() / HUGE_PAGE * HUGE_PAGE;
    // SAFETY: this advice changes no content.
    unsafe { libc::madvise(piece.start as *mut _, whole, MADV_COLLAPSE) };
    populate(piece)
}

/// For part of a region that nobody uses yet. Where the kernel can, it reports a shortage as an
/// error; a touch would get a signal.
fn populate(range: Range<usize>) -> io::Result<()> {
    // SAFETY: this advice changes no content.
    if unsafe { libc::madvise(range.start as *mut _, range.len(), MADV_POPULATE_WRITE) } == 0 {
        return Ok(());
    }
    let cause = io::Error::last_os_error();
    if matches!(cause.raw_os_error(), Some(libc::ENOMEM | libc::EFAULT)) {
        return Err(io::ErrorKind::OutOfMemory.into());
    }
    for address in range.step_by(SMALL_PAGE) {
        // SAFETY: the byte is mapped, and holds nothing yet.
        unsafe { std::ptr::with_exposed_provenance_mut::<u8>(address).write_volatile(0) };
    }
    Ok(())
}
