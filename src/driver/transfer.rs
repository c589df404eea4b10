//! Copies, fills and host functions on a stream, and their counterparts on the CPU.

use super::api::{NOT_READY, call, check, code};
use super::{Relaxed, Stream};
use crate::error::Result;
use std::ffi::c_void;
use std::ptr::{with_exposed_provenance, with_exposed_provenance_mut};

impl Stream {
    /// Copies between any two kinds of memory. The driver has read a pageable source, and written
    /// a pageable destination, when this returns.
    pub fn copy(self, to: usize, from: usize, bytes: usize) -> Result<()> {
        let _relaxed = Relaxed::enter()?;
        // SAFETY: the stream and both ranges are alive.
        unsafe { call!(cuMemcpyAsync(to, from, bytes, self.0)) }
    }

    pub fn set_bytes(self, address: usize, value: u8, count: usize) -> Result<()> {
        // SAFETY: the stream and the range are alive.
        unsafe { call!(cuMemsetD8Async(address, value, count, self.0)) }
    }

    pub fn set_words(self, address: usize, value: u32, count: usize) -> Result<()> {
        // SAFETY: the stream and the range are alive.
        unsafe { call!(cuMemsetD32Async(address, value, count, self.0)) }
    }

    pub fn is_idle(self, _relaxed: &Relaxed) -> Result<bool> {
        // SAFETY: the stream is alive.
        match unsafe { code!(cuStreamQuery(self.0)) }? {
            NOT_READY => Ok(false),
            code => check("cuStreamQuery", code).map(|()| true),
        }
    }

    /// Runs `work`, which must not call CUDA, when the stream gets there. Not for a capture.
    pub fn then<F: FnOnce() + Send + 'static>(self, work: F) -> Result<()> {
        unsafe extern "C" fn run<F: FnOnce()>(work: *mut c_void) {
            // SAFETY: the driver passes back, once, the box that it was given below.
            (unsafe { Box::from_raw(work.cast::<F>()) })();
        }
        let work = Box::into_raw(Box::new(work));
        // SAFETY: the box passes to the driver, or is taken back if the call fails.
        unsafe {
            call!(cuLaunchHostFunc(self.0, run::<F>, work.cast()))
                .inspect_err(|_| drop(Box::from_raw(work)))
        }
    }
}

pub fn copy_on_host(to: usize, from: usize, bytes: usize) {
    // SAFETY: both ranges are live host memory.
    unsafe {
        with_exposed_provenance_mut::<u8>(to).copy_from(with_exposed_provenance(from), bytes);
    }
}

pub fn set_on_host(address: usize, value: u8, count: usize) {
    // SAFETY: the range is live host memory.
    unsafe { with_exposed_provenance_mut::<u8>(address).write_bytes(value, count) };
}
