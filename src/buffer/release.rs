//! Getting a buffer's block from any resource, and giving it back.

use super::Buffer;
use super::usage::{Mark, Usage};
use crate::driver::{Stream, life};
use crate::error::{Error, Result, warn};
use crate::order::janitor;
use crate::resource::adaptor::StreamOrdered;
use crate::resource::property::WEIR_PROPERTY_STREAM_ORDERED;
use crate::resource::{AnyResource, ResourceRef};
use crate::size::Layout;
use crate::sync::Mutex;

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

    /// A resource learns of a graph only from a call made in its capture. So a block that a copy
    /// or a fill put into a graph, and that is freed outside the capture, is held here instead.
    #[cold]
    fn hold_for_graphs(&mut self) -> Option<()> {
        let stream = self.lane.enter().ok().flatten().filter(|stream| stream.id().is_some())?;
        let resource = self.resource().promote().ok()?;
        if resource.as_ref().parts() != self.resource().parts() {
            return None;
        }
        let read = Mark::At(stream.mark().ok()?.into());
        let usage = Usage { read, ..std::mem::take(self.usage.get_mut()) };
        let (address, layout, lane) = (self.address, self.layout, self.lane);
        let held = Mutex::new(Some((resource, usage)));
        janitor::add(move |_| {
            let mut waiting = held.lock();
            let over = waiting.take_if(|(_, usage)| {
                !usage.is_in_a_graph() && usage.read.poll(&lane).unwrap_or(false)
            });
            let done = waiting.is_none();
            drop(waiting);
            if let Some((resource, _)) = over {
                report(resource.as_ref().deallocate_sync(address, layout));
            }
            done
        });
        Some(())
    }
}

fn report(free: Result<()>) {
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
        if !self.usage.get_mut().is_in_a_graph() || self.hold_for_graphs().is_none() {
            report(self.free());
        }
    }
}
