//! Where a spillable buffer's data is.

use super::MemoryType;
use super::uses::Uses;
use crate::size::Layout;
use crate::store::Extent;
use std::sync::Arc;

/// One of the `WEIR_LOCATION_` values. The first three equal the `WEIR_MEMORY_` ones.
pub type LocationCode = i32;
/// In device memory.
pub const WEIR_LOCATION_DEVICE: LocationCode = 0;
/// In page-locked host memory.
pub const WEIR_LOCATION_PINNED: LocationCode = 1;
/// In pageable host memory.
pub const WEIR_LOCATION_HOST: LocationCode = 2;
/// In a file.
pub const WEIR_LOCATION_DISK: LocationCode = 3;

#[derive(Clone)]
pub enum Place {
    /// By type and address. A block of no bytes has the address 0.
    Memory(MemoryType, usize),
    Disk(Arc<Extent>),
}

/// cbindgen:ignore
impl Place {
    pub const NOWHERE: Self = Self::Memory(MemoryType::Device, 0);
}

#[derive(Clone)]
pub struct Block {
    pub place: Place,
    pub layout: Layout,
    /// The bytes that hold data.
    pub size: usize,
    pub uses: Uses,
}

impl Block {
    /// A block on the disk has the host's.
    pub fn kind(&self) -> MemoryType {
        match self.place {
            Place::Memory(kind, _) => kind,
            Place::Disk(_) => MemoryType::Host,
        }
    }

    pub fn location(&self) -> LocationCode {
        match self.place {
            Place::Memory(kind, _) => kind as LocationCode,
            Place::Disk(_) => WEIR_LOCATION_DISK,
        }
    }

    pub fn device_address(&self) -> Option<usize> {
        match self.place {
            Place::Memory(MemoryType::Device, address) => Some(address),
            _ => None,
        }
    }

    /// The device memory that moving or freeing the block gives back.
    pub fn device_bytes(&self) -> usize {
        self.device_address().filter(|&address| address != 0).map_or(0, |_| self.layout.bytes())
    }

    /// What a copy of the data needs: spare capacity does not move.
    pub fn trimmed_layout(&self) -> Layout {
        Layout::checked(self.size, self.layout.alignment()).unwrap_or(self.layout)
    }
}
