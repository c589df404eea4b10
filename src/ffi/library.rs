//! The library's version, and error messages.

use super::convert::string;
use crate::error::{last_message, set_last_message};
use std::ffi::c_char;

/// The version of this header, as 10000 * major + 100 * minor + patch.
pub const WEIR_VERSION: u32 = 100;

/// The version of the loaded library, in the form of `WEIR_VERSION`.
#[unsafe(no_mangle)]
pub extern "C" fn weir_version() -> u32 {
    WEIR_VERSION
}

/// Describes this thread's last failure. Never NULL; valid until the thread's next call to Weir.
#[unsafe(no_mangle)]
pub extern "C" fn weir_last_error_message() -> *const c_char {
    last_message()
}

/// For a callback that is about to fail: the message that its caller will see. NULL is ignored.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn weir_set_last_error_message(message: *const c_char) {
    // The copy is needed because `message` may be the last message itself.
    if let Ok(text) = string(message, "message").map(|text| text.to_string_lossy().into_owned()) {
        set_last_message(&text);
    }
}
