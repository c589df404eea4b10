//! The default pool's attributes, trim and access, and the card's free memory.
//!
//! The driver keeps the settings, and its pool has the blocks that were passed on. So each call goes
//! there first, and what is served is added.

use crate::blocks::{Kind, Ordered, blocks};
use crate::device::{self, Device};
use crate::driver::{Out, items};
use crate::release;
use crate::settings::SETTINGS;

const RELEASE_THRESHOLD: u32 = 4;
const RESERVED_NOW: u32 = 5;
const RESERVED_PEAK: u32 = 6;
const USED_NOW: u32 = 7;
const USED_PEAK: u32 = 8;
const ON_A_DEVICE: u32 = 1;

/// `CUmemAccessDesc`.
#[derive(Clone, Copy)]
#[repr(C)]
struct Access {
    location: u32,
    ordinal: i32,
    flags: u32,
}

fn ordered(device: &Device) -> Ordered {
    blocks().ordered[device.index]
}

/// The idle bytes that count as the default pool's: what it has used, as far as its release
/// threshold keeps that.
fn kept(device: &Device, idle: usize) -> usize {
    let Ordered { used, reserved } = ordered(device);
    reserved.now.min(device.release_threshold()).saturating_sub(used.now).min(idle)
}

fn idle(device: &Device) -> usize {
    let usage = device.pool(Kind::Ordered).map(|pool| pool.usage()).unwrap_or_default();
    usage.held.saturating_sub(usage.live)
}

hooks! {
    fn cuMemPoolGetAttribute(pool: usize, attribute: u32, value: Out<usize>) |pass| {
        pass()?;
        let Some(device) = device::with_default_pool(pool) else { return Ok(()) };
        let Ordered { used, reserved } = ordered(device);
        let served = match attribute {
            RESERVED_NOW => used.now + kept(device, idle(device)),
            RESERVED_PEAK => reserved.peak,
            USED_NOW => used.now,
            USED_PEAK => used.peak,
            _ => return Ok(()),
        };
        value.set(value.get().unwrap_or(0) + served);
        Ok(())
    }

    fn cuMemPoolSetAttribute(pool: usize, attribute: u32, value: usize) |pass| {
        pass()?;
        let Some(device) = device::with_default_pool(pool) else { return Ok(()) };
        if attribute == RELEASE_THRESHOLD && let Some(pool) = device.pool(Kind::Ordered) {
            pool.keep_when_idle(device.release_threshold());
        }
        let Ordered { used, reserved } = &mut blocks().ordered[device.index];
        match attribute {
            RESERVED_PEAK => (reserved.peak, reserved.now) = (used.now, used.now),
            USED_PEAK => used.peak = used.now,
            _ => {}
        }
        Ok(())
    }

    fn cuMemPoolTrimTo(pool: usize, keep: usize) |pass| {
        pass()?;
        let Some(device) = device::with_default_pool(pool) else { return Ok(()) };
        // A pool on slabs has no stream-ordered blocks, and returning a slab would wait.
        if let Some(pool) = device.pool(Kind::Ordered).filter(|pool| pool.outlives_a_reset()) {
            let synchronous = pool.usage().live.saturating_sub(ordered(device).used.now);
            pool.shed(keep.saturating_add(synchronous));
        }
        let Ordered { used, reserved } = &mut blocks().ordered[device.index];
        reserved.now = reserved.now.min(keep).max(used.now);
        Ok(())
    }

    fn cuMemPoolSetAccess(pool: usize, requests: *const Access, count: usize) |pass| {
        pass()?;
        let Some(owner) = device::with_default_pool(pool) else { return Ok(()) };
        let grants = items(requests, count).filter(|access| access.location == ON_A_DEVICE && access.flags != 0);
        grants.filter_map(|access| device::named(access.ordinal)).for_each(|peer| owner.admit(peer));
        Ok(())
    }

    fn cuMemGetInfo_v2(free: Out<usize>, total: Out<usize>) |pass| {
        pass()?;
        let Some(device) = device::of_any_context()? else { return Ok(()) };
        let is_bounded = SETTINGS.max_size.is_some() && device::current().is_some();
        let pool = if is_bounded { device.pool_to_serve(Kind::Device) } else { device.pool(Kind::Device) };
        let Some(pool) = pool else { return Ok(()) };
        let usage = pool.usage();
        let live = usage.live.saturating_sub(release::deferred_bytes(device.index));
        let idle = usage.held.saturating_sub(live);
        // Pages may go back at any moment, and must not be counted twice: the card is asked first.
        let available = free.get().unwrap_or(0) + idle - kept(device, idle);
        let cap = if is_bounded { pool.cap() } else { usize::MAX };
        free.set(available.min(cap.saturating_sub(live)));
        total.set(total.get().unwrap_or(0).min(cap));
        Ok(())
    }
}
