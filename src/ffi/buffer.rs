//! Buffers.

use super::convert::{RawRef, answer, answer_address, borrow, borrow_mut, create, destroy, slice};
use crate::budget;
use crate::buffer::Buffer;
use crate::driver::{Stream, life};
use crate::error::{Error, Result, Status, WEIR_OK, guard};
use crate::resource::AnyResource;
use crate::size::Layout;
use std::ffi::c_void;
use std::ptr::with_exposed_provenance_mut;

/// As [`borrow`], for a call that may take a lock, and so is refused in a forked child.
pub(super) fn object<'call, T>(pointer: *const T, name: &str) -> Result<&'call T> {
    if life::is_forked() { Err(life::ended()) } else { borrow(pointer, name) }
}

pub(super) fn object_mut<'call, T>(pointer: *mut T, name: &str) -> Result<&'call mut T> {
    if life::is_forked() { Err(life::ended()) } else { borrow_mut(pointer, name) }
}

/// The address of the caller's memory, which the CPU may be unable to read.
fn address_of(data: *const c_void, bytes: usize) -> Result<usize> {
    match data.is_null() && bytes > 0 {
        true => Err(super::convert::null_argument("data")),
        false => Ok(data.expose_provenance()),
    }
}

/// Makes an uninitialised buffer that owns `resource`, for work queued on `stream` from now on.
/// The stream is kept. It blocks where `weir_allocate` does. Over a synchronous resource, every
/// free first waits for the stream, and captures are refused.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn weir_buffer_create(
    resource: RawRef,
    stream: Stream,
    bytes: usize,
    alignment: usize,
    out: *mut *mut Buffer,
) -> Status {
    create(out, || Buffer::new(resource.get()?.promote()?, stream, Layout::new(bytes, alignment)?))
}

/// As `weir_buffer_create`, but the buffer borrows the resource, which must outlive it. Every call
/// goes to that very object, and its table needs no `retain`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn weir_buffer_create_borrowing(
    resource: RawRef,
    stream: Stream,
    bytes: usize,
    alignment: usize,
    out: *mut *mut Buffer,
) -> Status {
    create(out, || {
        // SAFETY: the caller promises that the resource outlives the buffer.
        let resource = unsafe { AnyResource::borrowing(resource.get()?) };
        Buffer::new(resource, stream, Layout::new(bytes, alignment)?)
    })
}

/// `weir_buffer_create` followed by `weir_buffer_write`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn weir_buffer_create_from(
    resource: RawRef,
    stream: Stream,
    data: *const c_void,
    bytes: usize,
    alignment: usize,
    out: *mut *mut Buffer,
) -> Status {
    create(out, || {
        let (from, layout) = (address_of(data, bytes)?, Layout::new(bytes, alignment)?);
        let mut buffer = Buffer::new(resource.get()?.promote()?, stream, layout)?;
        buffer.write(0, from, bytes)?;
        Ok(buffer)
    })
}

/// Makes a buffer with the source's size, alignment and contents, ordered as in `weir_buffer_copy`.
/// It owns `resource`; with the null ref it holds the source's resource as the source does.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn weir_buffer_create_copy(
    resource: RawRef,
    stream: Stream,
    source: *const Buffer,
    out: *mut *mut Buffer,
) -> Status {
    create(out, || {
        let source = object(source, "source")?;
        let resource = (!resource.vtable.is_null()).then(|| resource.get()?.promote());
        let mut copy = source.like(resource.transpose()?, stream)?;
        budget::copy(&mut copy, 0, source, 0, source.size())?;
        Ok(copy)
    })
}

/// Frees the memory on the buffer's stream, blocking where `weir_deallocate` does. Memory that a
/// captured write, read, fill or copy uses is freed only once that graph is gone, unless it is
/// from a borrowed resource of the user's.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn weir_buffer_destroy(buffer: *mut Buffer) {
    destroy(buffer);
}

/// `weir_buffer_set_stream` followed by `weir_buffer_destroy`. On failure the buffer remains.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn weir_buffer_destroy_on(buffer: *mut Buffer, stream: Stream) -> Status {
    if buffer.is_null() || life::is_forked() {
        return WEIR_OK;
    }
    guard(|| {
        if life::is_running() {
            borrow_mut(buffer, "buffer")?.set_stream(stream)?;
        }
        destroy(buffer);
        Ok(())
    })
}

/// The memory. NULL for a capacity of 0; like the other plain getters, it gives 0 for NULL.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn weir_buffer_data(buffer: *const Buffer) -> *mut c_void {
    with_exposed_provenance_mut(borrow(buffer, "buffer").map_or(0, Buffer::address))
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn weir_buffer_size(buffer: *const Buffer) -> usize {
    borrow(buffer, "buffer").map_or(0, Buffer::size)
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn weir_buffer_capacity(buffer: *const Buffer) -> usize {
    borrow(buffer, "buffer").map_or(0, |buffer| buffer.layout().bytes())
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn weir_buffer_alignment(buffer: *const Buffer) -> usize {
    borrow(buffer, "buffer").map_or(0, |buffer| buffer.layout().alignment())
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn weir_buffer_stream(buffer: *const Buffer) -> Stream {
    borrow(buffer, "buffer").map_or(Stream::NULL, Buffer::stream)
}

/// Borrows the resource that served the buffer.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn weir_buffer_memory_resource(buffer: *const Buffer) -> RawRef {
    borrow(buffer, "buffer").map_or(RawRef::NULL, |buffer| buffer.resource().into())
}

/// Moves the buffer to `stream`, which is kept, and which follows all that the old stream has
/// queued. The old one may then be destroyed.
///
/// A graph cannot depend on work outside it: if only the new stream is capturing, the host waits
/// for the old one, and leaving an open capture is `WEIR_ERROR_INVALID_STATE`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn weir_buffer_set_stream(buffer: *mut Buffer, stream: Stream) -> Status {
    guard(|| object_mut(buffer, "buffer")?.set_stream(stream))
}

/// Makes `stream` follow all that the buffer's stream has queued, for a consumer on it. The buffer
/// stays on its own stream, and `stream` is not kept. Captures are treated as in
/// `weir_buffer_set_stream`, and if `stream` is capturing, the memory outlasts that graph.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn weir_buffer_order_before(buffer: *const Buffer, stream: Stream) -> Status {
    guard(|| object(buffer, "buffer")?.order_before(stream))
}

/// Blocks until all the work on the buffer's stream has finished, whoever queued it. A stream in a
/// capture is `WEIR_ERROR_INVALID_STATE`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn weir_buffer_synchronize(buffer: *const Buffer) -> Status {
    guard(|| object(buffer, "buffer")?.synchronize())
}

/// Sets the size, and the stream as `weir_buffer_set_stream` does. Beyond the capacity it
/// allocates exactly `bytes` and copies the contents, blocking where `weir_buffer_copy` does. New
/// bytes are uninitialised.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn weir_buffer_resize(
    buffer: *mut Buffer,
    stream: Stream,
    bytes: usize,
) -> Status {
    guard(|| object_mut(buffer, "buffer")?.resize(stream, bytes))
}

/// Raises the capacity to at least `bytes`, and sets the stream. The size and contents stay.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn weir_buffer_reserve(
    buffer: *mut Buffer,
    stream: Stream,
    bytes: usize,
) -> Status {
    guard(|| object_mut(buffer, "buffer")?.reserve(stream, bytes))
}

/// Lowers the capacity to the size, and sets the stream.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn weir_buffer_shrink_to_fit(buffer: *mut Buffer, stream: Stream) -> Status {
    guard(|| object_mut(buffer, "buffer")?.shrink_to_fit(stream))
}

/// Repeats a pattern through the buffer, on its stream. The pattern is host memory, is read during
/// the call, and has a size that divides the buffer's. For pageable memory it waits for the stream,
/// and for pinned memory too, unless the pattern has 4 bytes or repeats one byte. Any other pattern
/// may block in device memory as well.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn weir_buffer_fill(
    buffer: *mut Buffer,
    pattern: *const c_void,
    pattern_size: usize,
) -> Status {
    guard(|| object_mut(buffer, "buffer")?.fill(slice(pattern.cast(), pattern_size, "pattern")?))
}

/// Copies from any kind of memory into the buffer, on its stream. As with `cudaMemcpyAsync`, the
/// call may block if either side is pageable, and does if both are host memory, pinned or not.
/// Outside a capture a pageable `data` may be reused at once; any other must stay until the write
/// is done.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn weir_buffer_write(
    buffer: *mut Buffer,
    offset: usize,
    data: *const c_void,
    bytes: usize,
) -> Status {
    guard(|| object_mut(buffer, "buffer")?.write(offset, address_of(data, bytes)?, bytes))
}

/// Copies from the buffer into any kind of memory, on its stream. The bytes are there after
/// `weir_buffer_wait`. The call may block if either side is pageable, and does if both are host
/// memory, pinned or not.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn weir_buffer_read(
    buffer: *const Buffer,
    offset: usize,
    data: *mut c_void,
    bytes: usize,
) -> Status {
    guard(|| object(buffer, "buffer")?.read(offset, address_of(data, bytes)?, bytes))
}

/// Copies between two different buffers in any kinds of memory. The copy runs on the destination's
/// stream after the source's work, and the source's stream follows it, so the source may be
/// changed or destroyed at once. It blocks if either side is pageable or both are pinned. The rules
/// for captures are those of `weir_buffer_set_stream`, and only in one does a copy between two
/// GPUs' pools need peer access.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn weir_buffer_copy(
    destination: *mut Buffer,
    destination_offset: usize,
    source: *const Buffer,
    source_offset: usize,
    bytes: usize,
) -> Status {
    guard(|| {
        if !source.is_null() && std::ptr::eq(destination, source) {
            return Err(Error::InvalidArgument("a buffer cannot be copied to itself".into()));
        }
        let (to, from) = (object_mut(destination, "destination")?, object(source, "source")?);
        budget::copy(to, destination_offset, from, source_offset, bytes)
    })
}

/// Takes the work queued on the buffer's stream so far as its latest write. Call it after your own
/// kernels; Weir's writes, fills and copies do it themselves.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn weir_buffer_record_write(buffer: *mut Buffer) -> Status {
    guard(|| object_mut(buffer, "buffer")?.record_write())
}

/// Whether the latest write has finished. Before any other, the allocation counts as one, except
/// in Weir's own host, pinned and managed memory; it is taken to end with the work that the stream
/// has when this is first asked.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn weir_buffer_is_write_done(
    buffer: *const Buffer,
    out: *mut bool,
) -> Status {
    answer(out, || object(buffer, "buffer")?.is_write_done())
}

/// Blocks until the latest write, and every read and copy out of the buffer, have finished.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn weir_buffer_wait(buffer: *const Buffer) -> Status {
    guard(|| object(buffer, "buffer")?.wait())
}

/// Gives the memory for exclusive use outside stream order. It does not wait: it is
/// `WEIR_ERROR_INVALID_STATE` while `weir_buffer_wait` would block. Until the buffer is unlocked,
/// so is every call on it but the plain getters, `weir_buffer_wait` and `weir_buffer_destroy`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn weir_buffer_lock(buffer: *mut Buffer, out: *mut *mut c_void) -> Status {
    answer_address(out, || object_mut(buffer, "buffer")?.lock())
}

/// Ends a lock. It does nothing to a buffer that is not locked.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn weir_buffer_unlock(buffer: *mut Buffer) -> Status {
    guard(|| borrow_mut(buffer, "buffer").map(Buffer::unlock))
}
