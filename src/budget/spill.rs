//! The list of spill functions, and the thread that checks for pressure.

use super::{BufferResource, dying, this_thread};
use crate::driver::life;
use crate::error::{Error, Result};
use crate::sync::Mutex;
use parking_lot::Condvar;
use std::cell::Cell;
use std::mem::ManuallyDrop;
use std::ops::RangeBounds;
use std::sync::Arc;
use std::thread::{self, JoinHandle};
use std::time::Duration;

/// Takes the bytes wanted, and gives the bytes freed.
pub type Function = Arc<dyn Fn(usize) -> usize + Send + Sync>;

thread_local!(static DEPTH: Cell<u32> = const { Cell::new(0) });

/// A spill function never waits for another, which may be waiting for it.
pub fn in_spill_function() -> bool {
    DEPTH.get() > 0
}

struct Entry {
    id: u64,
    priority: i32,
    function: Function,
}

#[derive(Default)]
struct State {
    /// In the order in which they run.
    entries: Vec<Entry>,
    next_id: u64,
    /// The calls in progress, each by its function and thread.
    running: Vec<(u64, u64)>,
    has_had_spillables: bool,
    thread: Option<JoinHandle<()>>,
    stopped: bool,
}

impl State {
    fn has_work(&self) -> bool {
        !self.stopped && (self.has_had_spillables || !self.entries.is_empty())
    }
}

pub struct Spiller {
    period: Option<Duration>,
    state: Mutex<State>,
    /// Wakes the thread.
    changed: Condvar,
    call_ended: Condvar,
}

impl Spiller {
    pub fn new(period: Option<Duration>) -> Self {
        Self {
            period,
            state: Mutex::default(),
            changed: Condvar::new(),
            call_ended: Condvar::new(),
        }
    }

    pub fn has_work(&self) -> bool {
        self.state.lock().has_work()
    }

    /// Starts the thread if it is due, and then makes a change that gives it work.
    fn start<T>(&self, whole: &BufferResource, change: impl FnOnce(&mut State) -> T) -> Result<T> {
        let mut state = self.state.lock();
        if state.stopped {
            return Err(dying());
        }
        if let Some(period) = self.period.filter(|_| state.thread.is_none()) {
            let (whole, builder) =
                (whole.hold()?, thread::Builder::new().name("weir-spill".into()));
            let refused =
                |cause| Error::OutOfMemory(format!("the spill thread cannot start: {cause}"));
            state.thread = Some(builder.spawn(move || watch(whole, period)).map_err(refused)?);
        }
        if !state.has_work() {
            self.changed.notify_all();
        }
        Ok(change(&mut state))
    }

    pub fn expect_spillables(&self, whole: &BufferResource) -> Result<()> {
        self.start(whole, |state| state.has_had_spillables = true)
    }

    /// Runs the functions with these priorities until `wanted` bytes are freed. One that is
    /// already running on this thread is passed over.
    pub fn run(&self, priorities: impl RangeBounds<i32>, wanted: usize) -> usize {
        let chosen = |entry: &Entry| priorities.contains(&entry.priority).then_some(entry.id);
        let ids: Vec<u64> = self.state.lock().entries.iter().filter_map(chosen).collect();
        let mut freed = 0;
        for id in ids {
            if freed < wanted {
                freed = freed.saturating_add(self.call(id, wanted - freed).unwrap_or(0));
            }
        }
        freed
    }

    fn call(&self, id: u64, wanted: usize) -> Option<usize> {
        let (mut state, call) = (self.state.lock(), (id, this_thread()));
        let entry = state.entries.iter().find(|entry| entry.id == id);
        let function = entry.filter(|_| !state.running.contains(&call))?.function.clone();
        state.running.push(call);
        drop(state);
        DEPTH.set(DEPTH.get() + 1);
        let freed = function(wanted);
        // If the function has been removed, its destructor runs here.
        drop(function);
        DEPTH.set(DEPTH.get() - 1);
        self.state.lock().running.retain(|running| *running != call);
        self.call_ended.notify_all();
        Some(freed)
    }

    fn wait_for_calls(&self, awaited: impl Fn(u64) -> bool) {
        if !in_spill_function() && life::is_running() {
            let busy = |state: &mut State| state.running.iter().any(|&(id, _)| awaited(id));
            self.call_ended.wait_while(&mut self.state.lock(), busy);
        }
    }

    /// Sleeps until a check is due. False once the BufferResource is being destroyed.
    fn pause(&self, period: Duration) -> bool {
        let mut state = self.state.lock();
        self.changed.wait_while(&mut state, |state| !state.stopped && !state.has_work());
        self.changed.wait_while_for(&mut state, |state| !state.stopped, period);
        !state.stopped
    }

    pub fn shut_down(&self) {
        let mut state = self.state.lock();
        state.stopped = true;
        let (entries, thread) = (std::mem::take(&mut state.entries), state.thread.take());
        drop(state);
        self.changed.notify_all();
        self.wait_for_calls(|_| true);
        if let Some(thread) = thread.filter(|_| !in_spill_function() && life::is_running()) {
            let _ = thread.join();
        }
        drop(entries);
    }
}

fn watch(whole: Arc<BufferResource>, period: Duration) {
    // Whatever this thread runs may drop the last owner, which must not then wait for it.
    DEPTH.set(1);
    while whole.spiller.pause(period) && life::in_background(|| whole.check_pressure()).is_some() {
        thread::yield_now();
    }
    // This may be the last hold on pools and streams, which must not be released during exit.
    let whole = ManuallyDrop::new(whole);
    life::in_background(|| drop(ManuallyDrop::into_inner(whole)));
}

impl BufferResource {
    /// `make` is called only if the function will be added.
    pub fn add_spill_function(
        &self,
        priority: i32,
        make: impl FnOnce() -> Function,
    ) -> Result<u64> {
        self.spiller.start(self, |state| {
            let (id, place) =
                (state.next_id, state.entries.partition_point(|entry| entry.priority >= priority));
            state.entries.insert(place, Entry { id, priority, function: make() });
            state.next_id += 1;
            id
        })
    }

    pub fn remove_spill_function(&self, id: u64) {
        let mut state = self.spiller.state.lock();
        let place = state.entries.iter().position(|entry| entry.id == id);
        let removed = place.map(|place| state.entries.remove(place));
        drop(state);
        self.spiller.wait_for_calls(|running| running == id);
        drop(removed);
    }
}
