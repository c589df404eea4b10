//! Frees that the background thread makes once a block's gate has opened.
//!
//! No lock is held while fences are asked or the free runs. A thread that is short of memory and
//! finds the free begun waits for it, but not for ever: the free may need a lock that it holds.

use super::janitor::{self, Effort};
use super::{Capture, Gate, Progress};
use crate::sync::{Mutex, this_thread, thread};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

const PAUSE: Duration = Duration::from_micros(200);
/// How long the background thread is given to begin a free that is due.
const TIME_TO_BEGIN: Duration = Duration::from_secs(1);

/// Where a block goes back to.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Destination {
    /// The driver, or a debugging layer just above it. The free can take as long as the kernels that
    /// are running.
    System,
    /// A resource that is all Weir's own.
    Resource,
    /// One whose free can be a lock adaptor's or a user's. Only the background thread calls it.
    Foreign,
}

impl Destination {
    /// How long after its start a free is still waited for.
    fn patience(self) -> Duration {
        match self {
            Self::System => Duration::from_secs(10),
            Self::Resource | Self::Foreign => Duration::from_millis(200),
        }
    }
}

enum Stage<F> {
    Waiting(F),
    Begun { process: u32, thread: u64, at: Instant },
    Done,
}

struct Deferred<F> {
    gate: Gate,
    graphs: Vec<Arc<Capture>>,
    destination: Destination,
    stage: Mutex<Stage<F>>,
    first_awaited: OnceLock<Instant>,
}

/// Calls `free` once the gate is open and the graphs are gone, and again later for as long as it
/// gives false. It never runs on two threads at once.
pub fn free_later(
    gate: Gate,
    graphs: Vec<Arc<Capture>>,
    destination: Destination,
    free: impl FnMut() -> bool + Send + 'static,
) {
    let stage = Mutex::new(Stage::Waiting(free));
    let deferred = Deferred { gate, graphs, destination, stage, first_awaited: OnceLock::new() };
    janitor::add(move |effort| deferred.is_due(effort) && deferred.free(effort));
}

impl<F: FnMut() -> bool> Deferred<F> {
    fn is_due(&self, effort: Effort) -> bool {
        if self.gate.is_held_by_graph() || self.graphs.iter().any(|graph| !graph.is_gone()) {
            return false;
        }
        let tickets = &self.gate.tickets;
        let drain = effort == Effort::Drain && self.destination == Destination::System;
        if drain || effort == Effort::Force {
            let _ = tickets.fence_contexts();
        }
        if drain {
            let _ = tickets.wait_fenced();
        }
        tickets.as_slice().iter().for_each(|ticket| ticket.timeline.poll());
        tickets.progress() == Progress::Complete
    }

    /// Says whether the block is back, by this thread's doing or another's.
    fn free(&self, effort: Effort) -> bool {
        let (process, thread) = (std::process::id(), this_thread());
        let may_begin = self.destination != Destination::Foreign || janitor::is_this_thread();
        loop {
            let mut stage = self.stage.lock();
            match std::mem::replace(
                &mut *stage,
                Stage::Begun { process, thread, at: Instant::now() },
            ) {
                Stage::Waiting(mut free) if may_begin => {
                    drop(stage);
                    if !free() {
                        *self.stage.lock() = Stage::Waiting(free);
                        return false;
                    }
                    *self.stage.lock() = Stage::Done;
                    return true;
                }
                other => *stage = other,
            }
            let worth_waiting = match *stage {
                Stage::Waiting(_) => {
                    effort != Effort::Poll
                        && self.first_awaited.get_or_init(Instant::now).elapsed() < TIME_TO_BEGIN
                }
                // A free that a fork cut short will never end, and cannot be made again.
                Stage::Begun { process: theirs, thread: other, at } if theirs == process => {
                    effort != Effort::Poll
                        && other != thread
                        && at.elapsed() < self.destination.patience()
                }
                _ => return true,
            };
            drop(stage);
            if !worth_waiting {
                return false;
            }
            thread::sleep(PAUSE);
        }
    }
}

#[cfg(test)]
mod tests;
