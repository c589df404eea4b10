//! Numbered fences on one stream.
//!
//! A free takes the number of the next fence, at the cost of one load. Any fence with that number
//! or a higher one covers it, so events can be recorded rarely and forgotten freely.

use super::{Bound, capture, janitor};
use crate::driver::{Context, Event, Relaxed};
use crate::error::{Error, Result};
use crate::sync::Mutex;
use crate::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::collections::VecDeque;
use std::sync::{Arc, Weak};

/// The most events that one stream keeps.
const MOST_EVENTS: usize = 16;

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
    events: Mutex<Events>,
}

#[derive(Default)]
struct Events {
    /// Oldest first. The last has the number `recorded`, unless that has completed.
    pending: VecDeque<(u64, Arc<Event>)>,
    spare: Vec<Arc<Event>>,
}

impl Events {
    fn recycle(&mut self, event: Arc<Event>) {
        // An event that a thread is waiting on must not be recorded again.
        if Arc::strong_count(&event) == 1 {
            self.spare.push(event);
        }
    }
}

impl Timeline {
    pub fn new(context: Context) -> Arc<Self> {
        Self::after(context, 0)
    }

    /// The timeline of all the context's streams that cannot be named. Only the last resort may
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

    /// Records a fence. `stream` must be this timeline's stream, and ready.
    pub fn fence(&self, stream: &Bound) -> Result<()> {
        self.record(|event| event.record(stream.stream))
    }

    /// The last resort: fences a stream that cannot be touched, by way of its whole context.
    /// It does nothing, and gives false, in the background or while a capture is known to be open.
    pub fn fence_context(&self) -> Result<bool> {
        // A driver that was failing at the free may not even have named the context.
        let known = self.context != Context::NONE;
        let contexts = if known { vec![self.context] } else { Context::all_active()? };
        if janitor::is_this_thread() || contexts.iter().any(|&context| capture::any_open(context)) {
            return Ok(false);
        }
        if known && Event::can_record_context() {
            self.record(|event| event.record_context(self.context))?;
        } else {
            let number = self.open.fetch_add(1, Ordering::SeqCst);
            contexts.into_iter().try_for_each(Context::synchronize)?;
            self.completed.fetch_max(number, Ordering::Release);
            self.recorded.fetch_max(number, Ordering::Release);
        }
        Ok(true)
    }

    fn record(&self, record: impl FnOnce(&Event) -> Result<()>) -> Result<()> {
        self.wanted.store(false, Ordering::Relaxed);
        let mut events = self.events.lock();
        if events.pending.len() >= MOST_EVENTS {
            self.make_room(&mut events);
        }
        let event = match events.spare.pop() {
            Some(event) => event,
            None => Arc::new(Event::new(self.context)?),
        };
        // The number closes first: a free on another thread that still read it precedes the event.
        let number = self.open.fetch_add(1, Ordering::SeqCst);
        record(&event)?;
        events.pending.push_back((number, event));
        self.recorded.fetch_max(number, Ordering::Release);
        Ok(())
    }

    /// On a stream that is far behind, every other event goes; the next one stands in for it.
    fn make_room(&self, events: &mut Events) {
        self.poll_locked(events);
        if events.pending.len() > MOST_EVENTS / 2 {
            for index in (0..events.pending.len() - 1).step_by(2).rev() {
                if let Some((_, event)) = events.pending.remove(index) {
                    events.recycle(event);
                }
            }
        }
    }

    /// Asks the driver which fences have completed. One that cannot be asked counts as pending.
    pub fn poll(&self) {
        if self.completed() < self.recorded() {
            self.poll_locked(&mut self.events.lock());
        }
    }

    fn poll_locked(&self, events: &mut Events) {
        let Ok(relaxed) = Relaxed::enter() else { return };
        let complete =
            |(_, event): &(u64, Arc<Event>)| event.is_complete(&relaxed).unwrap_or(false);
        let count = match events.pending.back() {
            Some(newest) if complete(newest) => events.pending.len(),
            _ if events.pending.len() > 1 => events.pending.partition_point(complete),
            _ => 0,
        };
        for _ in 0..count {
            if let Some((number, event)) = events.pending.pop_front() {
                self.completed.fetch_max(number, Ordering::Release);
                events.recycle(event);
            }
        }
    }

    /// Destroys the events that are not in use, for a stream that is no longer followed.
    pub fn retire(&self) {
        self.poll();
        self.events.lock().spare.clear();
    }

    /// Blocks until a recorded fence with this number is complete.
    fn wait(&self, number: u64) -> Result<()> {
        if let Some((covers, event)) = self.event_for(number)? {
            event.synchronize()?;
            self.completed.fetch_max(covers, Ordering::Release);
        }
        Ok(())
    }

    /// The earliest event that covers `number`, or `None` if that is complete.
    fn event_for(&self, number: u64) -> Result<Option<(u64, Arc<Event>)>> {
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

/// Stands for the work that one stream had queued at some moment.
#[derive(Clone)]
pub struct Ticket {
    pub timeline: Arc<Timeline>,
    pub number: u64,
}

impl Ticket {
    fn last_recorded(&self) -> u64 {
        self.number.min(self.timeline.recorded())
    }

    pub fn progress(&self) -> Progress {
        self.timeline.progress(self.number)
    }

    pub fn is_on(&self, timeline: &Arc<Timeline>) -> bool {
        Arc::ptr_eq(&self.timeline, timeline)
    }
}

/// Several tickets, of which each timeline's latest is kept.
#[derive(Clone, Default)]
pub struct Tickets(Vec<Ticket>);

impl Tickets {
    pub fn add(&mut self, ticket: Ticket) {
        if ticket.progress() == Progress::Complete {
            return;
        }
        match self.0.iter_mut().find(|kept| kept.is_on(&ticket.timeline)) {
            Some(kept) => kept.number = kept.number.max(ticket.number),
            None => self.0.push(ticket),
        }
    }

    pub fn add_all(&mut self, other: &Tickets) {
        other.0.iter().for_each(|ticket| self.add(ticket.clone()));
    }

    pub fn as_slice(&self) -> &[Ticket] {
        &self.0
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// That of the slowest, as of the last poll.
    pub fn progress(&self) -> Progress {
        self.0.iter().map(Ticket::progress).max().unwrap_or(Progress::Complete)
    }

    /// Polls each ticket and forgets those that are complete.
    pub fn poll(&mut self) {
        self.0.iter().for_each(|ticket| ticket.timeline.poll());
        self.forget_complete();
    }

    pub fn forget_complete(&mut self) {
        self.0.retain(|ticket| ticket.progress() != Progress::Complete);
    }

    /// Applies the last resort to each unfenced ticket.
    pub fn fence_contexts(&self) -> Result<()> {
        let mut unfenced = self.0.iter().filter(|ticket| ticket.progress() == Progress::Unfenced);
        unfenced.try_for_each(|ticket| ticket.timeline.fence_context().map(drop))
    }

    /// Orders a ready stream's later work after the tickets. All must be fenced, except those on
    /// `own`, the stream's own timeline.
    pub fn order_before(&self, stream: &Bound, own: &Arc<Timeline>) -> Result<()> {
        for ticket in self.0.iter().filter(|ticket| !ticket.is_on(own)) {
            if let Some((_, event)) = ticket.timeline.event_for(ticket.number)? {
                stream.stream.wait(&event)?;
            }
        }
        Ok(())
    }

    /// Blocks until all that is recorded before the tickets is complete: for a fenced ticket, itself.
    pub fn wait_fenced(&self) -> Result<()> {
        self.0.iter().try_for_each(|ticket| ticket.timeline.wait(ticket.last_recorded()))
    }

    fn behind(&self) -> Option<&Ticket> {
        self.0.iter().find(|ticket| ticket.timeline.completed() < ticket.last_recorded())
    }

    /// Whether [`Self::wait_fenced`] would have anything to wait for, as of the last poll.
    pub fn has_pending_fence(&self) -> bool {
        self.behind().is_some()
    }

    /// Blocks until one more of those fences is complete.
    pub fn wait_for_next(&self) -> Result<()> {
        self.behind().map_or(Ok(()), |ticket| {
            ticket.timeline.wait(ticket.last_recorded().min(ticket.timeline.completed() + 1))
        })
    }
}

impl From<Ticket> for Tickets {
    fn from(ticket: Ticket) -> Self {
        Self(vec![ticket])
    }
}
