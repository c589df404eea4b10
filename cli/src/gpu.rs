//! The device, and a pool on it called through the same C functions that every other program uses.
#![allow(unsafe_code)]

use std::ffi::{CStr, c_void};
use std::ptr::null_mut;

use anyhow::{Result, anyhow};
use weir::driver::{Context, Device, Entered, OwnedStream};
use weir::ffi::{self, AnyResource, RawRef, Status, Stream};

/// The current device, with its primary context current on this thread.
pub struct Gpu {
    device: Device,
    context: Context,
    _entered: Entered,
}

impl Gpu {
    pub fn open() -> Result<Self> {
        let device = Device::current()?;
        let context = device.context()?;
        Ok(Self { device, context, _entered: context.enter()? })
    }

    pub fn name(&self) -> Result<String> {
        Ok(self.device.name()?)
    }

    pub fn new_stream(&self) -> Result<OwnedStream> {
        Ok(OwnedStream::new(self.context)?)
    }

    pub fn synchronize(&self) -> Result<()> {
        Ok(self.context.synchronize()?)
    }
}

#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct OutOfMemory(String);

fn check(status: Status) -> Result<()> {
    if status == ffi::WEIR_OK {
        return Ok(());
    }
    // SAFETY: the message is a C string that lasts until this thread's next call to Weir.
    let message = unsafe { CStr::from_ptr(ffi::weir_last_error_message()) };
    let message = message.to_string_lossy().into_owned();
    Err(match status {
        ffi::WEIR_ERROR_OUT_OF_MEMORY => OutOfMemory(message).into(),
        _ => anyhow!(message),
    })
}

#[derive(Clone, Copy)]
pub struct PoolOptions {
    pub max_size: Option<u64>,
    pub compact: bool,
}

pub struct Statistics {
    pub peak_held_bytes: u64,
    pub remapped_bytes: u64,
}

pub struct Block {
    pointer: *mut c_void,
    bytes: usize,
}

pub struct Pool {
    owner: *mut AnyResource,
    resource: RawRef,
}

impl Pool {
    pub fn new(options: PoolOptions) -> Result<Self> {
        let max_size = options.max_size.map_or(usize::MAX, |bytes| bytes as usize);
        let mut properties = null_mut();
        let mut owner = null_mut();
        // SAFETY: results go to locals, and the properties are destroyed once, after their last use.
        unsafe {
            check(ffi::weir_pool_properties_create(&mut properties))?;
            let made = check(ffi::weir_pool_properties_set_max_size(properties, max_size))
                .and_then(|()| {
                    check(ffi::weir_pool_properties_set_compact(properties, options.compact))
                })
                .and_then(|()| check(ffi::weir_device_pool_create(properties, &mut owner)));
            ffi::weir_pool_properties_destroy(properties);
            made.map(|()| Self { owner, resource: ffi::weir_any_resource_ref(owner) })
        }
    }

    pub fn allocate(&self, stream: Stream, bytes: u64) -> Result<Block> {
        let bytes = bytes as usize;
        let mut pointer = null_mut();
        // SAFETY: `self` owns the resource, and the result goes to a local.
        check(unsafe { ffi::weir_allocate(self.resource, stream, bytes, 0, &mut pointer) })?;
        Ok(Block { pointer, bytes })
    }

    pub fn free(&self, stream: Stream, block: Block) -> Result<()> {
        // SAFETY: `self` owns the resource, which refuses a block that is not its own.
        check(unsafe { ffi::weir_deallocate(self.resource, stream, block.pointer, block.bytes, 0) })
    }

    pub fn statistics(&self) -> Result<Statistics> {
        let struct_size = size_of::<ffi::PoolStatistics>();
        let mut raw = ffi::PoolStatistics { struct_size, ..Default::default() };
        // SAFETY: `self` owns the resource, and the result goes to a local that states its size.
        check(unsafe { ffi::weir_pool_get_statistics(self.resource, &mut raw) })?;
        Ok(Statistics {
            peak_held_bytes: raw.peak_held_bytes as u64,
            remapped_bytes: raw.remapped_bytes as u64,
        })
    }
}

impl Drop for Pool {
    fn drop(&mut self) {
        // SAFETY: this is the only owner, and nothing uses it again.
        unsafe { ffi::weir_any_resource_release(self.owner) }
    }
}
