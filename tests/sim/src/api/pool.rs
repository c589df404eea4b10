//! The driver's stream-ordered pools. They cache nothing: a free returns its memory when it runs.

use super::allocation::allocation_at;
use super::{AccessRequest, Location, change_access, ordinal};
use crate::calls::{In, Out};
use crate::capture::UserObject;
use crate::clock::Clock;
use crate::memory::Kind;
use crate::options;
use crate::state::{Sim, lock};
use crate::status::{self, Result, require};
use crate::work::Action;
use std::os::fd::OwnedFd;

const RELEASE_THRESHOLD: u32 = 4;

#[derive(Default)]
pub struct Pool {
    pub device: usize,
    /// A bit for each other device that may use it.
    pub access: u8,
    pub exportable: bool,
    /// The exporter's memory, if the pool came from another process.
    pub imported: Option<OwnedFd>,
    max_size: usize,
    release_threshold: u64,
}

impl Pool {
    pub fn on(device: usize) -> Self {
        Self { device, ..Self::default() }
    }
}

/// `CUmemPoolProps`, as far as the maximum size.
#[derive(Clone, Copy)]
#[repr(C)]
struct Properties {
    kind: u32,
    handle_types: u32,
    location: Location,
    win32_attributes: usize,
    max_size: usize,
}

fn used(sim: &Sim, pool: usize) -> usize {
    let blocks = sim.memory.regions.values().filter(|r| r.kind == Kind::Pooled(pool) && !r.freed);
    blocks.map(|region| region.bytes).sum()
}

fn default_pool(sim: &mut Sim, device: usize) -> Result<usize> {
    require(options::MEMORY_POOLS.on(), status::NOT_SUPPORTED)?;
    Ok(*sim.devices[device].default_pool.get_or_insert_with(|| sim.pools.insert(Pool::on(device))))
}

fn allocate(sim: &mut Sim, bytes: usize, pool: usize, stream: usize) -> Result<usize> {
    let id = sim.use_stream(stream)?;
    let capture = sim.streams.get(id).capture.as_ref().map(|branch| branch.capture);
    if capture.is_none() {
        sim.require_no_strict_capture()?;
    }
    let &mut Pool { device, max_size, ref imported, .. } = sim.pools.get(pool)?;
    require(imported.is_none(), status::INVALID_VALUE)?;
    if bytes == 0 {
        return Ok(0);
    }
    require(
        max_size == 0 || bytes <= max_size.saturating_sub(used(sim, pool)),
        status::OUT_OF_MEMORY,
    )?;
    if bytes >= sim.memory.free_bytes(device) {
        sim.run(None);
    }
    let address = sim.memory.allocate(bytes, Kind::Pooled(pool), device)?;
    sim.memory.regions.entry(address).and_modify(|region| region.capture = capture);
    sim.submit(stream, Action::Allocate(address..address + bytes).into())?;
    Ok(address)
}

fn current_pool(sim: &mut Sim, device: usize) -> Result<usize> {
    sim.devices[device].current_pool.map_or_else(|| default_pool(sim, device), Ok)
}

/// Without a pool, from the one that is current on the stream's device.
pub fn allocate_on(bytes: usize, pool: Option<usize>, stream: usize) -> Result<usize> {
    let mut sim = lock();
    let id = sim.use_stream(stream)?;
    let device = sim.streams.get(id).device;
    let pool = pool.map_or_else(|| current_pool(&mut sim, device), Ok)?;
    allocate(&mut sim, bytes, pool, stream)
}

pub fn free_on(address: usize, stream: usize) -> Result {
    let sim = &mut *lock();
    let id = sim.use_stream(stream)?;
    let on_device = |kind| matches!(kind, Kind::Device | Kind::Pooled(_) | Kind::Imported);
    // The driver refuses the block of a capture that made no graph, and that is no fault.
    require(
        sim.memory.region(address).is_some() || !sim.memory.abandoned.contains(&address),
        status::INVALID_VALUE,
    )?;
    let mut region = allocation_at(sim, address, on_device).ok_or(status::INVALID_VALUE)?;
    let free = Action::Free(region.start..region.end()).into();
    if let Some(branch) = &sim.streams.get(id).capture {
        require(region.capture.take().is_some(), status::INVALID_VALUE)?;
        sim.memory.regions.insert(address, region);
        // Every replay uses the block, so it lasts as long as the graph.
        let owner = UserObject { references: 1, launches: Clock::default(), destructor: free };
        let graph = sim.graphs.get(sim.captures[&branch.capture].graph)?;
        graph.user_objects.push(sim.user_objects.insert(owner));
        return Ok(());
    }
    sim.require_no_strict_capture()?;
    region.freed = true;
    sim.memory.regions.insert(address, region);
    sim.submit(stream, free)
}

driver_calls! {
    fn cuMemPoolCreate(pool: Out<usize>, properties: In<Properties>) {
        require(options::MEMORY_POOLS.on(), status::NOT_SUPPORTED)?;
        let Properties { kind, handle_types, location, max_size, .. } = properties.get()?;
        require(kind == 1 && (max_size == 0 || options::DRIVER_VERSION.get() >= 12020), status::INVALID_VALUE)?;
        require(handle_types <= 1, status::NOT_SUPPORTED)?;
        pool.set(lock().pools.insert(Pool { exportable: handle_types == 1, max_size, ..Pool::on(location.device()?) }))
    }

    fn cuMemPoolDestroy(pool: usize) {
        let mut sim = lock();
        require(sim.devices.iter().all(|device| device.default_pool != Some(pool)), status::INVALID_VALUE)?;
        sim.devices.iter_mut().for_each(|device| _ = device.current_pool.take_if(|current| *current == pool));
        sim.pools.remove(pool).map(drop)
    }

    fn cuDeviceGetDefaultMemPool(pool: Out<usize>, device: i32) {
        pool.set(default_pool(&mut lock(), ordinal(device)?)?)
    }

    fn cuMemPoolSetAttribute(pool: usize, attribute: u32, value: In<u64>) {
        let mut sim = lock();
        let pool = sim.pools.get(pool)?;
        if attribute == RELEASE_THRESHOLD {
            pool.release_threshold = value.get()?;
        }
        require(matches!(attribute, 1..=4 | 6 | 8), status::INVALID_VALUE)
    }

    fn cuMemPoolGetAttribute(pool: usize, attribute: u32, value: Out<u64>) {
        let mut sim = lock();
        let threshold = sim.pools.get(pool)?.release_threshold;
        match attribute {
            1..=3 => value.cast::<i32>().set(1), // reuse policies
            RELEASE_THRESHOLD => value.set(threshold),
            5..=8 => value.set(used(&sim, pool) as u64), // reserved and used bytes
            _ => Err(status::INVALID_VALUE),
        }
    }

    fn cuMemPoolSetAccess(pool: usize, requests: In<AccessRequest>, count: usize) {
        let mut sim = lock();
        let pool = sim.pools.get(pool)?;
        pool.access = change_access(pool.access, pool.device, requests.array(count)?)?;
        Ok(())
    }

    fn cuMemPoolTrimTo(pool: usize, _keep: usize) {
        lock().pools.get(pool).map(drop)
    }

    fn cuDeviceGetMemPool(pool: Out<usize>, device: i32) {
        pool.set(current_pool(&mut lock(), ordinal(device)?)?)
    }

    fn cuDeviceSetMemPool(device: i32, pool: usize) {
        let (mut sim, device) = (lock(), ordinal(device)?);
        require(sim.pools.get(pool)?.device == device, status::INVALID_VALUE)?;
        sim.devices[device].current_pool = Some(pool);
        Ok(())
    }

    fn cuMemAllocFromPoolAsync(out: Out<usize>, bytes: usize, pool: usize, stream: usize) {
        out.set(allocate_on(bytes, Some(pool), stream)?)
    }

    fn cuMemAllocAsync(out: Out<usize>, bytes: usize, stream: usize) {
        out.set(allocate_on(bytes, None, stream)?)
    }

    fn cuMemFreeAsync(address: usize, stream: usize) {
        free_on(address, stream)
    }
}
