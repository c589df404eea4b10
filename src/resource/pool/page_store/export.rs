//! Giving mapped pages to other processes.

use super::{PageStore, Store};
use crate::driver::descriptor::Descriptor;
use crate::error::{Error, Result};
use crate::resource::ResourceRef;
use crate::resource::pool::pause;
use crate::resource::property::{WEIR_PROPERTY_IPC, WEIR_PROPERTY_SHAREABLE};
use std::ops::Range;

impl PageStore {
    /// Whether other processes can open all its memory. It takes no lock.
    pub fn is_shareable(&self) -> bool {
        let has_shareable_slabs = |upstream: ResourceRef<'_>| {
            upstream.has(WEIR_PROPERTY_IPC) || upstream.has(WEIR_PROPERTY_SHAREABLE)
        };
        self.exports_pages || self.upstream().is_some_and(has_shareable_slabs)
    }
}

impl Store<'_> {
    /// The whole pages that part of a live block touches, if they are mapped pages. Otherwise only
    /// the upstream knows what lies under it.
    pub fn exportable_pages(&self, part: &Range<usize>) -> Result<Option<Range<usize>>> {
        let Some(mapped) = self.as_mapped() else { return Ok(None) };
        if !mapped.is_exportable() {
            let device = self.outer.home.map_or(0, |home| home.device.ordinal());
            return Err(Error::Unsupported(format!(
                "device {device} cannot export mapped pages as file descriptors; \
                 a pool on slabs can share its blocks if the device has CUDA IPC"
            )));
        }
        if self.is_closed() {
            return Err(pause::refusal());
        }
        let ends = mapped.page_at(part.start).zip(mapped.page_at(part.end - 1));
        let (first, last) = ends.ok_or_else(|| unmapped(part.start))?;
        Ok(Some(first.start..last.end))
    }

    /// The sizes and descriptors of the first few of the pages that make up a range.
    pub fn export(&self, pages: Range<usize>, most: usize) -> Result<Vec<(usize, Descriptor)>> {
        let mapped = self.as_mapped().ok_or_else(|| unmapped(pages.start))?;
        let (mut exported, mut at) = (Vec::new(), pages.start);
        while at < pages.end && exported.len() < most {
            let page = mapped.page_starting_at(at).ok_or_else(|| unmapped(at))?;
            exported.push((page.bytes(), page.export()?));
            at += page.bytes();
        }
        Ok(exported)
    }
}

fn unmapped(address: usize) -> Error {
    Error::InvalidState(format!("the pool has no page at {address:#x}"))
}
