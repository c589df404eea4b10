//! The steps of a resume. It commits once the contents are back.

use super::image::Image;
use super::unfinished::Unfinished;
use super::{State, parts_in};
use crate::driver::nvtx;
use crate::error::{Error, Result};
use crate::order::janitor::{self, Effort};
use crate::order::{Home, Progress};
use crate::resource::pool::all_caches::AllCaches;
use crate::resource::pool::page_store::{Batch, Store};
use crate::resource::pool::{Parts, neighbour};
use crate::size::Bytes;

/// Gives up the vacant pages that no live block and no graph touches. No work can be using them,
/// so their fences do not matter.
fn forget_idle_pages(pool: &Parts, store: &mut Store<'_>) {
    let mut all = AllCaches::lock(&pool.caches, store);
    all.iter_mut().for_each(|cache| cache.collect_unused());
    let runs = all.all_runs(store, Some(Progress::Unfenced));
    let pages = all.cut(&runs, runs.iter().map(|run| run.range.clone()).collect());
    all.shrink(0);
    drop(all);
    store.forget(pages);
}

/// Asks the rest of the process for what the card lacks, as an allocation would. That can run a
/// user's code, so it is not done during the turn.
pub(super) fn make_room(pool: &Parts, home: Home) -> Result<()> {
    let _relaxed = pool.relax()?;
    let needed = {
        let (state, mut store) = (pool.between_pauses()?, pool.store.lock());
        if state.image.is_some() {
            forget_idle_pages(pool, &mut store);
        }
        store.vacant_bytes()
    };
    if needed == 0 || needed > pool.store.lock().limit() {
        return Ok(());
    }
    let with_headroom = pool.store.lock().lacks_on_card(needed)?;
    if let Some((device, bytes)) = with_headroom {
        neighbour::ask_others(pool, device, bytes, false);
        let lacking = || pool.store.lock().free_on_card().map(|free| needed.saturating_sub(free));
        neighbour::ask_others(pool, home.device, lacking()?, true);
        if lacking()? > 0 {
            janitor::run(Effort::Force);
        }
    }
    Ok(())
}

pub(super) fn run(pool: &Parts, home: Home, state: &mut State) -> Result<()> {
    if state.image.is_none() {
        return Ok(());
    }
    let mut store = pool.store.lock();
    forget_idle_pages(pool, &mut store);
    check_fit(&mut store)?;
    let _range = nvtx::Range::begin(c"resume", store.vacant_bytes());
    let batches = store.vacant_batches();
    drop(store);

    // From here on frees give up no page, so each of these ranges will be mapped.
    let (wanted, stream) = (pool.contents(), state.start_copies(home)?);
    for batch in &batches {
        map(pool, &mut state.unfinished, batch)?;
        if let Some(Image::Host(packing)) = &state.image {
            for (_, part) in parts_in(&wanted, batch.range.clone()) {
                let offsets = packing.offset_of(part.start)..packing.offset_of(part.end);
                for piece in packing.pieces(offsets, &state.memory) {
                    stream.copy_capturably(piece.device, piece.host, piece.bytes)?;
                }
            }
        }
    }
    if let Some(Image::Disk(saved)) = &state.image {
        saved.read(&wanted, stream)?;
    }
    state.unfinished.await_copies()?;

    pool.store.lock().occupy(std::mem::take(&mut state.unfinished.mapped));
    state.image = None;
    if !state.keeps_memory {
        state.unfinished.spare_chunks.extend(state.memory.shrink_to(0));
    }
    Ok(())
}

fn check_fit(store: &mut Store<'_>) -> Result<()> {
    let (needed, limit, free) = (store.vacant_bytes(), store.limit(), store.free_on_card()?);
    let cause = match needed {
        _ if needed > limit => format!("its limit is {}", Bytes(store.usage().max_size)),
        _ if needed > free => format!("the card has {} free", Bytes(free)),
        _ => return Ok(()),
    };
    Err(Error::OutOfMemory(format!("the pool needs {} to resume, and {cause}", Bytes(needed))))
}

fn map(pool: &Parts, unfinished: &mut Unfinished, batch: &Batch) -> Result<()> {
    for page in &batch.pages {
        let (mut parts, mut start) = (pool.store.lock().create_for(page)?.into_iter(), page.start);
        while let Some(part) = parts.next() {
            if let Err(error) = part.map(start) {
                unfinished.spare_pages.extend(parts.chain([part]));
                return Err(error);
            }
            let end = start + part.bytes();
            unfinished.mapped.push((std::mem::replace(&mut start, end), part));
        }
    }
    pool.store.lock().grant_access(batch.range.clone())
}
