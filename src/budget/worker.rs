//! A BufferResource's own threads, which sleep until they have something to do.

use super::{BufferResource, callback, dying};
use crate::driver::life;
use crate::error::{Error, Result};
use crate::sync::{Condvar, JoinHandle, Mutex, thread};
use std::mem::ManuallyDrop;
use std::sync::Arc;
use std::time::{Duration, Instant};

/// Paces a search for something that gives no signal, such as a fence or a free.
pub struct Backoff(Instant);

impl Backoff {
    const EAGER: Duration = Duration::from_micros(40);
    const LONGEST: Duration = Duration::from_millis(250);

    pub fn start() -> Self {
        Self(Instant::now())
    }

    pub fn waited(&self) -> Duration {
        self.0.elapsed()
    }

    /// A small share of the wait so far. At first it is nothing, since no sleep is that short.
    pub fn pause(&self) -> Duration {
        (self.waited().saturating_sub(Self::EAGER) / 16).min(Self::LONGEST)
    }
}

#[derive(Default)]
struct Signals {
    rung: bool,
    stopped: bool,
}

/// Wakes one thread. Its lock is the last in every order.
#[derive(Default)]
pub struct Bell {
    signals: Mutex<Signals>,
    changed: Condvar,
}

impl Bell {
    #[cold]
    pub fn ring(&self) {
        if !std::mem::replace(&mut self.signals.lock().rung, true) {
            self.changed.notify_all();
        }
    }

    /// Sleeps until it rings or `longest` has passed, and then for `rest` more whatever happens.
    /// Gives whether it rang, or `None` if the thread is to end.
    fn sleep(&self, longest: Duration, rest: Duration) -> Option<bool> {
        let mut signals = self.signals.lock();
        self.changed.wait_while_for(&mut signals, |now| !now.rung && !now.stopped, longest);
        if !rest.is_zero() {
            self.changed.wait_while_for(&mut signals, |now| !now.stopped, rest);
        }
        (!signals.stopped).then(|| std::mem::take(&mut signals.rung))
    }
}

/// How a thread's round of work ended.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Round {
    /// Nothing is left, and the bell will tell of more.
    Idle,
    Progressed,
    /// Something is left that cannot be done yet.
    Stuck,
}

pub struct Worker {
    pub bell: Arc<Bell>,
    name: &'static str,
    /// The least time between two rounds.
    rest: Duration,
    round: fn(&BufferResource) -> Round,
    thread: Mutex<Option<JoinHandle<()>>>,
}

impl Worker {
    pub fn new(name: &'static str, rest: Duration, round: fn(&BufferResource) -> Round) -> Self {
        Self { bell: Arc::default(), name, rest, round, thread: Mutex::new(None) }
    }

    /// Starts the thread, unless it is running.
    pub fn start(&self, whole: &BufferResource) -> Result<()> {
        let mut thread = self.thread.lock();
        if self.bell.signals.lock().stopped {
            return Err(dying());
        }
        if thread.is_none() {
            let (whole, bell, rest, round) =
                (whole.hold()?, self.bell.clone(), self.rest, self.round);
            let builder = thread::Builder::new().name(self.name.into());
            let started = builder.spawn(move || work(whole, &bell, rest, round));
            *thread = Some(started.map_err(|cause| {
                Error::OutOfMemory(format!("the thread {} cannot start: {cause}", self.name))
            })?);
        }
        Ok(())
    }

    /// Tells the thread to end.
    pub fn stop(&self) {
        self.bell.signals.lock().stopped = true;
        self.bell.changed.notify_all();
    }

    /// A callback does not wait for the thread, which may be waiting for it.
    pub fn join(&self) {
        let thread = self.thread.lock().take();
        if let Some(thread) =
            thread.filter(|_| callback::may_wait_for_workers() && life::is_running())
        {
            let _ = thread.join();
        }
    }
}

fn work(
    whole: Arc<BufferResource>,
    bell: &Bell,
    rest: Duration,
    round: fn(&BufferResource) -> Round,
) {
    let _inside = callback::Inside::worker();
    let (mut longest, mut backoff) = (Duration::ZERO, Backoff::start());
    while let Some(rang) = bell.sleep(longest, rest)
        && let Some(ended) = life::in_background(|| round(&whole))
    {
        if rang || ended != Round::Stuck {
            backoff = Backoff::start();
        }
        longest = if ended == Round::Idle { Duration::MAX } else { backoff.pause() };
    }
    // This may be the last hold on pools and streams, which must not be released during exit.
    let whole = ManuallyDrop::new(whole);
    life::in_background(|| drop(ManuallyDrop::into_inner(whole)));
}
