//! Asking for, requiring and attaching properties.

use super::convert::{RawRef, answer, create_resource, slice, slice_mut, string};
use crate::error::{Status, guard};
use crate::resource::adaptor::WithProperty;
use crate::resource::{AnyResource, Query, property};
use std::ffi::{c_char, c_void};

/// Whether the resource has the property: a `WEIR_PROPERTY_` name or a user's. False for bad arguments.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn weir_resource_has_property(resource: RawRef, name: *const c_char) -> bool {
    let mut present = false;
    guard(|| {
        present = resource.get_in_any_process()?.has(string(name, "name")?);
        Ok(())
    });
    present
}

/// Copies a property's value, whose size must be `value_size`. With a NULL `value` it only tests
/// for the property. `WEIR_ERROR_MISSING_PROPERTY` if the resource lacks it.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn weir_resource_get_property(
    resource: RawRef,
    name: *const c_char,
    value: *mut c_void,
    value_size: usize,
) -> Status {
    guard(|| {
        let name = string(name, "name")?;
        let value =
            (!value.is_null()).then(|| slice_mut(value.cast(), value_size, "value")).transpose()?;
        let present = resource.get_in_any_process()?.property(&mut Query { name, value })?;
        present.then_some(()).ok_or_else(|| property::missing(name))
    })
}

/// Gives the ref back if its resource has all `count` properties. Otherwise the status is
/// `WEIR_ERROR_MISSING_PROPERTY`, and the message names the first that is missing.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn weir_resource_ref_narrow(
    resource: RawRef,
    names: *const *const c_char,
    count: usize,
    out: *mut RawRef,
) -> Status {
    answer(out, || {
        let checked = resource.get_in_any_process()?;
        slice(names, count, "names")?
            .iter()
            .try_for_each(|&name| checked.require(string(name, "names[i]")?))?;
        Ok(resource)
    })
}

/// Makes an adaptor that owns `upstream` and has one more property. The value is copied, and may
/// have a size of 0. Names that begin with "weir." are reserved.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn weir_property_adaptor_create(
    upstream: RawRef,
    name: *const c_char,
    value: *const c_void,
    value_size: usize,
    out: *mut *mut AnyResource,
) -> Status {
    create_resource(out, || {
        WithProperty::new(
            upstream.get()?.promote()?,
            string(name, "name")?,
            slice(value.cast(), value_size, "value")?,
        )
    })
}
