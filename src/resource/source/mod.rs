//! Resources that take each block straight from the system or the driver.

mod direct;
mod driver_pool;
mod graph_blocks;
mod numa;

pub use direct::Direct;
pub use driver_pool::{DriverPool, SharedBlock};
pub use numa::{PinnedRegions, pinned_slabs};

use super::Traits;
use crate::driver::{Attribute, Device, is_invalid_value};
use crate::error::{Error, Result};
use crate::size::Layout;

/// What plain device memory supports.
pub fn device_traits(device: Device) -> Result<Traits> {
    let mut peer_access = false;
    for other in (0..Device::count()?).filter(|&other| other != device.ordinal()) {
        peer_access |= Device::new(other)?.can_access(device)?;
    }
    let rdma = device.supports(Attribute::CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_SUPPORTED)?;
    // The driver's test for IPC of memory, despite its name.
    let ipc = device.supports(Attribute::CU_DEVICE_ATTRIBUTE_IPC_EVENT_SUPPORTED)?;
    Ok(Traits { host: false, device: true, owner: Some(device), ipc, peer_access, rdma })
}

/// Allocates with an allocator that takes no alignment, and gives the base and the aligned address.
/// Large blocks are usually aligned already, so padding is tried second.
fn allocate_aligned(
    layout: Layout,
    allocate: impl Fn(usize) -> Result<usize>,
    free: impl Fn(usize) -> Result<()>,
) -> Result<(usize, usize)> {
    let (bytes, alignment) = (layout.bytes(), layout.alignment());
    if alignment <= bytes.max(crate::size::DEFAULT_ALIGNMENT) {
        let base = allocate(bytes)?;
        if base.is_multiple_of(alignment) {
            return Ok((base, base));
        }
        free(base)?;
    }
    let base = allocate(bytes + alignment)?;
    Ok((base, base.next_multiple_of(alignment)))
}

/// Whether a free outside any capture leaves nothing to do. If the driver does not know the address,
/// another try could only free a block that has been given it since.
fn is_settled(free: &Result<()>) -> bool {
    free.as_ref().err().is_none_or(is_invalid_value)
}

#[cold]
pub fn not_live(address: usize) -> Error {
    Error::InvalidArgument(format!(
        "{address:#x} is not a live block of this resource: it is foreign, or already freed"
    ))
}

#[cold]
pub fn wrong_size(address: usize, allocated: usize, given: usize) -> Error {
    Error::InvalidArgument(format!(
        "the block at {address:#x} has a size of {allocated} bytes, not {given}"
    ))
}
