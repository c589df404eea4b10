//! The device, and a pool on it called through the same C functions that every other program uses.
#![allow(unsafe_code)]

use std::ffi::{CStr, c_void};
use std::ptr::null_mut;
use std::time::Duration;

use anyhow::{Result, anyhow};
use weir::driver::{Context, Device, Entered, OwnedStream};
use weir::ffi::{self, AnyResource, PoolStatistics, RawRef, Status, Stream};

/// The current device, with its primary context current on this thread.
pub struct Gpu {
    device: Device,
    context: Context,
    _entered: Entered,
}

impl Gpu {
    pub fn open() -> Result<Self> {
        if !weir::resource::debug::requested_aids().is_empty() {
            eprintln!("weir: WEIR_DEBUG is set, which can change the figures");
        }
        let device = Device::current()?;
        let context = device.context()?;
        Ok(Self { device, context, _entered: context.enter()? })
    }

    pub fn name(&self) -> Result<String> {
        Ok(self.device.name()?)
    }

    pub fn total_memory(&self) -> Result<usize> {
        Ok(self.device.total_memory()?)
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

#[derive(Clone, Copy, Default)]
pub struct PoolOptions {
    pub max_size: Option<u64>,
    pub compact: bool,
    /// `None` is the pool's default.
    pub headroom: Option<usize>,
    pub idle_timeout: Option<Duration>,
}

#[derive(Clone, Copy)]
pub enum Kind {
    Device,
    Pinned,
    Driver,
    Managed,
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
    pub fn new(gpu: &Gpu, options: PoolOptions) -> Result<Self> {
        Self::of_kind(Kind::Device, gpu.device, options)
    }

    pub fn of_kind(kind: Kind, device: Device, options: PoolOptions) -> Result<Self> {
        let max_size = options.max_size.map_or(usize::MAX, |bytes| bytes as usize);
        let device = device.ordinal();
        let mut properties = null_mut();
        let mut owner = null_mut();
        // SAFETY: results go to locals, and the properties are destroyed once, after their last use.
        unsafe {
            check(ffi::weir_pool_properties_create(&mut properties))?;
            let mut make = || {
                check(ffi::weir_pool_properties_set_device(properties, device))?;
                check(ffi::weir_pool_properties_set_max_size(properties, max_size))?;
                check(ffi::weir_pool_properties_set_compact(properties, options.compact))?;
                if let Some(bytes) = options.headroom {
                    check(ffi::weir_pool_properties_set_headroom(properties, bytes))?;
                }
                let timeout = weir::value::nanoseconds(options.idle_timeout);
                check(ffi::weir_pool_properties_set_idle_timeout(properties, timeout))?;
                check(match kind {
                    Kind::Device => ffi::weir_device_pool_create(properties, &mut owner),
                    Kind::Pinned => ffi::weir_pinned_pool_create(properties, &mut owner),
                    Kind::Driver => ffi::weir_driver_pool_create(properties, &mut owner),
                    Kind::Managed => ffi::weir_managed_resource_create(device, &mut owner),
                })
            };
            let made = make();
            ffi::weir_pool_properties_destroy(properties);
            made.map(|()| Self { owner, resource: ffi::weir_any_resource_ref(owner) })
        }
    }

    pub fn has(&self, property: &CStr) -> bool {
        // SAFETY: `self` owns the resource, and the name is a C string.
        unsafe { ffi::weir_resource_has_property(self.resource, property.as_ptr()) }
    }

    pub fn snapshot(&self) -> Result<String> {
        let mut text = null_mut();
        // SAFETY: `self` owns the resource. The result is a C string, copied before it is freed.
        unsafe {
            check(ffi::weir_pool_snapshot(self.resource, &mut text))?;
            let json = CStr::from_ptr(text).to_string_lossy().into_owned();
            ffi::weir_string_free(text);
            Ok(json)
        }
    }

    /// None on slabs.
    pub fn mapped_page_size(&self) -> Result<Option<u64>> {
        let mut backing = ffi::WEIR_BACKING_AUTO;
        // SAFETY: `self` owns the resource, and the result goes to a local.
        check(unsafe { ffi::weir_pool_get_backing(self.resource, &mut backing) })?;
        Ok((backing == ffi::WEIR_BACKING_MAPPED).then_some(self.statistics()?.page_size as u64))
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

    pub fn statistics(&self) -> Result<PoolStatistics> {
        let struct_size = size_of::<PoolStatistics>();
        let mut raw = PoolStatistics { struct_size, ..Default::default() };
        // SAFETY: `self` owns the resource, and the result goes to a local that states its size.
        check(unsafe { ffi::weir_pool_get_statistics(self.resource, &mut raw) })?;
        Ok(raw)
    }
}

impl Drop for Pool {
    fn drop(&mut self) {
        // SAFETY: this is the only owner, and nothing uses it again.
        unsafe { ffi::weir_any_resource_release(self.owner) }
    }
}
