//! An allocation that the common path did not serve.

use super::Parts;
use super::cache_table::{Locked, Slot};
use crate::driver::StreamId;
use crate::error::Result;
use crate::heap::{Zone, footprint};
use crate::order::{Bound, Progress, Tickets, Timeline};
use crate::size::Layout;
use std::sync::Arc;

/// How many free blocks of one cache are looked at, unless the pool is at its limit.
pub const QUICK_TRIES: usize = 32;

/// A stream that can be made to wait.
#[derive(Clone, Copy)]
pub struct Requester<'a> {
    pub bound: &'a Bound,
    pub id: StreamId,
    pub timeline: &'a Arc<Timeline>,
    pub slot: &'a Slot,
    /// Whether the block is to go in the shared cache.
    pub is_guest: bool,
}

#[derive(Clone, Copy)]
pub struct Request<'a> {
    pub layout: Layout,
    /// Without one, the memory's fences complete before the call returns.
    pub stream: Option<Requester<'a>>,
    /// Whether this takes the pool's initial size.
    pub is_initial: bool,
}

/// A block that is live and counted, and what must happen before it is handed out.
#[must_use]
pub struct Placed {
    pub address: usize,
    waits: Tickets,
    /// For the requester's own cache, if those are its waits.
    receipt: Option<u64>,
    may_be_peak: bool,
}

impl<'a> Request<'a> {
    pub fn synchronous(layout: Layout) -> Self {
        Self { layout, stream: None, is_initial: false }
    }

    pub fn size(&self) -> usize {
        footprint(self.layout.bytes())
    }

    pub fn zone(&self) -> Zone {
        Zone::of(self.size())
    }

    pub fn id(&self) -> Option<StreamId> {
        self.stream.map(|stream| stream.id)
    }

    pub fn timeline(&self) -> Option<&'a Arc<Timeline>> {
        self.stream.map(|stream| stream.timeline)
    }

    /// A stream with no memory can lose its slot at any time, and is then served as a guest.
    pub fn stream_cache(&self) -> Option<Locked<'a>> {
        let stream = self.stream?;
        Some(stream.slot.lock()).filter(|cache| Arc::ptr_eq(cache.timeline(), stream.timeline))
    }

    /// The stream's cache, unless the block is to go in the shared one.
    pub fn own_cache(&self) -> Option<Locked<'a>> {
        self.stream.filter(|stream| !stream.is_guest).and_then(|_| self.stream_cache())
    }

    /// Fences the stream's frees, if any are unfenced.
    pub fn fence(&self, pool: &Parts) {
        if let Some((stream, cache)) = self.stream.zip(self.stream_cache())
            && cache.has_unfenced_frees()
        {
            pool.caches.fence(cache, stream.bound.stream, 0..0);
        }
    }

    /// Places the block in the stream's own cache or the shared one.
    pub fn place(
        &self,
        pool: &Parts,
        cache: &mut Locked<'_>,
        tries: Option<usize>,
    ) -> Option<Placed> {
        let address = cache.place(self.layout, tries)?;
        let (waits, receipt) = cache.waits_for(self.id());
        let receipt = (cache.tenant().is_some() && !waits.is_empty()).then_some(receipt);
        Some(Placed { receipt, ..self.placed(pool, cache, address, waits) })
    }

    /// Places the block in one cache with no other's help, collecting its deferred blocks if need be.
    pub fn place_nearby(&self, pool: &Parts, slot: &Slot) -> Option<Placed> {
        let lock =
            || Some(slot.lock()).filter(|cache| slot.index() == 0 || cache.tenant() == self.id());
        let (mut cache, mut tickets) = (lock()?, Vec::new());
        if let Some(placed) = self.place(pool, &mut cache, None) {
            return Some(placed);
        }
        if cache.holdings()?.has_deferred() {
            cache.worth_polling(&mut tickets);
            drop(cache);
            Tickets::from_iter(tickets).poll();
            cache = lock()?;
            cache.collect(Progress::Complete);
        }
        self.place(pool, &mut cache, None)
            .or_else(|| self.place(pool, &mut cache, Some(QUICK_TRIES)))
    }

    /// Names and counts a new block.
    pub fn placed(
        &self,
        pool: &Parts,
        cache: &mut Locked<'_>,
        address: usize,
        waits: Tickets,
    ) -> Placed {
        cache.name(address, self.stream.map(|stream| stream.bound.stream));
        let may_be_peak = pool.caches.count(cache.slot(), cache, self.layout.bytes());
        Placed { address, waits, receipt: None, may_be_peak }
    }

    /// Makes the stream, or else the host, wait for the block's earlier work. Nothing may be locked.
    pub fn hand_out(&self, pool: &Parts, placed: Placed) -> Result<usize> {
        let Placed { address, mut waits, receipt, may_be_peak } = placed;
        if may_be_peak {
            pool.caches.settle_peak();
        }
        waits.poll();
        let waited = match self.stream {
            Some(stream) => waits.order_before(stream.bound, stream.timeline),
            None => waits.wait_fenced(),
        };
        if let Err(error) = waited {
            return pool.free_sync(address, None).and(Err(error));
        }
        if let Some(receipt) = receipt {
            self.stream_cache().into_iter().for_each(|mut cache| cache.waited(receipt));
        }
        Ok(address)
    }
}
