//! Giving a pool's pages back while its blocks keep their addresses. `docs/pausing.md` says what
//! users see.
//!
//! One pause or resume runs at a time, under a lock that comes before the store's. It first closes
//! the pool, and then waits and copies with no other lock held, so frees and statistics go on.
//!
//! The invariant: the pool is open exactly when it has no image and every page is mapped.

mod access;
mod image;
mod pinned;
mod resume;
mod suspend;
mod unfinished;

pub use access::{Access, PausedAddresses};
pub use image::PauseTo;

use super::all_caches::AllCaches;
use super::page_store::Store;
use super::{Parts, Pool};
use crate::driver::{OwnedStream, Stream, life};
use crate::error::{Error, Result};
use crate::heap::footprint;
use crate::order::{Home, janitor};
use crate::size::MIB;
use crate::sync::{Mutex, MutexGuard, thread};
use access::Closure;
use image::Image;
use pinned::PinnedMemory;
use std::ops::Range;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;
use unfinished::Unfinished;

/// Blocks that are closer than this are copied as one. No page fits between them.
const NEAR: usize = MIB;
const NAP: Duration = Duration::from_micros(50);

#[derive(Default)]
pub struct Pausing {
    turn: Mutex<State>,
    /// Whether the last pause or resume left the pool closed.
    is_paused: AtomicBool,
}

#[derive(Default)]
pub struct State {
    closure: Option<Closure>,
    image: Option<Image>,
    /// Holds a host image, or is kept for the next one.
    memory: PinnedMemory,
    keeps_memory: bool,
    unfinished: Unfinished,
    /// Whether a background task is trying to finish.
    has_task: bool,
    /// For the copies. It drops after the image, which may have one pending.
    stream: Option<OwnedStream>,
}

impl Pool {
    /// With `keep`, the pinned memory stays after the resume.
    pub fn pause(&self, to: PauseTo<'_>, keep: bool) -> Result<()> {
        life::check()?;
        let pool = &*self.0;
        let home = pool.home_of_pages().ok_or_else(|| {
            Error::Unsupported("only mapped pages can be paused, and this pool is on slabs".into())
        })?;
        pool.take_turn(home, |state| match state.image {
            Some(_) => Ok(()),
            None => suspend::run(pool, home, state, to, keep),
        })
    }

    pub fn resume(&self) -> Result<()> {
        life::check()?;
        let pool = &*self.0;
        let Some(home) = pool.home_of_pages() else { return Ok(()) };
        if self.is_paused() {
            resume::make_room(pool, home)?;
        }
        pool.take_turn(home, |state| resume::run(pool, home, state))
    }

    pub fn is_paused(&self) -> bool {
        self.0.pausing.is_paused.load(Relaxed)
    }
}

impl Parts {
    /// `None` on slabs.
    fn home_of_pages(&self) -> Option<Home> {
        self.home.filter(|_| self.store.upstream().is_none())
    }

    /// Runs one change, and then undoes what it left half done.
    fn take_turn(&self, home: Home, change: impl FnOnce(&mut State) -> Result<()>) -> Result<()> {
        let (_relaxed, _entered) = (self.relax()?, home.context.enter()?);
        let mut state = self.between_pauses()?;
        let changed = change(&mut state);
        match (changed, self.settle(&mut state)) {
            (Err(first), Err(Error::Cuda { code, message })) if state.image.is_none() => {
                let message =
                    format!("{first}; the pool stays paused until this is undone: {message}");
                Err(Error::Cuda { code, message })
            }
            (changed, _) => changed,
        }
    }

    /// Keeps pauses and resumes away. The store's pages are then all mapped, or all vacant.
    pub(super) fn between_pauses(&self) -> Result<MutexGuard<'_, State>> {
        let mut state = self.pausing.turn.lock();
        self.settle(&mut state).map(|()| state)
    }

    /// Undoes the rest of a failed call, and opens the pool unless it has an image. Whatever cannot
    /// be undone or given back now is tried again in the background.
    fn settle(&self, state: &mut State) -> Result<()> {
        let finished = state.unfinished.finish(self);
        if finished.is_ok() && state.image.is_none() && state.closure.take().is_some() {
            self.set_closed(&mut self.store.lock(), false);
        }
        self.pausing.is_paused.store(state.closure.is_some(), Relaxed);
        if !state.unfinished.is_empty()
            && let Some(pool) = self.upkeep.pool().upgrade()
            && !std::mem::replace(&mut state.has_task, true)
        {
            janitor::add(move |_| pool.retry());
        }
        finished
    }

    /// Says whether the task is done.
    fn retry(&self) -> bool {
        let Some(mut state) = self.pausing.turn.try_lock() else { return false };
        // A late run of a task that is done must not claim that there still is one.
        if state.has_task {
            let _ = self.settle(&mut state);
            state.has_task = !state.unfinished.is_empty();
        }
        !state.has_task
    }

    /// A live cap of 0 sends every allocation to the store, at no cost to the common path. One that
    /// is past that check already gets a block in a page of the pool, as if it had come earlier.
    fn set_closed(&self, store: &mut Store<'_>, is_closed: bool) {
        store.set_closed(is_closed);
        self.set_max_size(store, store.usage().max_size);
        self.upkeep.start_if_needed(store);
    }

    /// The addresses whose contents matter, in order: live blocks, and freed ones that graphs hold.
    fn contents(&self) -> Vec<Range<usize>> {
        let mut blocks = loop {
            let store = self.store.lock();
            let all = AllCaches::lock(&self.caches, &store);
            let holdings = || all.iter().filter_map(|cache| cache.holdings());
            // A block in the middle of its free may yet turn out to be a graph's.
            if !holdings().any(|holdings| holdings.has_leaving()) {
                let live = holdings().flat_map(|holdings| holdings.heap().live_blocks());
                let live = live.map(|live| live.address..live.address + footprint(live.bytes));
                let freed = holdings().flat_map(|holdings| holdings.waiting_blocks());
                let held = freed.filter_map(|(at, length, held)| held.then_some(at..at + length));
                break live.chain(held).collect::<Vec<_>>();
            }
            drop((all, store));
            thread::sleep(NAP);
        };
        blocks.sort_unstable_by_key(|block| block.start);
        let runs = blocks.chunk_by(|lower, upper| upper.start - lower.end < NEAR);
        runs.map(|run| run[0].start..run[run.len() - 1].end).collect()
    }
}

impl State {
    /// The stream, for copies that may still be running if the call fails.
    fn start_copies(&mut self, home: Home) -> Result<Stream> {
        let stream = match &self.stream {
            Some(own) => own.stream(),
            None => self.stream.insert(OwnedStream::new(home.context)?).stream(),
        };
        self.unfinished.copies = Some(stream);
        Ok(stream)
    }
}

/// The parts of some sorted ranges that lie in a window, each with the place of its range.
fn parts_in(
    ranges: &[Range<usize>],
    window: Range<usize>,
) -> impl Iterator<Item = (usize, Range<usize>)> {
    let first = ranges.partition_point(|range| range.end <= window.start);
    let inside = ranges[first..].iter().take_while(move |range| range.start < window.end);
    (first..).zip(inside.map(move |range| range.start.max(window.start)..range.end.min(window.end)))
}

#[cold]
pub(super) fn refusal() -> Error {
    Error::InvalidState("the pool is paused; resume it first".into())
}
