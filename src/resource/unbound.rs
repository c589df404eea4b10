//! What stands for the current resource where there can be none.

use super::{AnyResource, Query, Resource, ResourceRef, Traits};
use crate::driver::{Device, Stream, life};
use crate::error::{Error, Result};
use crate::size::Layout;
use std::sync::LazyLock;

/// A device resource that refuses every allocation, with the driver's reason.
pub(super) fn resource() -> ResourceRef<'static> {
    static UNBOUND: LazyLock<AnyResource> = LazyLock::new(|| AnyResource::new(Unbound));
    UNBOUND.as_ref()
}

struct Unbound;

impl Resource for Unbound {
    fn allocate(&self, _: Stream, layout: Layout) -> Result<usize> {
        self.allocate_sync(layout)
    }

    fn deallocate(&self, _: Stream, address: usize, layout: Layout) -> Result<()> {
        self.deallocate_sync(address, layout)
    }

    fn allocate_sync(&self, _: Layout) -> Result<usize> {
        Device::current()?;
        Err(Error::InvalidState("this ref was made while CUDA could not be used".into()))
    }

    fn deallocate_sync(&self, address: usize, _: Layout) -> Result<()> {
        if life::is_running() { Err(super::source::not_live(address)) } else { Ok(()) }
    }

    fn property(&self, query: &mut Query<'_>) -> Result<bool> {
        Traits { device: true, ..Traits::default() }.answer(query)
    }
}
