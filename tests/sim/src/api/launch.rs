//! Copies, memsets, host functions and the test kit's kernels.

use super::device::device_of;
use crate::calls::{In, Out};
use crate::memory::{self, Region};
use crate::process::fault;
use crate::state::{Locked, Sim, lock};
use crate::status::{self, Result, require};
use crate::work::{Action, Callback, Work};
use crate::{options, schedule, thread};
use std::ffi::{CStr, c_char};
use std::time::Duration;

const MODULE: usize = 8 << 40;
const KERNELS: [&CStr; 5] =
    [c"weir_fill", c"weir_check", c"weir_delay", c"weir_gate", c"weir_repeat"];

/// The work of a kernel, whose parameters are those in the test kit's PTX. `weir_repeat` is only
/// for the simulated runtime.
fn kernel(function: usize, parameters: &In<*const u8>) -> Result<Work> {
    let name = KERNELS.get(function.wrapping_sub(MODULE + 1)).ok_or(status::INVALID_HANDLE)?;
    let at = |index: usize| parameters.array(index + 1).map(|all| all[index]);
    let wide = |index| at(index).map(|value| unsafe { value.cast::<usize>().read_unaligned() });
    let seed = || at(2).map(|value| unsafe { value.cast::<u32>().read_unaligned() });
    let time = |index| wide(index).map(|nanoseconds| Duration::from_nanos(nanoseconds as u64));
    let (action, delay) = match name.to_bytes() {
        b"weir_fill" => (Action::Fill { to: wide(0)?, words: wide(1)?, seed: seed()? }, time(3)?),
        b"weir_check" => (
            Action::Check { from: wide(0)?, words: wide(1)?, seed: seed()?, wrong: wide(4)? },
            time(3)?,
        ),
        b"weir_repeat" => {
            (Action::Repeat { to: wide(0)?, bytes: wide(1)?, value: wide(2)? }, Duration::ZERO)
        }
        b"weir_delay" => (Action::Nothing, time(0)?),
        _ => (Action::Gate { flags: wide(0)?, limit: time(1)? }, Duration::ZERO),
    };
    Ok(Work { action, delay })
}

/// The first region of one side of a copy, or `None` for pageable memory.
fn side(sim: &Sim, address: usize, bytes: usize) -> Result<Option<Region>> {
    let end = address.checked_add(bytes).filter(|_| address != 0).ok_or(status::INVALID_VALUE)?;
    if let Some(regions) = sim.regions_of(address..end) {
        return Ok(regions.first().copied());
    }
    let overruns =
        sim.memory.region(address).is_some_and(|region| region.kind != memory::Kind::Mapped);
    require(!overruns && bytes < 1 << 40, status::INVALID_VALUE)?;
    if !sim.memory.is_pageable(address..end) {
        fault(format!("illegal address: {:x?} is not all mapped", address..end));
        return Err(status::INVALID_VALUE);
    }
    Ok(None)
}

fn wait_for(mut sim: Locked, stream: usize) -> Result<Locked> {
    let id = sim.use_stream(stream)?;
    sim.require_not_capturing(id)?;
    let work = sim.position(id);
    Ok(schedule::wait(sim, &work))
}

/// Whether a plain copy on a device's stream can pass between two regions. Between devices, mapped
/// and pooled memory must be open to that one.
fn can_carry(sim: &Sim, device: usize, sides: [Region; 2]) -> bool {
    let is_open = |region: &Region| match region.kind {
        memory::Kind::Mapped | memory::Kind::Pooled(_) => sim.is_open_to(region, device),
        _ => true,
    };
    sides[0].device == sides[1].device
        || sides.iter().any(|region| region.is_host() || region.kind == memory::Kind::Managed)
        || sides.iter().all(is_open)
}

/// As on a GPU, a copy to pageable memory or between host memory makes the host wait for the stream,
/// and pageable memory bound for the device is read during the call.
fn copy(to: usize, from: usize, bytes: usize, stream: usize) -> Result {
    let mut sim = lock();
    let id = sim.use_stream(stream)?;
    if bytes == 0 {
        return Ok(());
    }
    match (side(&sim, to, bytes)?, side(&sim, from, bytes)?) {
        (Some(target), Some(source)) if !(target.is_host() && source.is_host()) => {
            let device = sim.streams.get(id).device;
            require(can_carry(&sim, device, [target, source]), status::INVALID_VALUE)?;
            sim.submit(stream, Action::Copy { to, from, bytes }.into())
        }
        (Some(target), None) if !target.is_host() && options::HOST_PAGE_TABLES.on() => {
            sim.submit(stream, Action::Copy { to, from, bytes }.into())
        }
        (Some(target), None) if !target.is_host() && sim.streams.get(id).capture.is_none() => {
            let data = unsafe { std::slice::from_raw_parts(from as *const u8, bytes) }.into();
            sim.submit(stream, Action::Staged { to, data }.into())
        }
        _ if sim.streams.get(id).capture.is_some() => {
            sim.submit(stream, Action::Copy { to, from, bytes }.into())
        }
        _ => {
            let sim = wait_for(sim, stream)?;
            side(&sim, to, bytes).and(side(&sim, from, bytes))?;
            sim.check_host_access(from..from + bytes, false);
            sim.check_host_access(to..to + bytes, true);
            unsafe { (to as *mut u8).copy_from(from as *const u8, bytes) };
            Ok(())
        }
    }
}

fn copy_and_wait(to: usize, from: usize, bytes: usize) -> Result {
    copy(to, from, bytes, 0)?;
    wait_for(lock(), 0).map(drop)
}

fn set(to: usize, value: u32, bytes: usize, stream: usize) -> Result {
    let mut sim = lock();
    require(bytes == 0 || side(&sim, to, bytes)?.is_some(), status::INVALID_VALUE)?;
    sim.submit(
        stream,
        if bytes == 0 { Action::Nothing } else { Action::Set { to, bytes, value } }.into(),
    )
}

driver_calls! {
    fn cuModuleLoadData(module: Out<usize>, _image: usize) {
        thread::device()?;
        module.set(MODULE)
    }

    fn cuModuleUnload(module: usize) {
        require(module == MODULE, status::INVALID_HANDLE)
    }

    fn cuModuleGetFunction(function: Out<usize>, module: usize, name: *const c_char) {
        require(module == MODULE && !name.is_null(), status::INVALID_VALUE)?;
        let index = KERNELS.iter().position(|known| *known == unsafe { CStr::from_ptr(name) });
        function.set(MODULE + 1 + index.ok_or(status::NOT_FOUND)?)
    }

    fn cuLaunchKernel(
        function: usize, _grid_x: u32, _grid_y: u32, _grid_z: u32, _block_x: u32, _block_y: u32, _block_z: u32,
        _shared_bytes: u32, stream: usize, parameters: In<*const u8>, _extra: usize,
    ) {
        lock().submit(stream, kernel(function, &parameters)?)
    }

    fn cuLaunchHostFunc(stream: usize, function: Option<unsafe extern "C" fn(usize)>, data: usize) {
        let function = function.ok_or(status::INVALID_VALUE)?;
        lock().submit(stream, Action::Call(Callback { function, data }).into())
    }

    fn cuMemcpyAsync(to: usize, from: usize, bytes: usize, stream: usize) {
        copy(to, from, bytes, stream)
    }

    fn cuMemcpyPeerAsync(to: usize, target: usize, from: usize, source: usize, bytes: usize, stream: usize) {
        let mut sim = lock();
        let id = sim.use_stream(stream)?;
        sim.require_not_capturing(id)?;
        for (address, context) in [(to, target), (from, source)] {
            let region = side(&sim, address, bytes)?.ok_or(status::INVALID_VALUE)?;
            require(!region.is_host() && region.device == device_of(context)?, status::INVALID_VALUE)?;
        }
        sim.submit(stream, Action::Copy { to, from, bytes }.into())
    }

    fn cuMemcpyHtoDAsync_v2(to: usize, from: usize, bytes: usize, stream: usize) {
        copy(to, from, bytes, stream)
    }

    fn cuMemcpyDtoHAsync_v2(to: usize, from: usize, bytes: usize, stream: usize) {
        copy(to, from, bytes, stream)
    }

    fn cuMemcpyDtoDAsync_v2(to: usize, from: usize, bytes: usize, stream: usize) {
        copy(to, from, bytes, stream)
    }

    fn cuMemcpy(to: usize, from: usize, bytes: usize) {
        copy_and_wait(to, from, bytes)
    }

    fn cuMemcpyHtoD_v2(to: usize, from: usize, bytes: usize) {
        copy_and_wait(to, from, bytes)
    }

    fn cuMemcpyDtoH_v2(to: usize, from: usize, bytes: usize) {
        copy_and_wait(to, from, bytes)
    }

    fn cuMemcpyDtoD_v2(to: usize, from: usize, bytes: usize) {
        copy(to, from, bytes, 0)
    }

    fn cuMemsetD8Async(to: usize, value: u8, bytes: usize, stream: usize) {
        set(to, u32::from_ne_bytes([value; 4]), bytes, stream)
    }

    fn cuMemsetD32Async(to: usize, value: u32, words: usize, stream: usize) {
        require(to.is_multiple_of(4), status::INVALID_VALUE)?;
        set(to, value, words.checked_mul(4).ok_or(status::INVALID_VALUE)?, stream)
    }

    fn cuMemsetD8_v2(to: usize, value: u8, bytes: usize) {
        set(to, u32::from_ne_bytes([value; 4]), bytes, 0)
    }

    fn cuMemPrefetchAsync(address: usize, bytes: usize, device: i32, stream: usize) {
        let mut sim = lock();
        let managed = sim.memory.region(address).filter(|region| region.kind == memory::Kind::Managed);
        require(managed.is_some_and(|region| bytes <= region.end() - address), status::INVALID_VALUE)?;
        if device != -1 {
            super::ordinal(device)?;
        }
        sim.submit(stream, Action::Nothing.into())
    }
}
