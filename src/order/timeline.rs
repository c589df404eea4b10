//! Numbered fences on one stream.
//!
//! A free takes the number of the next fence, at the cost of one load. Any fence with that number
//! or a higher one covers it, so events can be recorded rarely and forgotten freely.

use super::{Bound, Ticket, capture, janitor};
use crate::driver::{CaptureStatus, Context, Event, Relaxed, front};
use crate::error::{Error, Result};
use crate::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use crate::sync::{Mutex, thread};
use std::collections::VecDeque;
use std::sync::{Arc, Weak};
use std::time::Duration;

/// The most events that one stream keeps.
const MOST_EVENTS: usize = 16;
/// How long a context fence waits for a fence that another thread is recording.
const PROMISE_NAP: Duration = Duration::from_micros(50);
const PROMISE_NAPS: usize = 50_000;

/// How far the work before a free is known to have come, from best to worst.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Progress {
    Complete,
    /// A fence follows it, which others can wait for.
    Fenced,
    Unfenced,
}

pub struct Timeline {
    context: Context,
    /// The number of the next fence.
    open: AtomicU64,
    recorded: AtomicU64,
    completed: AtomicU64,
    /// Whether the stream should fence in its next call, because another has run short.
    wanted: AtomicBool,
    /// A thread is about to record a fence that covers this number.
    promised: AtomicU64,
    /// Never held during a driver call, so that one which stalls holds up no other thread.
    events: Mutex<Events>,
}

#[derive(Default)]
struct Events {
    /// Oldest first. The last has the number `recorded`, unless that has completed.
    pending: VecDeque<(u64, Arc<Event>)>,
    spare: Vec<Arc<Event>>,
}

impl Events {
    /// An event that another thread or timeline still has must not be recorded again.
    fn recycle(&mut self, event: Arc<Event>, unwanted: &mut Vec<Arc<Event>>) {
        if Arc::strong_count(&event) == 1 { &mut self.spare } else { unwanted }.push(event);
    }
}

impl Timeline {
    pub fn new(context: Context) -> Arc<Self> {
        Self::after(context, 0)
    }

    /// The timeline of all the context's streams that cannot be named. Only a context fence may
    /// fence it, so one event serves every block that waits on it.
    pub fn of_unknown_streams(context: Context) -> Arc<Self> {
        static SHARED: Mutex<Vec<Weak<Timeline>>> = Mutex::new(Vec::new());
        let mut shared = SHARED.lock();
        shared.retain(|timeline| timeline.strong_count() > 0);
        let known = shared.iter().filter_map(Weak::upgrade).find(|known| known.context == context);
        known.unwrap_or_else(|| {
            let timeline = Self::new(context);
            shared.push(Arc::downgrade(&timeline));
            timeline
        })
    }

    /// A timeline on which the numbers up to `completed` count as complete.
    pub fn after(context: Context, completed: u64) -> Arc<Self> {
        Arc::new(Self {
            context,
            open: AtomicU64::new(completed + 1),
            recorded: AtomicU64::new(completed),
            completed: AtomicU64::new(completed),
            wanted: AtomicBool::new(false),
            promised: AtomicU64::new(0),
            events: Mutex::default(),
        })
    }

    pub fn context(&self) -> Context {
        self.context
    }

    /// The number that covers all work queued on the stream so far.
    #[inline(always)]
    pub fn open(&self) -> u64 {
        self.open.load(Ordering::SeqCst)
    }

    #[inline]
    pub fn recorded(&self) -> u64 {
        self.recorded.load(Ordering::Acquire)
    }

    pub fn completed(&self) -> u64 {
        self.completed.load(Ordering::Acquire)
    }

    pub fn want(&self) {
        self.wanted.store(true, Ordering::Relaxed);
    }

    #[inline(always)]
    pub fn is_wanted(&self) -> bool {
        self.wanted.load(Ordering::Relaxed)
    }

    pub fn ticket(self: &Arc<Self>, number: u64) -> Ticket {
        Ticket { timeline: self.clone(), number }
    }

    /// As of the last [`Self::poll`].
    pub fn progress(&self, number: u64) -> Progress {
        if number <= self.completed() {
            Progress::Complete
        } else if number <= self.recorded() {
            Progress::Fenced
        } else {
            Progress::Unfenced
        }
    }

    /// Says that this thread will call [`Self::fence`] next, so that no other resorts to a context
    /// fence for the frees so far.
    #[inline]
    pub fn promise(&self) {
        self.promised.store(self.open(), Ordering::Release);
    }

    pub(super) fn await_promise(&self, number: u64) {
        let is_due = || self.recorded() < number && number <= self.promised.load(Ordering::Acquire);
        (0..PROMISE_NAPS).take_while(|_| is_due()).for_each(|_| thread::sleep(PROMISE_NAP));
    }

    /// Records a fence. `stream` must be this timeline's stream, and ready.
    pub fn fence(&self, stream: &Bound) -> Result<()> {
        self.record(|event| event.record(stream.stream))
    }

    /// As [`Self::fence`], for a stream on which another thread may begin a capture at any moment.
    /// An event that went into the capture stands for no work, and would draw its waiters in too.
    pub fn fence_unless_captured(&self, stream: &Bound) -> Result<()> {
        self.record(|event| {
            event.record(stream.stream)?;
            match stream.stream.capture_status()? {
                CaptureStatus::None => Ok(()),
                _ => Err(Error::InvalidState("a capture began while a stream was fenced".into())),
            }
        })
    }

    /// A context fence: it fences a stream that cannot be touched, by way of its whole context.
    /// It does nothing, and gives false, in the background or while a capture is known to be open.
    pub fn fence_context(&self) -> Result<bool> {
        Self::fence_together(self.context, &[self])
    }

    /// One context fence for several timelines of that context.
    pub(super) fn fence_together(context: Context, timelines: &[&Self]) -> Result<bool> {
        // A driver that was failing at the free may not even have named the context.
        let known = context != Context::NONE;
        let contexts = if known { vec![context] } else { Context::all_active()? };
        if janitor::is_this_thread() || contexts.iter().any(|&context| capture::any_open(context)) {
            return Ok(false);
        }
        let Some(_no_capture) = front::hold_captures() else { return Ok(false) };
        let closed: Vec<_> =
            timelines.iter().map(|timeline| (timeline, timeline.close())).collect();
        if known && Event::can_record_context() {
            let event = Arc::new(Event::new(context)?);
            event.record_context(context)?;
            closed.iter().for_each(|(timeline, number)| timeline.publish(*number, event.clone()));
        } else {
            contexts.into_iter().try_for_each(Context::synchronize)?;
            for (timeline, number) in closed {
                timeline.completed.fetch_max(number, Ordering::Release);
                timeline.recorded.fetch_max(number, Ordering::Release);
            }
        }
        Ok(true)
    }

    /// A number closes before its event: a free on another thread that still read it precedes that.
    fn close(&self) -> u64 {
        self.wanted.store(false, Ordering::Relaxed);
        self.open.fetch_add(1, Ordering::SeqCst)
    }

    fn record(&self, record: impl FnOnce(&Event) -> Result<()>) -> Result<()> {
        let recording = self.spare_event().and_then(|event| {
            let number = self.close();
            record(&event).map(|()| self.publish(number, event))
        });
        recording.inspect_err(|_| self.promised.store(0, Ordering::Release))
    }

    fn spare_event(&self) -> Result<Arc<Event>> {
        let take = || {
            let mut events = self.events.lock();
            (events.spare.pop(), events.pending.len())
        };
        let (mut spare, pending) = take();
        if spare.is_none() && pending >= MOST_EVENTS {
            self.poll();
            self.thin_out(MOST_EVENTS / 2);
            spare = take().0;
        }
        let spare = spare.filter(|event| !event.is_lost());
        spare.map_or_else(|| Event::new(self.context).map(Arc::new), Ok)
    }

    /// A later fence that was published first stands in for this one.
    fn publish(&self, number: u64, event: Arc<Event>) {
        let mut events = self.events.lock();
        if number > self.recorded() {
            events.pending.push_back((number, event));
            self.recorded.fetch_max(number, Ordering::Release);
        }
        let crowded = events.pending.len() > MOST_EVENTS;
        drop(events);
        if crowded {
            self.thin_out(MOST_EVENTS);
        }
    }

    /// On a stream that is far behind, every other event goes; the next one stands in for it.
    fn thin_out(&self, most: usize) {
        let mut unwanted = Vec::new();
        let mut events = self.events.lock();
        if events.pending.len() > most {
            for index in (0..events.pending.len() - 1).step_by(2).rev() {
                if let Some((_, event)) = events.pending.remove(index) {
                    events.recycle(event, &mut unwanted);
                }
            }
        }
    }

    /// Whether [`Self::poll`] has anything to ask.
    pub fn is_behind(&self) -> bool {
        self.completed() < self.recorded()
    }

    /// Asks the driver which fences have completed. One that cannot be asked counts as pending.
    pub fn poll(&self) {
        Self::poll_all([self]);
    }

    pub fn poll_all<'a>(timelines: impl IntoIterator<Item = &'a Self>) {
        let mut behind = timelines.into_iter().filter(|timeline| timeline.is_behind()).peekable();
        if behind.peek().is_some()
            && let Ok(relaxed) = Relaxed::enter()
        {
            behind.for_each(|timeline| timeline.search(&relaxed));
        }
    }

    /// Asks about the newest fence, and then bisects.
    fn search(&self, relaxed: &Relaxed) {
        let mut pending_from = None;
        loop {
            let mut unwanted = Vec::new();
            let mut events = self.events.lock();
            while events.pending.front().is_some_and(|(number, _)| *number <= self.completed())
                && let Some((_, event)) = events.pending.pop_front()
            {
                events.recycle(event, &mut unwanted);
            }
            let index = match pending_from {
                None => events.pending.len().checked_sub(1),
                Some(bound) => {
                    let unknown = events.pending.partition_point(|(number, _)| *number < bound);
                    (unknown > 0).then_some(unknown / 2)
                }
            };
            let Some((number, event)) = index.map(|index| events.pending[index].clone()) else {
                return;
            };
            drop(events);
            let complete = event.is_complete(relaxed).unwrap_or(false);
            if complete {
                self.completed.fetch_max(number, Ordering::Release);
            }
            if !complete || pending_from.is_none() {
                pending_from = Some(number);
            }
        }
    }

    /// Destroys the events that are not in use, for a stream that is no longer followed.
    pub fn retire(&self) {
        self.poll();
        let spare = std::mem::take(&mut self.events.lock().spare);
        drop(spare);
    }

    /// Blocks until a recorded fence with this number is complete.
    pub(super) fn wait(&self, number: u64) -> Result<()> {
        if let Some((covers, event)) = self.event_for(number)? {
            event.synchronize()?;
            self.completed.fetch_max(covers, Ordering::Release);
        }
        Ok(())
    }

    /// The earliest event that covers `number`, or `None` if that is complete.
    pub(super) fn event_for(&self, number: u64) -> Result<Option<(u64, Arc<Event>)>> {
        let events = self.events.lock();
        if number <= self.completed() {
            return Ok(None);
        }
        let found = events.pending.iter().find(|(covers, _)| *covers >= number).cloned();
        found
            .map(Some)
            .ok_or_else(|| Error::Internal("waited for a fence that was never recorded".into()))
    }
}
