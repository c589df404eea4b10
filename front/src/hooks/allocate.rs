//! The allocations that are served. Whatever is doubtful goes to the driver, which knows the error.

use crate::blocks::{Kind, blocks};
use crate::device::{self, Device};
use crate::driver::{self, OUT_OF_MEMORY, Out, Result, ask, per_thread};
use crate::record::Memory;
use crate::settings::SETTINGS;
use crate::{captures, passed, release};

const PITCH_ALIGNMENT: usize = 512;

struct Request {
    out: Out<usize>,
    bytes: usize,
    kind: Kind,
    stream: Option<usize>,
}

/// The request is left to the driver. For a report, this has the reason of a pool that is full.
struct Unserved(Option<String>);

impl Request {
    #[inline]
    fn serve(
        &self,
        device: impl FnOnce() -> Option<&'static Device>,
    ) -> std::result::Result<Result, Unserved> {
        let &Self { out, bytes, kind, stream } = self;
        if out.is_null() || bytes == 0 || bytes > SETTINGS.pass_above || captures::any_open() {
            return Err(Unserved(None));
        }
        let device = device().ok_or(Unserved(None))?;
        let pool = device.pool_to_serve(kind).ok_or(Unserved(None))?;
        let attempt = || pool.allocate(stream, kind.shape(bytes));
        let again = |failure: crate::weir::Failure| {
            if failure.is_out_of_memory() && release::settle_deferred() {
                attempt()
            } else {
                Err(failure)
            }
        };
        let recording = Memory::of(kind, device.index).recording();
        match attempt().or_else(again) {
            Ok(address) => {
                recording.inspect(|recording| recording.allocated(address, bytes, stream));
                blocks().add(address, bytes, kind, device.index);
                out.set(address);
                Ok(Ok(()))
            }
            Err(failure)
                if pool.cap() != usize::MAX
                    && (failure.is_out_of_memory() || bytes > pool.cap()) =>
            {
                recording.inspect(|recording| recording.ran_out(bytes, &failure.message()));
                out.set(0);
                Ok(Err(OUT_OF_MEMORY))
            }
            // On a full card the driver may still have room inside its own pages.
            Err(failure) => Err(Unserved(recording.map(|_| failure.message()))),
        }
    }

    fn pass_on(&self, Unserved(refusal): Unserved, pass: impl Fn() -> Result) -> Result {
        let owner = || self.stream.filter(|_| !captures::any_open()).and_then(device::of_stream);
        let request = || match (self.kind, owner()) {
            (Kind::Pinned, _) => Some((Memory::Pinned, self.bytes)),
            (_, Some(device)) => Some((Memory::Device(device.index), self.bytes)),
            (_, None) => Some((Memory::current()?, self.bytes)),
        };
        passed::allocate(pass, request, self.stream, refusal.as_deref())
            .map(|made| passed::keep_block(self.out, made))
    }
}

#[inline]
fn synchronous(out: Out<usize>, bytes: usize, kind: Kind, pass: impl Fn() -> Result) -> Result {
    let request = Request { out, bytes, kind, stream: None };
    request.serve(device::current).unwrap_or_else(|why| request.pass_on(why, pass))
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
    request
        .serve(|| device::of_stream(stream).filter(is_default))
        .unwrap_or_else(|why| request.pass_on(why, pass))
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
        let Some((padded, bytes)) = padded.and_then(|it| Some((it, it.checked_mul(height)?))) else {
            return passed::allocate(pass, || None, None, None).map(drop);
        };
        let request = Request { out, bytes, kind: Kind::Device, stream: None };
        match request.serve(device::current) {
            Ok(served) => served.map(|()| pitch.set(padded)),
            Err(why) => request.pass_on(why, pass),
        }
    }

    fn cuMemAllocHost_v2(out: Out<usize>, bytes: usize) |pass| {
        synchronous(out, bytes, Kind::Pinned, pass)
    }

    fn cuMemHostAlloc(out: Out<usize>, bytes: usize, flags: u32) |pass| {
        match flags {
            0 => synchronous(out, bytes, Kind::Pinned, pass),
            _ => Request { out, bytes, kind: Kind::Pinned, stream: None }.pass_on(Unserved(None), pass),
        }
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
        passed::allocate(pass, || Some((Memory::Managed, bytes)), None, None)
            .map(|made| passed::keep_block(out, made))
    }
}
