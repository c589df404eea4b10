//! Raises the alignment of requests.

use super::forward::{Adaptor, Call};
use crate::driver::Stream;
use crate::error::Result;
use crate::resource::{AnyResource, ResourceRef};
use crate::size::Layout;

pub struct MinimumAlignment {
    upstream: AnyResource,
    alignment: usize,
    threshold: usize,
}

impl MinimumAlignment {
    pub fn new(upstream: AnyResource, alignment: usize, threshold: usize) -> Result<Self> {
        Ok(Self { upstream, alignment: Layout::new(0, alignment)?.alignment(), threshold })
    }

    fn raise(&self, layout: Layout) -> Result<Layout> {
        if layout.bytes() < self.threshold {
            return Ok(layout);
        }
        Layout::new(layout.bytes(), layout.alignment().max(self.alignment))
    }
}

impl Adaptor for MinimumAlignment {
    fn inner(&self) -> ResourceRef<'_> {
        self.upstream.as_ref()
    }

    fn obtain(&self, call: Call, layout: Layout) -> Result<usize> {
        call.allocate(self.inner(), self.raise(layout)?)
    }

    fn give_back(&self, call: Call, address: usize, layout: Layout) -> Result<()> {
        call.deallocate(self.inner(), address, self.raise(layout)?)
    }

    fn give_back_unsized(&self, stream: Stream, address: usize) -> Result<()> {
        self.inner().free(stream, address)
    }
}
