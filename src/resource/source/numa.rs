//! Pinned memory on one NUMA node, in regions large enough to be a pool's slabs.

use super::{Direct, not_live};
use crate::driver::host::{self, Placement, Region};
use crate::driver::{Context, Device, Stream, memory};
use crate::error::{Error, Result};
use crate::resource::blocks::Blocks;
use crate::resource::property::{self, WEIR_PROPERTY_STREAM_ORDERED};
use crate::resource::{AnyResource, Query, Resource, Traits};
use crate::size::{Bytes, Layout};

/// Synchronous only. Faulting huge pages in from several threads and then registering them is
/// several times faster than the driver's own pinned allocation.
pub struct PinnedRegions {
    placement: Placement,
    device: Option<Device>,
    /// Each with the context in which it is registered.
    regions: Blocks<(Region, Context)>,
}

impl PinnedRegions {
    /// A node of -1 prefers the calling thread's.
    pub fn new(device: Device, node: i32) -> Result<Self> {
        Self::through(Some(device), node)
    }

    fn through(device: Option<Device>, node: i32) -> Result<Self> {
        let placement = match node {
            -1 => Placement::Near(host::current_node()),
            node if host::has_node(node) => Placement::On(node),
            node => return Err(Error::InvalidArgument(format!("there is no NUMA node {node}"))),
        };
        Ok(Self { placement, device, regions: Blocks::new() })
    }
}

/// The fastest source of pinned slabs that this machine has. Either ordinal may be -1.
pub fn pinned_slabs(device: i32, node: i32) -> Result<AnyResource> {
    let chosen = if device == -1 { Device::at_work()? } else { Some(Device::new(device)?) };
    let (regions, device) = (PinnedRegions::through(chosen, node)?, Device::for_pinning(chosen)?);
    let unsupported = |what| Err(Error::Unsupported(format!("device {} {what}", device.ordinal())));
    if !device.can_pin()? {
        unsupported("cannot reach pinned host memory at its host address")
    } else if device.can_register()? {
        Ok(AnyResource::new(regions))
    } else if node != -1 && host::nodes().count() > 1 {
        unsupported("takes only the driver's pinned memory, which cannot be bound to a NUMA node")
    } else {
        Ok(AnyResource::new(Direct::pinned_through(chosen)))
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
        let context = Device::for_pinning(self.device)?.context()?;
        let _entered = context.enter()?;
        let region = Region::placed(layout.bytes(), self.placement)?;
        let address = region.address();
        memory::pin(address, layout.bytes()).map_err(|error| match error {
            Error::OutOfMemory(cause) => Error::OutOfMemory(format!(
                "pinning {} was refused: {cause}",
                Bytes(layout.bytes())
            )),
            error => error,
        })?;
        self.regions.insert(address, layout, (region, context));
        Ok(address)
    }

    fn deallocate_sync(&self, address: usize, _: Layout) -> Result<()> {
        self.regions.release(address, |region| match region {
            Some((_, (_, context))) => context.enter().and_then(|_entered| memory::unpin(address)),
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
