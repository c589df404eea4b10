//! The current resource of each device.

use super::convert::{Destructor, RawRef, UserData, answer, create, null_argument};
use crate::driver::Device;
use crate::error::{Result, Status, call_user, guard};
use crate::resource::follow::{self, Followed};
use crate::resource::{AnyResource, ResourceRef, current};
use std::ffi::{c_int, c_void};
use std::sync::Arc;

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

/// What a null pointer becomes where C++ wants a ref: the current device's current resource as it
/// is now, or that of a library which `weir_current_resource_follow` has seen set since.
///
/// The ref is valid for good, so the resource is never destroyed. Once it has been replaced and its
/// other owners have gone, its pools keep no idle memory: the call that releases the last owner
/// trims them, and so does each later free through the ref. Both can block as `weir_pool_trim` does.
/// With no usable driver this succeeds, and allocating from the ref says why it cannot.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn weir_current_resource_borrow(out: *mut RawRef) -> Status {
    answer(out, || current::borrow().map(RawRef::from))
}

/// Gives another library's current resource for a device, or leaves `*out` null if it has none. It
/// gives the same two words for as long as that is unchanged. Weir looks behind them only to bind a
/// ref. It then keeps a resource of its own alive; a user's object must outlive the ref's use. The
/// getter may run on several threads at once, and must not borrow or set the current resource.
pub type CurrentGetter = Option<
    unsafe extern "C-unwind" fn(user_data: *mut c_void, device: c_int, out: *mut RawRef) -> Status,
>;

/// Makes `weir_current_resource_borrow` give whichever was set last: the device's current resource,
/// or the one that `getter` gives. That counts as set when its answer differs from the one before,
/// and it is asked now and at each borrow, set and reset. Its resources must be stream-ordered and
/// device-accessible. A failure of `getter` becomes this call's, or a borrow's.
///
/// This takes over `user_data` if it succeeds, and replaces an earlier call with the same device and
/// `user_data`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn weir_current_resource_follow(
    device: c_int,
    getter: CurrentGetter,
    user_data: *mut c_void,
    destructor: Destructor,
) -> Status {
    guard(|| {
        let device = Device::new(device)?;
        let first = ask(getter, user_data, device)?;
        let library = Library { getter, device, data: UserData::new(user_data, destructor) };
        follow::add(device, user_data.addr(), Arc::new(library), first);
        Ok(())
    })
}

/// Undoes the `weir_current_resource_follow` with this device and `user_data`, if there was one.
/// The destructor runs when no call of the getter is left. Refs that are bound stay valid.
#[unsafe(no_mangle)]
pub extern "C" fn weir_current_resource_unfollow(device: c_int, user_data: *mut c_void) -> Status {
    guard(|| Device::new(device).map(|device| follow::remove(device, user_data.addr())))
}

struct Library {
    getter: CurrentGetter,
    device: Device,
    data: UserData,
}

impl Followed for Library {
    fn get(&self) -> Result<Option<ResourceRef<'static>>> {
        ask(self.getter, self.data.get(), self.device)
    }
}

fn ask(
    getter: CurrentGetter,
    user_data: *mut c_void,
    device: Device,
) -> Result<Option<ResourceRef<'static>>> {
    let (getter, mut given) = (getter.ok_or_else(|| null_argument("getter"))?, RawRef::NULL);
    // SAFETY: the user's function, given its data and a place for the result.
    call_user("a current resource's getter", || unsafe {
        getter(user_data, device.ordinal(), &mut given)
    })?;
    (!given.vtable.is_null()).then(|| given.get()).transpose()
}
