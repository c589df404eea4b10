//! The label that a thread puts on its allocations, for leak reports and snapshots.

use crate::error::{Error, Result};
use std::cell::Cell;
use std::ffi::{CStr, c_char};
use std::sync::Arc;

const CAPACITY: usize = 256;

// It has no destructor, so it works in static destructors and in exiting threads.
thread_local!(static LABEL: Cell<[u8; CAPACITY]> = const { Cell::new([0; CAPACITY]) });

/// The empty label is none. It may be a part of the present one.
pub fn set(label: &CStr) -> Result<()> {
    let (text, mut copy) = (label.to_bytes(), [0; CAPACITY]);
    if text.len() >= CAPACITY {
        let (most, given) = (CAPACITY - 1, text.len());
        return Err(Error::InvalidArgument(format!(
            "a label has at most {most} bytes, not {given}"
        )));
    }
    copy[..text.len()].copy_from_slice(text);
    LABEL.set(copy);
    Ok(())
}

pub fn as_ptr() -> *const c_char {
    LABEL.with(|label| label.as_ptr().cast_const().cast())
}

pub fn current() -> Option<Arc<CStr>> {
    CStr::from_bytes_until_nul(&LABEL.get()).ok().filter(|label| !label.is_empty()).map(Arc::from)
}
