//! Scratch pools.

use super::buffer::object_mut;
use super::convert::{RawRef, answer_address, borrow, create, destroy};
use crate::buffer::Scratch;
use crate::driver::Stream;
use crate::error::Status;
use crate::resource::AnyResource;
use std::ffi::c_void;
use std::ptr::with_exposed_provenance_mut;

/// Makes an empty scratch pool, for CUB's two-call pattern. It borrows `resource`, which must
/// outlive it.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn weir_scratch_create(resource: RawRef, out: *mut *mut Scratch) -> Status {
    // SAFETY: the caller promises that the resource outlives the scratch pool.
    create(out, || Ok(Scratch::new(unsafe { AnyResource::borrowing(resource.get()?) })))
}

/// Gives at least `bytes`, aligned to 256 and never NULL, for work on `stream` until the next call.
/// The stream is kept. A block that is large enough is reused, after the work of the stream before.
/// One that is not is freed first: its contents are lost, and a failure leaves the pool empty.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn weir_scratch_reserve(
    scratch: *mut Scratch,
    stream: Stream,
    bytes: usize,
    out: *mut *mut c_void,
) -> Status {
    answer_address(out, || object_mut(scratch, "scratch")?.reserve(stream, bytes))
}

/// The present block. NULL if there is none.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn weir_scratch_data(scratch: *const Scratch) -> *mut c_void {
    with_exposed_provenance_mut(borrow(scratch, "scratch").map_or(0, Scratch::address))
}

/// The size of the present block. 0 if there is none.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn weir_scratch_size(scratch: *const Scratch) -> usize {
    borrow(scratch, "scratch").map_or(0, Scratch::size)
}

/// Frees the block on the stream last used, as `weir_buffer_destroy` does.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn weir_scratch_destroy(scratch: *mut Scratch) {
    destroy(scratch);
}
