//! Questions about a pointer. The driver would describe a served block's page.

use crate::blocks::{Block, Kind, block_with, blocks};
use crate::device::{self, is_pooled};
use crate::driver::{self, INVALID_VALUE, NOT_FOUND, Out, Result, items};
use crate::{passed, release};

const CONTEXT: u32 = 1;
const SYNC_MEMOPS: u32 = 6;
const BUFFER_ID: u32 = 7;
const IS_IPC_CAPABLE: u32 = 10;
const RANGE_START: u32 = 11;
const RANGE_SIZE: u32 = 12;
const HANDLE_TYPES: u32 = 14;
const POOL: u32 = 17;
const MAPPING_SIZE: u32 = 18;
const MAPPING_START: u32 = 19;

/// The driver counts its own ids from 1.
const FIRST_BUFFER_ID: u64 = 1 << 48;
/// What the driver reports for pinned memory that was asked for with no flags.
const DEVICE_MAPPED: u32 = 2;
/// An address that nothing ever has.
const NOWHERE: usize = 1;

/// Corrects what the driver has said of a block's page.
fn correct(value: Out<u8>, attribute: u32, block: &Block) {
    let (home, is_ordered) = (device::at(block.device), block.kind == Kind::Ordered);
    match attribute {
        CONTEXT => value.cast().set(if is_ordered { 0 } else { home.context() }),
        SYNC_MEMOPS => value.cast().set(u32::from(block.sync_memops)),
        BUFFER_ID => value.cast().set(FIRST_BUFFER_ID + block.number),
        IS_IPC_CAPABLE => value.cast().set(u32::from(block.kind == Kind::Device)),
        RANGE_START | MAPPING_START => value.cast().set(block.address),
        RANGE_SIZE | MAPPING_SIZE => value.cast().set(block.bytes),
        HANDLE_TYPES => value.cast().set(0_u64),
        POOL => value.cast().set(home.default_pool().filter(|_| is_ordered).unwrap_or(0)),
        _ => {}
    }
}

/// For a call that the driver refuses for every block that is served, and for freed memory.
fn refuse_served(address: usize, pass: impl FnOnce() -> Result) -> Result {
    if block_with(address).is_some() || is_pooled(address) { Err(INVALID_VALUE) } else { pass() }
}

hooks! {
    fn cuMemGetAddressRange_v2(start: Out<usize>, bytes: Out<usize>, address: usize) |pass| {
        let Some(block) = block_with(address) else {
            return if is_pooled(address) { Err(NOT_FOUND) } else { pass() };
        };
        pass()?;
        start.set(block.address);
        bytes.set(block.bytes);
        Ok(())
    }

    fn cuPointerGetAttribute(value: Out<u8>, attribute: u32, address: usize) |pass| {
        match block_with(address) {
            Some(block) => pass().map(|()| correct(value, attribute, &block)),
            None if is_pooled(address) => driver::cuPointerGetAttribute(value, attribute, NOWHERE),
            None => pass(),
        }
    }

    fn cuPointerGetAttributes(
        count: u32, attributes: *const u32, values: *const Out<u8>, address: usize,
    ) |pass| {
        let Some(block) = block_with(address) else {
            let is_freed = is_pooled(address);
            return if is_freed { driver::cuPointerGetAttributes(count, attributes, values, NOWHERE) } else { pass() };
        };
        pass()?;
        let asked = items(attributes, count as usize).zip(items(values, count as usize));
        asked.for_each(|(attribute, value)| correct(value, attribute, &block));
        Ok(())
    }

    fn cuPointerSetAttribute(value: Out<u32>, attribute: u32, address: usize) |pass| {
        if attribute == SYNC_MEMOPS && let Some(block) = blocks().containing(address) {
            block.sync_memops = value.get().ok_or(INVALID_VALUE)? != 0;
            return Ok(());
        }
        refuse_served(address, pass)
    }

    fn cuMemHostGetFlags(flags: Out<u32>, address: usize) |pass| {
        match block_with(address) {
            Some(block) if block.kind == Kind::Pinned => pass().map(|()| flags.set(DEVICE_MAPPED)),
            _ => refuse_served(address, pass),
        }
    }

    fn cuMemHostRegister_v2(address: usize, bytes: usize, flags: u32) |pass| {
        refuse_served(address, || release::with_room(pass))
    }

    fn cuMemRetainAllocationHandle(handle: Out<u64>, address: usize) |pass| {
        refuse_served(address, pass).map(|()| passed::retained(handle, address))
    }
}
