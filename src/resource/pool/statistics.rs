//! What a pool holds, and why a request failed.

use super::all_caches::AllCaches;
use super::page_store::Store;
use super::{Parts, reclaim};
use crate::error::Error;
use crate::heap::footprint;
use crate::order::Progress;
use crate::size::{Bytes, Layout};

/// A pool's byte counts. A block counts with its size rounded up to 256. While no call is in
/// progress, `held_bytes` is `live_bytes + cached_bytes + pending_bytes`.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, serde::Serialize)]
pub struct PoolStatistics {
    /// `sizeof(weir_pool_statistics)`.
    #[serde(skip)]
    pub struct_size: usize,
    /// Allocated and not freed.
    pub live_bytes: usize,
    pub peak_live_bytes: usize,
    /// Taken from the card or the upstream.
    pub held_bytes: usize,
    pub peak_held_bytes: usize,
    /// Freed, but waiting for a graph, or for a stream that does not have the block's page.
    pub pending_bytes: usize,
    /// With several streams it can be low by up to 1 MiB for each.
    pub peak_pending_bytes: usize,
    /// Free, for one stream at once and for the others in stream order.
    pub cached_bytes: usize,
    /// The part of `pending_bytes` that live graphs hold.
    pub graph_bytes: usize,
    /// The total of all pages that have been moved.
    pub remapped_bytes: usize,
    /// Addresses reserved for mapped pages; 0 on slabs.
    pub reserved_address_bytes: usize,
    /// `WEIR_UNLIMITED` if there is none.
    #[serde(serialize_with = "super::snapshot::null_if_unlimited")]
    pub max_size: usize,
    /// No page that the pool has made is larger.
    pub page_size: usize,
    /// The most that all streams together, living or dead, may leave freed with no event recorded.
    #[serde(skip)]
    pub unfenced_budget_bytes: usize,
    /// The part of that budget that streams have. A trim takes it back.
    #[serde(skip)]
    pub unfenced_claimed_bytes: usize,
    /// How often a stream has found none of that budget left, so that its next free costs an event.
    #[serde(skip)]
    pub forced_fences: usize,
}

pub(super) fn read(pool: &Parts, store: &Store<'_>, all: &mut AllCaches<'_>) -> PoolStatistics {
    let holdings = all.iter_mut().filter_map(|cache| cache.holdings_mut());
    let graph_bytes = holdings.map(|holdings| (holdings.publish(), holdings.graph_bytes()).1).sum();
    let (counters, budget, usage) = (pool.caches.counters(), pool.caches.budget(), store.usage());
    let (live, held, pending) = (pool.caches.live_bytes(), store.staying(), counters.pending.now());
    PoolStatistics {
        struct_size: size_of::<PoolStatistics>(),
        live_bytes: live,
        peak_live_bytes: counters.charged.peak().max(live),
        held_bytes: held,
        peak_held_bytes: usage.peak_held,
        pending_bytes: pending,
        peak_pending_bytes: counters.pending.peak(),
        cached_bytes: held.saturating_sub(live + pending),
        graph_bytes,
        remapped_bytes: usage.remapped,
        reserved_address_bytes: usage.reserved_addresses,
        max_size: usage.max_size,
        page_size: usage.widest_page,
        unfenced_budget_bytes: budget.total(counters.charged.now()).max(budget.claimed()),
        unfenced_claimed_bytes: budget.claimed(),
        forced_fences: budget.forced_fences(),
    }
}

/// `refusal` is what the card, the upstream or the address space said, if any was asked.
#[cold]
pub(super) fn explain(
    pool: &Parts,
    store: &Store<'_>,
    layout: Layout,
    refusal: Option<Error>,
) -> Error {
    let usage = read(pool, store, &mut AllCaches::lock(&pool.caches, store));
    let (size, limit) = (footprint(layout.bytes()), store.limit().min(pool.live_cap()));
    let (bound, needed) =
        (store.capacity().map_or(limit, |most| most.min(limit)), usage.live_bytes + size);
    let cause = match refusal {
        _ if size > limit => "the request is larger than the limit".into(),
        _ if needed > limit => "live blocks leave too little of the limit".into(),
        _ if needed > bound => "the card has too little free memory".into(),
        _ if needed + usage.graph_bytes > bound => {
            "graph-held memory stays until its graphs are destroyed".into()
        }
        Some(Error::OutOfMemory(cause) | Error::Callback { message: cause, .. }) => {
            format!("more memory was refused ({cause})")
        }
        _ if reclaim::outstanding(pool, store).progress() == Progress::Unfenced => {
            "pending frees on a silent stream cannot be fenced while a graph capture is open".into()
        }
        _ if !store.moves_pages() => {
            "the cached memory lies between live blocks, in slabs that cannot move".into()
        }
        _ => String::from("the cached memory lies in pages that live blocks also touch"),
    };
    let limit = if usage.max_size == usize::MAX {
        "none".into()
    } else {
        Bytes(usage.max_size).to_string()
    };
    let card = pool.home.and_then(|home| home.device.free_memory().ok());
    let card = card.map_or(String::new(), |free| format!(", free on the card {}", Bytes(free)));
    Error::OutOfMemory(format!(
        "requested {} ({} bytes); cause: {cause}; limit {limit}, live {}, cached {}, pending {}, graph-held {}{card}",
        Bytes(layout.bytes()),
        layout.bytes(),
        Bytes(usage.live_bytes),
        Bytes(usage.cached_bytes),
        Bytes(usage.pending_bytes.saturating_sub(usage.graph_bytes)),
        Bytes(usage.graph_bytes),
    ))
}
