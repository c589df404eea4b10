//! Giving blocks back to their pools, and the pools' idle memory back to the driver.

use crate::blocks::{Block, Kind, blocks};
use crate::driver::{self, DEINITIALIZED, INVALID_VALUE, OUT_OF_MEMORY, Result, ask, within};
use crate::interface::Usage;
use crate::process::lock;
use crate::{captures, device, record, weir};
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

/// Blocks whose free could not wait, because a capture was open.
static DEFERRED: Mutex<Vec<Block>> = Mutex::new(Vec::new());
static ANY_DEFERRED: AtomicBool = AtomicBool::new(false);

/// For a block that has left the table. Without a stream, no work may still use it.
pub fn give_back(block: &Block, stream: Option<usize>) {
    if block.kind == Kind::Imported {
        // A capture may have been about to begin.
        weir::close(block.address).unwrap_or_else(|_| defer(*block));
    } else if let Some(pool) = device::at(block.device).pool(block.kind) {
        pool.free(stream, block.address, block.kind.shape(block.bytes));
    }
}

fn take(block: &Block) -> Result {
    if !blocks().remove(block) {
        return Err(INVALID_VALUE);
    }
    record::of(block).inspect(|recording| recording.freed(block.address));
    Ok(())
}

fn defer(block: Block) {
    let mut deferred = lock(&DEFERRED);
    deferred.push(block);
    ANY_DEFERRED.store(true, Relaxed);
}

/// A synchronous free. It waits, unless the block is stream-ordered or a capture is open.
pub fn now(block: &Block) -> Result {
    if block.kind == Kind::Ordered {
        return take(block).map(|()| give_back(block, None));
    }
    match captures::without_any(|| device::at(block.device).wait(block.kind)) {
        None => take(block).map(|()| defer(*block)),
        // A static destructor's free gets the driver's error, but its block is no leak.
        Some(waited @ (Ok(()) | Err(DEINITIALIZED))) => {
            take(block)?;
            give_back(block, None);
            settle_deferred();
            if block.kind == Kind::Pinned {
                shed_pinned(block.device);
            }
            waited
        }
        Some(failed) => failed,
    }
}

/// Unpinning waits for the GPU, so it happens only in a free that has just done so.
fn shed_pinned(device: usize) {
    const MOST_IDLE: usize = 1 << 30;
    if let Some(pool) = device::at(device).pool(Kind::Pinned)
        && let Usage { live, held } = pool.usage()
        && held > live + MOST_IDLE
    {
        pool.shed(live + MOST_IDLE);
    }
}

/// A stream-ordered free.
pub fn after(block: &Block, stream: usize) -> Result {
    if captures::involve(stream) {
        return Err(INVALID_VALUE);
    }
    let home = device::at(block.device);
    match ask(|context| driver::cuStreamGetCtx(stream, context)) {
        Ok(context) if context == home.context() => {
            take(block).map(|()| give_back(block, Some(stream)))
        }
        Ok(context) if home.is_active() => after_foreign(block, stream, context),
        Err(DEINITIALIZED) => take(block).and(Err(DEINITIALIZED)),
        // The block's context is gone, or the driver will not name the stream's.
        _ => driver::cuStreamSynchronize(stream)
            .and_then(|()| take(block))
            .map(|()| give_back(block, None)),
    }
}

/// The program may destroy another context at any time, so Weir must have no event there. A stream
/// in the block's own context follows the program's, and the block is freed on that.
#[cold]
fn after_foreign(block: &Block, stream: usize, context: usize) -> Result {
    const NON_BLOCKING: u32 = 1;
    const DISABLE_TIMING: u32 = 2;
    let event = within(context, || ask(|event| driver::cuEventCreate(event, DISABLE_TIMING)))?;
    let freed = driver::cuEventRecord(event, stream).and_then(|()| {
        within(device::at(block.device).context(), || {
            let follower = ask(|follower| driver::cuStreamCreate(follower, NON_BLOCKING))?;
            let freed = driver::cuStreamWaitEvent(follower, event, 0).and_then(|()| take(block));
            freed
                .inspect(|()| give_back(block, Some(follower)))
                .and(driver::cuStreamDestroy_v2(follower))
        })
    });
    freed.and(driver::cuEventDestroy_v2(event))
}

/// Waits for the deferred blocks' work and gives them back, unless a capture is open. Says whether
/// there were any.
#[inline]
pub fn settle_deferred() -> bool {
    ANY_DEFERRED.load(Relaxed) && !captures::any_open() && settle()
}

#[cold]
fn settle() -> bool {
    let due = take_deferred(|_| true);
    let is_quiet = |block: &Block| {
        captures::without_any(|| device::at(block.device).wait(block.kind)) == Some(Ok(()))
    };
    let (quiet, busy): (Vec<_>, Vec<_>) = due.into_iter().partition(is_quiet);
    busy.into_iter().for_each(defer);
    quiet.iter().for_each(|block| give_back(block, None));
    !quiet.is_empty()
}

pub fn take_deferred(is_wanted: impl Fn(&Block) -> bool) -> Vec<Block> {
    let mut deferred = lock(&DEFERRED);
    let taken = deferred.extract_if(.., |block| is_wanted(block)).collect();
    ANY_DEFERRED.store(!deferred.is_empty(), Relaxed);
    taken
}

/// The device memory that deferred blocks have.
pub fn deferred_bytes(device: usize) -> usize {
    let is_there = |block: &&Block| block.device == device && block.kind == Kind::Device;
    lock(&DEFERRED).iter().filter(is_there).map(|block| block.bytes).sum()
}

/// Makes a call of the driver's. If that runs out of memory, it is made again after the pools have
/// given back what they can.
#[inline(always)]
pub fn with_room(call: impl Fn() -> Result) -> Result {
    retried(call).inspect_err(|&code| record::driver_call_failed(code))
}

/// The same for an allocation, whose caller records a failure with its size.
#[inline(always)]
pub fn retried(call: impl Fn() -> Result) -> Result {
    #[cold]
    fn make_room() -> bool {
        settle_deferred();
        device::pools().for_each(|pool| _ = pool.trim(0));
        device::pools().next().is_some()
    }
    match call() {
        // Even if nothing went back now: the idle timeout or another thread may just have done it.
        Err(OUT_OF_MEMORY) if make_room() => call(),
        result => result,
    }
}
