//! Lies under a pool, and tells compute-sanitizer that its slabs are to be carved up.

use crate::driver::nvtx::Heap;
use crate::error::Result;
use crate::resource::adaptor::{Adaptor, Call};
use crate::resource::{AnyResource, ResourceRef};
use crate::size::Layout;
use crate::sync::Mutex;
use std::collections::BTreeMap;

pub struct SlabHeaps {
    upstream: AnyResource,
    /// By the slab's address. Empty if no tool is listening.
    heaps: Mutex<BTreeMap<usize, Heap>>,
}

impl SlabHeaps {
    pub fn new(upstream: AnyResource) -> Self {
        Self { upstream, heaps: Mutex::default() }
    }

    /// The heap of an address in a live slab.
    pub fn heap_at(&self, address: usize) -> Option<Heap> {
        self.heaps.lock().range(..=address).next_back().map(|(_, &heap)| heap)
    }

    fn register(&self, address: usize, layout: Layout) {
        if let Some(heap) = Heap::register(address, layout.bytes()) {
            self.heaps.lock().insert(address, heap);
        }
    }
}

impl Adaptor for SlabHeaps {
    fn inner(&self) -> ResourceRef<'_> {
        self.upstream.as_ref()
    }

    fn obtain(&self, call: Call, layout: Layout) -> Result<usize> {
        call.allocate(self.inner(), layout).inspect(|&address| self.register(address, layout))
    }

    fn give_back(&self, call: Call, address: usize, layout: Layout) -> Result<()> {
        let heap = self.heaps.lock().remove(&address);
        heap.into_iter().for_each(Heap::unregister);
        call.deallocate(self.inner(), address, layout)
            .inspect_err(|_| self.register(address, layout))
    }
}
