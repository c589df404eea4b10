//! The current resource of each device.

use super::convert::{RawRef, create};
use crate::driver::Device;
use crate::error::{Status, guard};
use crate::resource::{AnyResource, current};
use std::ffi::c_int;

/// Makes an owner of the device's current resource, which is at first a device resource. Every
/// library in the process sees the same one.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn weir_current_resource_get(
    device: c_int,
    out: *mut *mut AnyResource,
) -> Status {
    create(out, || current::get(Device::new(device)?))
}

/// Makes `resource` current, and owns it. It must be stream-ordered, device-accessible and not
/// another device's. The null ref resets. This releases the one replaced, so it can block.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn weir_current_resource_set(device: c_int, resource: RawRef) -> Status {
    if resource.vtable.is_null() {
        return weir_current_resource_reset(device);
    }
    guard(|| current::set(Device::new(device)?, resource.get()?))
}

/// Restores the initial resource. This releases the one replaced, so it can block.
#[unsafe(no_mangle)]
pub extern "C" fn weir_current_resource_reset(device: c_int) -> Status {
    guard(|| Device::new(device).map(current::reset))
}

/// As `weir_current_resource_get`, for the hook behind a framework's allocator. If the resource is
/// still the initial one, a device pool with the defaults first replaces it. A framework grants
/// peer access without telling its allocator, so the pools that this call gives for different
/// devices are opened to each other's device, where the hardware allows.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn weir_current_resource_prepare(
    device: c_int,
    out: *mut *mut AnyResource,
) -> Status {
    create(out, || current::prepare(Device::new(device)?))
}
