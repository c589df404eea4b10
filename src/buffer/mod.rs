//! Buffers: one allocation, the resource that served it, and the stream that it lives on.

mod contents;
mod fill;
mod held;
mod lane;
mod release;
mod scratch;
mod usage;

pub use contents::{Carry, plain_copy};
pub use lane::Active;
pub use scratch::Scratch;

use crate::driver::Stream;
use crate::error::{Error, Result};
use crate::resource::adaptor::branches;
use crate::resource::pool::Pool;
use crate::resource::property::{WEIR_PROPERTY_DEVICE_ACCESSIBLE, WEIR_PROPERTY_HOST_ACCESSIBLE};
use crate::resource::source::Direct;
use crate::resource::{AnyResource, ResourceRef};
use crate::size::Layout;
use crate::sync::Mutex;
use lane::Lane;
use usage::{Mark, Usage};

/// One allocation and its stream, which is kept and must outlive it. Calls that take it as const
/// may run on several threads at once; any other call needs it to itself.
pub struct Buffer {
    resource: AnyResource,
    address: usize,
    /// The capacity and the alignment.
    layout: Layout,
    size: usize,
    lane: Lane,
    usage: Mutex<Usage>,
    locked: bool,
}

impl Buffer {
    #[inline]
    pub fn new(resource: AnyResource, stream: Stream, layout: Layout) -> Result<Self> {
        Self::served_by(resource, stream, layout, release::allocate)
    }

    /// `allocate` gives a block that the resource can free.
    #[inline]
    pub fn served_by(
        resource: AnyResource,
        stream: Stream,
        layout: Layout,
        allocate: impl FnOnce(ResourceRef<'_>, Stream, Layout) -> Result<usize>,
    ) -> Result<Self> {
        let lane = Lane::new(resource.as_ref(), stream)?;
        let address = allocate(resource.as_ref(), stream, layout)?;
        // The block's last user may still be running, so the allocation counts as a write.
        let write = if address == 0 { Mark::Passed } else { Mark::Allocation };
        let usage = Mutex::new(Usage { write, ..Usage::default() });
        Ok(Self { resource, address, layout, size: layout.bytes(), lane, usage, locked: false })
    }

    pub fn resource(&self) -> ResourceRef<'_> {
        self.resource.as_ref()
    }

    pub fn address(&self) -> usize {
        self.address
    }

    pub fn size(&self) -> usize {
        self.size
    }

    /// The capacity and the alignment.
    pub fn layout(&self) -> Layout {
        self.layout
    }

    pub fn stream(&self) -> Stream {
        self.lane.handle
    }

    /// The stream, ready for work on the buffer. `None`: CUDA is not in use.
    pub fn enter(&self) -> Result<Option<Active>> {
        self.check_unlocked()?;
        self.lane.enter()
    }

    /// Moves to a stream that follows all of the old one's work.
    pub fn set_stream(&mut self, stream: Stream) -> Result<()> {
        self.check_unlocked()?;
        self.lane = self.lane_after(stream)?;
        Ok(())
    }

    fn lane_after(&self, stream: Stream) -> Result<Lane> {
        let next = Lane::new(self.resource(), stream)?;
        if next != self.lane
            && self.address != 0
            && let Some(entered) = next.enter()?
        {
            self.lane.precede(&entered)?;
        }
        Ok(next)
    }

    /// Makes `stream` follow the work so far on the buffer's stream, and does not keep it. If it is
    /// capturing, the block outlasts that graph.
    pub fn order_before(&self, stream: Stream) -> Result<()> {
        self.check_unlocked()?;
        let next = Lane::new(self.resource(), stream)?;
        let (Some(entered), Some(kept)) = (next.enter()?, next.kept) else { return Ok(()) };
        if self.address == 0 {
            return Ok(());
        }
        let graph = entered.capture()?;
        self.lane.precede(&entered)?;
        if graph.is_some()
            && self.resource().record_stream(self.address, &kept.graph_only()).is_err()
        {
            self.usage.lock().add_graph(graph);
        }
        Ok(())
    }

    /// Waits for all the work so far on the buffer's stream.
    pub fn synchronize(&self) -> Result<()> {
        self.enter()?.as_ref().map_or(Ok(()), Active::synchronize)
    }

    pub fn resize(&mut self, stream: Stream, bytes: usize) -> Result<()> {
        self.reserve(stream, bytes)?;
        self.size = bytes;
        Ok(())
    }

    pub fn reserve(&mut self, stream: Stream, bytes: usize) -> Result<()> {
        self.set_capacity(stream, bytes.max(self.layout.bytes()))
    }

    pub fn shrink_to_fit(&mut self, stream: Stream) -> Result<()> {
        self.set_capacity(stream, self.size)
    }

    fn set_capacity(&mut self, stream: Stream, bytes: usize) -> Result<()> {
        if bytes == self.layout.bytes() {
            return self.set_stream(stream);
        }
        self.check_unlocked()?;
        let layout = Layout::new(bytes, self.layout.alignment())?;
        let lane = self.lane_after(stream)?;
        let next = Self::new(self.resource.clone(), stream, layout)?;
        let before = std::mem::replace(&mut self.lane, lane);
        self.relocate(next, &plain_copy).inspect_err(|_| self.lane = before)
    }

    /// Copies the contents into `next`, and becomes it.
    pub fn relocate(&mut self, mut next: Self, carry: Carry<'_>) -> Result<()> {
        next.size = self.size;
        next.copy_from(0, self, 0, self.size, carry)?;
        *self = next;
        Ok(())
    }

    pub fn check_unlocked(&self) -> Result<()> {
        match self.locked {
            true => Err(Error::InvalidState("the buffer is locked".into())),
            false => Ok(()),
        }
    }

    /// Takes the work queued on the stream so far as the latest write.
    pub fn record_write(&mut self) -> Result<()> {
        let stream = self.enter()?;
        self.queue_write(stream.as_ref(), || Ok(()))
    }

    pub fn is_write_done(&self) -> Result<bool> {
        self.check_unlocked()?;
        if self.size == 0 {
            return Ok(true);
        }
        let mut write = self.latest_write();
        let done = write.poll(&self.lane)?;
        self.usage.lock().write = write;
        Ok(done)
    }

    /// Weir's own host memory is usable as soon as it is handed out.
    fn latest_write(&self) -> Mark {
        let write = self.usage.lock().write.clone();
        let is_ready_at_once = |source: &ResourceRef<'_>| {
            (source.downcast::<Direct>().is_some() || source.downcast::<Pool>().is_some())
                && source.has(WEIR_PROPERTY_HOST_ACCESSIBLE)
        };
        match write {
            Mark::Allocation if branches::<Pool>(self.resource()).iter().all(is_ready_at_once) => {
                Mark::Passed
            }
            write => write,
        }
    }

    fn is_pageable(&self) -> bool {
        self.resource().has(WEIR_PROPERTY_HOST_ACCESSIBLE)
            && !self.resource().has(WEIR_PROPERTY_DEVICE_ACCESSIBLE)
    }

    /// Blocks until the latest write and every copy out of the buffer are done.
    pub fn wait(&self) -> Result<()> {
        let read = self.usage.lock().read.clone();
        self.latest_write().wait(&self.lane)?;
        read.wait(&self.lane)
    }

    pub fn lock(&mut self) -> Result<usize> {
        let written = self.is_write_done()?;
        if !written || !self.usage.get_mut().read.poll(&self.lane)? {
            let pending = if written { "a copy out of it" } else { "its latest write" };
            return Err(Error::InvalidState(format!(
                "the buffer cannot be locked while {pending} is pending"
            )));
        }
        self.locked = true;
        Ok(self.address)
    }

    pub fn unlock(&mut self) {
        self.locked = false;
    }

    pub fn is_in_a_graph(&self) -> bool {
        self.usage.lock().is_in_a_graph()
    }

    /// Gives up the block, which the caller must free.
    pub fn take_address(&mut self) -> usize {
        std::mem::take(&mut self.address)
    }

    /// For a block that came with `size` bytes of data, which its stream may still be writing.
    pub fn holding(mut self, size: usize) -> Self {
        (self.size, self.usage.get_mut().write) = (size, Mark::Unrecorded);
        self
    }
}
