//! Another process's memory at addresses of this one. The importing device's context is current.

use crate::driver::descriptor::Descriptor;
use crate::driver::{self, AddressRange, Device, PhysicalPage, memory};
use crate::error::{Error, Result};

/// Reserved addresses, which pages fill from the start.
pub struct ForeignPages {
    addresses: AddressRange,
    mapped: usize,
}

impl ForeignPages {
    pub fn reserve(bytes: usize) -> Result<Self> {
        Ok(Self { addresses: AddressRange::reserve(bytes)?, mapped: 0 })
    }

    /// Maps the next pages. Only the mappings keep them, so they need no descriptor or handle.
    pub fn add(&mut self, sizes: &[usize], pages: Vec<Descriptor>, device: Device) -> Result<()> {
        if pages.len() < sizes.len() {
            let cause = "this process has too few free file descriptors to receive pages";
            return Err(Error::Io(cause.into()));
        }
        let start = self.addresses.range().start;
        let first = start + self.mapped;
        for (&bytes, page) in sizes.iter().zip(pages) {
            PhysicalPage::import(&page, bytes)?.map(start + self.mapped)?;
            self.mapped += bytes;
        }
        driver::grant_access(first..start + self.mapped, &[device])
    }
}

pub enum Mapping {
    Pages(ForeignPages),
    /// The driver counts the opens of one slab.
    Slab(usize),
    /// A slab of this process's own, which CUDA's IPC would refuse.
    Own(usize),
}

impl Mapping {
    pub fn start(&self) -> usize {
        match self {
            Self::Pages(pages) => pages.addresses.range().start,
            Self::Slab(start) | Self::Own(start) => *start,
        }
    }

    /// No work may still use the memory. After a failure it is still mapped.
    pub fn unmap(&self) -> Result<()> {
        match self {
            Self::Pages(ForeignPages { mapped: 0, .. }) | Self::Own(_) => Ok(()),
            Self::Pages(pages) => driver::unmap(self.start()..self.start() + pages.mapped),
            Self::Slab(start) => memory::close_ipc(*start),
        }
    }

    /// For memory that nobody has used. What cannot be unmapped keeps its addresses.
    pub fn abandon(self) {
        if self.unmap().is_err() {
            std::mem::forget(self);
        }
    }
}
