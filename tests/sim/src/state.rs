//! All of the driver's state, behind one lock.

use crate::api::{event::Event, graph::Executable, pool::Pool};
use crate::capture::{Capture, Graph, UserObject};
use crate::clock::Clock;
use crate::memory::Memory;
use crate::options::MAX_DEVICES;
use crate::races::Accesses;
use crate::schedule::Schedule;
use crate::status::{self, Code, Result};
use crate::streams::Streams;
use std::collections::BTreeMap;
use std::sync::{LazyLock, Mutex, MutexGuard};

#[derive(Default)]
pub struct Device {
    pub retains: usize,
    /// Until the next retain.
    pub was_reset: bool,
    /// A bit for each device whose ordinary allocations this one may use.
    pub peers: u8,
    /// Everything put on the legacy stream, and on the streams that synchronize with it.
    pub legacy: Clock,
    pub blocking: Clock,
    pub default_pool: Option<usize>,
    /// The pool that the program has made current in its place.
    pub current_pool: Option<usize>,
}

#[derive(Default)]
pub struct Sim {
    pub devices: [Device; MAX_DEVICES],
    pub memory: Memory,
    pub accesses: Accesses,
    pub schedule: Schedule,
    pub streams: Streams,
    pub captures: BTreeMap<u64, Capture>,
    pub events: Handles<Event, 1>,
    pub graphs: Handles<Graph, 2>,
    pub executables: Handles<Executable, 3>,
    pub user_objects: Handles<UserObject, 4>,
    pub pools: Handles<Pool, 5>,
    /// The holds that `weir_sim_hold` has placed and `weir_sim_release` has not lifted.
    pub holds: std::collections::BTreeSet<u64>,
    pub destructors_due: Clock,
    pub host_waits: u64,
    pub invalidated_captures: u64,
}

pub type Locked = MutexGuard<'static, Sim>;

pub fn lock() -> Locked {
    static SIM: LazyLock<Mutex<Sim>> = LazyLock::new(Mutex::default);
    SIM.lock().unwrap()
}

/// Reports the use of a handle that is not live. The real driver may crash instead.
pub fn dead_handle(kind: &str, handle: usize) -> Code {
    if handle != 0 {
        crate::process::fault(format!("dead handle: {kind} {handle:#x} is not live"));
    }
    status::INVALID_HANDLE
}

/// Objects of one kind. The handle destroyed last is the next one given out.
pub struct Handles<T, const TAG: usize> {
    live: BTreeMap<usize, T>,
    recycled: Vec<usize>,
}

impl<T, const TAG: usize> Default for Handles<T, TAG> {
    fn default() -> Self {
        Self { live: BTreeMap::new(), recycled: Vec::new() }
    }
}

impl<T, const TAG: usize> Handles<T, TAG> {
    pub fn insert(&mut self, object: T) -> usize {
        let handle = self.recycled.pop().unwrap_or((TAG << 40) + self.live.len() * 16);
        self.live.insert(handle, object);
        handle
    }

    pub fn get(&mut self, handle: usize) -> Result<&mut T> {
        let kind = std::any::type_name::<T>().rsplit(':').next().unwrap_or_default();
        self.live.get_mut(&handle).ok_or_else(|| dead_handle(kind, handle))
    }

    pub fn peek(&self, handle: usize) -> Option<&T> {
        self.live.get(&handle)
    }

    pub fn remove(&mut self, handle: usize) -> Result<T> {
        self.get(handle)?;
        self.recycled.push(handle);
        self.live.remove(&handle).ok_or(status::INVALID_HANDLE)
    }

    pub fn remove_if(&mut self, is_unwanted: impl Fn(&T) -> bool) {
        self.live.retain(|&handle, object| {
            !is_unwanted(object) || (self.recycled.push(handle), false).1
        });
    }

    pub fn count(&self) -> usize {
        self.live.len()
    }
}
