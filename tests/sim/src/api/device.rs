//! Initialisation, devices and their primary contexts.

use super::{copy_text, ordinal};
use crate::calls::{INITIALIZED, Out};
use crate::state::{dead_handle, lock};
use crate::status::{self, Result, require};
use crate::{options, process, schedule, thread};
use std::ffi::c_char;
use std::sync::atomic::Ordering::Relaxed;

const FIRST_CONTEXT: usize = 7 << 40;

pub fn context_of(device: usize) -> usize {
    FIRST_CONTEXT + device * 16
}

pub fn device_of(context: usize) -> Result<usize> {
    let device = context.wrapping_sub(FIRST_CONTEXT) / 16;
    if device >= options::device_count() {
        dead_handle("Context", context);
        return Err(status::INVALID_CONTEXT);
    }
    Ok(device)
}

/// The value of a `CUdevice_attribute`. Those not listed are 0.
fn attribute(attribute: i32, device: usize) -> Result<i32> {
    let last_known = if options::DRIVER_VERSION.get() < 12020 { 129 } else { 147 };
    require((1..=last_known).contains(&attribute), status::INVALID_VALUE)?;
    Ok(match attribute {
        1..=3 => 1024,           // threads per block, in all and along x and y
        4 => 64,                 // along z
        5 => i32::MAX,           // blocks along x
        6 | 7 => 65535,          // along y and z
        8 => 48 << 10,           // shared memory per block
        97 => 227 << 10,         // the same on request
        81 => 228 << 10,         // shared memory per multiprocessor
        12 | 82 => 65536,        // registers per block and per multiprocessor
        38 => 50 << 20,          // L2 cache
        39 => 2048,              // threads per multiprocessor
        106 => 32,               // blocks per multiprocessor
        10 => 32,                // warp size
        16 => 132,               // multiprocessors
        33 => device as i32 + 1, // PCI bus
        75 => 9,                 // compute capability, major
        31 | 41 | 83 | 89 => 1,  // unified and managed memory
        19 => options::HOST_MAPPING.on().into(),
        91 => options::HOST_POINTERS.on().into(),
        99 => options::HOST_REGISTER.on().into(),
        88 | 100 => options::HOST_PAGE_TABLES.on().into(),
        102 => options::VMM.on().into(),
        103 => (options::VMM.on() && options::PAGE_EXPORT.on()).into(), // pages as file descriptors
        110 | 116 | 124 => options::RDMA.on().into(), // GPUDirect RDMA and dma-buf
        115 | 119 => options::MEMORY_POOLS.on().into(), // pools and their file descriptors
        125 => options::IPC.on().into(),
        _ => 0,
    })
}

driver_calls! {
    fn cuInit(flags: u32) {
        require(flags == 0, status::INVALID_VALUE)?;
        require(options::device_count() > 0, status::NO_DEVICE)?;
        if !INITIALIZED.swap(true, Relaxed) {
            process::watch_exit_and_fork();
        }
        Ok(())
    }

    fn cuDriverGetVersion(version: Out<i32>) {
        version.set(options::DRIVER_VERSION.get() as i32)
    }

    fn cuGetErrorName(code: i32, name: Out<*const c_char>) {
        name.set(std::ptr::null())?;
        name.set(status::name(code).ok_or(status::INVALID_VALUE)?.as_ptr())
    }

    fn cuGetErrorString(code: i32, text: Out<*const c_char>) {
        text.set(std::ptr::null())?;
        text.set(status::name(code).ok_or(status::INVALID_VALUE)?.as_ptr())
    }

    fn cuDeviceGet(out: Out<i32>, device: i32) {
        out.set(ordinal(device)? as i32)
    }

    fn cuDeviceGetCount(count: Out<i32>) {
        count.set(options::device_count() as i32)
    }

    fn cuDeviceGetName(name: *mut c_char, capacity: i32, device: i32) {
        ordinal(device)?;
        require(!name.is_null() && capacity > 0, status::INVALID_VALUE)?;
        unsafe { copy_text("Weir simulated GPU", name, capacity as usize) };
        Ok(())
    }

    fn cuDeviceGetAttribute(value: Out<i32>, which: i32, device: i32) {
        value.set(attribute(which, ordinal(device)?)?)
    }

    fn cuDeviceTotalMem_v2(bytes: Out<usize>, device: i32) {
        ordinal(device)?;
        bytes.set(options::MEMORY.get() as usize)
    }

    fn cuDeviceCanAccessPeer(can: Out<i32>, device: i32, peer: i32) {
        can.set((ordinal(device)? != ordinal(peer)? && options::PEER_ACCESS.on()).into())
    }

    fn cuCtxGetCurrent(context: Out<usize>) {
        context.set(thread::context().unwrap_or(0))
    }

    fn cuCtxSetCurrent(context: usize) {
        (context != 0).then(|| device_of(context)).transpose()?;
        thread::with(|thread| {
            _ = thread.pop();
            if context == 0 { Ok(()) } else { thread.push(context) }
        })
    }

    fn cuCtxPushCurrent_v2(context: usize) {
        thread::with(|thread| thread.push(context))
    }

    fn cuCtxPopCurrent_v2(context: Out<usize>) {
        context.set_if_wanted(thread::with(thread::Thread::pop)?);
        Ok(())
    }

    fn cuCtxGetDevice(device: Out<i32>) {
        device.set(thread::device()? as i32)
    }

    fn cuCtxSynchronize() {
        let mut sim = lock();
        let device = sim.running_device()?;
        sim.require_no_capture_on(device)?;
        let work = sim.schedule.everything(Some(device));
        drop(schedule::wait(sim, &work));
        Ok(())
    }

    fn cuCtxEnablePeerAccess(context: usize, flags: u32) {
        let (device, peer) = (thread::device()?, device_of(context)?);
        require(flags == 0, status::INVALID_VALUE)?;
        require(device != peer && options::PEER_ACCESS.on(), status::PEER_ACCESS_UNSUPPORTED)?;
        let peers = &mut lock().devices[device].peers;
        require(*peers & (1 << peer) == 0, status::PEER_ACCESS_ALREADY_ENABLED)?;
        *peers |= 1 << peer;
        Ok(())
    }
}
