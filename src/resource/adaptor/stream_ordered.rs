//! Lifts a synchronous resource to the stream-ordered tier.

use crate::driver::{CaptureStatus, Stream, life};
use crate::error::{Error, Result};
use crate::order::{Bound, Home};
use crate::resource::property::WEIR_PROPERTY_STREAM_ORDERED;
use crate::resource::{AnyResource, Query, Resource, ResourceRef};
use crate::size::Layout;

pub struct StreamOrdered {
    upstream: AnyResource,
    home: Option<Home>,
}

impl StreamOrdered {
    pub fn new(upstream: AnyResource) -> Result<Self> {
        Ok(Self { home: upstream.as_ref().home()?, upstream })
    }
}

impl Resource for StreamOrdered {
    fn allocate(&self, stream: Stream, layout: Layout) -> Result<usize> {
        if let Some(bound) = Bound::at(stream, self.home.as_ref())?
            && bound.stream.capture_status()? == CaptureStatus::Active
        {
            let cause =
                "a synchronous resource cannot serve a graph capture; put a slab pool over it";
            return Err(Error::Unsupported(cause.into()));
        }
        self.allocate_sync(layout)
    }

    fn deallocate(&self, stream: Stream, address: usize, layout: Layout) -> Result<()> {
        if !life::is_running() {
            return Ok(());
        }
        if let Some(bound) = Bound::at(stream, self.home.as_ref())? {
            bound.synchronize()?;
        }
        self.deallocate_sync(address, layout)
    }

    fn allocate_sync(&self, layout: Layout) -> Result<usize> {
        self.upstream.as_ref().allocate_sync(layout)
    }

    fn deallocate_sync(&self, address: usize, layout: Layout) -> Result<()> {
        self.upstream.as_ref().deallocate_sync(address, layout)
    }

    fn property(&self, query: &mut Query<'_>) -> Result<bool> {
        if query.name == WEIR_PROPERTY_STREAM_ORDERED {
            query.flag(true)
        } else {
            self.upstream.as_ref().property(query)
        }
    }

    fn upstream(&self) -> Option<ResourceRef<'_>> {
        Some(self.upstream.as_ref())
    }
}
