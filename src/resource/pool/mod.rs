//! The stream-ordered pool. `docs/architecture.md` describes how its parts fit together.
//!
//! Locks are taken in this order: the supply, the lane registry, arenas by slot, then a timeline.

mod allocate;
mod arena;
mod backing;
mod counters;
mod create;
mod explain;
mod free;
mod grow;
mod lanes;
mod mapped;
mod parking;
mod refill;
mod share;
mod slabs;
mod snapshot;
mod survey;
mod trade;
mod trim;

pub use explain::PoolStatistics;
pub use snapshot::Snapshot;

use super::pool_properties::BackingKind;
use super::property::WEIR_PROPERTY_STREAM_ORDERED;
use super::{AnyResource, Query, Resource, ResourceRef, Traits};
use crate::driver::Stream;
use crate::error::Result;
use crate::order::{Home, KeptStream, Ties};
use crate::size::Layout;
use crate::sync::atomic::AtomicUsize;
use crate::sync::{Mutex, ReentrantMutex};
use backing::Supply;
use counters::Counters;
use lanes::Lanes;
use std::cell::RefCell;
use std::sync::{Arc, Weak};

/// The owner of a pool. The core can outlive it, while a graph still uses its memory.
pub struct Pool(Arc<Core>);

struct Core {
    /// `None` for host memory.
    home: Option<Home>,
    /// Where slabs come from; `None` on mapped pages.
    upstream: Option<AnyResource>,
    traits: Traits,
    /// The CPU may touch a block at once, so every block comes from the commons.
    host_visible: bool,
    eager_fences: bool,
    compact: bool,
    release_threshold: usize,
    /// The most bytes that the limit lets a stream leave unfenced.
    unfenced_cap: AtomicUsize,
    /// A limit below the mapping granularity, which bounds live bytes; otherwise `usize::MAX`.
    live_cap: AtomicUsize,
    /// From the last heap that was found to have very many live blocks.
    warming_hint: AtomicUsize,
    /// Held while an allocation is checked against `live_cap` and made.
    capped: Mutex<()>,
    lanes: Lanes,
    counters: Counters,
    supply: Mutex<Supply>,
    /// The janitor's way in. It is emptied when the pool is released, which waits for a running
    /// chore, unless that chore's call to the upstream is what releases it.
    watched: Arc<ReentrantMutex<RefCell<Weak<Core>>>>,
}

impl Pool {
    pub fn backing(&self) -> BackingKind {
        if self.0.upstream.is_some() { BackingKind::Slabs } else { BackingKind::Mapped }
    }
}

impl Resource for Pool {
    fn allocate(&self, stream: Stream, layout: Layout) -> Result<usize> {
        self.0.allocate(stream, layout)
    }

    fn deallocate(&self, stream: Stream, address: usize, layout: Layout) -> Result<()> {
        self.0.deallocate(stream, address, layout.bytes())
    }

    fn allocate_sync(&self, layout: Layout) -> Result<usize> {
        self.0.allocate_sync(layout)
    }

    fn deallocate_sync(&self, address: usize, layout: Layout) -> Result<()> {
        self.0.deallocate_sync(address, layout.bytes())
    }

    fn property(&self, query: &mut Query<'_>) -> Result<bool> {
        match self.upstream() {
            Some(upstream) if query.name != WEIR_PROPERTY_STREAM_ORDERED => {
                Ok(upstream.property(query)? || self.0.traits.answer(query)?)
            }
            _ => self.0.traits.answer(query),
        }
    }

    fn upstream(&self) -> Option<ResourceRef<'_>> {
        self.0.upstream.as_ref().map(AnyResource::as_ref)
    }

    fn record_stream(&self, address: usize, stream: &KeptStream) -> Result<()> {
        let capture = stream.capture()?;
        self.0.tie(address, |ties| ties.declare(stream, capture.as_ref()))
    }

    fn find_block(&self, inside: usize) -> Result<(usize, Layout)> {
        let found = self.0.lanes.iter().find_map(|lane| {
            let heap = &lane.arena.lock().heap;
            let starts = heap.live_blocks().map(|node| heap.range(node).start);
            let mut blocks = starts.filter_map(|start| Some((start, heap.live(start)?.bytes)));
            blocks.find(|&(start, bytes)| (start..start + bytes).contains(&inside))
        });
        let (start, bytes) = found.ok_or_else(|| super::source::not_live(inside))?;
        Ok((start, Layout::new(bytes, 0)?))
    }

    fn ties(&self, address: usize) -> Result<Ties> {
        let mut found = Ties::default();
        self.0.tie(address, |ties| found = ties.clone()).map(|()| found)
    }
}
