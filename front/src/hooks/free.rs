//! The frees, which take served blocks and the driver's alike.

use super::ipc;
use crate::blocks::{Block, Kind, block_with};
use crate::driver::{INVALID_VALUE, Result, per_thread};
use crate::{device, passed, release};

/// `accepted` are the kinds that the driver's call would take.
#[inline]
pub(super) fn free(
    address: usize,
    accepted: &[Kind],
    pass: impl FnOnce() -> Result,
    release: impl FnOnce(&Block) -> Result,
) -> Result {
    match block_with(address) {
        Some(block) if block.address == address && accepted.contains(&block.kind) => {
            release(&block)
        }
        // To the driver, the first block of a slab is the whole slab.
        None if address == 0 || !device::is_pooled(address) => passed::free(address, pass),
        _ => Err(INVALID_VALUE),
    }
}

const ON_A_DEVICE: &[Kind] = &[Kind::Device, Kind::Ordered];

hooks! {
    fn cuMemFree_v2(address: usize) |pass| {
        free(address, &[Kind::Device, Kind::Ordered, Kind::Imported], pass, |block| match block.kind {
            Kind::Imported => ipc::close(block),
            _ => release::now(block),
        })
    }

    fn cuMemFreeHost(address: usize) |pass| {
        free(address, &[Kind::Pinned], pass, release::now)
    }

    fn cuMemFreeAsync(address: usize, stream: usize) |pass| {
        free(address, ON_A_DEVICE, pass, |block| release::after(block, stream))
    }

    fn cuMemFreeAsync_ptsz(address: usize, stream: usize) |pass| {
        free(address, ON_A_DEVICE, pass, |block| release::after(block, per_thread(stream)))
    }

    fn cuMemHostUnregister(address: usize) |pass| {
        free(address, &[], pass, |_| Err(INVALID_VALUE))
    }
}
