//! Pausing and resuming a pool.

use super::convert::{RawRef, answer, string};
use super::pool::POOL;
use crate::error::{Error, Result, Status, guard};
use crate::resource::pool::{PauseTo, Pool};
use std::ffi::{OsStr, c_char};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

/// For `weir_pool_pause`: save the contents in pinned host memory.
pub const WEIR_PAUSE_TO_HOST: u32 = 0;
/// For `weir_pool_pause`: save the contents in a file that has no name, in a directory.
pub const WEIR_PAUSE_TO_DISK: u32 = 1;
/// For `weir_pool_pause`: save nothing. The blocks come back uninitialised.
pub const WEIR_PAUSE_DISCARD: u32 = 2;
/// A flag for `weir_pool_pause`: keep the pinned memory after the resume, for the next pause.
pub const WEIR_PAUSE_KEEP: u32 = 1;

fn destination<'call>(to: u32, directory: *const c_char) -> Result<PauseTo<'call>> {
    let path = string(directory, "directory").ok().filter(|path| !path.is_empty());
    let cause = match (to, path) {
        (WEIR_PAUSE_TO_HOST, None) => return Ok(PauseTo::Host),
        (WEIR_PAUSE_DISCARD, None) => return Ok(PauseTo::Discard),
        (WEIR_PAUSE_TO_DISK, Some(path)) => {
            return Ok(PauseTo::Disk(Path::new(OsStr::from_bytes(path.to_bytes()))));
        }
        (WEIR_PAUSE_TO_DISK, None) => "a pause to the disk needs a directory".into(),
        (WEIR_PAUSE_TO_HOST | WEIR_PAUSE_DISCARD, Some(_)) => {
            "only a pause to the disk takes a directory".into()
        }
        _ => {
            format!("{to} is none of WEIR_PAUSE_TO_HOST, WEIR_PAUSE_TO_DISK and WEIR_PAUSE_DISCARD")
        }
    };
    Err(Error::InvalidArgument(cause))
}

/// Gives all the pool's device memory back, while its blocks keep their addresses. The contents of
/// live blocks, and of freed ones that graphs hold, go where `to` says. `flags` is 0 or
/// `WEIR_PAUSE_KEEP`, and `directory` is NULL unless `to` is `WEIR_PAUSE_TO_DISK`.
///
/// It waits for all work on the device and its enabled peers, which breaks an open capture that
/// Weir has not seen. No work may use the pool's memory from the start of this call to the end of
/// `weir_pool_resume`; allocations and buffers' copies and fills then give
/// `WEIR_ERROR_INVALID_STATE`. Registrations with NCCL or for RDMA must be made anew afterwards.
///
/// A failure loses nothing, and the call can be made again. Pausing a paused pool does nothing.
/// `WEIR_ERROR_UNSUPPORTED` on slabs, `WEIR_ERROR_INVALID_STATE` during a capture that Weir knows
/// of or while a block is open in another process, `WEIR_ERROR_OUT_OF_MEMORY` if too little can be
/// pinned, and `WEIR_ERROR_IO` from the file.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn weir_pool_pause(
    pool: RawRef,
    to: u32,
    flags: u32,
    directory: *const c_char,
) -> Status {
    guard(|| {
        let pool = pool.find::<Pool>(POOL)?;
        if flags & !WEIR_PAUSE_KEEP != 0 {
            return Err(Error::InvalidArgument(format!("unknown flags {flags:#x} for a pause")));
        }
        pool.pause(destination(to, directory)?, flags == WEIR_PAUSE_KEEP)
    })
}

/// Maps new pages at a paused pool's addresses and restores the contents. It blocks until any
/// stream may use them. Resuming a pool that is not paused does nothing.
///
/// After a failure the pool is still paused, with its contents whole. `WEIR_ERROR_OUT_OF_MEMORY` if
/// the pages that its blocks and graphs touch do not fit the card or the pool's maximum size.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn weir_pool_resume(pool: RawRef) -> Status {
    guard(|| pool.find::<Pool>(POOL)?.resume())
}

/// Gives whether the pool is paused. The answer changes when a pause or a resume ends.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn weir_pool_is_paused(pool: RawRef, out: *mut bool) -> Status {
    answer(out, || Ok(pool.find::<Pool>(POOL)?.is_paused()))
}
