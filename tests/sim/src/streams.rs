//! Stream handles, their identities, and the order that streams impose on work.

use crate::capture::Branch;
use crate::clock::Clock;
use crate::options::MAX_DEVICES;
use crate::state::{Sim, dead_handle};
use crate::status::{self, Result};
use crate::thread;
use crate::work::Work;
use std::collections::BTreeMap;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

const FIRST_HANDLE: usize = 6 << 40;
const PER_THREAD: usize = 2;

/// The id of the stream that each handle means now, or 0. It is read without the lock.
static IDS: [AtomicU64; 1 << 18] = [const { AtomicU64::new(0) }; 1 << 18];

/// A number that names no other stream, timeline or capture. The legacy streams have the first few.
pub fn fresh_id() -> u64 {
    static NEXT: AtomicU64 = AtomicU64::new(MAX_DEVICES as u64 + 1);
    NEXT.fetch_add(1, Relaxed)
}

pub fn is_legacy(id: u64) -> bool {
    id <= MAX_DEVICES as u64
}

#[inline]
pub fn id_of(handle: usize) -> Result<u64> {
    match handle {
        0 | 1 => Ok(thread::device()? as u64 + 1),
        PER_THREAD => thread::with(|thread| {
            let id = &thread.default_streams[thread.device()?];
            if id.get() == 0 {
                id.set(fresh_id());
            }
            Ok(id.get())
        }),
        _ => match slot(handle).map(|slot| slot.load(Relaxed)) {
            None | Some(0) => Err(dead_handle("Stream", handle)),
            Some(id) => Ok(id),
        },
    }
}

fn slot(handle: usize) -> Option<&'static AtomicU64> {
    IDS.get(handle.wrapping_sub(FIRST_HANDLE) / 16)
}

#[derive(Default)]
pub struct Stream {
    pub device: usize,
    /// Whether it synchronizes with the legacy stream.
    pub blocking: bool,
    pub green: bool,
    /// Only reported: it does not change the order of work.
    pub priority: i32,
    per_thread: bool,
    pub clock: Clock,
    pub capture: Option<Branch>,
}

#[derive(Default)]
pub struct Streams {
    pub by_id: BTreeMap<u64, Stream>,
    pub created: usize,
    recycled: Vec<usize>,
}

impl Streams {
    pub fn create(&mut self, device: usize, blocking: bool) -> Result<usize> {
        let handle = self.recycled.pop().unwrap_or(FIRST_HANDLE + self.created * 16);
        let id = fresh_id();
        slot(handle).ok_or(status::OUT_OF_MEMORY)?.store(id, Relaxed);
        self.created += 1;
        self.by_id.insert(id, Stream { device, blocking, ..Stream::default() });
        Ok(handle)
    }

    pub fn destroy(&mut self, handle: usize) -> Result {
        let id = slot(handle).ok_or(status::INVALID_HANDLE)?.swap(0, Relaxed);
        self.by_id.remove(&id);
        self.created -= 1;
        self.recycled.push(handle);
        Ok(())
    }

    /// The streams that have been created on a device.
    pub fn handles_on(&self, device: usize) -> Vec<usize> {
        let handles =
            (0..self.created + self.recycled.len()).map(|index| FIRST_HANDLE + index * 16);
        let stream = |handle| self.by_id.get(&slot(handle)?.load(Relaxed));
        handles
            .filter(|&handle| stream(handle).is_some_and(|stream| stream.device == device))
            .collect()
    }

    /// Finds a handle's stream, making a default stream on its first use.
    pub fn resolve(&mut self, handle: usize) -> Result<u64> {
        let id = id_of(handle)?;
        if handle <= PER_THREAD && !self.by_id.contains_key(&id) {
            // Nothing says when a thread ends, but a stream that has had no work is the same as a new one.
            self.by_id.retain(|_, old| {
                !old.per_thread || old.capture.is_some() || old.clock.ticks().next().is_some()
            });
            let (device, per_thread) = (thread::device()?, handle == PER_THREAD);
            self.by_id
                .insert(id, Stream { device, blocking: true, per_thread, ..Stream::default() });
        }
        Ok(id)
    }

    pub fn get(&mut self, id: u64) -> &mut Stream {
        self.by_id.get_mut(&id).expect("a resolved stream")
    }
}

impl Sim {
    /// Resolves a stream that is about to take work, an event or a wait.
    pub fn use_stream(&mut self, handle: usize) -> Result<u64> {
        let id = self.streams.resolve(handle)?;
        let implicated = self.captures_blocking(id);
        self.refuse(&implicated, status::STREAM_CAPTURE_IMPLICIT)?;
        if let Some(branch) = &self.streams.get(id).capture {
            let broken = self.captures[&branch.capture].invalidated;
            status::require(!broken, status::STREAM_CAPTURE_INVALIDATED)?;
        }
        Ok(id)
    }

    /// Everything that the stream's next operation must follow.
    pub fn position(&mut self, id: u64) -> Clock {
        let stream = self.streams.get(id);
        let mut clock = stream.clock.clone();
        let device = &self.devices[stream.device];
        if is_legacy(id) {
            clock.join(&device.blocking);
        } else if stream.blocking {
            clock.join(&device.legacy);
        }
        self.schedule.prune(&mut clock);
        clock
    }

    pub fn advance(&mut self, id: u64, clock: Clock) {
        let stream = self.streams.get(id);
        let device = &mut self.devices[stream.device];
        if is_legacy(id) {
            device.legacy = clock.clone();
        } else if stream.blocking {
            device.blocking.join(&clock);
            self.schedule.prune(&mut device.blocking);
        }
        stream.clock = clock;
    }

    /// Queues work on a stream, or adds it to the stream's capture.
    pub fn submit(&mut self, handle: usize, work: Work) -> Result {
        let id = self.use_stream(handle)?;
        let stream = self.streams.get(id);
        let device = stream.device;
        if stream.capture.is_some() {
            return self.capture_node(id, work);
        }
        let after = self.position(id);
        let clock = self.issue(id, Some(device), after, work);
        self.advance(id, clock);
        Ok(())
    }
}
