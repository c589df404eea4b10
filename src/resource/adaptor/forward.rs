//! Lets an adaptor state its behaviour once, for stream-ordered and synchronous calls alike.

use crate::driver::Stream;
use crate::error::Result;
use crate::order::{KeptStream, Lease, Ties};
use crate::resource::{Query, Resource, ResourceRef, layout_at};
use crate::size::Layout;
use std::sync::Arc;

/// The form of a call.
#[derive(Clone, Copy)]
pub enum Call {
    On(Stream),
    Sync,
}

impl Call {
    #[inline(always)]
    pub fn allocate(self, resource: ResourceRef<'_>, layout: Layout) -> Result<usize> {
        match self {
            Self::On(stream) => resource.allocate(stream, layout),
            Self::Sync => resource.allocate_sync(layout),
        }
    }

    #[inline(always)]
    pub fn deallocate(
        self,
        resource: ResourceRef<'_>,
        address: usize,
        layout: Layout,
    ) -> Result<()> {
        match self {
            Self::On(stream) => resource.deallocate(stream, address, layout),
            Self::Sync => resource.deallocate_sync(address, layout),
        }
    }

    /// The stream for a record of the call: null for a synchronous one.
    pub fn stream(self) -> Stream {
        match self {
            Self::On(stream) => stream,
            Self::Sync => Stream::NULL,
        }
    }
}

/// Whatever an adaptor does not override goes to its upstream unchanged.
pub trait Adaptor: Send + Sync + 'static {
    fn inner(&self) -> ResourceRef<'_>;

    fn obtain(&self, call: Call, layout: Layout) -> Result<usize> {
        call.allocate(self.inner(), layout)
    }

    fn give_back(&self, call: Call, address: usize, layout: Layout) -> Result<()> {
        call.deallocate(self.inner(), address, layout)
    }

    fn answer(&self, query: &mut Query<'_>) -> Result<bool> {
        self.inner().property(query)
    }

    fn declare(&self, address: usize, stream: &KeptStream) -> Result<()> {
        self.inner().record_stream(address, stream)
    }

    fn locate(&self, inside: usize) -> Result<(usize, Layout)> {
        self.inner().find_block(inside)
    }

    /// Finds the size and goes through [`Self::give_back`], so that accounts and logs stay right.
    fn give_back_unsized(&self, stream: Stream, address: usize) -> Result<()> {
        self.give_back(Call::On(stream), address, layout_at(address, self.locate(address)?)?)
    }

    fn ties_of(&self, address: usize) -> Result<Ties> {
        self.inner().ties(address)
    }

    fn lease_of(&self, address: usize, fresh: &Arc<Lease>) -> Result<Arc<Lease>> {
        self.inner().lease(address, fresh)
    }
}

impl<A: Adaptor> Resource for A {
    fn allocate(&self, stream: Stream, layout: Layout) -> Result<usize> {
        self.obtain(Call::On(stream), layout)
    }

    fn deallocate(&self, stream: Stream, address: usize, layout: Layout) -> Result<()> {
        self.give_back(Call::On(stream), address, layout)
    }

    fn allocate_sync(&self, layout: Layout) -> Result<usize> {
        self.obtain(Call::Sync, layout)
    }

    fn deallocate_sync(&self, address: usize, layout: Layout) -> Result<()> {
        self.give_back(Call::Sync, address, layout)
    }

    fn property(&self, query: &mut Query<'_>) -> Result<bool> {
        self.answer(query)
    }

    fn upstream(&self) -> Option<ResourceRef<'_>> {
        Some(self.inner())
    }

    fn record_stream(&self, address: usize, stream: &KeptStream) -> Result<()> {
        self.declare(address, stream)
    }

    fn find_block(&self, inside: usize) -> Result<(usize, Layout)> {
        self.locate(inside)
    }

    fn free(&self, stream: Stream, address: usize) -> Result<()> {
        self.give_back_unsized(stream, address)
    }

    fn ties(&self, address: usize) -> Result<Ties> {
        self.ties_of(address)
    }

    fn lease(&self, address: usize, fresh: &Arc<Lease>) -> Result<Arc<Lease>> {
        self.lease_of(address, fresh)
    }
}
