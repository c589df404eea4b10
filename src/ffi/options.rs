//! A BufferResource's options.

use super::convert::{answer, slice, string};
use crate::budget::option_value;
use crate::error::{Result, Status};
use std::ffi::{c_char, c_int};

pub(super) fn texts(array: *const *const c_char, count: usize, name: &str) -> Result<Vec<String>> {
    let item = format!("{name}[i]");
    let text = |&pointer| Ok(string(pointer, &item)?.to_string_lossy().into_owned());
    slice(array, count, name)?.iter().map(text).collect()
}

pub(super) fn pairs(
    keys: *const *const c_char,
    values: *const *const c_char,
    count: usize,
) -> Result<Vec<(String, String)>> {
    Ok(texts(keys, count, "keys")?.into_iter().zip(texts(values, count, "values")?).collect())
}

/// Gives the value that `weir_buffer_resource_from_options` would use for `key`, with its errors:
/// bytes, a count, 0 or 1, or nanoseconds with -1 for off. No bound is `INT64_MAX` for a device or
/// host limit, and 0 for the pinned pool. `spill_directory` is not a number, and is refused. Only
/// `spill_device_limit` needs a driver and looks at `device`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn weir_option_get(
    keys: *const *const c_char,
    values: *const *const c_char,
    count: usize,
    key: *const c_char,
    device: c_int,
    out: *mut i64,
) -> Status {
    answer(out, || {
        option_value(&pairs(keys, values, count)?, &string(key, "key")?.to_string_lossy(), device)
    })
}
