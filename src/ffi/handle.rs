//! Borrowing, owning and comparing resources.

use super::convert::{RawRef, answer, borrow, create, destroy};
use crate::error::{Error, Status, guard};
use crate::resource::key::Key;
use crate::resource::{AnyResource, debug};

/// Borrows an owned resource. NULL gives the null ref.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn weir_any_resource_ref(resource: *const AnyResource) -> RawRef {
    borrow(resource, "resource").map_or(RawRef::NULL, |resource| resource.as_ref().into())
}

/// Makes another owner of the same resource.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn weir_any_resource_clone(
    resource: *const AnyResource,
    out: *mut *mut AnyResource,
) -> Status {
    create(out, || borrow(resource, "resource").cloned())
}

/// Ends one ownership. The last destroys the resource, and can block: a pool waits for the work
/// that precedes its frees. Memory that a live graph uses stays until the graph is gone. Blocks
/// still outstanding in a pool stay valid for good, and are reported as leaks on standard error.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn weir_any_resource_release(resource: *mut AnyResource) {
    destroy(resource);
}

/// Makes an owner from a ref. `WEIR_ERROR_UNSUPPORTED` for a user's object whose table has no
/// `retain`; `WEIR_ERROR_INVALID_STATE` for a resource that is being destroyed.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn weir_resource_ref_promote(
    resource: RawRef,
    out: *mut *mut AnyResource,
) -> Status {
    create(out, || resource.get()?.promote())
}

/// Whether each resource may free the other's memory. A null ref equals nothing.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn weir_resource_equal(a: RawRef, b: RawRef) -> bool {
    let mut equal = false;
    guard(|| {
        equal = a.get_in_any_process()?.equals(b.get_in_any_process()?);
        Ok(())
    });
    equal
}

/// A hash that equal resources share. All users' objects have the same one, since only they know
/// what they equal. An object that equals one of Weir's resources must name it by
/// `WEIR_PROPERTY_FORWARDS_TO`. 0 for the null ref.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn weir_resource_hash(resource: RawRef) -> usize {
    key(resource).map_or(0, |key| key.hashed())
}

/// An order for sorted containers, which holds while both resources live. Two of Weir's resources
/// have the same place exactly if they are equal. A user's object has the place of its address, or
/// of the resource that it names by `WEIR_PROPERTY_FORWARDS_TO`. False if either ref is null.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn weir_resource_less(a: RawRef, b: RawRef) -> bool {
    key(a).zip(key(b)).is_some_and(|(a, b)| a < b)
}

fn key(resource: RawRef) -> Option<Key> {
    let mut key = None;
    guard(|| resource.get_in_any_process().map(|resource| key = Some(Key::of(resource))));
    key
}

/// Borrows the resource behind an adaptor. `WEIR_ERROR_INVALID_ARGUMENT` if it is not one.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn weir_resource_get_upstream(resource: RawRef, out: *mut RawRef) -> Status {
    let no_adaptor = || Error::InvalidArgument("the resource is not an adaptor".into());
    answer(out, || {
        debug::bare(resource.get_in_any_process()?.lent_target())
            .upstream()
            .map(RawRef::from)
            .ok_or_else(no_adaptor)
    })
}
