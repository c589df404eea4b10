//! The life of a primary context, and peer access.
//!
//! Weir holds each primary context that it uses for good, so the driver never sees the program's
//! last release. The program's holds are counted here, and the last release becomes a reset.

use super::ipc;
use crate::blocks::{Block, Kind, blocks};
use crate::device::{self, Device};
use crate::driver::{self, INVALID_CONTEXT, Out, Result, check};
use crate::process::{self, lock};
use crate::{captures, passed, record, release, summary, weir};
use std::sync::Mutex;

/// Each green context holds its device's primary one.
static GREEN: Mutex<Vec<(usize, &Device)>> = Mutex::new(Vec::new());

/// Whether Weir may have anything in a context. It does nothing more once exit has begun.
fn is_weir_running() -> bool {
    weir::loaded().is_some_and(|weir| (weir.is_running)())
}

/// Frees what the driver's reset would, and then resets. The device's `retains` are locked.
fn reset(device: &Device) -> Result {
    let is_lost = |block: &Block| block.device == device.index && block.kind != Kind::Ordered;
    if device.is_active() {
        // The reset ends its captures anyway. After a fault the wait fails, and no work is left.
        captures::forget_context(device.context());
        let _ = driver::within(device.context(), driver::cuCtxSynchronize);
        let mut lost: Vec<_> = blocks().all().filter(is_lost).collect();
        lost.retain(|block| blocks().remove(block));
        lost.iter().for_each(record::lost);
        summary::note_left_to_a_reset(&lost);
        lost.extend(release::take_deferred(is_lost));
        lost.iter().for_each(|block| release::give_back(block, None));
        ipc::forget_device(device);
        device.empty_pools();
    }
    let call = || driver::cuDevicePrimaryCtxReset_v2(device.ordinal()).err().unwrap_or(0);
    check(weir::forgetting(device.context(), &call)).map(|()| stopped(device))
}

fn reset_on_request(ordinal: i32, pass: impl FnOnce() -> Result) -> Result {
    let Some(device) = device::named(ordinal) else { return pass() };
    let _retains = lock(&device.retains);
    if is_weir_running() {
        return reset(device);
    }
    pass().map(|()| stopped(device))
}

fn stopped(device: &Device) {
    captures::forget_context(device.context());
    passed::forget_context(device.context());
    device.stop();
}

/// `unheld` is the answer if the program has no hold, since the driver would take Weir's.
fn let_go(ordinal: i32, unheld: Result, pass: impl FnOnce() -> Result) -> Result {
    let Some(device) = device::named(ordinal) else { return pass() };
    let mut retains = lock(&device.retains);
    // A program with resources of its own keeps its context without `weir run` too.
    let is_ours = is_weir_running() && !weir::copies().iter().any(|copy| (copy.is_used_directly)());
    match *retains {
        0 if is_ours && device.context() != 0 => return unheld,
        1 if is_ours && device.is_active() => reset(device)?,
        _ => {}
    }
    pass()?;
    *retains = retains.saturating_sub(1);
    if *retains == 0 && weir::loaded().is_none() {
        stopped(device);
    }
    Ok(())
}

fn create(ordinal: i32, pass: impl Fn() -> Result) -> Result {
    process::leave_forks_alone();
    release::with_room(pass).map(|()| device::named(ordinal).into_iter().for_each(Device::join))
}

hooks! {
    fn cuDevicePrimaryCtxRetain(context: Out<usize>, ordinal: i32) |pass| {
        let Some(device) = device::named(ordinal) else { return pass() };
        process::leave_forks_alone();
        let mut retains = lock(&device.retains);
        release::with_room(pass)?;
        *retains += 1;
        device.start(context.get().unwrap_or(0));
        Ok(())
    }

    fn cuDevicePrimaryCtxRelease(ordinal: i32) |pass| {
        let_go(ordinal, Ok(()), pass)
    }

    fn cuDevicePrimaryCtxRelease_v2(ordinal: i32) |pass| {
        let_go(ordinal, Err(INVALID_CONTEXT), pass)
    }

    fn cuDevicePrimaryCtxReset(ordinal: i32) |pass| {
        // This first version also releases the context, if it is held.
        let reset_alone = || driver::cuDevicePrimaryCtxReset_v2(ordinal);
        let Some(device) = device::named(ordinal) else { return pass() };
        reset_on_request(ordinal, reset_alone)?;
        let is_held = *lock(&device.retains) > 0;
        let release = || driver::cuDevicePrimaryCtxRelease_v2(ordinal);
        if is_held { let_go(ordinal, Ok(()), release) } else { Ok(()) }
    }

    fn cuDevicePrimaryCtxReset_v2(ordinal: i32) |pass| {
        reset_on_request(ordinal, pass)
    }

    fn cuGreenCtxCreate(out: Out<usize>, description: usize, ordinal: i32, flags: u32) |pass| {
        release::with_room(pass)?;
        if let Some((green, device)) = out.get().zip(device::named(ordinal)) {
            *lock(&device.retains) += 1;
            lock(&GREEN).push((green, device));
        }
        Ok(())
    }

    fn cuGreenCtxDestroy(green: usize) |pass| {
        let known = lock(&GREEN).extract_if(.., |(known, _)| *known == green).next();
        pass()?;
        known.map_or(Ok(()), |(_, device)| let_go(device.ordinal(), Ok(()), || Ok(())))
    }

    fn cuCtxCreate_v2(out: usize, flags: u32, ordinal: i32) |pass| {
        create(ordinal, pass)
    }

    fn cuCtxCreate_v3(out: usize, affinities: usize, count: i32, flags: u32, ordinal: i32) |pass| {
        create(ordinal, pass)
    }

    fn cuCtxCreate_v4(out: usize, parameters: usize, flags: u32, ordinal: i32) |pass| {
        create(ordinal, pass)
    }

    fn cuCtxDestroy_v2(context: usize) |pass| {
        pass()?;
        captures::forget_context(context);
        passed::forget_context(context);
        Ok(())
    }

    fn cuCtxEnablePeerAccess(context: usize, flags: u32) |pass| {
        release::with_room(pass)?;
        if let Some((owner, peer)) = device::with_primary(context).zip(device::of_any_context()?) {
            owner.enable_peer(peer);
        }
        Ok(())
    }
}
