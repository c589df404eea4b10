//! The steps of a pause. It commits once every page is unmapped.

use super::access::Closure;
use super::image::{Image, Packing, PauseTo, Saved};
use super::{State, parts_in};
use crate::driver::{self, Context, Event, nvtx};
use crate::error::{Error, Result};
use crate::order::{Home, Tickets, capture};
use crate::resource::pool::page_store::Batch;
use crate::resource::pool::{Parts, reclaim};
use crate::store::FileStore;
use std::ops::Range;

/// Kept memory may exceed the pages that have contents by this share, so that a small change
/// between two pauses pins nothing.
const SLACK_SHARE: usize = 64;

pub(super) fn run(
    pool: &Parts,
    home: Home,
    state: &mut State,
    to: PauseTo<'_>,
    keep: bool,
) -> Result<()> {
    let devices = pool.store.lock().devices();
    let contexts = Context::active_among(devices)?;
    refuse_during_a_capture(&contexts)?;
    let file = match to {
        PauseTo::Disk(directory) => Some(FileStore::open(directory, usize::MAX, home.context)?),
        PauseTo::Host | PauseTo::Discard => None,
    };

    let mut store = pool.store.lock();
    if pool.open_elsewhere() {
        let cause = "a pool cannot be paused while one of its blocks is open in another process";
        return Err(Error::InvalidState(cause.into()));
    }
    let _range = nvtx::Range::begin(c"pause", store.held());
    pool.set_closed(&mut store, true);
    let (reservations, batches) = (store.reservations(), store.mapped_batches());
    drop(store);
    state.closure = Some(Closure::new(reservations));
    await_all_work(pool, &contexts)?;
    pool.store.lock().unmap_old_addresses()?;

    let image = match (to, file) {
        (PauseTo::Host, _) => Image::Host(to_host(home, state, pool.contents(), &batches)?),
        (_, file) => {
            let saved = file.map(|file| to_disk(home, state, file, &pool.contents(), &batches));
            let image = saved.transpose()?.map_or(Image::Discarded, Image::Disk);
            batches.iter().try_for_each(|batch| unmap(state, batch))?;
            if !keep {
                state.unfinished.spare_chunks.extend(state.memory.shrink_to(0));
            }
            image
        }
    };
    state.unfinished.unmapped.clear();
    state.unfinished.spare_pages.extend(pool.store.lock().vacate());
    (state.image, state.keeps_memory) = (Some(image), keep);
    Ok(())
}

fn refuse_during_a_capture(contexts: &[Context]) -> Result<()> {
    let cause = "a pool cannot be paused while a graph capture is open on its device or a peer";
    match contexts.iter().any(|&context| capture::any_open(context)) {
        true => Err(Error::InvalidState(cause.into())),
        false => Ok(()),
    }
}

fn await_all_work(pool: &Parts, contexts: &[Context]) -> Result<()> {
    // One may have begun while the pool was being closed.
    refuse_during_a_capture(contexts)?;
    // Blocks can be freed on the streams of any other context too.
    let outstanding = reclaim::outstanding(pool, &pool.store.lock());
    let frees: Tickets =
        outstanding.as_slice().iter().cloned().chain(pool.caches.unfenced()).collect();
    frees.fence_contexts()?;
    frees.wait_fenced()?;
    contexts.iter().try_for_each(|context| context.synchronize())
}

fn unmap(state: &mut State, batch: &Batch) -> Result<()> {
    batch.pages.iter().try_for_each(|page| {
        driver::unmap(page.clone()).map(|()| state.unfinished.unmapped.push(page.clone()))
    })
}

fn pages_of(batches: &[Batch]) -> impl Iterator<Item = Range<usize>> {
    batches.iter().flat_map(|batch| &batch.pages).cloned()
}

/// Saves the contents and unmaps every page. A failure leaves no more memory pinned than before.
fn to_host(
    home: Home,
    state: &mut State,
    contents: Vec<Range<usize>>,
    batches: &[Batch],
) -> Result<Packing> {
    let used = pages_of(batches).filter(|page| parts_in(&contents, page.clone()).next().is_some());
    let used: usize = used.map(|page| page.len()).sum();
    for mut chunk in state.memory.shrink_to(used + used / SLACK_SHARE) {
        if chunk.give_back().is_err() {
            state.unfinished.spare_chunks.push(chunk);
        }
    }
    let parts = batches.iter().flat_map(|batch| parts_in(&contents, batch.range.clone()));
    let (packing, had) =
        (Packing::new(parts.map(|(_, part)| part).collect()), state.memory.bytes());
    copy_and_unmap(home, state, &packing, batches)
        .inspect_err(|_| state.unfinished.spare_chunks.extend(state.memory.shrink_to(had)))?;
    Ok(packing)
}

/// Each batch is unmapped while the later ones are being copied, but none before all is pinned.
fn copy_and_unmap(
    home: Home,
    state: &mut State,
    packing: &Packing,
    batches: &[Batch],
) -> Result<()> {
    let (stream, mut copied) = (state.start_copies(home)?, Vec::<Event>::new());
    state.memory.grow_to(packing.bytes(), home, |memory, usable| {
        let mut start = usable.start;
        for batch in &batches[copied.len()..] {
            let end = packing.offset_of(batch.range.end);
            for piece in packing.pieces(start..end.min(usable.end), memory) {
                stream.copy_capturably(piece.host, piece.device, piece.bytes)?;
            }
            if end > usable.end {
                break;
            }
            let event = Event::new(home.context)?;
            event.record(stream)?;
            copied.push(event);
            start = end;
        }
        Ok(())
    })?;
    assert_eq!(copied.len(), batches.len(), "a batch was not saved");
    for (batch, event) in batches.iter().zip(copied) {
        event.synchronize()?;
        unmap(state, batch)?;
    }
    state.unfinished.copies = None;
    Ok(())
}

fn to_disk(
    home: Home,
    state: &mut State,
    file: FileStore,
    contents: &[Range<usize>],
    batches: &[Batch],
) -> Result<Box<Saved>> {
    let parts = pages_of(batches).flat_map(|page| parts_in(contents, page));
    let saved =
        Saved::write(file, parts.map(|(_, part)| part).collect(), state.start_copies(home)?)?;
    state.unfinished.copies = None;
    Ok(Box::new(saved))
}
