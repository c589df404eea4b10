//! The three types of memory that a BufferResource accounts for.

use super::Tier;
use crate::error::{Error, Result};
use crate::resource::ResourceRef;
use crate::resource::property::{
    WEIR_PROPERTY_DEVICE, WEIR_PROPERTY_DEVICE_ACCESSIBLE, WEIR_PROPERTY_HOST_ACCESSIBLE,
};

/// One of the `WEIR_MEMORY_` values, which are in order of preference.
pub type MemoryTypeCode = i32;
/// Device memory.
pub const WEIR_MEMORY_DEVICE: MemoryTypeCode = 0;
/// Page-locked host memory.
pub const WEIR_MEMORY_PINNED_HOST: MemoryTypeCode = 1;
/// Pageable host memory.
pub const WEIR_MEMORY_HOST: MemoryTypeCode = 2;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum MemoryType {
    Device = 0,
    PinnedHost = 1,
    Host = 2,
}

impl MemoryType {
    pub fn from_code(code: MemoryTypeCode) -> Result<Self> {
        match code {
            WEIR_MEMORY_DEVICE => Ok(Self::Device),
            WEIR_MEMORY_PINNED_HOST => Ok(Self::PinnedHost),
            WEIR_MEMORY_HOST => Ok(Self::Host),
            _ => Err(Error::InvalidArgument(format!("{code} is not a WEIR_MEMORY_ value"))),
        }
    }

    /// Managed memory counts as the device's.
    pub fn of(resource: ResourceRef<'_>) -> Self {
        if let Some(tier) = resource.find::<Tier>() {
            tier.account.kind
        } else if !resource.has(WEIR_PROPERTY_HOST_ACCESSIBLE) || resource.has(WEIR_PROPERTY_DEVICE)
        {
            Self::Device
        } else if resource.has(WEIR_PROPERTY_DEVICE_ACCESSIBLE) {
            Self::PinnedHost
        } else {
            Self::Host
        }
    }

    pub fn name(self) -> &'static str {
        ["device", "pinned_host", "host"][self as usize]
    }
}
