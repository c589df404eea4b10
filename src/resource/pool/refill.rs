//! What the pool does when an arena is short, from the cheapest step to the last resort.

use super::Core;
use super::allocate::Request;
use super::backing::{Backing, Supply};
use crate::error::{Error, Result};
use crate::order::janitor::{self, Effort};
use crate::order::{Progress, Tickets, this_thread};
use crate::sync::{MutexGuard, thread};
use std::ops::Range;
use std::time::{Duration, Instant};

/// How long a request that would fail waits for other threads' calls to the upstream.
const PATIENCE: Duration = Duration::from_secs(5);

/// How far a request goes.
#[derive(Clone, Copy)]
pub struct Stage {
    /// Memory must have come this far. Beyond `Complete`, the requester waits for it.
    pub progress: Progress,
    /// Whether the pool is at its limit: then active streams keep nothing back.
    pub pressed: bool,
    /// Whether parked blocks are freed early, which makes their arenas' streams wait too.
    pub unpark: bool,
}

const EASY: Stage = Stage { progress: Progress::Complete, pressed: false, unpark: false };
const PRESSED: Stage = Stage { pressed: true, ..EASY };
const WAITING: Stage = Stage { progress: Progress::Fenced, ..PRESSED };
const UNPARKING: Stage = Stage { unpark: true, ..WAITING };
const COMPACTING: Stage = Stage { pressed: false, ..UNPARKING };

/// One request's way through the stages.
pub struct Refill<'a> {
    pub core: &'a Core,
    pub supply: MutexGuard<'a, Supply>,
    pub request: Request<'a>,
    /// Why the card, the upstream or the address space last refused.
    pub refusal: Option<Error>,
    /// The supply's count of returned slabs when the upstream was last asked.
    pub returns_seen: u64,
    /// Whether there were too few addresses, which only unmapping can cure.
    pub cramped: bool,
    /// What a requester with no stream must wait for before it uses the block.
    pub awaits: Tickets,
}

impl Core {
    #[cold]
    pub(super) fn refill(&self, request: Request<'_>) -> Result<usize> {
        let _relaxed = self.relax()?;
        let mut refill = Refill {
            core: self,
            supply: self.supply.lock(),
            request,
            refusal: None,
            returns_seen: 0,
            cramped: false,
            awaits: Tickets::default(),
        };
        let found = refill.run();
        self.watch_threshold(&mut refill.supply);
        let Refill { supply, refusal, awaits, .. } = refill;
        let address = found?.ok_or_else(|| self.explain(&supply, request.layout, refusal))?;
        drop(supply);
        if let Err(error) = awaits.wait_fenced() {
            self.deallocate_sync(address, request.layout.bytes())?;
            return Err(error);
        }
        Ok(address)
    }
}

impl Refill<'_> {
    fn run(&mut self) -> Result<Option<usize>> {
        let core = self.core;
        if self.request.size() > self.supply.limit {
            return Ok(None);
        }
        for lane in core.lanes.iter() {
            let arena = &mut *lane.arena.lock();
            arena.active = std::mem::take(&mut arena.used);
        }
        core.refresh(&self.supply.backing);
        self.ask_for_fences();
        if let Some(address) = self.without_pressure()? {
            return Ok(Some(address));
        }
        let started = Instant::now();
        loop {
            for last_resort in [false, true] {
                // What other resources still hold can help only if the limit is not the obstacle.
                if last_resort
                    && self.is_short_below_the_limit()?
                    && MutexGuard::unlocked(&mut self.supply, || janitor::run(Effort::Force))
                {
                    self.refusal = None;
                }
                if self.is_hopeless()? {
                    continue;
                }
                if last_resort {
                    core.outstanding(&self.supply.backing).fence_contexts()?;
                }
                if let Some(address) = self.under_pressure()? {
                    return Ok(Some(address));
                }
            }
            let alone = self.supply.errands.iter().all(|&(thread, _)| thread == this_thread());
            if alone || started.elapsed() > PATIENCE {
                return Ok(None);
            }
            MutexGuard::unlocked(&mut self.supply, || thread::sleep(Duration::from_millis(1)));
        }
    }

    /// Asks each other stream that has unfenced frees to fence in its next call.
    fn ask_for_fences(&self) {
        for lane in self.core.lanes.iter() {
            let arena = lane.arena.lock();
            if arena.tenant != self.request.tenant() && arena.ledger.has_uncovered_frees() {
                arena.timeline().want();
            }
        }
    }

    fn is_short_below_the_limit(&self) -> Result<bool> {
        Ok(match &self.supply.backing {
            Backing::Mapped(mapped) => {
                mapped.card_room()? < self.core.room(&self.supply) || self.refusal.is_some()
            }
            Backing::Slabs(_) => self.refusal.is_some(),
        })
    }

    /// Whether even all the pool's idle memory would not be enough.
    fn is_hopeless(&self) -> Result<bool> {
        let card = match &self.supply.backing {
            Backing::Mapped(mapped) => self.core.counters.held.now() + mapped.card_room()?,
            Backing::Slabs(_) => usize::MAX,
        };
        // Other threads may be freeing, so the live bytes are read with all of them stopped.
        let _stopped = self.core.survey();
        Ok(self.core.live_bytes() + self.request.size() > self.supply.limit.min(card))
    }

    fn without_pressure(&mut self) -> Result<Option<usize>> {
        if let Some(address) = self.take_idle(EASY)?.or_else(|| self.take_own_frees()) {
            return Ok(Some(address));
        }
        if !self.core.compact || self.request.stream.is_none() {
            return self.grow(EASY);
        }
        self.fence_own_stream()?;
        self.attempt(COMPACTING)
    }

    fn under_pressure(&mut self) -> Result<Option<usize>> {
        self.fence_own_stream()?;
        self.core.refresh(&self.supply.backing);
        if let Some(address) = self.attempt(PRESSED)? {
            return Ok(Some(address));
        }
        if self.request.stream.is_some() {
            return match self.take_fenced()? {
                None if self.must_return_memory() => self.wait_on_host(),
                found => Ok(found),
            };
        }
        // A busy stream can put newer fences on memory as fast as the host waits for the old ones.
        match self.wait_on_host()? {
            None => self.take_fenced(),
            found => Ok(found),
        }
    }

    fn take_fenced(&mut self) -> Result<Option<usize>> {
        match self.attempt(WAITING)? {
            None => self.attempt(UNPARKING),
            found => Ok(found),
        }
    }

    fn must_return_memory(&self) -> bool {
        self.core.upstream.is_some() || self.cramped
    }

    /// Waits for one fence at a time, until completed memory is enough.
    fn wait_on_host(&mut self) -> Result<Option<usize>> {
        let awaited = self.core.outstanding(&self.supply.backing);
        loop {
            // Fences can complete at any moment, so the last attempt must follow the last wait.
            let last = !awaited.has_pending_fence();
            self.core.refresh(&self.supply.backing);
            let mut found = self.attempt(PRESSED)?;
            if found.is_none() && self.must_return_memory() {
                if self.core.shed(&mut self.supply, 0)? > 0 {
                    self.refusal = None;
                }
                found = self.attempt(PRESSED)?;
            }
            if found.is_some() || last {
                return Ok(found);
            }
            MutexGuard::unlocked(&mut self.supply, || awaited.wait_for_next())?;
        }
    }

    /// Pages that move keep their old addresses until a fence completes, so they need one.
    fn fence_own_stream(&self) -> Result<()> {
        if let Some((bound, _)) = self.request.stream {
            let entry = self.core.enter(self.request)?;
            let arena = &entry.arena;
            if arena.ledger.has_uncovered_frees()
                || arena.ledger.latest().progress() == Progress::Unfenced
            {
                self.core.fence(entry, bound);
            }
        }
        Ok(())
    }

    fn attempt(&mut self, stage: Stage) -> Result<Option<usize>> {
        if stage.unpark {
            for lane in self.core.lanes.iter() {
                lane.arena.lock().unpark(stage.progress, &self.core.counters.pending);
            }
        }
        let mut found = self.deliver(&[], &Tickets::default())?;
        if found.is_none() {
            found = self.take_idle(stage)?;
        }
        if found.is_none() {
            found = self.grow(stage)?;
        }
        if found.is_none() && stage.pressed {
            found = self.borrow(stage)?;
        }
        Ok(found)
    }

    /// Adds pages to the requester's arena, and tries to place the block there.
    pub fn deliver(&mut self, ranges: &[Range<usize>], after: &Tickets) -> Result<Option<usize>> {
        let (core, request) = (self.core, self.request);
        let (mut entry, failure) = match core.enter(request) {
            Ok(entry) => (entry, None),
            Err(error) => (core.lanes.commons().enter(), Some(error)),
        };
        for range in ranges {
            entry.arena.heap.add(
                range.clone(),
                self.supply.backing.segment_of(range.start),
                request.zone(),
            );
        }
        if !after.is_empty() {
            entry.arena.owe(after);
        }
        failure.map_or(Ok(()), Err)?;
        if request.stream.is_some() {
            entry = core.pay(entry, request)?;
        }
        let address = entry.arena.heap.allocate_anywhere(request.zone(), request.layout);
        if address.is_some() && request.stream.is_none() {
            self.awaits = entry.arena.debts.clone();
        }
        Ok(address.map(|address| core.count(entry, request.layout, address)))
    }
}
