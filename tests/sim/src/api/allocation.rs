//! Ordinary device, managed and pinned allocations, and questions about pointers.

use super::device::context_of;
use crate::calls::{In, Out};
use crate::memory::{Kind, Region};
use crate::process::fault;
use crate::state::{Sim, lock};
use crate::status::{self, Code, Result, require};
use crate::{options, schedule, thread};

fn allocate(out: Out<usize>, bytes: usize, kind: Kind) -> Result {
    out.set(0)?;
    let mut sim = lock();
    let device = sim.running_device()?;
    sim.require_no_strict_capture()?;
    out.set(sim.memory.allocate(bytes, kind, device)?)
}

fn allocate_pinned(out: Out<usize>, bytes: usize, flags: u32) -> Result {
    const DEVICE_MAPPED: u32 = 2;
    let mut address = 0;
    allocate(Out::from(&raw mut address), bytes, Kind::Pinned)?;
    lock()
        .memory
        .regions
        .entry(address)
        .and_modify(|region| region.host_flags = flags | DEVICE_MAPPED);
    out.set(address)
}

/// The allocation that starts at an address which is being freed.
pub fn allocation_at(sim: &Sim, address: usize, accepted: fn(Kind) -> bool) -> Option<Region> {
    let region = sim.memory.regions.get(&address).filter(|r| accepted(r.kind) && !r.freed);
    if region.is_none() {
        fault(format!("bad free: {address:#x} is not a live allocation of that kind"));
    }
    region.copied()
}

/// Frees an allocation. Except for a pool's memory, this waits for the device as the real driver does.
pub fn free(address: usize, accepted: fn(Kind) -> bool, otherwise: Code) -> Result {
    let mut sim = lock();
    sim.require_no_strict_capture()?;
    let region = allocation_at(&sim, address, accepted).ok_or(otherwise)?;
    if !matches!(region.kind, Kind::Pooled(_)) {
        let work = sim.schedule.everything((region.kind == Kind::Device).then_some(region.device));
        sim = schedule::wait(sim, &work);
    }
    let region = allocation_at(&sim, address, accepted).ok_or(otherwise)?;
    sim.remove_idle(region);
    Ok(())
}

/// Writes a `CUpointer_attribute`.
fn describe(out: &Out<usize>, attribute: u32, region: Region, address: usize) -> Result {
    let small = out.cast::<u32>();
    match attribute {
        1 => out.set(if matches!(region.kind, Kind::Mapped | Kind::Pooled(_)) {
            0
        } else {
            context_of(region.device)
        }),
        2 => small.set(if region.is_host() { 1 } else { 2 }), // memory type
        3 => out.set(address),                                // device pointer
        4 if region.is_host() || region.kind == Kind::Managed => out.set(address),
        6 => small.set(region.sync_memops.into()),
        7 => out.set(region.buffer_id as usize),
        8 => small.set((region.kind == Kind::Managed).into()),
        9 => small.set(region.device as u32),
        10 => small.set((region.kind == Kind::Device).into()), // legacy IPC
        11 => out.set(region.start),
        12 => out.set(region.bytes),
        13 => small.set(1), // mapped
        15 => small
            .set((options::RDMA.on() && matches!(region.kind, Kind::Device | Kind::Mapped)).into()),
        17 => out.set(if let Kind::Pooled(pool) = region.kind { pool } else { 0 }),
        _ => Err(status::INVALID_VALUE),
    }
}

driver_calls! {
    fn cuMemGetInfo_v2(free: Out<usize>, total: Out<usize>) {
        free.set_if_wanted(lock().memory.free_bytes(thread::device()?));
        total.set_if_wanted(options::MEMORY.get() as usize);
        Ok(())
    }

    fn cuMemAlloc_v2(out: Out<usize>, bytes: usize) {
        allocate(out, bytes, Kind::Device)
    }

    fn cuMemAllocPitch_v2(out: Out<usize>, pitch: Out<usize>, width: usize, height: usize, element: u32) {
        require(matches!(element, 4 | 8 | 16), status::INVALID_VALUE)?;
        let padded = width.checked_next_multiple_of(512).ok_or(status::OUT_OF_MEMORY)?;
        allocate(out, padded.saturating_mul(height), Kind::Device)?;
        pitch.set(padded)
    }

    fn cuMemAllocManaged(out: Out<usize>, bytes: usize, flags: u32) {
        require(matches!(flags, 1 | 2), status::INVALID_VALUE)?;
        allocate(out, bytes, Kind::Managed)
    }

    fn cuMemFree_v2(address: usize) {
        if address == 0 {
            return Ok(());
        }
        let on_device = |kind| matches!(kind, Kind::Device | Kind::Managed | Kind::Pooled(_) | Kind::Imported);
        free(address, on_device, status::INVALID_VALUE)
    }

    fn cuMemHostAlloc(out: Out<usize>, bytes: usize, flags: u32) {
        allocate_pinned(out, bytes, flags)
    }

    fn cuMemAllocHost_v2(out: Out<usize>, bytes: usize) {
        allocate_pinned(out, bytes, 0)
    }

    fn cuMemFreeHost(address: usize) {
        free(address, |kind| kind == Kind::Pinned, status::INVALID_VALUE)
    }

    fn cuMemHostRegister_v2(address: usize, bytes: usize, _flags: u32) {
        let (mut sim, device) = (lock(), thread::device()?);
        sim.require_no_strict_capture()?;
        require(options::HOST_REGISTER.on(), status::NOT_SUPPORTED)?;
        let end = address.checked_add(bytes).filter(|_| address != 0 && bytes != 0).ok_or(status::INVALID_VALUE)?;
        require(sim.memory.region(address).is_none_or(|region| region.kind == Kind::Registered), status::INVALID_VALUE)?;
        require(sim.memory.overlapping(address..end).is_none(), status::HOST_MEMORY_ALREADY_REGISTERED)?;
        sim.memory.require_pinnable(bytes)?;
        sim.memory.insert(Region::new(address, bytes, Kind::Registered, device));
        Ok(())
    }

    fn cuMemHostUnregister(address: usize) {
        require(lock().memory.region(address).is_none_or(|region| region.kind != Kind::Pinned), status::INVALID_VALUE)?;
        free(address, |kind| kind == Kind::Registered, status::HOST_MEMORY_NOT_REGISTERED)
    }

    fn cuMemHostGetDevicePointer_v2(out: Out<usize>, address: usize, _flags: u32) {
        require(lock().memory.region(address).is_some_and(|r| r.is_host()), status::INVALID_VALUE)?;
        out.set(address)
    }

    fn cuMemHostGetFlags(flags: Out<u32>, address: usize) {
        let region = lock().memory.region(address).filter(|region| region.is_host() || region.kind == Kind::Mapped);
        flags.set(region.ok_or(status::INVALID_VALUE)?.host_flags)
    }

    fn cuPointerSetAttribute(value: In<u32>, attribute: u32, address: usize) {
        let memory = &mut lock().memory;
        let region = memory.region(address).filter(|_| attribute == 6).ok_or(status::INVALID_VALUE)?;
        require(region.kind != Kind::Mapped, status::NOT_SUPPORTED)?;
        memory.regions.insert(region.start, Region { sync_memops: value.get()? != 0, ..region });
        Ok(())
    }

    fn cuMemGetAddressRange_v2(start: Out<usize>, bytes: Out<usize>, address: usize) {
        let region = lock().memory.region(address).ok_or(status::NOT_FOUND)?;
        start.set_if_wanted(region.start);
        bytes.set_if_wanted(region.bytes);
        Ok(())
    }

    fn cuPointerGetAttribute(out: Out<usize>, attribute: u32, address: usize) {
        describe(&out, attribute, lock().memory.region(address).ok_or(status::INVALID_VALUE)?, address)
    }

    fn cuPointerGetAttributes(count: u32, attributes: In<u32>, results: In<*mut usize>, address: usize) {
        let region = lock().memory.region(address);
        for (&attribute, &out) in attributes.array(count as usize)?.iter().zip(results.array(count as usize)?) {
            let out = Out::from(out);
            match (region, attribute) {
                (Some(region), _) => describe(&out, attribute, region, address),
                (None, 9) => out.cast::<i32>().set(-2), // no device
                (None, 2 | 6 | 8 | 10 | 13 | 15) => out.cast::<u32>().set(0),
                (None, _) => out.set(0),
            }?;
        }
        Ok(())
    }
}
