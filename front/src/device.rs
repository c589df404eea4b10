//! Each device's primary context and pools.

use crate::blocks::{Kind, MAX_DEVICES};
use crate::driver::{self, Result, ask};
use crate::process::{lock, say};
use crate::record::{Memory, Recording};
use crate::weir::{self, Pool};
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize};
use std::sync::{Mutex, OnceLock};

pub struct Device {
    pub index: usize,
    /// 0 until the program has retained it. The handle is the same after a reset.
    context: AtomicUsize,
    /// False from a reset until the context is known to have started again.
    active: AtomicBool,
    /// The program's holds on the primary context. It stays locked during a reset.
    pub retains: Mutex<usize>,
    /// A bit for each device that was given access by the program, so that a free waits for it too.
    enabled_peers: AtomicU64,
    /// A bit for each device that may reach the pool. It stays locked while a pool is made.
    peers: Mutex<u64>,
    memory: Slot,
    pinned: Slot,
    default_pool: OnceLock<Option<usize>>,
}

struct Slot {
    /// `None` if it could not be made.
    pool: OnceLock<Option<Pool>>,
    /// Set if a reset has destroyed memory that the pool could not give back first.
    is_spoilt: AtomicBool,
}

impl Slot {
    const fn new() -> Self {
        Self { pool: OnceLock::new(), is_spoilt: AtomicBool::new(false) }
    }

    fn get(&self) -> Option<&Pool> {
        self.pool.get()?.as_ref().filter(|_| !self.is_spoilt.load(Relaxed))
    }
}

static DEVICES: [Device; MAX_DEVICES] = {
    let mut devices = [const { Device::new() }; MAX_DEVICES];
    let mut index = 0;
    while index < MAX_DEVICES {
        devices[index].index = index;
        index += 1;
    }
    devices
};
/// No device from this index on has been named.
static NAMED: AtomicUsize = AtomicUsize::new(0);

pub fn all() -> impl Iterator<Item = &'static Device> {
    DEVICES[..NAMED.load(Acquire)].iter()
}

pub fn at(index: usize) -> &'static Device {
    &DEVICES[index]
}

/// `None` beyond those that are served.
pub fn named(ordinal: i32) -> Option<&'static Device> {
    let device = DEVICES.get(usize::try_from(ordinal).ok()?)?;
    NAMED.fetch_max(device.index + 1, Release);
    Some(device)
}

/// The device whose running primary context this is.
#[inline]
pub fn with_primary(context: usize) -> Option<&'static Device> {
    all().find(|device| context != 0 && device.context() == context && device.is_active())
}

#[inline]
pub fn current() -> Option<&'static Device> {
    with_primary(ask(driver::cuCtxGetCurrent).ok()?)
}

#[inline]
pub fn of_stream(stream: usize) -> Option<&'static Device> {
    with_primary(ask(|context| driver::cuStreamGetCtx(stream, context)).ok()?)
}

/// The device of any current context, primary or not.
pub fn of_any_context() -> Result<Option<&'static Device>> {
    ask(driver::cuCtxGetDevice).map(named)
}

pub fn with_default_pool(pool: usize) -> Option<&'static Device> {
    all().find(|device| device.default_pool() == Some(pool))
}

pub fn pools() -> impl Iterator<Item = &'static Pool> {
    all().flat_map(|device| [&device.memory, &device.pinned]).filter_map(Slot::get)
}

/// Whether an address is a pool's. One in no live block must look unknown, and not reach the driver.
pub fn is_pooled(address: usize) -> bool {
    pools().any(|pool| pool.covers(address))
}

impl Device {
    const fn new() -> Self {
        Self {
            index: 0,
            context: AtomicUsize::new(0),
            active: AtomicBool::new(false),
            retains: Mutex::new(0),
            enabled_peers: AtomicU64::new(0),
            peers: Mutex::new(0),
            memory: Slot::new(),
            pinned: Slot::new(),
            default_pool: OnceLock::new(),
        }
    }

    pub fn ordinal(&self) -> i32 {
        self.index as i32
    }

    #[inline]
    pub fn context(&self) -> usize {
        self.context.load(Relaxed)
    }

    #[inline]
    pub fn is_active(&self) -> bool {
        self.active.load(Relaxed) || (self.context() != 0 && self.has_restarted())
    }

    #[cold]
    fn has_restarted(&self) -> bool {
        let state =
            ask(|active| driver::cuDevicePrimaryCtxGetState(self.ordinal(), &mut 0, active));
        state.is_ok_and(|active| active != 0)
    }

    pub fn start(&self, context: usize) {
        self.context.store(context, Relaxed);
        self.active.store(true, Relaxed);
        self.join();
    }

    /// The driver copies between the ordinary memory of any two GPUs that are in use. Mapped pages
    /// have to be opened to the other GPU for that.
    pub fn join(&self) {
        static IN_USE: AtomicU64 = AtomicU64::new(0);
        let others = IN_USE.fetch_or(1 << self.index, AcqRel) & !(1 << self.index);
        for other in all().filter(|other| others & (1 << other.index) != 0) {
            self.admit(other);
            other.admit(self);
        }
    }

    pub fn stop(&self) {
        self.active.store(false, Relaxed);
    }

    pub fn default_pool(&self) -> Option<usize> {
        let find = || ask(|pool| driver::cuDeviceGetDefaultMemPool(pool, self.ordinal())).ok();
        *self.default_pool.get_or_init(find)
    }

    fn slot(&self, kind: Kind) -> &Slot {
        if kind == Kind::Pinned { &self.pinned } else { &self.memory }
    }

    /// The pool for blocks of this kind, if it has been made.
    #[inline]
    pub fn pool(&self, kind: Kind) -> Option<&Pool> {
        self.slot(kind).get()
    }

    #[inline]
    pub fn pool_to_serve(&self, kind: Kind) -> Option<&Pool> {
        if self.slot(kind).pool.get().is_none() {
            self.make_pool(kind);
        }
        self.pool(kind).filter(|pool| kind != Kind::Ordered || pool.outlives_a_reset())
    }

    #[cold]
    fn make_pool(&self, kind: Kind) {
        let Some(weir) = weir::load().filter(|weir| (weir.is_running)()) else { return };
        let recording = Memory::of(kind, self.index).recording().map(Recording::id);
        let peers = lock(&self.peers);
        self.slot(kind).pool.get_or_init(|| {
            let memory = if kind == Kind::Pinned { "pinned memory" } else { "memory" };
            let explain = |failure: weir::Failure| {
                let (index, cause) = (self.index, failure.message());
                say(&format!("the driver serves the {memory} of device {index}: {cause}"));
            };
            let pool = Pool::new(weir, self.ordinal(), kind == Kind::Pinned, recording)
                .map_err(explain)
                .ok()?;
            if kind != Kind::Pinned {
                pool.keep_when_idle(self.release_threshold());
                let admitted = all().filter(|peer| *peers & (1 << peer.index) != 0);
                admitted.for_each(|peer| self.open(&pool, peer));
            }
            Some(pool)
        });
    }

    /// That of the default pool.
    pub fn release_threshold(&self) -> usize {
        const RELEASE_THRESHOLD: u32 = 4;
        let read =
            |pool| ask(|bytes| driver::cuMemPoolGetAttribute(pool, RELEASE_THRESHOLD, bytes));
        self.default_pool().and_then(|pool| read(pool).ok()).unwrap_or(0)
    }

    /// Lets another device reach the pool's memory from now on.
    pub fn admit(&self, peer: &Device) {
        let mut peers = lock(&self.peers);
        if *peers & (1 << peer.index) == 0 {
            *peers |= 1 << peer.index;
            self.memory.get().into_iter().for_each(|pool| self.open(pool, peer));
        }
    }

    /// The driver's own peer access covers slabs.
    fn open(&self, pool: &Pool, peer: &Device) {
        if pool.outlives_a_reset()
            && let Err(failure) = pool.add_peer(peer.ordinal())
        {
            say(&format!(
                "device {} cannot reach the blocks of device {}: {}; --pass-above 0 leaves them to the driver",
                peer.index,
                self.index,
                failure.message()
            ));
        }
    }

    pub fn enable_peer(&self, peer: &Device) {
        self.admit(peer);
        self.enabled_peers.fetch_or(1 << peer.index, Relaxed);
    }

    /// Waits for the work that could use a block of this kind. No capture may be open.
    #[inline]
    pub fn wait(&self, kind: Kind) -> Result {
        let peers = if kind == Kind::Pinned { u64::MAX } else { self.enabled_peers.load(Relaxed) };
        let users = peers | 1 << self.index;
        let mut users = all().filter(|user| users & (1 << user.index) != 0 && user.is_active());
        users.try_for_each(|user| driver::within(user.context(), driver::cuCtxSynchronize))
    }

    /// Before a reset, which takes slabs and their pinning with it.
    pub fn empty_pools(&self) {
        for slot in [&self.memory, &self.pinned] {
            let Some(pool) = slot.get() else { continue };
            pool.trim(0);
            if !pool.outlives_a_reset() && pool.usage().held > 0 {
                pool.keep_when_idle(usize::MAX);
                slot.is_spoilt.store(true, Relaxed);
            }
        }
    }
}
