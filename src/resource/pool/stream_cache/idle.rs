//! What a cache can spare, and how memory enters and leaves it.

use super::{Holdings, NO_STREAM, StreamCache};
use crate::heap::{NodeId, Zone, fit, footprint};
use crate::order::{Gate, Progress, Ticket, Tickets, Timeline};
use crate::resource::pool::counters::Counters;
use crate::resource::pool::pages::Pages;
use crate::size::{Layout, MIB};
use std::ops::Range;
use std::sync::Arc;

/// A cache is adopted whole only while the rest of its pages matters, and its blocks are few.
const MOST_ADOPTED_BYTES: usize = 64 * MIB;
const MOST_ADOPTED_BLOCKS: usize = 4096;

/// Part of a free block, and the fence of its cache that covers it.
#[derive(Clone)]
pub struct Idle {
    pub range: Range<usize>,
    node: NodeId,
    number: u64,
}

impl StreamCache {
    /// Notes whether the stream has made a call since the last look.
    pub fn observe(&mut self) -> bool {
        self.active = std::mem::take(&mut self.used);
        if self.active {
            self.habits.seen_in_use();
        }
        self.active
    }

    pub fn is_active(&self) -> bool {
        self.active && self.tenant.is_some()
    }

    pub fn touch(&mut self) {
        self.used = true;
    }

    /// For a stream that is known to have made its last call.
    pub fn end(&mut self) {
        (self.used, self.habits) = (false, Default::default());
    }

    /// Visits what this cache's freed memory waits for, apart from graphs.
    pub fn each_awaited(&mut self, mut visit: impl FnMut(&Arc<Timeline>, u64)) {
        if let Some(holdings) = &mut self.holdings {
            holdings.each_awaited(&mut visit);
            let own = [self.ledger.latest()];
            let tickets = self.waits.as_slice().iter().chain(&own);
            tickets.for_each(|ticket| visit(&ticket.timeline, ticket.number));
        }
    }

    /// Adds a ticket on each of those timelines about which the driver may have news.
    pub fn worth_polling(&mut self, into: &mut Vec<Ticket>) {
        self.each_awaited(|timeline, number| {
            if timeline.is_behind() && timeline.progress(number) != Progress::Complete {
                into.push(timeline.ticket(number));
            }
        });
    }

    /// Frees the deferred blocks that have come this far. Fences still pending become waits.
    pub fn collect(&mut self, progress: Progress) {
        self.waits.forget_complete();
        if let Some(holdings) = self.holdings_mut().filter(|holdings| holdings.has_deferred()) {
            let pending = holdings.collect(progress);
            self.add_waits(&pending);
        }
    }

    /// Frees all deferred blocks, for memory that no work can be using.
    pub fn collect_unused(&mut self) {
        if let Some(holdings) = self.holdings_mut() {
            holdings.collect(Progress::Unfenced);
        }
    }

    pub fn flush(&mut self) {
        self.holdings_mut().into_iter().for_each(|holdings| holdings.heap.flush());
    }

    pub fn waits_progress(&self) -> Progress {
        self.waits.progress()
    }

    /// Whether an active stream has more free bytes in a zone than it is likely to need again:
    /// more than those in use, unless the pool is `compact`, and those that it may leave unfenced.
    pub fn can_spare(&self, zone: Zone, idle: usize, compact: bool) -> bool {
        idle > self.ledger.budget() + if compact { 0 } else { self.spanned(zone) - idle }
    }

    /// The parts of a free block whose fences have come this far.
    pub fn idle_parts(&self, node: NodeId, progress: Progress) -> Vec<Idle> {
        let Some(heap) = self.holdings().map(Holdings::heap) else { return Vec::new() };
        let mut parts = Vec::<Idle>::new();
        for (range, number) in self.ledger.parts(heap.range(node), heap.stamp(node)) {
            match parts.last_mut() {
                _ if self.timeline().progress(number) > progress => {}
                Some(last) if last.range.end == range.start => {
                    (last.range.end, last.number) = (range.end, number.max(last.number))
                }
                _ => parts.push(Idle { range, node, number }),
            }
        }
        if parts.is_empty() { self.quiet_parts(node) } else { parts }
    }

    /// The parts of a free block that have not been used since [`Self::watch`].
    pub fn quiet_parts(&self, node: NodeId) -> Vec<Idle> {
        let parts = self.holdings().map(|held| self.ledger.quiet_parts(held.heap.range(node)));
        parts.into_iter().flatten().map(|(range, number)| Idle { range, node, number }).collect()
    }

    /// Starts to follow the free blocks of at least this size. If `patiently`, a watch whose fence
    /// is still pending goes on instead.
    pub fn watch(&mut self, size: usize, patiently: bool) {
        if let Some(Holdings { heap, .. }) = self.holdings.as_deref()
            && !(patiently && self.ledger.is_watching())
        {
            let free = Zone::BOTH.into_iter().flat_map(|zone| heap.free_blocks(zone, size));
            self.ledger.watch(free.map(|node| heap.range(node)).collect());
        }
    }

    pub fn stop_watching(&mut self) {
        self.ledger.watch(Vec::new());
    }

    pub fn is_pending(&self, idle: &Idle) -> bool {
        self.timeline().progress(idle.number) != Progress::Complete
    }

    /// What the next user of an idle part must wait for.
    fn after(&self, idle: &Idle) -> impl Iterator<Item = Ticket> {
        self.waits.as_slice().iter().cloned().chain([self.timeline().ticket(idle.number)])
    }

    /// Takes whole pages out of an idle part, adding to `after`. What lies below them keeps its node.
    pub fn cut(&mut self, idle: &Idle, pages: Range<usize>, after: &mut Vec<Ticket>) -> usize {
        after.extend(self.after(idle));
        self.holdings_mut().expect("it has idle pages").heap.remove(idle.node, pages)
    }

    /// Gives the cache a heap, and says whether it had none.
    pub fn furnish(&mut self, counters: &Arc<Counters>) -> bool {
        let had_none = self.holdings.is_none();
        self.holdings.get_or_insert_with(|| Holdings::new(counters.clone()));
        had_none
    }

    /// Drops a stream's heap if it is empty, and says whether it has none now.
    pub fn shrink(&mut self) -> bool {
        if self.tenant.is_some() && Zone::BOTH.into_iter().all(|zone| self.spanned(zone) == 0) {
            (self.holdings, self.waits, self.must_wait) = Default::default();
            self.stop_watching();
        }
        self.holdings.is_none()
    }

    /// The cache must be furnished.
    pub fn receive(&mut self, pages: Pages, zone: Zone) {
        let (runs, after) = pages.into_parts();
        for (range, segment) in runs {
            self.ledger.disturb(range.clone());
            self.holdings_mut().expect("it is furnished").heap.add(range, segment, zone);
        }
        self.add_waits(&after);
    }

    /// Places anyone's block in a free part, of any zone, whose fences have come this far. Gives
    /// what its user must wait for.
    pub fn lend_room(
        &mut self,
        layout: Layout,
        progress: Progress,
        tries: usize,
    ) -> Option<(usize, Tickets)> {
        let heap = self.holdings().filter(|_| self.waits.progress() <= progress)?.heap();
        let size = footprint(layout.bytes());
        let nodes =
            Zone::BOTH.into_iter().flat_map(|zone| heap.free_blocks(zone, size).take(tries));
        let (idle, address) = nodes
            .flat_map(|node| self.idle_parts(node, progress))
            .find_map(|idle| fit(&idle.range, layout).map(|address| (idle, address)))?;
        self.holdings_mut()?.heap.take(idle.node, address, layout.bytes());
        Some((address, self.after(&idle).collect()))
    }

    /// Makes a block from large ones that the stream with this timeline has freed into this cache,
    /// and whose earlier lives here are over.
    pub fn revive(&mut self, layout: Layout, timeline: &Arc<Timeline>) -> Option<usize> {
        let completed = self.timeline().completed();
        let admits = |gate: &Gate, stamp| stamp <= completed && gate.admits_stream(timeline);
        let is_clear = self.waits.progress() == Progress::Complete;
        self.holdings_mut().filter(|_| is_clear)?.revive(layout, admits)
    }

    /// Whether a cache that is short of this many bytes in a zone should take over all of this one.
    /// A silent stream's goes to anyone, and one that would be better as a guest to the shared cache.
    pub fn is_worth_adopting(&self, zone: Zone, size: usize, by_shared: bool) -> bool {
        let Some(holdings) = self.holdings().filter(|_| self.tenant.is_some()) else {
            return false;
        };
        let (small, large) = (self.spanned(Zone::Small), self.spanned(Zone::Large));
        let is_silent = !self.active && !self.used && !self.timeline().is_behind();
        let is_guest =
            by_shared && small > large && self.habits.is_better_as_guest(self.ledger.frees());
        (is_guest
            || (is_silent
                && holdings.heap.free_bytes(zone) >= size
                && self.habits.may_be_adopted()))
            && small + large <= MOST_ADOPTED_BYTES
            && holdings.heap.live_count() <= MOST_ADOPTED_BLOCKS
            && !holdings.has_leaving()
            && self.waits.progress() == Progress::Complete
    }

    /// Takes over all of another cache's memory, live blocks too. This one must be furnished.
    pub fn adopt(&mut self, other: &mut Self) {
        let Some(theirs) = other.holdings.take() else { return };
        let (ledger, timeline) = (&other.ledger, other.ledger.timeline());
        let earlier = |range, stamp| {
            let parts = (stamp > timeline.completed()).then(|| ledger.parts(range, stamp));
            let pending = parts.into_iter().flatten().filter(|part| part.1 > timeline.completed());
            pending.map(|(part, number)| (part, timeline.ticket(number))).collect()
        };
        let name = other.handle.map_or(NO_STREAM, |handle| handle.0);
        self.holdings_mut().expect("it is furnished").absorb(*theirs, name, earlier);
        self.stop_watching();
        other.habits.adopted(other.ledger.frees());
    }
}
