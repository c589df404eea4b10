//! Virtual memory management: address ranges, physical pages and the mappings between them.

use super::Device;
use super::api::call;
use super::descriptor::Descriptor;
use crate::error::Result;
use crate::size::MAX_ALIGNMENT;
use cudarc::driver::sys;
use std::ops::Range;

const FILE_DESCRIPTOR: u32 = 1;

pub(super) fn location(device: Device) -> sys::CUmemLocation {
    sys::CUmemLocation {
        type_: sys::CUmemLocationType::CU_MEM_LOCATION_TYPE_DEVICE,
        id: device.ordinal(),
    }
}

fn page_properties(device: Device, rdma: bool, exportable: bool) -> sys::CUmemAllocationProp {
    let handle_types = if exportable { FILE_DESCRIPTOR } else { 0 };
    sys::CUmemAllocationProp {
        type_: sys::CUmemAllocationType::CU_MEM_ALLOCATION_TYPE_PINNED,
        requestedHandleTypes: sys::CUmemAllocationHandleType_enum(handle_types),
        location: location(device),
        win32HandleMetaData: std::ptr::null_mut(),
        allocFlags: sys::CUmemAllocationProp_st__bindgen_ty_1 {
            compressionType: 0,
            gpuDirectRDMACapable: rdma.into(),
            usage: 0,
            reserved: [0; 4],
        },
    }
}

/// The size of the smallest page that the device can map.
pub fn granularity(device: Device) -> Result<usize> {
    let mut bytes = 0;
    // SAFETY: both pointers are to locals.
    unsafe {
        call!(cuMemGetAllocationGranularity(&mut bytes, &page_properties(device, false, false), 0))
    }?;
    Ok(bytes)
}

/// Reserved addresses. Everything in them must be unmapped before this drops.
pub struct AddressRange(Range<usize>);

impl AddressRange {
    pub fn reserve(bytes: usize) -> Result<Self> {
        let mut start = 0;
        // SAFETY: the result goes to a local.
        unsafe { call!(cuMemAddressReserve(&mut start, bytes, MAX_ALIGNMENT, 0, 0)) }?;
        Ok(Self(start..start + bytes))
    }

    pub fn range(&self) -> Range<usize> {
        self.0.clone()
    }
}

impl Drop for AddressRange {
    fn drop(&mut self) {
        // SAFETY: this object owns the reservation.
        let _ = unsafe { call!(cuMemAddressFree(self.0.start, self.0.len())) };
    }
}

/// Device memory with no address of its own. It is freed once dropped and unmapped everywhere.
pub struct PhysicalPage {
    handle: u64,
    bytes: usize,
}

impl PhysicalPage {
    pub fn new(device: Device, bytes: usize, rdma: bool) -> Result<Self> {
        Self::create(device, bytes, rdma, false)
    }

    pub(crate) fn create(
        device: Device,
        bytes: usize,
        rdma: bool,
        exportable: bool,
    ) -> Result<Self> {
        let (mut handle, properties) = (0, page_properties(device, rdma, exportable));
        // SAFETY: both pointers are to locals.
        unsafe { call!(cuMemCreate(&mut handle, bytes, &properties, 0)) }?;
        Ok(Self { handle, bytes })
    }

    /// A descriptor that keeps an exportable page alive, and from which any process can import it.
    pub(crate) fn export(&self) -> Result<Descriptor> {
        Descriptor::new(|| {
            let mut file = -1;
            // SAFETY: the page is alive and the result goes to a local.
            unsafe {
                call!(cuMemExportToShareableHandle(&mut file, self.handle, FILE_DESCRIPTOR, 0))?;
                libc::fcntl(file, libc::F_SETFD, libc::FD_CLOEXEC);
            }
            Ok(file)
        })
    }

    pub(crate) fn import(page: &Descriptor, bytes: usize) -> Result<Self> {
        let (mut handle, file) = (0, page.raw() as usize);
        // SAFETY: the result goes to a local; the driver checks the descriptor.
        unsafe { call!(cuMemImportFromShareableHandle(&mut handle, file, FILE_DESCRIPTOR)) }?;
        Ok(Self { handle, bytes })
    }

    pub fn bytes(&self) -> usize {
        self.bytes
    }

    /// Maps the page at reserved, unmapped addresses. It may be mapped elsewhere as well.
    pub fn map(&self, address: usize) -> Result<()> {
        // SAFETY: the page is alive; the driver checks the addresses.
        unsafe { call!(cuMemMap(address, self.bytes, 0, self.handle, 0)) }
    }

    /// As dropping it, but the page comes back if the driver refuses.
    pub fn release(self) -> std::result::Result<(), Self> {
        // SAFETY: this object owns the handle, and is forgotten once that is gone.
        if unsafe { call!(cuMemRelease(self.handle)) }.is_err() {
            return Err(self);
        }
        std::mem::forget(self);
        Ok(())
    }
}

impl Drop for PhysicalPage {
    fn drop(&mut self) {
        // SAFETY: this object owns the handle.
        let _ = unsafe { call!(cuMemRelease(self.handle)) };
    }
}

/// Lets the devices read and write whole mapped pages.
pub fn grant_access(range: Range<usize>, devices: &[Device]) -> Result<()> {
    let flags = sys::CUmemAccess_flags::CU_MEM_ACCESS_FLAGS_PROT_READWRITE;
    let grants: Vec<_> = devices
        .iter()
        .map(|&device| sys::CUmemAccessDesc { location: location(device), flags })
        .collect();
    // SAFETY: the array has the stated length; the driver checks the addresses.
    unsafe { call!(cuMemSetAccess(range.start, range.len(), grants.as_ptr(), grants.len())) }
}

/// Unmaps whole pages. The driver does not wait for kernels that still use these addresses.
pub fn unmap(pages: Range<usize>) -> Result<()> {
    // SAFETY: the driver checks the addresses, which are not host memory.
    unsafe { call!(cuMemUnmap(pages.start, pages.len())) }
}
