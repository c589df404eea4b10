//! Allocating and freeing.

use super::convert::{RawRef, answer_address, place};
use crate::driver::{Stream, life};
use crate::error::{Status, WEIR_OK, guard};
use crate::resource::Resource;
use crate::size::Layout;
use std::ffi::c_void;

/// Allocates memory for work queued on `stream` from now on.
///
/// A device pool waits for no kernel unless it is at its limit and is backed by slabs, asked during
/// a capture, or out of addresses. A pool of host memory waits only at its limit.
/// `WEIR_ERROR_MISSING_PROPERTY` if the resource is synchronous only.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn weir_allocate(
    resource: RawRef,
    stream: Stream,
    bytes: usize,
    alignment: usize,
    out: *mut *mut c_void,
) -> Status {
    // Keeping all else out of line more than halves what a pool's caller pays for the boundary.
    match (resource.pool(), common_layout(bytes, alignment)) {
        (Some(pool), Some(layout)) if !out.is_null() => {
            answer_address(out, || pool.allocate(stream, layout))
        }
        _ => allocate_otherwise(resource, stream, bytes, alignment, out),
    }
}

#[inline(always)]
fn common_layout(bytes: usize, alignment: usize) -> Option<Layout> {
    Layout::checked(bytes, alignment).filter(|_| bytes != 0)
}

#[inline(never)]
fn allocate_otherwise(
    resource: RawRef,
    stream: Stream,
    bytes: usize,
    alignment: usize,
    out: *mut *mut c_void,
) -> Status {
    answer_address(out, || resource.get()?.allocate(stream, Layout::new(bytes, alignment)?))
}

/// Frees a block after the work queued on `stream` so far. Order any other stream's use before
/// that, or declare it with `weir_record_stream`. `bytes` and `alignment` are the allocation's.
///
/// Pools do not block. The host, pinned, device and managed resources wait for the stream, and the
/// last three for the whole device. A pointer that is not live, or a wrong size, is
/// `WEIR_ERROR_INVALID_ARGUMENT`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn weir_deallocate(
    resource: RawRef,
    stream: Stream,
    ptr: *mut c_void,
    bytes: usize,
    alignment: usize,
) -> Status {
    match (resource.pool(), common_layout(bytes, alignment)) {
        (Some(pool), Some(layout)) if !ptr.is_null() => {
            guard(|| pool.deallocate(stream, ptr.expose_provenance(), layout))
        }
        _ => deallocate_otherwise(resource, stream, ptr, bytes, alignment),
    }
}

#[inline(never)]
fn deallocate_otherwise(
    resource: RawRef,
    stream: Stream,
    ptr: *mut c_void,
    bytes: usize,
    alignment: usize,
) -> Status {
    if life::is_forked() {
        return WEIR_OK;
    }
    guard(|| {
        resource.get()?.deallocate(stream, ptr.expose_provenance(), Layout::new(bytes, alignment)?)
    })
}

/// As `weir_deallocate`, without the size and the alignment: it is ordered on `stream` and blocks
/// in the same way, and adaptors count and log it as the sized free. NULL does nothing.
///
/// A pointer that is not the start of a live block is `WEIR_ERROR_INVALID_ARGUMENT`.
/// `WEIR_ERROR_UNSUPPORTED` where `weir_find_block` is.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn weir_free(resource: RawRef, stream: Stream, ptr: *mut c_void) -> Status {
    match resource.native().filter(|_| !ptr.is_null() && life::is_running()) {
        Some(native) => guard(|| native.free(stream, ptr.expose_provenance())),
        None => free_otherwise(resource, stream, ptr),
    }
}

#[inline(never)]
fn free_otherwise(resource: RawRef, stream: Stream, ptr: *mut c_void) -> Status {
    if life::is_forked() {
        return WEIR_OK;
    }
    guard(|| match resource.get()?.free(stream, ptr.expose_provenance()) {
        // During exit a block may have gone already, and freeing does nothing.
        Err(_) if !life::is_running() => Ok(()),
        result => result,
    })
}

/// Gives the start and the requested size of the live block that contains the address `inside`.
/// The block stays its owner's. No stream is touched or waited for.
///
/// `WEIR_ERROR_INVALID_ARGUMENT` if no live block does. An adaptor that keeps no record asks its
/// upstream, so it also finds blocks that did not come through it. `WEIR_ERROR_UNSUPPORTED` for a
/// user's resource, unless a pool or a tracking, fallback or routing adaptor lies over it.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn weir_find_block(
    resource: RawRef,
    inside: *const c_void,
    start: *mut *mut c_void,
    bytes: *mut usize,
) -> Status {
    guard(|| {
        let start = place(start, "start")?.write(std::ptr::null_mut());
        let bytes = place(bytes, "bytes")?.write(0);
        let (address, layout) = resource.get()?.find_block(inside.addr())?;
        (*start, *bytes) = (std::ptr::with_exposed_provenance_mut(address), layout.bytes());
        Ok(())
    })
}

/// Allocates memory that is usable at once, on any stream. A pool at its limit may wait for the
/// work that precedes earlier frees.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn weir_allocate_sync(
    resource: RawRef,
    bytes: usize,
    alignment: usize,
    out: *mut *mut c_void,
) -> Status {
    answer_address(out, || resource.get()?.allocate_sync(Layout::new(bytes, alignment)?))
}

/// Frees a block that no queued work uses. Either kind of free takes a block from either kind of
/// allocation, once the stream that allocated it has run as far as that allocation.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn weir_deallocate_sync(
    resource: RawRef,
    ptr: *mut c_void,
    bytes: usize,
    alignment: usize,
) -> Status {
    if life::is_forked() {
        return WEIR_OK;
    }
    guard(|| {
        resource.get()?.deallocate_sync(ptr.expose_provenance(), Layout::new(bytes, alignment)?)
    })
}

/// Declares that `stream` also uses the live block that starts at `ptr`. The block's free then
/// follows all that this stream has queued by the time of the free, so the stream must live until
/// then. `WEIR_ERROR_UNSUPPORTED` for a driver pool or a user's resource.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn weir_record_stream(
    resource: RawRef,
    stream: Stream,
    ptr: *mut c_void,
) -> Status {
    guard(|| {
        let resource = resource.get()?;
        match resource.bind(stream)? {
            Some(bound) => resource.record_stream(ptr.addr(), &bound.keep()?),
            None => Ok(()),
        }
    })
}

/// As `weir_record_stream`, for a stream that may be destroyed before the block is freed. The free
/// does not touch the stream. The block is reused once a later call on that stream has recorded an
/// event, or else after the context-wide event of a trim or of a request about to fail. Free it with
/// `weir_deallocate_sync` if no other stream uses it.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn weir_record_stream_weak(
    resource: RawRef,
    stream: Stream,
    ptr: *mut c_void,
) -> Status {
    guard(|| {
        let resource = resource.get()?;
        let Some(bound) = resource.bind(stream)? else { return Ok(()) };
        let kept = bound.keep()?;
        // A stream that is out of reach is not asked for its capture.
        if kept.id.is_none() {
            resource.record_stream(ptr.addr(), &kept.graph_only())?;
        }
        resource.record_stream(ptr.addr(), &kept.out_of_reach())
    })
}
