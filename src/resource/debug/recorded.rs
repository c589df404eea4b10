//! Writes a resource's allocations to a recording.

use crate::error::Result;
use crate::record::Recording;
use crate::resource::adaptor::{Adaptor, Call};
use crate::resource::{AnyResource, ResourceRef};
use crate::size::Layout;
use std::sync::Arc;

pub struct Recorded {
    pub upstream: AnyResource,
    pub recording: Arc<Recording>,
}

impl Adaptor for Recorded {
    fn inner(&self) -> ResourceRef<'_> {
        self.upstream.as_ref()
    }

    fn obtain(&self, call: Call, layout: Layout) -> Result<usize> {
        let result = call.allocate(self.inner(), layout);
        match &result {
            Ok(address) => self.recording.allocated(*address, layout.bytes(), call.stream().0),
            Err(error) if error.is_out_of_memory() => {
                self.recording.ran_out(layout.bytes(), &error.to_string());
            }
            Err(_) => {}
        }
        result
    }

    fn give_back(&self, call: Call, address: usize, layout: Layout) -> Result<()> {
        let receipt = self.recording.freed(address);
        call.deallocate(self.inner(), address, layout)
            .inspect_err(|_| self.recording.not_freed(receipt))
    }
}
