//! What the pool does when a request is short or a trim is not done: one table of steps, from the
//! cheapest to the context fence.

mod search;
mod shed;

pub use shed::{Floor, shed};

use super::all_caches::{AllCaches, Sample};
use super::page_store::{Refusal, Store};
use super::request::{Placed, Request};
use super::{Parts, neighbour, statistics};
use crate::driver::Relaxed;
use crate::error::Result;
use crate::order::janitor::{self, Effort};
use crate::order::{Progress, Tickets};
use crate::sync::thread;
use search::Search;
use std::time::{Duration, Instant};

/// How long a request that would fail waits for other threads' calls to the upstream.
const PATIENCE: Duration = Duration::from_secs(5);

/// How much of the pool's memory is open to a request.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
enum Reach {
    /// Completed pages that their streams can spare, where they lie, and new ones short of the
    /// card's headroom.
    Easy,
    /// The completed pages that a quick look finds, moved if need be, and room in others' pages.
    Moving,
    /// All of those, and the headroom.
    Complete,
    /// Also memory whose fences are pending. The requester waits for them.
    Fenced,
    /// Also deferred blocks, which makes their caches' streams wait too.
    Deferred,
}

impl Reach {
    fn progress(self) -> Progress {
        if self >= Self::Fenced { Progress::Fenced } else { Progress::Complete }
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Step {
    Take(Reach),
    /// Other pools on a full card give back what has completed, or also what they must wait for.
    AskNeighbours {
        to_wait: bool,
    },
    /// As `Take`, for a request whose stream can do the waiting.
    OrderAfter(Reach),
    /// Waits for one fence at a time, until completed memory is enough.
    WaitOnHost,
    /// As `Take`, with the host waiting. A busy stream can put newer fences on memory as fast as the
    /// host waits for the old ones, so the memory is taken first.
    TakeAndWait(Reach),
    /// Frees what other resources had to leave for later.
    RunTasks,
    FenceContexts,
}

const STEPS: [Step; 18] = {
    use {Reach::*, Step::*};
    [
        Take(Easy),
        Take(Moving),
        AskNeighbours { to_wait: false },
        Take(Complete),
        OrderAfter(Fenced),
        OrderAfter(Deferred),
        WaitOnHost,
        TakeAndWait(Fenced),
        TakeAndWait(Deferred),
        AskNeighbours { to_wait: true },
        RunTasks,
        FenceContexts,
        Take(Complete),
        OrderAfter(Fenced),
        OrderAfter(Deferred),
        WaitOnHost,
        TakeAndWait(Fenced),
        TakeAndWait(Deferred),
    ]
};

enum Goal<'a> {
    Block(Request<'a>),
    /// Hold no more than this.
    Trim {
        keep: usize,
        floor: Floor,
        may_fence_contexts: bool,
    },
}

/// One request's or trim's way through the steps.
struct Reclaim<'a> {
    pool: &'a Parts,
    store: Store<'a>,
    goal: Goal<'a>,
    /// The caches that are looked at before the pool grows.
    first_look: Sample,
    refusal: Refusal,
    placed: Option<Placed>,
    released: usize,
    _relaxed: Option<Relaxed>,
}

/// Finds memory for a request that its own cache cannot serve.
#[cold]
pub fn find(pool: &Parts, request: Request<'_>) -> Result<Placed> {
    let own = request.stream.map(|stream| stream.slot);
    let first_look = Sample::for_request(&pool.caches, request.size(), own);
    refresh(pool, request, first_look, pool.settings.compact);
    let mut reclaim = Reclaim { first_look, ..Reclaim::new(pool, Goal::Block(request))? };
    let mut outcome = if request.size() <= reclaim.store.limit() { reclaim.run() } else { Ok(()) };
    let started = Instant::now();
    while outcome.is_ok()
        && !reclaim.is_done()
        && reclaim.store.has_errands_of_others()
        && started.elapsed() < PATIENCE
    {
        reclaim.store.unlocked(|| thread::sleep(Duration::from_millis(1)));
        outcome = reclaim.run();
    }
    let Reclaim { store, refusal, placed, .. } = reclaim;
    pool.upkeep.start_if_needed(&store);
    placed.map_or_else(
        || {
            outcome.and_then(|()| {
                Err(statistics::explain(pool, &store, request.layout, refusal.error))
            })
        },
        Ok,
    )
}

/// The store is unlocked for this, since the stream's own fence can stall. Pages that move keep their
/// old addresses until a fence completes, so they need one.
fn refresh(pool: &Parts, request: Request<'_>, sample: Sample, may_move: bool) {
    if may_move {
        request.fence(pool);
    }
    sample.poll(&pool.caches);
}

/// Gives memory back until at most `keep` bytes are held, and says how much went.
pub fn trim(pool: &Parts, keep: usize, floor: Floor, may_fence_contexts: bool) -> Result<usize> {
    let mut reclaim = Reclaim::new(pool, Goal::Trim { keep, floor, may_fence_contexts })?;
    reclaim.run().map(|()| reclaim.released)
}

/// What all the pool's freed memory waits for, apart from graphs.
pub fn outstanding(pool: &Parts, store: &Store<'_>) -> Tickets {
    let mut tickets: Vec<_> = store.awaited().collect();
    for slot in pool.caches.holders() {
        slot.lock().each_awaited(|timeline, number| tickets.push(timeline.ticket(number)));
    }
    tickets.into_iter().collect()
}

impl<'a> Reclaim<'a> {
    fn new(pool: &'a Parts, goal: Goal<'a>) -> Result<Self> {
        let (_relaxed, refusal) = (pool.relax()?, Refusal::default());
        let store = pool.store.lock();
        Ok(Self {
            pool,
            store,
            goal,
            first_look: Sample::ALL,
            refusal,
            placed: None,
            released: 0,
            _relaxed,
        })
    }

    fn request(&self) -> Option<Request<'a>> {
        match self.goal {
            Goal::Block(request) => Some(request),
            Goal::Trim { .. } => None,
        }
    }

    fn is_done(&self) -> bool {
        match self.goal {
            Goal::Block(_) => self.placed.is_some(),
            Goal::Trim { keep, .. } => self.store.staying() <= keep,
        }
    }

    fn run(&mut self) -> Result<()> {
        for step in STEPS {
            self.step(step)?;
            if self.is_done() {
                break;
            }
        }
        Ok(())
    }

    fn step(&mut self, step: Step) -> Result<()> {
        let has_stream = self.request().is_some_and(|request| request.stream.is_some());
        match step {
            Step::Take(Reach::Easy) => self.attempt(Reach::Easy),
            Step::AskNeighbours { to_wait } => self.ask_neighbours(to_wait),
            Step::RunTasks => self.run_tasks(),
            _ if self.is_hopeless()? => Ok(()),
            Step::Take(reach) => self.attempt(reach),
            Step::OrderAfter(reach) if has_stream => self.attempt(reach),
            Step::TakeAndWait(reach) if !has_stream => self.attempt(reach),
            Step::WaitOnHost if !has_stream || self.store.must_return_memory(&self.refusal) => {
                self.wait_on_host()
            }
            Step::FenceContexts => self.fence_contexts(),
            _ => Ok(()),
        }
    }

    fn attempt(&mut self, reach: Reach) -> Result<()> {
        let pool = self.pool;
        match self.goal {
            Goal::Block(request) => {
                let sample = if reach == Reach::Easy { self.first_look } else { Sample::ALL };
                if reach > Reach::Easy {
                    self.store.unlocked(|| refresh(pool, request, sample, true));
                }
                let mut search = Search::new(pool, request, reach, sample);
                let outcome = search.run(&mut self.store, &mut self.refusal);
                self.placed = search.into_placed();
                outcome
            }
            Goal::Trim { .. } if matches!(reach, Reach::Moving | Reach::Deferred) => Ok(()),
            Goal::Trim { keep, floor, .. } => {
                if reach == Reach::Fenced {
                    let after = shed::set_aside(pool, &self.store);
                    self.store.unlocked(|| after.wait_fenced())?;
                }
                shed(pool, &mut self.store, keep, floor).map(|bytes| self.released += bytes)
            }
        }
    }

    /// Whether even all the pool's idle memory would not be enough.
    fn is_hopeless(&self) -> Result<bool> {
        let Some(request) = self.request() else { return Ok(false) };
        let (pool, room) = (self.pool, self.store.capacity()?.min(self.pool.live_cap()));
        let is_over = || pool.caches.live_bytes() + request.size() > room;
        // Other threads may be freeing, so the live bytes are read again with all of them stopped.
        Ok(is_over() && (AllCaches::lock(&pool.caches, &self.store), is_over()).1)
    }

    /// Whether it is the card or the upstream that is short, and not the limit.
    fn fits_limit(&self, request: Request<'_>) -> bool {
        let limit = self.store.limit().min(self.pool.live_cap());
        self.pool.caches.live_bytes() + request.size() <= limit
    }

    fn ask_neighbours(&mut self, to_wait: bool) -> Result<()> {
        if let Some(request) = self.request().filter(|&request| self.fits_limit(request))
            && let Some((device, bytes)) = self.store.lacks_on_card(request.size())?
            && self.store.unlocked(|| neighbour::ask_others(self.pool, device, bytes, to_wait)) > 0
        {
            self.refusal.error = None;
        }
        Ok(())
    }

    fn run_tasks(&mut self) -> Result<()> {
        let Some(request) = self.request() else { return Ok(()) };
        let is_short =
            self.refusal.error.is_some() || self.store.lacks_on_card(request.size())?.is_some();
        if is_short && self.store.unlocked(|| janitor::run(Effort::Force)) {
            self.refusal.error = None;
        }
        Ok(())
    }

    fn fence_contexts(&mut self) -> Result<()> {
        if matches!(self.goal, Goal::Trim { may_fence_contexts: false, .. }) {
            return Ok(());
        }
        let (caches, outstanding) = (&self.pool.caches, outstanding(self.pool, &self.store));
        let all: Tickets =
            outstanding.as_slice().iter().cloned().chain(caches.unfenced()).collect();
        self.store.unlocked(|| all.fence_contexts())?;
        caches.recover_shares();
        Ok(())
    }

    fn wait_on_host(&mut self) -> Result<()> {
        let awaited = outstanding(self.pool, &self.store);
        loop {
            // Fences can complete at any moment, so the last attempt must follow the last wait.
            let last = !awaited.has_pending_fence();
            self.attempt(Reach::Complete)?;
            if !self.is_done()
                && self.request().is_some()
                && self.store.must_return_memory(&self.refusal)
            {
                if shed(self.pool, &mut self.store, 0, Floor::NONE)? > 0 {
                    self.refusal.error = None;
                }
                self.attempt(Reach::Complete)?;
            }
            if self.is_done() || last {
                return Ok(());
            }
            self.store.unlocked(|| awaited.wait_for_next())?;
        }
    }
}
