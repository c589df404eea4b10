//! Host memory from the operating system.

use crate::error::{Error, Result};
use crate::size::{Bytes, Layout, MIB};
use std::io;
use std::ptr::null_mut;

const SMALL_PAGE: usize = 4096;
pub const HUGE_PAGE: usize = 2 * MIB;
/// Below this much memory for each, more threads do not repay their start.
const BYTES_PER_THREAD: usize = 16 * MIB;
const MOST_THREADS: usize = 16;
const MOST_NODES: usize = 1024;

pub fn allocate(layout: Layout) -> Result<usize> {
    let mut block = null_mut();
    let alignment = layout.alignment().max(size_of::<usize>());
    // SAFETY: the alignment is a power of two and the result goes to a local.
    if unsafe { libc::posix_memalign(&mut block, alignment, layout.bytes()) } != 0 {
        return Err(Error::OutOfMemory(format!("the host refused {}", Bytes(layout.bytes()))));
    }
    let address = block.expose_provenance();
    if layout.bytes() >= 2 * HUGE_PAGE {
        let start = address.next_multiple_of(HUGE_PAGE);
        advise_huge_pages(start, address + layout.bytes() - start);
    }
    Ok(address)
}

/// Takes only an address from [`allocate`], once.
pub fn free(address: usize) {
    // SAFETY: the one caller keeps a table of the live addresses.
    unsafe { libc::free(std::ptr::with_exposed_provenance_mut(address)) }
}

pub(super) fn advise_huge_pages(address: usize, bytes: usize) {
    // SAFETY: this advice changes no content. Where it is refused, small pages serve.
    unsafe { libc::madvise(address as *mut _, bytes, libc::MADV_HUGEPAGE) };
}

/// The NUMA node of the processor that runs this thread.
pub fn current_node() -> i32 {
    let mut node = 0u32;
    // SAFETY: the result goes to a local, which stays 0 if the call fails.
    unsafe { libc::syscall(libc::SYS_getcpu, null_mut::<u32>(), &raw mut node, null_mut::<u8>()) };
    node as i32
}

fn nodes() -> impl Iterator<Item = i32> {
    let entries = std::fs::read_dir("/sys/devices/system/node").into_iter().flatten().flatten();
    entries.filter_map(|entry| entry.file_name().to_str()?.strip_prefix("node")?.parse().ok())
}

/// Node 0 also stands for a machine without NUMA.
pub fn has_node(node: i32) -> bool {
    nodes().any(|found| found == node) || (node == 0 && nodes().next().is_none())
}

/// What the kernel could give without swapping. Touching more invites its out-of-memory killer.
pub fn available_memory() -> Option<usize> {
    let text = std::fs::read_to_string("/proc/meminfo").ok()?;
    let line = text.lines().find_map(|line| line.strip_prefix("MemAvailable:"))?;
    Some(line.split_whitespace().next()?.parse::<usize>().ok()? << 10)
}

pub fn check_available(bytes: usize) -> Result<()> {
    let Some(available) = available_memory().filter(|&available| bytes > available) else {
        return Ok(());
    };
    let (bytes, available) = (Bytes(bytes), Bytes(available));
    Err(Error::OutOfMemory(format!("{bytes} exceeds the host's available {available}")))
}

/// Anonymous memory, aligned to a huge page and present in RAM.
pub struct Region {
    mapping: usize,
    mapped: usize,
}

impl Region {
    /// On one NUMA node.
    pub fn new(bytes: usize, node: i32) -> Result<Self> {
        let region = Self::map(bytes)?;
        region.bind(node)?;
        region.touch(bytes);
        Ok(region)
    }

    /// On any node. A forked child does not get it, which spares the fork a copy once it is pinned.
    pub fn unshared(bytes: usize) -> Result<Self> {
        let region = Self::map(bytes)?;
        // SAFETY: the range is this object's, which a child neither uses nor drops.
        unsafe { libc::madvise(region.mapping as *mut _, region.mapped, libc::MADV_DONTFORK) };
        region.touch(bytes);
        Ok(region)
    }

    fn map(bytes: usize) -> Result<Self> {
        check_available(bytes)?;
        let mapped = bytes.next_multiple_of(SMALL_PAGE) + HUGE_PAGE;
        let (access, kind) =
            (libc::PROT_READ | libc::PROT_WRITE, libc::MAP_PRIVATE | libc::MAP_ANONYMOUS);
        // SAFETY: a new anonymous mapping overlaps nothing.
        let mapping = unsafe { libc::mmap(null_mut(), mapped, access, kind, -1, 0) };
        if mapping == libc::MAP_FAILED {
            let cause = io::Error::last_os_error();
            return Err(Error::OutOfMemory(format!("the host refused {}: {cause}", Bytes(bytes))));
        }
        let region = Self { mapping: mapping.expose_provenance(), mapped };
        advise_huge_pages(region.address(), bytes);
        Ok(region)
    }

    pub fn address(&self) -> usize {
        self.mapping.next_multiple_of(HUGE_PAGE)
    }

    fn bind(&self, node: i32) -> Result<()> {
        let mut mask = [0u64; MOST_NODES / 64];
        mask[node as usize / 64] = 1 << (node % 64);
        // SAFETY: the range is this object's, and the mask has the stated number of bits.
        let result = unsafe {
            libc::syscall(
                libc::SYS_mbind,
                self.mapping,
                self.mapped,
                libc::MPOL_BIND,
                mask.as_ptr(),
                MOST_NODES,
                0,
            )
        };
        let cause = io::Error::last_os_error();
        // Containers often forbid the call; with one node there is nowhere else for the pages to go.
        if result == 0 || nodes().count() <= 1 {
            return Ok(());
        }
        Err(Error::Unsupported(format!("memory cannot be bound to NUMA node {node}: {cause}")))
    }

    /// Faults the pages in from several threads: zeroing them is most of the cost of pinning.
    fn touch(&self, bytes: usize) {
        let cores = std::thread::available_parallelism().map_or(1, usize::from);
        let threads = (bytes / BYTES_PER_THREAD).clamp(1, cores.min(MOST_THREADS));
        let share = bytes.div_ceil(threads).next_multiple_of(HUGE_PAGE);
        let start = self.address();
        let touch_share = move |index: usize| {
            for offset in (index * share..bytes.min((index + 1) * share)).step_by(SMALL_PAGE) {
                // SAFETY: the byte is inside this object's mapping, which nobody else uses yet.
                unsafe {
                    std::ptr::with_exposed_provenance_mut::<u8>(start + offset).write_volatile(0)
                };
            }
        };
        std::thread::scope(|scope| {
            for index in 1..threads {
                // A share whose thread cannot start is faulted in by the pinning.
                let _ = std::thread::Builder::new().spawn_scoped(scope, move || touch_share(index));
            }
            touch_share(0);
        });
    }
}

impl Drop for Region {
    fn drop(&mut self) {
        // SAFETY: this object owns the mapping.
        unsafe { libc::munmap(self.mapping as *mut _, self.mapped) };
    }
}
