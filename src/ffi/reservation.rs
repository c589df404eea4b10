//! Reservations, and the buffers made and moved with them.

use super::buffer::{object, object_mut};
use super::buffer_resource::held;
use super::convert::{answer, borrow, create, destroy, place, slice};
use crate::budget::{BufferResource, MemoryType, MemoryTypeCode, Reservation};
use crate::buffer::Buffer;
use crate::driver::Stream;
use crate::error::{Result, Status, guard};
use crate::resource::pool_properties::refuse_if;
use crate::size::Layout;
use std::time::Duration;

fn with_overbooking(
    out_reservation: *mut *mut Reservation,
    out_overbooking: *mut usize,
    reserve: impl FnOnce() -> Result<(Reservation, usize)>,
) -> Status {
    create(out_reservation, || {
        let (reservation, overbooking) = reserve()?;
        if let Ok(place) = place(out_overbooking, "out_overbooking") {
            place.write(overbooking);
        }
        Ok(reservation)
    })
}

/// Reserves memory, without spilling. `out_overbooking`, which may be NULL, gets the bytes by which
/// live and reserved memory with this would exceed the limit, or the cap of the pool behind it. If
/// there are any and `allow_overbooking` is false, the call succeeds with a reservation of size 0.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn weir_buffer_resource_reserve(
    br: *const BufferResource,
    memory_type: MemoryTypeCode,
    bytes: usize,
    allow_overbooking: bool,
    out_reservation: *mut *mut Reservation,
    out_overbooking: *mut usize,
) -> Status {
    with_overbooking(out_reservation, out_overbooking, || {
        object(br, "br")?.reserve(MemoryType::from_code(memory_type)?, bytes, allow_overbooking)
    })
}

/// As `weir_buffer_resource_reserve`, but first blocks for up to `timeout_ns` nanoseconds until the
/// bytes fit. While it waits for device memory it spills to make room. Such calls are served in the
/// order of their arrival, except that one for more than the limit holds up nobody.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn weir_buffer_resource_reserve_waiting(
    br: *const BufferResource,
    memory_type: MemoryTypeCode,
    bytes: usize,
    timeout_ns: u64,
    allow_overbooking: bool,
    out_reservation: *mut *mut Reservation,
    out_overbooking: *mut usize,
) -> Status {
    with_overbooking(out_reservation, out_overbooking, || {
        let (kind, timeout) =
            (MemoryType::from_code(memory_type)?, Duration::from_nanos(timeout_ns));
        held(br)?.reserve_within(kind, bytes, timeout, allow_overbooking)
    })
}

/// Reserves the first of `count` types that fits, passing over disabled pinned memory. It neither
/// overbooks nor spills: if none fits, the status is `WEIR_ERROR_OUT_OF_MEMORY`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn weir_buffer_resource_reserve_first(
    br: *const BufferResource,
    memory_types: *const MemoryTypeCode,
    count: usize,
    bytes: usize,
    out: *mut *mut Reservation,
) -> Status {
    create(out, || {
        refuse_if(count == 0, "the list of memory types is empty")?;
        let kinds = slice(memory_types, count, "memory_types")?
            .iter()
            .map(|&code| MemoryType::from_code(code));
        object(br, "br")?.reserve_first(&kinds.collect::<Result<Vec<_>>>()?, bytes)
    })
}

/// Reserves device memory and spills what that overbooks, blocking as a spill does. If too little
/// is spilled and `allow_overbooking` is false, the status is `WEIR_ERROR_OUT_OF_MEMORY`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn weir_buffer_resource_reserve_and_spill(
    br: *const BufferResource,
    bytes: usize,
    allow_overbooking: bool,
    out: *mut *mut Reservation,
) -> Status {
    create(out, || held(br)?.reserve_and_spill(bytes, allow_overbooking))
}

/// Gives back what is left of the reservation.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn weir_reservation_destroy(reservation: *mut Reservation) {
    destroy(reservation);
}

/// The bytes left. 0 for NULL.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn weir_reservation_size(reservation: *const Reservation) -> usize {
    borrow(reservation, "reservation").map_or(0, Reservation::size)
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn weir_reservation_get_memory_type(
    reservation: *const Reservation,
    out: *mut MemoryTypeCode,
) -> Status {
    answer(out, || Ok(borrow(reservation, "reservation")?.kind() as MemoryTypeCode))
}

/// Borrows the reservation's BufferResource. NULL for NULL.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn weir_reservation_buffer_resource(
    reservation: *const Reservation,
) -> *const BufferResource {
    borrow(reservation, "reservation").map_or(std::ptr::null(), |reservation| reservation.whole())
}

/// Gives back `bytes` of the reservation. Here and below, more than it holds is
/// `WEIR_ERROR_INVALID_ARGUMENT`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn weir_reservation_shrink(
    reservation: *mut Reservation,
    bytes: usize,
) -> Status {
    guard(|| object_mut(reservation, "reservation")?.split(bytes).map(drop))
}

/// Moves `bytes` into a new reservation.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn weir_reservation_split(
    reservation: *mut Reservation,
    bytes: usize,
    out: *mut *mut Reservation,
) -> Status {
    create(out, || object_mut(reservation, "reservation")?.split(bytes))
}

/// As `weir_buffer_create` on the resource of the reservation's type, using up `bytes` of it.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn weir_reservation_make_buffer(
    reservation: *mut Reservation,
    stream: Stream,
    bytes: usize,
    alignment: usize,
    out: *mut *mut Buffer,
) -> Status {
    create(out, || {
        object_mut(reservation, "reservation")?.make_buffer(stream, Layout::new(bytes, alignment)?)
    })
}

/// Moves any buffer, on its stream, into the reservation's type of memory, and uses up its size of
/// the reservation. A buffer of that type already, and the reservation, stay as they are. It may
/// block if either side is pageable.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn weir_buffer_move(
    buffer: *mut Buffer,
    reservation: *mut Reservation,
) -> Status {
    guard(|| object_mut(reservation, "reservation")?.take_in(object_mut(buffer, "buffer")?))
}

/// The type of any buffer's memory. Managed memory counts as the device's.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn weir_buffer_get_memory_type(
    buffer: *const Buffer,
    out: *mut MemoryTypeCode,
) -> Status {
    answer(out, || Ok(MemoryType::of(borrow(buffer, "buffer")?.resource()) as MemoryTypeCode))
}
