//! Adding up statistics, and moving them between processes.

use super::buffer::object;
use super::convert::{create, string};
use super::text::answer_text;
use crate::budget::Statistics;
use crate::error::{Status, guard};
use std::ffi::c_char;

/// Adds the figures and report entries of `other`, but not its scopes, whether or not either is
/// enabled. `WEIR_ERROR_INVALID_ARGUMENT` if the two have different entries under one name.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn weir_statistics_merge(
    statistics: *const Statistics,
    other: *const Statistics,
) -> Status {
    guard(|| object(statistics, "statistics")?.merge(object(other, "other")?))
}

/// Gives the figures, the report entries and whether it is enabled, but not the scopes, as text for
/// `weir_statistics_deserialize`. Pass the text to `weir_string_free`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn weir_statistics_serialize(
    statistics: *const Statistics,
    out: *mut *mut c_char,
) -> Status {
    answer_text(out, || object(statistics, "statistics")?.serialize())
}

/// Makes statistics from what `weir_statistics_serialize` gave, in any process. Other text is
/// `WEIR_ERROR_INVALID_ARGUMENT`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn weir_statistics_deserialize(
    serialized: *const c_char,
    out: *mut *mut Statistics,
) -> Status {
    create(out, || Statistics::deserialize(string(serialized, "serialized")?.to_bytes()))
}
