//! Snapshots and labels.

use super::convert::{RawRef, string};
use super::pool::POOL;
use super::text::answer_text;
use crate::error::{Status, guard};
use crate::resource::{debug, label};
use std::ffi::c_char;

/// Describes the pool's statistics, pages and blocks as one JSON object, which `weir report` reads.
/// Pass the text to `weir_string_free`. Other threads' use of the pool stops while it is copied.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn weir_pool_snapshot(pool: RawRef, out: *mut *mut c_char) -> Status {
    answer_text(out, || debug::snapshot(pool.get()?, pool.find(POOL)?).to_json())
}

/// Labels this thread's allocations from now on, for tracking adaptors, leak reports and snapshots.
/// The text is copied, and has at most 255 bytes. NULL or "" is no label. It slows no allocation
/// that is not tracked.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn weir_set_allocation_label(label: *const c_char) -> Status {
    guard(|| label::set(if label.is_null() { c"" } else { string(label, "label")? }))
}

/// This thread's label, or "". The next `weir_set_allocation_label` overwrites it.
#[unsafe(no_mangle)]
pub extern "C" fn weir_allocation_label() -> *const c_char {
    label::as_ptr()
}
