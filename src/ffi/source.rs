//! The plain resources, and users' own.

use super::convert::{RawRef, create, create_resource};
use crate::driver::Device;
use crate::error::Status;
use crate::resource::adaptor::StreamOrdered;
use crate::resource::source::Direct;
use crate::resource::{AnyResource, User, Vtable, debug};
use std::ffi::{c_int, c_void};

/// Ordinary host memory. It needs no driver. All host resources are equal.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn weir_host_resource_create(out: *mut *mut AnyResource) -> Status {
    create(out, || debug::direct(Direct::host()))
}

/// Page-locked host memory that every device can reach, as from `cudaHostAlloc`. All are equal.
/// It is pinned through the current device or, without one, through any that has a context.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn weir_pinned_resource_create(out: *mut *mut AnyResource) -> Status {
    create(out, || debug::direct(Direct::pinned()?))
}

/// The same, pinned through the context of `device`, so that no other device gets one.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn weir_pinned_resource_create_for_device(
    device: c_int,
    out: *mut *mut AnyResource,
) -> Status {
    create(out, || debug::direct(Direct::pinned_through(Some(Device::new(device)?))))
}

/// Device memory, as from `cudaMalloc`. Those of one device are equal.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn weir_device_resource_create(
    device: c_int,
    out: *mut *mut AnyResource,
) -> Status {
    create(out, || debug::direct(Direct::device(Device::new(device)?)?))
}

/// Managed memory, as from `cudaMallocManaged`. Those of one device are equal.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn weir_managed_resource_create(
    device: c_int,
    out: *mut *mut AnyResource,
) -> Status {
    create(out, || debug::direct(Direct::managed(Device::new(device)?)?))
}

/// Makes a resource that owns `object`. The table is copied, and its `release` is called once,
/// after the last owner has gone; it needs no `retain`. On failure the object stays the caller's.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn weir_user_resource_create(
    object: *mut c_void,
    vtable: *const Vtable,
    out: *mut *mut AnyResource,
) -> Status {
    // SAFETY: the caller gives up an object that goes with the table.
    create_resource(out, || unsafe {
        Vtable::check(vtable).and_then(|()| Ok(User::adopt(RawRef { object, vtable }.get()?)))
    })
}

/// Makes a stream-ordered resource that owns a synchronous one. Its free waits for the stream, so
/// it refuses streams that are capturing.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn weir_stream_ordered_adaptor_create(
    upstream: RawRef,
    out: *mut *mut AnyResource,
) -> Status {
    create_resource(out, || StreamOrdered::new(upstream.get()?.promote()?))
}
