//! Opening a pool's blocks in other processes.

use super::convert::{RawRef, answer_address, fill, read};
use super::pool::ask_each;
use crate::driver::Device;
use crate::error::{Status, guard};
use crate::resource::pool::{Pool, ShareHandle, close_shared, open_shared};
use std::ffi::{c_int, c_void};

/// Names `bytes` from `ptr` on, which lie in one live block of device memory, to other processes of
/// the same user on this machine. `WEIR_UNLIMITED` means the rest of the block. Set
/// `out->struct_size` first. It works on mapped pages and on slabs: see `WEIR_PROPERTY_SHAREABLE`.
///
/// The handle can be opened any number of times until the block is freed. A block that is freed
/// while it is open stays out of use until every importer has closed it or died.
///
/// No work is ordered between the processes. An importer can also read and write the block's
/// neighbours in the same pages or slab. The first call starts a thread and a Unix socket.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn weir_pool_share(
    pool: RawRef,
    ptr: *const c_void,
    bytes: usize,
    out: *mut ShareHandle,
) -> Status {
    fill(out, || {
        ask_each(pool, |_| Ok(()))?;
        Pool::share(pool.get()?, ptr.addr(), bytes)
    })
}

/// Maps a handle's `bytes` for `device`, with no copy. That is the exporter's GPU or a peer of it.
///
/// A damaged handle is `WEIR_ERROR_INVALID_ARGUMENT`. A freed block, and an exporter that has ended
/// or is another user's, are `WEIR_ERROR_INVALID_STATE`. An exporter that does not answer for 5
/// seconds is `WEIR_ERROR_IO`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn weir_shared_open(
    device: c_int,
    handle: *const ShareHandle,
    out: *mut *mut c_void,
) -> Status {
    answer_address(out, || {
        let handle = read(handle, "handle")?;
        open_shared(Device::new(device)?, &handle)
    })
}

/// Closes what `weir_shared_open` gave; NULL does nothing. It waits for all work on the device for
/// which it was opened, then unmaps the memory and tells the exporter, if that still lives.
///
/// The wait would break a graph capture, so the call is `WEIR_ERROR_INVALID_STATE` while one is known
/// to be open on that device. It does break one that Weir has not seen.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn weir_shared_close(ptr: *mut c_void) -> Status {
    guard(|| close_shared(ptr.addr()))
}
