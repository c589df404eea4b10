//! Weir's pools. A call that takes a pool also takes an adaptor over one.

use super::convert::{RawRef, answer, answer_address, create, fill, place, read};
use super::ipc_handle::{IpcHandle, WEIR_IPC_SLAB};
use super::pool_properties::or_default;
use crate::driver::{Device, memory};
use crate::error::{Error, Result, Status, guard};
use crate::resource::pool::{Pool, PoolStatistics, held_changes};
use crate::resource::pool_properties::{BackingCode, PoolProperties, checked_max_size};
use crate::resource::{AnyResource, debug};
use std::ffi::{c_int, c_void};

pub(super) const POOL: &str = "a Weir pool, or an adaptor over one";

/// For a call about memory that may lie behind either upstream of an adaptor.
pub(super) fn ask_each<T>(stack: RawRef, ask: impl Fn(&Pool) -> Result<T>) -> Result<T> {
    let none = || Err(Error::InvalidArgument(format!("the resource is not {POOL}")));
    Pool::ask_branches(stack.get()?, ask).unwrap_or_else(none)
}

/// Makes a stream-ordered pool of device memory. NULL properties are the defaults.
///
/// Each call below that takes a pool also takes an adaptor over one.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn weir_device_pool_create(
    properties: *const PoolProperties,
    out: *mut *mut AnyResource,
) -> Status {
    create(out, || debug::device_pool(&or_default(properties)))
}

/// Makes a pool of pinned host memory, which every device can reach. It hands out only memory that
/// no queued work uses, so the CPU may touch a block at once. A fork does not copy it: the child's
/// writes are its own, and where it has not written it sees the parent's later writes.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn weir_pinned_pool_create(
    properties: *const PoolProperties,
    out: *mut *mut AnyResource,
) -> Status {
    create(out, || debug::pinned_pool(&or_default(properties)))
}

/// Makes a pool over slabs of `upstream`, which it owns and whose properties it has. Slabs are taken
/// and returned by the synchronous calls, possibly on a thread of Weir's.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn weir_slab_pool_create(
    upstream: RawRef,
    properties: *const PoolProperties,
    out: *mut *mut AnyResource,
) -> Status {
    create(out, || debug::slab_pool(upstream.get()?.promote()?, &or_default(properties)))
}

/// Gives `WEIR_BACKING_MAPPED` or `WEIR_BACKING_SLABS`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn weir_pool_get_backing(pool: RawRef, out: *mut BackingCode) -> Status {
    answer(out, || Ok(pool.find::<Pool>(POOL)?.backing() as BackingCode))
}

/// Fills `out`, whose `struct_size` must be set. It first applies the release threshold; on slabs
/// that can block as the upstream's free does.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn weir_pool_get_statistics(
    pool: RawRef,
    out: *mut PoolStatistics,
) -> Status {
    fill(out, || pool.find::<Pool>(POOL)?.usage())
}

/// Makes each peak in the statistics its present value.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn weir_pool_reset_peaks(pool: RawRef) -> Status {
    guard(|| pool.find::<Pool>(POOL).map(Pool::reset_peaks))
}

/// Gives idle memory back until the pool holds at most `keep_bytes`, or has none left that live
/// blocks and graphs do not touch. It gives the bytes released, unless `out` is NULL.
///
/// If what is already complete is not enough, it waits for the work before the other frees. That
/// can take a context-wide event, which breaks an open capture that Weir has not seen.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn weir_pool_trim(
    pool: RawRef,
    keep_bytes: usize,
    out: *mut usize,
) -> Status {
    guard(|| {
        let released = pool.find::<Pool>(POOL)?.trim(keep_bytes)?;
        if let Ok(out) = place(out, "out") {
            out.write(released);
        }
        Ok(())
    })
}

/// Changes the maximum size, and trims to it as `weir_pool_trim` does. If live blocks keep the pool
/// above it, the pool does not grow, and shrinks as they are freed.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn weir_pool_set_max_size(pool: RawRef, bytes: usize) -> Status {
    guard(|| pool.find::<Pool>(POOL)?.set_max_size(checked_max_size(bytes)?))
}

/// Lets `device` read and write all the pool's memory, present and future.
/// `WEIR_ERROR_UNSUPPORTED` if the two devices cannot be peers.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn weir_pool_enable_peer_access(pool: RawRef, device: c_int) -> Status {
    guard(|| {
        ask_each(pool, |_| Ok(()))?;
        Pool::open_branches(pool.get()?, Device::new(device)?)
    })
}

/// Gives the physical piece, a page or a slab, that contains `ptr`. A block on mapped pages may
/// span several, and a transport must register each. Those under a live block never move.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn weir_pool_get_extent(
    pool: RawRef,
    ptr: *const c_void,
    out_base: *mut *mut c_void,
    out_bytes: *mut usize,
) -> Status {
    answer_address(out_base, || {
        let bytes = place(out_bytes, "out_bytes")?;
        let extent = ask_each(pool, |pool| pool.extent(ptr.addr()))?;
        bytes.write(extent.len());
        Ok(extent.start)
    })
}

/// Gives the first run of adjacent pages or slabs that starts at or above the address `from`, or
/// NULL and 0 bytes if there is none. To list all that the pool holds, start from NULL and go on
/// from the end of each run. A paused pool holds nothing.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn weir_pool_next_held_range(
    pool: RawRef,
    from: *const c_void,
    out_base: *mut *mut c_void,
    out_bytes: *mut usize,
) -> Status {
    answer_address(out_base, || {
        let bytes = place(out_bytes, "out_bytes")?;
        ask_each(pool, |_| Ok(()))?;
        let range = Pool::next_held_range(pool.get()?, from.addr()).unwrap_or(0..0);
        bytes.write(range.len());
        Ok(range.start)
    })
}

/// A count that rises whenever any pool of the process takes, moves or gives back memory. It costs
/// one load. While it stands still, `weir_pool_next_held_range` gives the same answers.
#[unsafe(no_mangle)]
pub extern "C" fn weir_held_changes() -> u64 {
    held_changes()
}

/// Names a live block to other processes; set `out->struct_size` first. The pool needs
/// `WEIR_PROPERTY_IPC`, which slab backing gives. The handle exposes the block's whole slab.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn weir_pool_get_ipc_handle(
    pool: RawRef,
    ptr: *const c_void,
    out: *mut IpcHandle,
) -> Status {
    fill(out, || {
        Ok(IpcHandle::new(WEIR_IPC_SLAB, ask_each(pool, |pool| pool.export_block(ptr.addr()))?))
    })
}

/// Opens another process's block, of kind `WEIR_IPC_SLAB`, for `device`. Close it before that
/// process frees it.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn weir_ipc_open(
    device: c_int,
    handle: *const IpcHandle,
    out: *mut *mut c_void,
) -> Status {
    answer_address(out, || {
        let block = read(handle, "handle")?.block(WEIR_IPC_SLAB)?;
        let _entered = Device::new(device)?.context()?.enter()?;
        Ok(memory::open_ipc(block.token)?.wrapping_add(block.offset))
    })
}

/// Closes what `weir_ipc_open` gave for this device and handle. No queued work may still use it.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn weir_ipc_close(
    device: c_int,
    handle: *const IpcHandle,
    ptr: *mut c_void,
) -> Status {
    guard(|| {
        let block = read(handle, "handle")?.block(WEIR_IPC_SLAB)?;
        let base = ptr.addr().checked_sub(block.offset).filter(|&base| base != 0);
        let base = base.ok_or_else(|| {
            Error::InvalidArgument("the pointer did not come from this handle".into())
        })?;
        let _entered = Device::new(device)?.context()?.enter()?;
        memory::close_ipc(base)
    })
}
