//! Pinned memory on one NUMA node, in regions large enough to be a pool's slabs.

use super::not_live;
use crate::driver::host::{self, Region};
use crate::driver::{Context, Device, Stream, memory};
use crate::error::{Error, Result};
use crate::resource::blocks::Blocks;
use crate::resource::property::{self, WEIR_PROPERTY_STREAM_ORDERED};
use crate::resource::{Query, Resource, Traits};
use crate::size::{Bytes, Layout};

/// Synchronous only. Faulting huge pages in from several threads and then registering them is
/// several times faster than the driver's own pinned allocation.
pub struct PinnedRegions {
    node: i32,
    context: Context,
    regions: Blocks<Region>,
}

impl PinnedRegions {
    /// A node of -1 is the calling thread's.
    pub fn new(device: Device, node: i32) -> Result<Self> {
        let node = if node == -1 { host::current_node() } else { node };
        if !host::has_node(node) {
            return Err(Error::InvalidArgument(format!("there is no NUMA node {node}")));
        }
        Ok(Self { node, context: device.context()?, regions: Blocks::new() })
    }
}

impl Resource for PinnedRegions {
    fn allocate(&self, _: Stream, _: Layout) -> Result<usize> {
        Err(property::missing(WEIR_PROPERTY_STREAM_ORDERED))
    }

    fn deallocate(&self, _: Stream, _: usize, _: Layout) -> Result<()> {
        Err(property::missing(WEIR_PROPERTY_STREAM_ORDERED))
    }

    fn allocate_sync(&self, layout: Layout) -> Result<usize> {
        let _entered = self.context.enter()?;
        let region = Region::new(layout.bytes(), self.node)?;
        let address = region.address();
        memory::pin(address, layout.bytes()).map_err(|error| match error {
            Error::OutOfMemory(cause) => Error::OutOfMemory(format!(
                "pinning {} was refused: {cause}",
                Bytes(layout.bytes())
            )),
            error => error,
        })?;
        self.regions.insert(address, layout, region);
        Ok(address)
    }

    fn deallocate_sync(&self, address: usize, _: Layout) -> Result<()> {
        let _entered = self.context.enter()?;
        self.regions.release(address, |region| match region {
            Some(_) => memory::unpin(address),
            None => Err(not_live(address)),
        })
    }

    fn find_block(&self, inside: usize) -> Result<(usize, Layout)> {
        self.regions.containing(inside, |_| true)
    }

    fn property(&self, query: &mut Query<'_>) -> Result<bool> {
        let traits = Traits { host: true, device: true, ..Traits::default() };
        Ok(query.name != WEIR_PROPERTY_STREAM_ORDERED && traits.answer(query)?)
    }
}
