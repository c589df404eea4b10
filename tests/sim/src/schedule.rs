//! When queued work runs, and what the host knows to have finished.
//!
//! Work that has run is not yet safe to build on. Only a wait, a successful query or a callback
//! lets the host *observe* it, so a missing fence is a fault however the timing falls.

use crate::clock::{Clock, Tick};
use crate::state::{self, Locked, Sim};
use crate::work::{Action, Callback, Work};
use crate::{options, process, thread};
use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::time::{Duration, Instant};

const POLL: Duration = Duration::from_micros(50);
const BACKGROUND_PERIOD: Duration = Duration::from_millis(1);

struct Operation {
    number: u64,
    after: Clock,
    work: Work,
    started: Option<Instant>,
}

#[derive(Default)]
struct Timeline {
    device: Option<usize>,
    queue: VecDeque<Operation>,
    issued: u64,
    polled: u64,
    observed: u64,
}

#[derive(Default)]
pub struct Schedule {
    /// Only the timelines with unobserved work.
    timelines: BTreeMap<u64, Timeline>,
    /// Those with work yet to run.
    busy: BTreeSet<u64>,
    /// The callbacks, which must run even if nobody asks.
    callbacks: Clock,
    issued: u64,
    background_running: bool,
}

impl Schedule {
    pub fn is_observed(&self, tick: Tick) -> bool {
        self.timelines.get(&tick.timeline).is_none_or(|line| line.observed >= tick.number)
    }

    pub fn prune(&self, clock: &mut Clock) {
        clock.retain(|tick| !self.is_observed(tick));
    }

    pub fn has_run(&self, clock: &Clock) -> bool {
        clock.ticks().all(|tick| {
            let next = self.timelines.get(&tick.timeline).and_then(|line| line.queue.front());
            next.is_none_or(|operation| operation.number > tick.number)
        })
    }

    /// All work on one device, or on every device.
    pub fn everything(&self, device: Option<usize>) -> Clock {
        let mut clock = Clock::default();
        for (&timeline, line) in &self.timelines {
            if line.device.is_some() && (device.is_none() || line.device == device) {
                clock.add(Tick { timeline, number: line.issued });
            }
        }
        clock
    }

    pub fn queued(&self) -> usize {
        self.busy.iter().map(|id| self.timelines[id].queue.len()).sum()
    }

    fn finish_first(&mut self, id: u64) {
        let line = self.timelines.get_mut(&id).expect("a busy timeline");
        line.queue.pop_front();
        if line.queue.is_empty() {
            self.busy.remove(&id);
        }
    }
}

impl Sim {
    /// Queues work to follow `after`, and returns the clock that includes it.
    pub fn issue(
        &mut self,
        timeline: u64,
        device: Option<usize>,
        after: Clock,
        mut work: Work,
    ) -> Clock {
        self.schedule.issued += 1;
        let tick = Tick { timeline, number: self.schedule.issued };
        if !self.track(&work, device, &after, tick) {
            work.action = Action::Nothing;
        }
        let mut clock = after.clone();
        clock.add(tick);
        let schedule = &mut self.schedule;
        let is_callback = matches!(work.action, Action::Call(_));
        if is_callback {
            schedule.callbacks.join(&clock);
        }
        let unseen = Timeline { device, observed: tick.number - 1, ..Timeline::default() };
        let line = schedule.timelines.entry(timeline).or_insert(unseen);
        line.issued = tick.number;
        line.queue.push_back(Operation { number: tick.number, after, work, started: None });
        schedule.busy.insert(timeline);
        if !schedule.background_running && (is_callback || options::BACKGROUND.on()) {
            schedule.background_running = true;
            std::thread::spawn(run_in_background);
        }
        clock
    }

    pub fn observe(&mut self, clock: &Clock) {
        let timelines = &mut self.schedule.timelines;
        for tick in clock.ticks() {
            if let Some(line) = timelines.get_mut(&tick.timeline) {
                line.observed = line.observed.max(tick.number);
                if line.observed >= line.issued {
                    timelines.remove(&tick.timeline);
                }
            }
        }
        if timelines.is_empty() {
            self.accesses.clear();
        }
    }

    /// Work is never ready the first time that it is asked about, unless it has run already.
    pub fn poll(&mut self, clock: &Clock) -> bool {
        let mut asked_before = true;
        for tick in clock.ticks() {
            if let Some(line) = self.schedule.timelines.get_mut(&tick.timeline) {
                asked_before &= line.polled >= tick.number;
                line.polled = line.polled.max(tick.number);
            }
        }
        if asked_before && options::QUERIES_RUN_WORK.on() {
            self.run(Some(clock));
        }
        let done = self.schedule.has_run(clock);
        if done {
            self.observe(clock);
        }
        done
    }

    /// Runs whatever can run of `goal`, or of everything. The newest timelines go first.
    pub fn run(&mut self, goal: Option<&Clock>) {
        let mut progressed = true;
        while std::mem::take(&mut progressed) {
            for id in self.schedule.busy.clone().into_iter().rev() {
                while self.step(id, goal) {
                    progressed = true;
                }
            }
        }
    }

    fn step(&mut self, timeline: u64, goal: Option<&Clock>) -> bool {
        let next = self.schedule.timelines.get(&timeline).and_then(|line| line.queue.front());
        let Some(operation) = next else { return false };
        let tick = Tick { timeline, number: operation.number };
        if goal.is_some_and(|goal| !goal.covers(tick)) || !self.schedule.has_run(&operation.after) {
            return false;
        }
        let operation = &mut self.schedule.timelines.get_mut(&timeline).unwrap().queue[0];
        let first_try = operation.started.is_none();
        let elapsed = operation.started.get_or_insert_with(Instant::now).elapsed();
        let work = operation.work.clone();
        if let Action::Call(callback) = work.action {
            if first_try {
                let after = operation.after.clone();
                self.observe(&after);
                std::thread::spawn(move || call_back(callback, tick));
            }
            return false;
        }
        let done = self.execute(&work, elapsed);
        if done {
            self.schedule.finish_first(timeline);
        }
        done
    }
}

/// Each callback has a thread of its own, so one that blocks holds up only its own stream.
fn call_back(callback: Callback, tick: Tick) {
    thread::with(|thread| thread.in_callback.set(true));
    unsafe { (callback.function)(callback.data) };
    let mut sim = state::lock();
    sim.schedule.finish_first(tick.timeline);
    let mut clock = Clock::default();
    clock.add(tick);
    sim.observe(&clock);
}

fn run_in_background() {
    loop {
        std::thread::sleep(BACKGROUND_PERIOD);
        let mut sim = state::lock();
        let mut callbacks = std::mem::take(&mut sim.schedule.callbacks);
        sim.schedule.prune(&mut callbacks);
        let everything = options::BACKGROUND.on();
        let idle = if everything {
            sim.schedule.busy.is_empty()
        } else {
            sim.schedule.has_run(&callbacks)
        };
        if idle || process::is_gone() {
            sim.schedule.background_running = false;
            return;
        }
        sim.run((!everything).then_some(&callbacks));
        sim.schedule.callbacks = callbacks;
    }
}

/// Lets the background thread end, so that a leak checker does not find its stack.
pub fn stop() {
    if state::lock().schedule.background_running {
        while state::lock().schedule.background_running {
            std::thread::sleep(BACKGROUND_PERIOD);
        }
        std::thread::sleep(BACKGROUND_PERIOD);
    }
}

/// Blocks the host until the work has finished. The lock is released meanwhile.
pub fn wait(mut sim: Locked, clock: &Clock) -> Locked {
    sim.host_waits += 1;
    finish(sim, clock)
}

/// A wait that is the driver's own affair, and so is not counted.
pub fn finish(mut sim: Locked, clock: &Clock) -> Locked {
    sim.run(Some(clock));
    while !sim.schedule.has_run(clock) {
        drop(sim);
        std::thread::sleep(POLL);
        sim = state::lock();
        sim.run(Some(clock));
    }
    sim.observe(clock);
    sim
}
