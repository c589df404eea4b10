//! One stream's share of a pool.
//!
//! The invariant: once it has waited for the cache's waits, the stream may use every free block in
//! it. Anyone else must also wait for the fence that the block's stamp names. A cache never calls
//! the driver: it tells its caller to fence or to wait.

mod deferred;
mod graph_memory;
mod habits;
mod holdings;
mod idle;

pub use graph_memory::Point;
pub use holdings::{Deferral, Holdings};
pub use idle::Idle;

use super::cache_table::{Budget, Claim, Share};
use super::counters::Counters;
use crate::driver::{Context, Stream, StreamId};
use crate::error::Result;
use crate::heap::{Zone, footprint};
use crate::order::{Ledger, Progress, Ticket, Tickets, Ties, Timeline};
use crate::resource::source::not_live;
use crate::size::{Layout, MIB};
use deferred::Visitor;
use habits::Habits;
use holdings::Leaving;
use std::ops::Range;
use std::sync::Arc;

/// A stream may leave a share of its pages unfenced, within these bounds.
const UNFENCED_SHARE_OF_PAGES: usize = 8;
const UNFENCED: [usize; 2] = [64 * MIB, 512 * MIB];
const LONG_LIFE_FREES: u64 = 4096;
/// The name of a block that no stream allocated.
const NO_STREAM: usize = usize::MAX;

#[repr(C)]
pub struct StreamCache {
    /// `None` for the shared cache, which serves guests and callers that have no stream.
    tenant: Option<StreamId>,
    /// Whether the tenant has yet to wait for `waits`.
    must_wait: bool,
    /// Set by every call, and cleared by whoever wants to know if the stream has fallen silent.
    used: bool,
    /// `used` as it was last found.
    active: bool,
    holdings: Option<Box<Holdings>>,
    share: Share,
    /// The number of the fence that covers the stream's latest free.
    last_free: u64,
    ledger: Ledger,
    /// It must not be passed to the driver.
    handle: Option<Stream>,
    /// See [`Visitor`].
    queue_place: usize,
    habits: Habits,
    /// Recorded fences of other streams that the free blocks depend on, until they complete.
    waits: Tickets,
    waits_added: u64,
}

impl StreamCache {
    pub fn new(tenant: Option<StreamId>, context: Context, may_have_pages: bool) -> Self {
        let (holdings, share, handle, queue_place, waits) = Default::default();
        let habits = Habits::new(may_have_pages);
        let ledger = Ledger::new(Timeline::new(context));
        let (must_wait, used, active, last_free, waits_added) = (false, true, true, 0, 0);
        Self {
            tenant,
            must_wait,
            used,
            active,
            holdings,
            share,
            last_free,
            ledger,
            handle,
            queue_place,
            habits,
            waits,
            waits_added,
        }
    }

    #[inline(always)]
    pub fn tenant(&self) -> Option<StreamId> {
        self.tenant
    }

    #[inline(always)]
    pub fn timeline(&self) -> &Arc<Timeline> {
        self.ledger.timeline()
    }

    pub fn handle(&self) -> Option<Stream> {
        self.handle
    }

    pub fn set_handle(&mut self, handle: Stream) {
        self.handle = Some(handle);
    }

    #[inline(always)]
    pub fn holdings(&self) -> Option<&Holdings> {
        self.holdings.as_deref()
    }

    #[inline(always)]
    pub fn holdings_mut(&mut self) -> Option<&mut Holdings> {
        self.holdings.as_deref_mut()
    }

    pub fn spanned(&self, zone: Zone) -> usize {
        self.holdings().map_or(0, |holdings| holdings.heap.spanned(zone))
    }

    /// The common path: a block for the tenant, if nothing else has to happen first.
    #[inline(always)]
    pub fn allocate(&mut self, layout: Layout) -> Option<usize> {
        self.used = true;
        if self.must_wait | self.timeline().is_wanted() {
            return None;
        }
        self.holdings_mut()?.heap.allocate_named(layout, None)
    }

    /// The shared cache's common path for a caller with no stream.
    #[inline(always)]
    pub fn allocate_idle(&mut self, layout: Layout) -> Option<usize> {
        self.holdings.as_mut().filter(|_| self.waits.is_empty())?.heap.allocate_named(layout, None)
    }

    /// The shared cache's common path for a guest.
    #[inline(always)]
    pub fn allocate_for(&mut self, guest: &mut Self, layout: Layout) -> Option<usize> {
        let holdings = self.holdings.as_mut().filter(|_| self.waits.is_empty())?;
        let name = guest.handle.filter(|_| !guest.timeline().is_wanted())?.0;
        let size = footprint(layout.bytes());
        let visitor = Visitor { timeline: guest.ledger.timeline(), place: &mut guest.queue_place };
        let lent =
            if guest.habits.just_freed(size) { holdings.lend(layout, visitor, name) } else { None };
        let address = match lent {
            Some(address) => address,
            None => holdings.heap.allocate_named(layout, Some(name))?,
        };
        guest.note_guest_bytes(size);
        Some(address)
    }

    /// Places a block in the usual way or, given `tries`, in the first of so many free blocks that
    /// it fits. It can be used after [`Self::waits_for`].
    pub fn place(&mut self, layout: Layout, tries: Option<usize>) -> Option<usize> {
        let (heap, zone) = (&mut self.holdings_mut()?.heap, Zone::of(footprint(layout.bytes())));
        if tries.is_some() && zone == Zone::Small && !heap.is_crowded() {
            heap.flush();
        }
        let first = tries.and_then(|tries| heap.allocate_anywhere(zone, layout, tries));
        first.or_else(|| heap.allocate(layout))
    }

    /// Says which stream allocated a block that lies here, unless that is the tenant.
    pub fn name(&mut self, address: usize, by: Option<Stream>) {
        if let Some(holdings) = self.holdings.as_mut().filter(|_| by != self.handle) {
            holdings.heap.name(address, by.map_or(NO_STREAM, |stream| stream.0));
        }
    }

    /// The stream that allocated a block with this name.
    pub fn stream_of(&self, name: Option<usize>) -> Option<Stream> {
        name.map_or(self.handle, |name| (name != NO_STREAM).then_some(Stream(name)))
    }

    /// What a stream must wait for before it uses a free block, and a receipt for [`Self::waited`].
    pub fn waits_for(&mut self, stream: Option<StreamId>) -> (Tickets, u64) {
        self.waits.forget_complete();
        let has_waited = stream.is_some() && stream == self.tenant && !self.must_wait;
        self.must_wait &= !self.waits.is_empty();
        (if has_waited { Tickets::default() } else { self.waits.clone() }, self.waits_added)
    }

    pub fn waited(&mut self, receipt: u64) {
        self.must_wait &= receipt != self.waits_added;
    }

    fn add_waits(&mut self, tickets: &Tickets) {
        if !tickets.is_empty() {
            self.waits = self.waits.as_slice().iter().chain(tickets.as_slice()).cloned().collect();
            self.must_wait = true;
            self.waits_added += 1;
        }
    }

    /// The common path: frees a block of this cache on its stream. Gives the bytes that were live,
    /// and whether the call must now fence.
    #[inline(always)]
    pub fn free(&mut self, address: usize, bytes: Option<usize>) -> Option<(usize, bool)> {
        let number = self.timeline().open();
        let freed = self.holdings_mut()?.heap.free(address, bytes, number)?;
        self.ledger.note(address..address + freed.length, number);
        if !self.share.is_home(address, freed.length) {
            self.ledger.count_touched(address, freed.length);
        }
        Some((freed.footprint, self.count(0, number)))
    }

    /// Counts the tenant's free of a block that will be deferred until the fence with this number.
    /// True if the call must now fence.
    #[inline(always)]
    pub fn count_deferred(&mut self, block: Deferral, number: u64) -> bool {
        if Zone::of(block.length) == Zone::Small {
            let its_own = block.name.is_some() && block.name == self.handle.map(|own| own.0);
            self.habits.freed_elsewhere(block.footprint, its_own, self.ledger.frees());
        }
        if self.share.is_home(block.address, block.length) {
            return self.count(0, number);
        }
        self.ledger.count_touched(block.address, block.length);
        self.count(self.share.cost_of_deferring(block.length), number)
    }

    #[inline(always)]
    fn count(&mut self, bytes: usize, number: u64) -> bool {
        (self.used, self.last_free) = (true, number);
        let is_due = self.ledger.count(bytes) | self.timeline().is_wanted();
        if is_due {
            self.timeline().promise();
        }
        is_due
    }

    /// Starts a new count with a new share of the budget. The caller then fences the stream.
    pub fn renew(&mut self, near: Range<usize>, budget: &Budget, counters: &Counters) {
        let pages = self.spanned(Zone::Small) + self.spanned(Zone::Large);
        let most = (pages / UNFENCED_SHARE_OF_PAGES).clamp(UNFENCED[0], UNFENCED[1]);
        let long_lived = self.is_long_lived();
        let claim = Claim { bytes: most.min(self.ledger.earned()), near, long_lived };
        budget.renew(&mut self.share, &claim, counters.charged.now());
        self.ledger.restart(self.share.threshold());
        self.timeline().promise();
    }

    pub fn is_long_lived(&self) -> bool {
        self.ledger.frees() >= LONG_LIFE_FREES
    }

    /// A ticket for all of the stream's frees.
    pub fn last_free(&self) -> Ticket {
        self.timeline().ticket(self.last_free)
    }

    pub fn has_unfenced_frees(&self) -> bool {
        self.timeline().progress(self.last_free) == Progress::Unfenced
    }

    /// Gives the share back unless it is in use. The next free then fences, and claims anew.
    pub fn give_up_share(&mut self, budget: &Budget) {
        if !self.share.is_empty() && !self.has_unfenced_frees() {
            budget.give_back(&mut self.share);
            self.ledger.restart(0);
        }
    }

    pub fn share(&self) -> &Share {
        &self.share
    }

    /// Ends the life of a block in this cache, for a free that the common path did not take.
    pub fn retire(&mut self, address: usize, bytes: Option<usize>) -> Result<(Leaving, Ties)> {
        let retired =
            self.holdings_mut().ok_or_else(|| not_live(address))?.retire(address, bytes)?;
        self.ledger.disturb(address..address + retired.0.freed.length);
        Ok(retired)
    }

    /// Frees a block that no work uses, unless it is tied to something. Gives the bytes that were live.
    pub fn free_idle(&mut self, address: usize, bytes: Option<usize>) -> Option<usize> {
        let size = self.holdings_mut()?.free_idle(address, bytes)?;
        self.ledger.disturb(address..address + size);
        Some(size)
    }

    /// Defers a block that is tied to nothing but `by`, the cache of the stream that frees it.
    /// Gives what [`Self::free`] does.
    #[inline(always)]
    pub fn free_for(
        &mut self,
        by: &mut Self,
        address: usize,
        bytes: Option<usize>,
    ) -> Option<(usize, bool)> {
        let number = by.timeline().open();
        let visitor = Visitor { timeline: by.ledger.timeline(), place: &mut by.queue_place };
        let block = self.holdings.as_mut()?.free_for(visitor, number, address, bytes)?;
        self.ledger.disturb(address..address + block.length);
        Some((block.footprint, by.count_deferred(block, number)))
    }

    /// Whether the stream's block belongs in the shared cache.
    #[inline(always)]
    pub fn is_guest(&self, layout: Layout, caches_with_memory: usize) -> bool {
        let (frees, habits) = (self.ledger.frees(), &self.habits);
        let has_no_pages =
            || self.spanned(Zone::Small) == 0 && !habits.earns_pages(frees, caches_with_memory);
        Zone::of(footprint(layout.bytes())) == Zone::Small
            && (habits.is_better_as_guest(frees) || has_no_pages())
    }

    #[inline(always)]
    pub fn note_guest_bytes(&mut self, bytes: usize) {
        self.habits.placed_as_guest(bytes);
    }

    pub fn note_collision(&mut self) {
        self.habits.collided();
    }

    /// Says whether the stream will now have pages of its own.
    pub fn stop_being_a_guest(&mut self) -> bool {
        self.habits.placed_as_guest(habits::HEAVY);
        !self.habits.is_better_as_guest(self.ledger.frees())
    }

    /// Whether so many of a guest's frees wait here that pages of its own would cost no more.
    pub fn is_burdened_by(&self, guest: &Arc<Timeline>) -> bool {
        self.holdings().is_some_and(|holdings| holdings.has_queued(guest, habits::HEAVY))
    }

    /// Panics unless the invariant holds. Gives the live and the pending bytes.
    pub fn check(&self) -> (usize, usize) {
        assert!(self.waits.progress() != Progress::Unfenced, "a wait has no fence");
        assert!(self.tenant.is_some() || (self.share.is_empty() && self.last_free == 0));
        self.holdings().map_or((0, 0), Holdings::check)
    }
}
