//! Spill functions and spillable buffers.

use super::buffer::{object, object_mut};
use super::buffer_resource::held;
use super::convert::{
    Destructor, UserData, answer, answer_address, borrow, create, destroy, null_argument,
};
use crate::budget::{BufferResource, LocationCode, MemoryTypeCode, Spillable};
use crate::buffer::Buffer;
use crate::driver::{Stream, life};
use crate::error::{Status, WEIR_OK, guard};
use std::ffi::c_void;
use std::sync::Arc;

/// Tries to free `bytes` of device memory, and returns how many it freed, which may be more or
/// fewer. It runs on any thread, and on several at once, but is not entered again from within
/// itself. It may allocate, free, spill, remove itself and release the BufferResource.
pub type SpillFunction =
    Option<unsafe extern "C-unwind" fn(user_data: *mut c_void, bytes: usize) -> usize>;

/// Adds a spill function and gives its id. Higher priorities run first, and equal ones in the order
/// added. Spillable buffers are moved after priority 0 and before -1. If `user_data` owns the
/// BufferResource, neither is destroyed until the function is removed. On failure the data stays
/// the caller's.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn weir_buffer_resource_add_spill_function(
    br: *const BufferResource,
    priority: i32,
    function: SpillFunction,
    user_data: *mut c_void,
    destructor: Destructor,
    out: *mut u64,
) -> Status {
    answer(out, || {
        let function = function.ok_or_else(|| null_argument("function"))?;
        object(br, "br")?.add_spill_function(priority, || {
            let data = UserData::new(user_data, destructor);
            // SAFETY: the user's function, called as the header describes.
            Arc::new(move |bytes| unsafe { function(data.get(), bytes) })
        })
    })
}

/// Removes a spill function; an unknown id does nothing. It blocks until the function's running
/// calls have returned, and destroys its data. Inside any spill function it does not wait, and the
/// data is destroyed when the last of those calls returns.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn weir_buffer_resource_remove_spill_function(
    br: *const BufferResource,
    id: u64,
) -> Status {
    if life::is_forked() {
        return WEIR_OK;
    }
    guard(|| {
        // A destructor that runs as the BufferResource is torn down finds nothing left to remove.
        if let Ok(br) = borrow(br, "br")?.hold() {
            br.remove_spill_function(id);
        }
        Ok(())
    })
}

/// Makes one pass over the spill functions and the spillable buffers, until `bytes` of device memory
/// are freed, and gives how many were. It blocks until the buffers that it moves have been copied.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn weir_buffer_resource_spill(
    br: *const BufferResource,
    bytes: usize,
    out: *mut usize,
) -> Status {
    answer(out, || Ok(held(br)?.spill(bytes)))
}

/// Spills what is missing for `headroom` bytes of device memory to be available for reservation.
/// The headroom may be negative. The periodic check does this with 0.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn weir_buffer_resource_spill_to_make_headroom(
    br: *const BufferResource,
    headroom: i64,
    out: *mut usize,
) -> Status {
    answer(out, || Ok(held(br)?.spill_to_make_headroom(headroom)))
}

/// Makes a buffer spillable, after the work queued on its stream so far. It must come directly
/// from one of a BufferResource's resources or reservations. On success the buffer is consumed,
/// and its address and stream are no longer valid or needed.
///
/// Under pressure the least recently given back move to pinned memory or, if that is disabled or
/// full, to host memory, and from there to the disk tier if there is one. No call on a spillable
/// buffer takes a capturing stream, and a buffer that a live graph uses is
/// `WEIR_ERROR_INVALID_STATE`. Work on the streams declared with `weir_record_stream` is followed
/// too; they must live until the buffer has first been spilled, or is destroyed.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn weir_spillable_create(
    buffer: *mut Buffer,
    out: *mut *mut Spillable,
) -> Status {
    create(out, || Spillable::adopt(object_mut(buffer, "buffer")?).inspect(|_| destroy(buffer)))
}

/// Gives the data in device memory, for work queued on `stream` from now on, which follows the work
/// of all who gave it back before. It stays there until each acquisition is given back.
///
/// A spilled buffer is brought back in stream order. To make room under the device limit the call
/// spills others, and blocks as a spill does; if that is too little, it is
/// `WEIR_ERROR_OUT_OF_MEMORY`. Callers get room in the order of their arrival. It also blocks for a
/// buffer in pageable memory or on the disk. A failed read is `WEIR_ERROR_IO`, and may be retried.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn weir_spillable_acquire(
    spillable: *const Spillable,
    stream: Stream,
    out: *mut *mut c_void,
) -> Status {
    answer_address(out, || object(spillable, "spillable")?.acquire(stream))
}

/// Ends one acquisition. A spill will follow the work queued on `stream` so far.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn weir_spillable_give_back(
    spillable: *const Spillable,
    stream: Stream,
) -> Status {
    if life::is_forked() {
        return WEIR_OK;
    }
    guard(|| borrow(spillable, "spillable")?.give_back(stream))
}

/// Moves the buffer out of device memory now, and blocks until it is copied.
/// `WEIR_ERROR_INVALID_STATE` if it is acquired, `WEIR_ERROR_OUT_OF_MEMORY` if no tier has room, and
/// `WEIR_ERROR_IO` if the disk is full or fails. The buffer is then whole where it was.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn weir_spillable_spill(spillable: *const Spillable) -> Status {
    guard(|| object(spillable, "spillable")?.spill())
}

/// As `weir_spillable_spill`, but it never blocks: a thread of the BufferResource's moves the
/// buffer once the work of all who gave it back is over. An acquisition or a prefetch that comes
/// first cancels the move. `weir_spillable_wait` reports a failure.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn weir_spillable_spill_async(spillable: *const Spillable) -> Status {
    guard(|| object(spillable, "spillable")?.spill_async())
}

/// Has the buffer brought to device memory on a stream of Weir's, beside other work, so that a
/// later acquisition finds it there. It never blocks, and does nothing to an acquired buffer.
///
/// Prefetches start in order, as room appears under the device limit. They spill other buffers for
/// it, but no prefetched one that has not been acquired yet, and they call no spill function. A
/// buffer larger than the limit is `WEIR_ERROR_OUT_OF_MEMORY`. After any later failure the buffer
/// stays where it was, and `weir_spillable_wait` reports it.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn weir_spillable_prefetch(spillable: *const Spillable) -> Status {
    guard(|| object(spillable, "spillable")?.prefetch())
}

/// Blocks until the buffer's latest prefetch or asynchronous spill has been copied, and gives that
/// move's error, once. A move that has not begun is made now, as by an acquisition or
/// `weir_spillable_spill`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn weir_spillable_wait(spillable: *const Spillable) -> Status {
    guard(|| object(spillable, "spillable")?.wait())
}

/// 0 for NULL.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn weir_spillable_size(spillable: *const Spillable) -> usize {
    borrow(spillable, "spillable").map_or(0, Spillable::size)
}

/// Where the buffer is at this moment, or is going if its copy has been queued. It never blocks.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn weir_spillable_get_location(
    spillable: *const Spillable,
    out: *mut LocationCode,
) -> Status {
    answer(out, || Ok(object(spillable, "spillable")?.location()))
}

/// As `weir_spillable_get_location`, but a buffer on the disk has the host's type.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn weir_spillable_get_memory_type(
    spillable: *const Spillable,
    out: *mut MemoryTypeCode,
) -> Status {
    answer(out, || Ok(object(spillable, "spillable")?.kind() as MemoryTypeCode))
}

/// Makes it an ordinary buffer on `stream` again, in whichever memory it is. On success the
/// spillable is consumed. `WEIR_ERROR_INVALID_STATE` if it is acquired. One on the disk is first
/// read into host memory, which blocks.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn weir_spillable_into_buffer(
    spillable: *mut Spillable,
    stream: Stream,
    out: *mut *mut Buffer,
) -> Status {
    create(out, || {
        object(spillable, "spillable")?.surrender(stream).inspect(|_| destroy(spillable))
    })
}

/// Frees the buffer after the work of all who gave it back, blocking where `weir_deallocate` does.
/// If it is still acquired, the free follows all work on the device. It waits up to a second for
/// another thread's move of the buffer, and after that leaves the free to the end of the move.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn weir_spillable_destroy(spillable: *mut Spillable) {
    destroy(spillable);
}
