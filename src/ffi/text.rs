//! Text that the library gives to its caller.

use super::convert::answer_pointer;
use crate::error::{Error, Result, Status};
use std::ffi::{CString, c_char};

/// Gives the caller a string, to be passed to [`weir_string_free`].
pub(super) fn answer_text(
    out: *mut *mut c_char,
    compute: impl FnOnce() -> Result<String>,
) -> Status {
    answer_pointer(out, || {
        let text = CString::new(compute()?).map_err(|error| Error::Internal(error.to_string()))?;
        Ok(text.into_raw())
    })
}

/// Frees, unchanged, a string that Weir gave through a `char **`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn weir_string_free(text: *mut c_char) {
    if !text.is_null() {
        // SAFETY: the header requires a string from `answer_text`, once.
        drop(unsafe { CString::from_raw(text) });
    }
}
