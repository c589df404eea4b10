//! Errors, their C statuses, and each thread's last failure message.

use std::cell::{Cell, RefCell};
use std::ffi::{CStr, c_char};
use std::panic::{AssertUnwindSafe, catch_unwind};

/// The result of a call: `WEIR_OK` or one of the `WEIR_ERROR_` values. Later releases may add values.
pub type Status = i32;

/// The call succeeded.
pub const WEIR_OK: Status = 0;
/// There is not enough memory, or a limit was reached. The resource stays usable.
pub const WEIR_ERROR_OUT_OF_MEMORY: Status = 1;
/// An argument was refused. Nothing changed.
pub const WEIR_ERROR_INVALID_ARGUMENT: Status = 2;
/// No usable CUDA driver or GPU was found.
pub const WEIR_ERROR_NO_DRIVER: Status = 3;
/// The driver, the device or the resource cannot do this.
pub const WEIR_ERROR_UNSUPPORTED: Status = 4;
/// A CUDA driver call failed. The message names it.
pub const WEIR_ERROR_CUDA: Status = 5;
/// The resource lacks a property. The message names it.
pub const WEIR_ERROR_MISSING_PROPERTY: Status = 6;
/// The object or the process is in a state that does not allow the call.
pub const WEIR_ERROR_INVALID_STATE: Status = 7;
/// A file could not be read or written.
pub const WEIR_ERROR_IO: Status = 8;
/// A user's callback failed, or broke its contract.
pub const WEIR_ERROR_CALLBACK: Status = 9;
/// A fault in Weir itself.
pub const WEIR_ERROR_INTERNAL: Status = 10;

pub type Result<T> = std::result::Result<T, Error>;

#[derive(Clone, Debug, thiserror::Error)]
pub enum Error {
    #[error("out of memory: {0}")]
    OutOfMemory(String),
    #[error("{0}")]
    InvalidArgument(String),
    #[error("no usable CUDA driver: {0}")]
    NoDriver(String),
    #[error("{0}")]
    Unsupported(String),
    #[error("{message}")]
    Cuda { code: i32, message: String },
    #[error("the resource lacks the property {0:?}")]
    MissingProperty(String),
    #[error("{0}")]
    InvalidState(String),
    #[error("{0}")]
    Io(String),
    /// A user's callback failed; its status is passed on as it is.
    #[error("{message}")]
    Callback { status: Status, message: String },
    #[error("internal error: {0}")]
    Internal(String),
}

impl Error {
    pub fn status(&self) -> Status {
        match self {
            Self::OutOfMemory(_) => WEIR_ERROR_OUT_OF_MEMORY,
            Self::InvalidArgument(_) => WEIR_ERROR_INVALID_ARGUMENT,
            Self::NoDriver(_) => WEIR_ERROR_NO_DRIVER,
            Self::Unsupported(_) => WEIR_ERROR_UNSUPPORTED,
            Self::Cuda { .. } => WEIR_ERROR_CUDA,
            Self::MissingProperty(_) => WEIR_ERROR_MISSING_PROPERTY,
            Self::InvalidState(_) => WEIR_ERROR_INVALID_STATE,
            Self::Io(_) => WEIR_ERROR_IO,
            Self::Callback { status, .. } => *status,
            Self::Internal(_) => WEIR_ERROR_INTERNAL,
        }
    }

    /// Also true when a user's callback reported it.
    pub fn is_out_of_memory(&self) -> bool {
        self.status() == WEIR_ERROR_OUT_OF_MEMORY
    }
}

const MESSAGE_CAPACITY: usize = 2048;

// Neither has a destructor, so both work in static destructors and in exiting threads.
thread_local! {
    static MESSAGE: RefCell<[u8; MESSAGE_CAPACITY]> = const { RefCell::new([0; MESSAGE_CAPACITY]) };
    static MESSAGES_SET: Cell<u64> = const { Cell::new(0) };
}

pub fn set_last_message(text: &str) {
    let mut length = text.len().min(MESSAGE_CAPACITY - 1);
    while !text.is_char_boundary(length) {
        length -= 1;
    }
    MESSAGE.with_borrow_mut(|message| {
        message[..length].copy_from_slice(&text.as_bytes()[..length]);
        message[length] = 0;
    });
    MESSAGES_SET.set(MESSAGES_SET.get() + 1);
}

pub fn last_message() -> *const c_char {
    MESSAGE.with(|message| message.as_ptr().cast_const().cast())
}

/// Runs the body of an exported function: an error or a panic becomes a status and a message.
#[inline(always)]
pub fn guard(body: impl FnOnce() -> Result<()>) -> Status {
    catch_unwind(AssertUnwindSafe(|| match body() {
        Ok(()) => WEIR_OK,
        Err(error) => report(error),
    }))
    .unwrap_or_else(|panic| {
        let text = panic.downcast_ref::<String>().map(String::as_str);
        let text = text.or(panic.downcast_ref::<&str>().copied());
        report(Error::Internal(text.unwrap_or("panic").to_owned()))
    })
}

#[cold]
fn report(error: Error) -> Status {
    set_last_message(&error.to_string());
    error.status()
}

/// Runs a user's callback. A failure carries the message that the callback set, if it set one.
#[inline]
pub fn call_user(what: &str, callback: impl FnOnce() -> Status) -> Result<()> {
    let before = MESSAGES_SET.get();
    let status = callback();
    if status == WEIR_OK {
        return Ok(());
    }
    let message = if MESSAGES_SET.get() == before {
        let cause = if status == WEIR_ERROR_OUT_OF_MEMORY { " (out of memory)" } else { "" };
        format!("{what} failed with status {status}{cause}")
    } else {
        MESSAGE.with_borrow(|bytes| {
            CStr::from_bytes_until_nul(bytes).unwrap_or_default().to_string_lossy().into_owned()
        })
    };
    Err(Error::Callback { status, message })
}

/// Reports on standard error what no caller is left to hear.
pub fn warn(text: std::fmt::Arguments<'_>) {
    use std::io::Write;
    let _ = writeln!(std::io::stderr(), "weir: {text}");
}
