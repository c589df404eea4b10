//! Giving idle pages back to the store.

use crate::error::Result;
use crate::heap::Zone;
use crate::order::{Progress, Tickets};
use crate::resource::pool::Parts;
use crate::resource::pool::all_caches::{AllCaches, poll};
use crate::resource::pool::page_store::Store;
use crate::resource::pool::pages::joined;
use std::ops::Range;

/// What must stay.
#[derive(Clone, Copy)]
pub struct Floor {
    /// No piece goes that would leave less than this held.
    pub bytes: usize,
    /// Whether pages stay that have been used since the caches last began to watch.
    pub keeps_used: bool,
}

impl Floor {
    pub(crate) const NONE: Self = Self { bytes: 0, keeps_used: false };
}

/// Gives back idle memory whose fences have completed, until at most `keep` bytes are held, and
/// says how much went.
pub fn shed(pool: &Parts, store: &mut Store<'_>, keep: usize, floor: Floor) -> Result<usize> {
    let _entered = pool.home.map(|home| home.context.enter()).transpose()?;
    poll(&pool.caches);
    let mut all = AllCaches::lock(&pool.caches, store);
    let runs = all.all_runs(store, (!floor.keeps_used).then_some(Progress::Complete));
    let mut idle = joined(runs.iter().map(|run| run.range.clone()).collect());
    idle.sort_by_key(Range::len);
    let (mut pieces, mut left) = (Vec::new(), store.staying());
    for piece in idle.into_iter().flat_map(|range| store.pieces_in(range)) {
        if left > keep && left - piece.len() >= floor.bytes {
            left -= piece.len();
            pieces.push(piece);
        }
    }
    let pages = all.cut(&runs, pieces);
    all.shrink(0);
    drop(all);
    let bytes = pages.bytes();
    store.release(pages).map(|()| bytes).map_err(|(kept, error)| {
        pool.caches.give(&mut pool.caches.shared().lock(), kept, Zone::Large);
        error
    })
}

/// Moves idle pages with pending fences to the shared cache, and gives those fences. Beside a busy
/// stream's frees they would get newer ones for ever.
pub(super) fn set_aside(pool: &Parts, store: &Store<'_>) -> Tickets {
    let mut all = AllCaches::lock(&pool.caches, store);
    let mut runs = all.all_runs(store, Some(Progress::Fenced));
    runs.retain(|run| run.cache != 0 && all.is_pending(run));
    let pages = all.cut(&runs, runs.iter().map(|run| run.range.clone()).collect());
    let after = pages.after().clone();
    pool.caches.give(&mut all[0], pages, Zone::Large);
    after
}
