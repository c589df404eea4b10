//! The allocations that are served. Whatever is doubtful goes to the driver, which knows the error.

use crate::blocks::{Kind, blocks};
use crate::device::{self, Device};
use crate::driver::{self, OUT_OF_MEMORY, Out, Result, ask, per_thread};
use crate::settings::SETTINGS;
use crate::{captures, release, summary};

const PITCH_ALIGNMENT: usize = 512;

struct Request {
    out: Out<usize>,
    bytes: usize,
    kind: Kind,
    stream: Option<usize>,
}

impl Request {
    /// `None` leaves it to the driver.
    #[inline]
    fn serve(&self, device: impl FnOnce() -> Option<&'static Device>) -> Option<Result> {
        let &Self { out, bytes, kind, stream } = self;
        if out.is_null() || bytes == 0 || bytes > SETTINGS.pass_above || captures::any_open() {
            return None;
        }
        let device = device()?;
        let pool = device.pool_to_serve(kind)?;
        let attempt = || pool.allocate(stream, kind.shape(bytes));
        let again = |failure: crate::weir::Failure| {
            if failure.is_out_of_memory() && release::settle_deferred() {
                attempt()
            } else {
                Err(failure)
            }
        };
        match attempt().or_else(again) {
            Ok(address) => {
                blocks().add(address, bytes, kind, device.index);
                out.set(address);
                Some(Ok(()))
            }
            Err(failure)
                if pool.cap() != usize::MAX
                    && (failure.is_out_of_memory() || bytes > pool.cap()) =>
            {
                out.set(0);
                Some(Err(OUT_OF_MEMORY))
            }
            // On a full card the driver may still have room inside its own pages.
            Err(_) => None,
        }
    }
}

fn pass_on(pass: impl Fn() -> Result) -> Result {
    release::with_room(pass).map(|()| summary::note_passed_on())
}

#[inline]
fn synchronous(out: Out<usize>, bytes: usize, kind: Kind, pass: impl Fn() -> Result) -> Result {
    Request { out, bytes, kind, stream: None }
        .serve(device::current)
        .unwrap_or_else(|| pass_on(pass))
}

/// Without a pool, the call means the one that is current on the stream's device.
#[inline]
fn ordered(
    out: Out<usize>,
    bytes: usize,
    pool: Option<usize>,
    stream: usize,
    pass: impl Fn() -> Result,
) -> Result {
    let is_default = |device: &&Device| {
        let current = || ask(|pool| driver::cuDeviceGetMemPool(pool, device.ordinal())).ok();
        pool.or_else(current).is_some_and(|pool| device.default_pool() == Some(pool))
    };
    let request = Request { out, bytes, kind: Kind::Ordered, stream: Some(stream) };
    request.serve(|| device::of_stream(stream).filter(is_default)).unwrap_or_else(|| pass_on(pass))
}

hooks! {
    fn cuMemAlloc_v2(out: Out<usize>, bytes: usize) |pass| {
        synchronous(out, bytes, Kind::Device, pass)
    }

    fn cuMemAllocPitch_v2(
        out: Out<usize>, pitch: Out<usize>, width: usize, height: usize, element: u32,
    ) |pass| {
        let is_valid = matches!(element, 4 | 8 | 16) && !pitch.is_null();
        let padded = width.checked_next_multiple_of(PITCH_ALIGNMENT).filter(|_| is_valid);
        let served = padded.and_then(|padded| {
            let request = Request { out, bytes: padded.checked_mul(height)?, kind: Kind::Device, stream: None };
            Some(request.serve(device::current)?.map(|()| pitch.set(padded)))
        });
        served.unwrap_or_else(|| pass_on(pass))
    }

    fn cuMemAllocHost_v2(out: Out<usize>, bytes: usize) |pass| {
        synchronous(out, bytes, Kind::Pinned, pass)
    }

    fn cuMemHostAlloc(out: Out<usize>, bytes: usize, flags: u32) |pass| {
        if flags == 0 { synchronous(out, bytes, Kind::Pinned, pass) } else { pass_on(pass) }
    }

    fn cuMemAllocAsync(out: Out<usize>, bytes: usize, stream: usize) |pass| {
        ordered(out, bytes, None, stream, pass)
    }

    fn cuMemAllocAsync_ptsz(out: Out<usize>, bytes: usize, stream: usize) |pass| {
        ordered(out, bytes, None, per_thread(stream), pass)
    }

    fn cuMemAllocFromPoolAsync(out: Out<usize>, bytes: usize, pool: usize, stream: usize) |pass| {
        ordered(out, bytes, Some(pool), stream, pass)
    }

    fn cuMemAllocFromPoolAsync_ptsz(out: Out<usize>, bytes: usize, pool: usize, stream: usize) |pass| {
        ordered(out, bytes, Some(pool), per_thread(stream), pass)
    }

    fn cuMemAllocManaged(out: Out<usize>, bytes: usize, flags: u32) |pass| {
        pass_on(pass)
    }

    fn cuMemCreate(out: Out<u64>, bytes: usize, properties: usize, flags: u64) |pass| {
        pass_on(pass)
    }
}
