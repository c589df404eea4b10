//! Getting a buffer's block from any resource, and giving it back.

use super::Buffer;
use crate::driver::{Stream, life};
use crate::error::{Error, Result, warn};
use crate::resource::adaptor::StreamOrdered;
use crate::resource::property::WEIR_PROPERTY_STREAM_ORDERED;
use crate::resource::{AnyResource, ResourceRef};
use crate::size::Layout;

/// Makes a stream-ordered call, lifting the resource if that shows it to be synchronous only.
#[inline]
fn ordered<T>(resource: ResourceRef<'_>, call: impl Fn(ResourceRef<'_>) -> Result<T>) -> Result<T> {
    match call(resource) {
        Err(Error::MissingProperty(_)) if !resource.has(WEIR_PROPERTY_STREAM_ORDERED) => {
            // SAFETY: the handle is dropped before this function returns.
            #[allow(unsafe_code)]
            let borrowed = unsafe { AnyResource::borrowing(resource) };
            call(AnyResource::new(StreamOrdered::new(borrowed)?).as_ref())
        }
        result => result,
    }
}

#[inline]
pub fn allocate(resource: ResourceRef<'_>, stream: Stream, layout: Layout) -> Result<usize> {
    ordered(resource, |resource| resource.allocate(stream, layout))
}

impl Buffer {
    #[inline]
    fn free(&self) -> Result<()> {
        ordered(self.resource(), |resource| match &self.lane.kept {
            Some(kept) => resource.deallocate_kept(kept, self.address, self.layout),
            None => resource.deallocate(self.lane.handle, self.address, self.layout),
        })
    }
}

pub fn report(free: Result<()>) {
    if let Err(error) = free {
        warn(format_args!("a buffer's memory could not be freed: {error}"));
    }
}

impl Drop for Buffer {
    #[inline]
    fn drop(&mut self) {
        if self.address == 0 || !life::is_running() {
            return;
        }
        if !self.usage.get_mut().is_in_a_graph() || !self.hold_for_graphs() {
            report(self.free());
        }
    }
}
