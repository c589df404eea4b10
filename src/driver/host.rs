//! Host memory from the operating system.

use crate::error::{Error, Result};
use crate::size::{Bytes, Layout, MIB};
use std::ptr::null_mut;

pub use super::region::{Placement, Region};
pub use super::room::{Room, available_memory, container_limit, require_pageable};

pub const HUGE_PAGE: usize = 2 * MIB;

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

pub(crate) fn nodes() -> impl Iterator<Item = i32> {
    let entries = std::fs::read_dir("/sys/devices/system/node").into_iter().flatten().flatten();
    entries.filter_map(|entry| entry.file_name().to_str()?.strip_prefix("node")?.parse().ok())
}

/// Node 0 also stands for a machine without NUMA.
pub fn has_node(node: i32) -> bool {
    nodes().any(|found| found == node) || (node == 0 && nodes().next().is_none())
}
