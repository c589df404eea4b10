//! The list of spill functions.

use super::callback::{Inside, may_wait_for_functions};
use super::{BufferResource, dying};
use crate::driver::life;
use crate::error::Result;
use crate::sync::{Condvar, Mutex, this_thread};
use std::ops::RangeBounds;
use std::sync::Arc;

/// Takes the bytes wanted, and gives the bytes freed.
pub type Function = Arc<dyn Fn(usize) -> usize + Send + Sync>;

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
    stopped: bool,
}

#[derive(Default)]
pub struct Spiller {
    state: Mutex<State>,
    call_ended: Condvar,
}

impl Spiller {
    /// Whether there may be anything to spill.
    pub fn has_work(&self) -> bool {
        let state = self.state.lock();
        !state.stopped && (state.has_had_spillables || !state.entries.is_empty())
    }

    /// Runs the functions with these priorities until `wanted` bytes are freed. One that is
    /// already running on this thread is passed over.
    pub fn run(&self, priorities: impl RangeBounds<i32>, wanted: usize) -> usize {
        if wanted == 0 {
            return 0;
        }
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
        let inside = Inside::spill_function();
        let freed = function(wanted);
        // If the function has been removed, its destructor runs here.
        drop((function, inside));
        self.state.lock().running.retain(|running| *running != call);
        self.call_ended.notify_all();
        Some(freed)
    }

    fn wait_for_calls(&self, awaited: impl Fn(u64) -> bool) {
        if may_wait_for_functions() && life::is_running() {
            let busy = |state: &mut State| state.running.iter().any(|&(id, _)| awaited(id));
            self.call_ended.wait_while(&mut self.state.lock(), busy);
        }
    }

    /// `before_the_data_goes` runs when no call is left.
    pub fn shut_down(&self, before_the_data_goes: impl FnOnce()) {
        let mut state = self.state.lock();
        state.stopped = true;
        let entries = std::mem::take(&mut state.entries);
        drop(state);
        self.wait_for_calls(|_| true);
        before_the_data_goes();
        drop(entries);
    }
}

impl BufferResource {
    /// Starts the periodic check if it is due, and then makes a change that gives it work.
    fn add_work<T>(&self, change: impl FnOnce(&mut State) -> T) -> Result<T> {
        if self.is_checked {
            self.checker.start(self)?;
        }
        let mut state = self.spiller.state.lock();
        if state.stopped { Err(dying()) } else { Ok(change(&mut state)) }
    }

    pub(super) fn expect_spillables(&self) -> Result<()> {
        self.add_work(|state| state.has_had_spillables = true)
    }

    /// `make` is called only if the function will be added.
    pub fn add_spill_function(
        &self,
        priority: i32,
        make: impl FnOnce() -> Function,
    ) -> Result<u64> {
        self.add_work(|state| {
            let (id, place) =
                (state.next_id, state.entries.partition_point(|entry| entry.priority >= priority));
            state.entries.insert(place, Entry { id, priority, function: make() });
            state.next_id += 1;
            self.checker.bell.ring();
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
