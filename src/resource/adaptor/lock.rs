//! Admits one thread at a time to a resource that is not thread-safe.

use super::forward::{Adaptor, Call};
use crate::driver::{Stream, life};
use crate::error::Result;
use crate::order::KeptStream;
use crate::resource::{AnyResource, Query, ResourceRef};
use crate::size::Layout;
use crate::sync::ReentrantMutex;

pub struct Lock {
    upstream: AnyResource,
    /// Re-entrant, because the resource may call Weir, and so come back here.
    turn: ReentrantMutex<()>,
}

impl Lock {
    pub fn new(upstream: AnyResource) -> Self {
        Self { upstream, turn: ReentrantMutex::new(()) }
    }
}

impl Adaptor for Lock {
    fn inner(&self) -> ResourceRef<'_> {
        self.upstream.as_ref()
    }

    fn obtain(&self, call: Call, layout: Layout) -> Result<usize> {
        let _turn = self.turn.lock();
        call.allocate(self.inner(), layout)
    }

    fn give_back(&self, call: Call, address: usize, layout: Layout) -> Result<()> {
        let _turn = self.turn.lock();
        call.deallocate(self.inner(), address, layout)
    }

    fn answer(&self, query: &mut Query<'_>) -> Result<bool> {
        // A forked child may ask for properties, and the lock's holder may not exist there.
        let _turn = (!life::is_forked()).then(|| self.turn.lock());
        self.inner().property(query)
    }

    fn declare(&self, address: usize, stream: &KeptStream) -> Result<()> {
        let _turn = self.turn.lock();
        self.inner().record_stream(address, stream)
    }

    fn locate(&self, inside: usize) -> Result<(usize, Layout)> {
        let _turn = self.turn.lock();
        self.inner().find_block(inside)
    }

    fn give_back_unsized(&self, stream: Stream, address: usize) -> Result<()> {
        let _turn = self.turn.lock();
        self.inner().free(stream, address)
    }
}
