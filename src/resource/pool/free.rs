//! Freeing: the common paths, and deferring a block that its cache's stream may not yet use.
//!
//! `bytes` is the size that the caller gave, if it gave one.

use super::Parts;
use super::cache_table::Locked;
use super::stream_cache::Leaving;
use crate::driver::{Context, Stream, StreamId, life};
use crate::error::Result;
use crate::order::{Bound, Gate, Standing, Timeline, janitor};

impl Parts {
    #[inline(always)]
    pub(super) fn free(&self, stream: Stream, address: usize, bytes: Option<usize>) -> Result<()> {
        // The load runs while the driver is asked about the stream.
        self.caches.warm(address);
        // Host memory on a default stream must not start the driver.
        if (!stream.is_default() || self.home.is_some())
            && let Some(own) = self.lock_unbound(stream)
        {
            return self.free_in(own, stream, address, bytes);
        }
        self.free_slowly(stream, address, bytes)
    }

    /// `own` is the cache of the freeing stream, whose context is current if its handle needs one.
    #[inline(always)]
    fn free_in(
        &self,
        mut own: Locked<'_>,
        stream: Stream,
        address: usize,
        bytes: Option<usize>,
    ) -> Result<()> {
        let Some((size, is_due)) = own.free(address, bytes) else {
            return self.free_elsewhere(own, stream, address, bytes);
        };
        own.credit().earn(size, self.caches.counters());
        if is_due {
            self.caches.fence(own, stream, address..address + size);
        }
        Ok(())
    }

    /// For a block that is in another cache, is tied to more than this stream, or is not live at all.
    #[inline(never)]
    fn free_elsewhere(
        &self,
        mut own: Locked<'_>,
        stream: Stream,
        address: usize,
        bytes: Option<usize>,
    ) -> Result<()> {
        // Two caches are locked out of order, so the short way gives up rather than wait.
        if let Some(mut owner) = self.caches.likely_owner(address).and_then(|slot| slot.try_lock())
            && let Some((size, is_due)) = owner.free_for(&mut own, address, bytes)
        {
            owner.credit().earn(size, self.caches.counters());
            drop(owner);
            if is_due {
                self.caches.fence(own, stream, address..address + size);
            }
            return Ok(());
        }
        let (id, context) = (own.tenant(), own.timeline().context());
        drop(own);
        self.defer(address, bytes, stream, |gate, block| {
            self.add_stream(gate, (&Bound::explicit(stream), id, context), address, block)
        })
    }

    /// Adds a ready stream's work so far to a block's gate, and counts the free against its share.
    fn add_stream(
        &self,
        gate: &mut Gate,
        (bound, id, context): (&Bound, Option<StreamId>, Context),
        address: usize,
        block: &Leaving,
    ) {
        let Some(mut own) = id.and_then(|id| self.caches.lock_stream(bound, id).ok()?) else {
            return gate.add_ready(bound, &Timeline::new(context));
        };
        let number = own.timeline().open();
        gate.add_ticket(own.timeline().ticket(number));
        if own.count_deferred(address, block, number) {
            self.caches.fence(own, bound.stream, address..address + block.length);
        }
    }

    #[inline(never)]
    fn free_slowly(&self, stream: Stream, address: usize, bytes: Option<usize>) -> Result<()> {
        let bound = &match Bound::at(stream, self.home.as_ref()) {
            Ok(Some(bound)) => bound,
            Ok(None) => return self.free_sync(address, bytes),
            Err(_) => return self.free_blindly(None, address, bytes),
        };
        let standing = bound.standing().ok();
        if let Some(Standing::Ready(id)) = standing
            && let Ok(Some(own)) = self.caches.lock_stream(bound, id)
        {
            return self.free_in(own, stream, address, bytes);
        }
        let (Some(standing), Ok(context)) = (standing, bound.context()) else {
            return self.free_blindly(bound.context().ok(), address, bytes);
        };
        let timeline = || {
            let timeline = self.caches.timeline_by_handle(bound.stream, context);
            timeline.want();
            timeline
        };
        self.defer(address, bytes, bound.stream, |gate, block| match standing {
            Standing::Ready(_) => self.add_stream(gate, (bound, None, context), address, block),
            Standing::Capturing => gate.add_capturing(bound, timeline),
            Standing::Barred => gate.add_untouchable(&timeline()),
        })
    }

    /// The driver will not say what the stream is, so only a context fence can clear the block.
    #[cold]
    fn free_blindly(
        &self,
        context: Option<Context>,
        address: usize,
        bytes: Option<usize>,
    ) -> Result<()> {
        if !life::is_running() {
            return Ok(());
        }
        let context = context
            .or(self.home.map(|home| home.context))
            .or_else(|| Context::in_use().ok().flatten());
        let timeline = Timeline::of_unknown_streams(context.unwrap_or(Context::NONE));
        self.defer(address, bytes, Stream::NULL, |gate, _| gate.add_untouchable(&timeline))
    }

    pub(super) fn free_sync(&self, address: usize, bytes: Option<usize>) -> Result<()> {
        if !life::is_running() {
            return Ok(());
        }
        janitor::resume();
        let mut owner = self.caches.lock_owner(address)?;
        if let Some(size) = owner.free_idle(address, bytes) {
            owner.credit().earn(size, self.caches.counters());
            return Ok(());
        }
        drop(owner);
        self.defer(address, bytes, Stream::NULL, |gate, _| gate.add_idle())
    }

    /// Ends a block's life, and defers it behind its ties and whatever `finish` adds. Both call the
    /// driver and may lock other caches, so the owner is unlocked meanwhile.
    fn defer(
        &self,
        address: usize,
        bytes: Option<usize>,
        stream: Stream,
        finish: impl FnOnce(&mut Gate, &Leaving),
    ) -> Result<()> {
        let mut owner = self.caches.lock_owner(address)?;
        let (block, ties) = owner.retire(address, bytes)?;
        owner.credit().earn(block.footprint, self.caches.counters());
        let slot = owner.slot();
        drop(owner);
        let mut gate = ties.into_gate(|id, context| self.caches.timeline_of(id, context));
        finish(&mut gate, &block);
        self.caches.keep_alive(&gate.tickets);
        slot.lock().holdings_mut().expect("it has the block").defer(block, gate, stream);
        Ok(())
    }
}
