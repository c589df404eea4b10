//! The driver's plain allocations, made in the current context.

use super::api::{INVALID_VALUE, Token, call, check, code};
use super::{Device, Relaxed, Stream};
use crate::error::Result;

/// Usable from every context.
const PORTABLE: u32 = 1;
const DEVICE_MAPPED: u32 = 2;

pub fn allocate_device(bytes: usize) -> Result<usize> {
    let (_relaxed, mut address) = (Relaxed::enter()?, 0);
    // SAFETY: the result goes to a local.
    unsafe { call!(cuMemAlloc_v2(&mut address, bytes)) }?;
    Ok(address)
}

pub fn allocate_managed(bytes: usize) -> Result<usize> {
    const ATTACH_GLOBAL: u32 = 1;
    let (_relaxed, mut address) = (Relaxed::enter()?, 0);
    // SAFETY: the result goes to a local.
    unsafe { call!(cuMemAllocManaged(&mut address, bytes, ATTACH_GLOBAL)) }?;
    Ok(address)
}

/// Queues the move of managed memory to a device. Gives false for memory of any other kind.
pub fn prefetch(address: usize, bytes: usize, device: Device, stream: Stream) -> Result<bool> {
    let _relaxed = Relaxed::enter()?;
    // SAFETY: the stream is alive, and the driver checks the range.
    match unsafe { code!(cuMemPrefetchAsync(address, bytes, device.ordinal(), stream.0)) }? {
        INVALID_VALUE => Ok(false),
        code => check("cuMemPrefetchAsync", code).map(|()| true),
    }
}

/// Frees device or managed memory. The driver waits for all running kernels.
pub fn free_device(address: usize) -> Result<()> {
    let _relaxed = Relaxed::enter()?;
    // SAFETY: the driver checks the address.
    unsafe { call!(cuMemFree_v2(address)) }
}

pub fn allocate_pinned(bytes: usize) -> Result<usize> {
    let (_relaxed, mut address) = (Relaxed::enter()?, 0);
    // SAFETY: the result goes to a local.
    unsafe { call!(cuMemHostAlloc(&mut address, bytes, PORTABLE | DEVICE_MAPPED)) }?;
    Ok(address)
}

pub fn free_pinned(address: usize) -> Result<()> {
    let _relaxed = Relaxed::enter()?;
    // SAFETY: the driver checks the address.
    unsafe { call!(cuMemFreeHost(address)) }
}

/// Pins host memory for every device. A copy cannot span two registrations.
pub fn pin(address: usize, bytes: usize) -> Result<()> {
    let _relaxed = Relaxed::enter()?;
    // SAFETY: the driver checks the range.
    unsafe { call!(cuMemHostRegister_v2(address, bytes, PORTABLE | DEVICE_MAPPED)) }
}

/// The driver waits for all running kernels.
pub fn unpin(address: usize) -> Result<()> {
    let _relaxed = Relaxed::enter()?;
    // SAFETY: the driver checks the address.
    unsafe { call!(cuMemHostUnregister(address)) }
}

/// The start of the `cuMemAlloc` block that contains an address.
pub(crate) fn allocation_start(address: usize) -> Result<usize> {
    let mut start = 0;
    // SAFETY: the results go to locals.
    unsafe { call!(cuMemGetAddressRange_v2(&mut start, &mut 0, address)) }?;
    Ok(start)
}

/// Names a whole `cuMemAlloc` block to other processes.
pub fn export_ipc(base: usize) -> Result<[u8; 64]> {
    let (_relaxed, mut token) = (Relaxed::enter()?, Token([0; 64]));
    // SAFETY: the result goes to a local.
    unsafe { call!(cuIpcGetMemHandle(&mut token, base)) }?;
    Ok(token.0)
}

/// Maps another process's block. The driver counts repeated opens.
pub fn open_ipc(token: [u8; 64]) -> Result<usize> {
    const LAZY_PEER_ACCESS: u32 = 1;
    let (_relaxed, mut base) = (Relaxed::enter()?, 0);
    // SAFETY: the result goes to a local.
    unsafe { call!(cuIpcOpenMemHandle_v2(&mut base, Token(token), LAZY_PEER_ACCESS)) }?;
    Ok(base)
}

pub fn close_ipc(base: usize) -> Result<()> {
    let _relaxed = Relaxed::enter()?;
    // SAFETY: the driver checks the address.
    unsafe { call!(cuIpcCloseMemHandle(base)) }
}
