//! Copies, fills and host functions on a stream, and their counterparts on the CPU.

use super::api::{NOT_READY, call, check, code};
use super::{Attribute, Context, Device, Relaxed, Stream};
use crate::error::Result;
use cudarc::driver::sys::CUpointer_attribute;
use std::ffi::c_void;
use std::ptr::{with_exposed_provenance, with_exposed_provenance_mut};

/// What the driver knows of an address. All is zero for one that it does not know.
#[derive(Default)]
struct Whereabouts {
    memory_type: u32,
    managed: u32,
    ordinal: i32,
    /// Mapped and pooled memory has none.
    context: usize,
}

impl Whereabouts {
    fn of(address: usize) -> Result<Self> {
        let mut found = Self::default();
        let mut names = [
            CUpointer_attribute::CU_POINTER_ATTRIBUTE_MEMORY_TYPE as u32,
            CUpointer_attribute::CU_POINTER_ATTRIBUTE_IS_MANAGED as u32,
            CUpointer_attribute::CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL as u32,
            CUpointer_attribute::CU_POINTER_ATTRIBUTE_CONTEXT as u32,
        ];
        let mut values: [*mut c_void; 4] = [
            (&raw mut found.memory_type).cast(),
            (&raw mut found.managed).cast(),
            (&raw mut found.ordinal).cast(),
            (&raw mut found.context).cast(),
        ];
        // SAFETY: each result goes to a field of its attribute's size.
        unsafe {
            call!(cuPointerGetAttributes(4, names.as_mut_ptr(), values.as_mut_ptr(), address))
        }?;
        Ok(found)
    }

    fn is_on_a_device(&self) -> bool {
        const DEVICE: u32 = 2;
        self.memory_type == DEVICE && self.managed == 0
    }

    fn context(&self) -> Result<Context> {
        match self.context {
            0 => Device::new(self.ordinal)?.context(),
            context => Ok(Context(context)),
        }
    }
}

/// Whether a copy from this address may read it after the call has returned although it is
/// pageable: the current device uses the host's page tables, so the driver need not stage it.
pub fn is_pageable_and_unstaged(address: usize) -> Result<bool> {
    let shared = Attribute::CU_DEVICE_ATTRIBUTE_PAGEABLE_MEMORY_ACCESS_USES_HOST_PAGE_TABLES;
    Ok(Device::current()?.supports(shared)? && Whereabouts::of(address)?.memory_type == 0)
}

impl Stream {
    /// Copies between any two kinds of memory, outside a capture. Without peer access, only the
    /// peer copy carries mapped or pooled memory from one device to another.
    pub fn copy(self, to: usize, from: usize, bytes: usize) -> Result<()> {
        let (target, source) = (Whereabouts::of(to)?, Whereabouts::of(from)?);
        if !target.is_on_a_device() || !source.is_on_a_device() || target.ordinal == source.ordinal
        {
            return self.copy_capturably(to, from, bytes);
        }
        let _relaxed = Relaxed::enter()?;
        let (target, source) = (target.context()?, source.context()?);
        // SAFETY: the stream, both ranges and their contexts are alive.
        unsafe { call!(cuMemcpyPeerAsync(to, target.0, from, source.0, bytes, self.0)) }
    }

    /// As [`Self::copy`], but never the peer copy, which a capture refuses.
    pub fn copy_capturably(self, to: usize, from: usize, bytes: usize) -> Result<()> {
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

/// For a thread with no stream. It may still have been given memory of a device that others use.
pub fn copy_at_once(to: usize, from: usize, bytes: usize) -> Result<()> {
    if let Some(device) = super::is_loaded().then(Device::at_work).transpose()?.flatten() {
        let _entered = device.context()?.enter()?;
        if Whereabouts::of(to)?.is_on_a_device() || Whereabouts::of(from)?.is_on_a_device() {
            let stream = device.private_stream()?;
            return stream.copy(to, from, bytes).and_then(|()| stream.synchronize());
        }
    }
    copy_on_host(to, from, bytes);
    Ok(())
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
