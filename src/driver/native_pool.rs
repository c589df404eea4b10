//! The driver's own stream-ordered pools.

use super::api::{Handle, Token, call};
use super::mapping::location;
use super::{Device, Relaxed, Stream};
use crate::error::Result;
use cudarc::driver::sys;
use std::ffi::c_void;

/// How a pool is shared with another process. The values are the driver's.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ExportKind {
    FileDescriptor = 1,
    Fabric = 8,
}

/// A `CUmemoryPool`, destroyed with this object unless it is borrowed.
pub struct NativePool {
    handle: Handle,
    owned: bool,
}

impl NativePool {
    /// A `max_size` of 0 means no limit; any other needs CUDA 12.2.
    pub fn new(device: Device, max_size: usize, export: Option<ExportKind>) -> Result<Self> {
        let properties = sys::CUmemPoolProps {
            allocType: sys::CUmemAllocationType::CU_MEM_ALLOCATION_TYPE_PINNED,
            handleTypes: sys::CUmemAllocationHandleType_enum(export.map_or(0, |kind| kind as u32)),
            location: location(device),
            win32SecurityAttributes: std::ptr::null_mut(),
            maxSize: max_size,
            usage: 0,
            reserved: [0; 54],
        };
        let (_relaxed, mut handle) = (Relaxed::enter()?, 0);
        // SAFETY: both pointers are to locals.
        unsafe { call!(cuMemPoolCreate(&mut handle, &properties)) }?;
        Ok(Self { handle, owned: true })
    }

    pub fn borrow(handle: usize) -> Self {
        Self { handle, owned: false }
    }

    pub fn handle(&self) -> usize {
        self.handle
    }

    pub(crate) fn is_owned(&self) -> bool {
        self.owned
    }

    pub fn set_release_threshold(&self, bytes: usize) -> Result<()> {
        let attribute = sys::CUmemPool_attribute::CU_MEMPOOL_ATTR_RELEASE_THRESHOLD as u32;
        let (_relaxed, mut bytes) = (Relaxed::enter()?, bytes as u64);
        // SAFETY: this attribute is a 64-bit integer.
        unsafe { call!(cuMemPoolSetAttribute(self.handle, attribute, (&raw mut bytes).cast())) }
    }

    /// The bytes of its live blocks.
    pub(crate) fn used(&self) -> Result<usize> {
        let attribute = sys::CUmemPool_attribute::CU_MEMPOOL_ATTR_USED_MEM_CURRENT as u32;
        let (_relaxed, mut bytes) = (Relaxed::enter()?, 0u64);
        // SAFETY: this attribute is a 64-bit integer.
        unsafe { call!(cuMemPoolGetAttribute(self.handle, attribute, (&raw mut bytes).cast())) }?;
        Ok(bytes as usize)
    }

    pub fn allocate(&self, stream: Stream, bytes: usize) -> Result<usize> {
        let (_relaxed, mut address) = (Relaxed::enter()?, 0);
        // SAFETY: the pool and the stream are alive, and the result goes to a local.
        unsafe { call!(cuMemAllocFromPoolAsync(&mut address, bytes, self.handle, stream.0)) }?;
        Ok(address)
    }

    pub fn free(&self, stream: Stream, address: usize) -> Result<()> {
        let _relaxed = Relaxed::enter()?;
        // SAFETY: the stream is alive; the driver checks the address.
        unsafe { call!(cuMemFreeAsync(address, stream.0)) }
    }

    /// Gives a new file descriptor in the first four bytes, or a fabric handle in all 64.
    pub fn export(&self, kind: ExportKind) -> Result<[u8; 64]> {
        let mut words = [0u32; 16];
        // SAFETY: the array is large and aligned enough for either kind.
        unsafe {
            call!(cuMemPoolExportToShareableHandle(
                words.as_mut_ptr().cast(),
                self.handle,
                kind as u32,
                0
            ))
        }?;
        Ok(std::array::from_fn(|index| words[index / 4].to_ne_bytes()[index % 4]))
    }

    /// Takes what [`Self::export`] gave, with a descriptor as this process numbers it.
    pub fn import(kind: ExportKind, mut shared: [u8; 64]) -> Result<Self> {
        let argument: *mut c_void = match kind {
            ExportKind::FileDescriptor => {
                let descriptor = i32::from_ne_bytes([shared[0], shared[1], shared[2], shared[3]]);
                std::ptr::without_provenance_mut(descriptor as usize)
            }
            ExportKind::Fabric => shared.as_mut_ptr().cast(),
        };
        let (_relaxed, mut handle) = (Relaxed::enter()?, 0);
        // SAFETY: a descriptor is passed by value and a fabric handle by address, as the driver asks.
        unsafe {
            call!(cuMemPoolImportFromShareableHandle(&mut handle, argument, kind as u32, 0))
        }?;
        Ok(Self { handle, owned: true })
    }

    pub fn export_block(&self, address: usize) -> Result<[u8; 64]> {
        let mut token = Token([0; 64]);
        // SAFETY: the result goes to a local; the driver checks the address.
        unsafe { call!(cuMemPoolExportPointer(&mut token, address)) }?;
        Ok(token.0)
    }

    pub fn import_block(&self, token: [u8; 64]) -> Result<usize> {
        let (_relaxed, mut address) = (Relaxed::enter()?, 0);
        // SAFETY: both pointers are to locals.
        unsafe { call!(cuMemPoolImportPointer(&mut address, self.handle, &mut Token(token))) }?;
        Ok(address)
    }

    /// Takes over the duty to destroy the pool, if this object has it.
    pub fn take_ownership(&mut self) -> Option<Self> {
        std::mem::take(&mut self.owned).then(|| Self { handle: self.handle, owned: true })
    }
}

impl Drop for NativePool {
    fn drop(&mut self) {
        if self.owned {
            let _relaxed = Relaxed::enter();
            // SAFETY: this object owns the pool. The driver keeps it for outstanding blocks.
            let _ = unsafe { call!(cuMemPoolDestroy(self.handle)) };
        }
    }
}
