//! What a pool holds, and why a request failed.

use super::backing::{Backing, Supply};
use super::survey::Survey;
use super::{Core, Pool, slabs};
use crate::driver::life;
use crate::error::{Error, Result};
use crate::heap::footprint;
use crate::order::Progress;
use crate::size::{Bytes, Layout};
use std::sync::atomic::Ordering::Relaxed;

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
    /// Freed, but waiting for a graph or for another stream than the one that allocated it.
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
}

impl Pool {
    /// Also collects what has completed and applies the release threshold, so the counts are current.
    pub fn usage(&self) -> Result<PoolStatistics> {
        let core = &self.0;
        let mut supply = core.supply.lock();
        if life::is_running() {
            core.lanes.iter().for_each(|lane| lane.arena.lock().collect(&core.counters.pending));
            core.apply_threshold(&mut supply);
        }
        Ok(core.usage(&supply))
    }
}

impl Core {
    fn usage(&self, supply: &Supply) -> PoolStatistics {
        self.usage_in(supply, &self.survey())
    }

    pub(super) fn usage_in(&self, supply: &Supply, survey: &Survey<'_>) -> PoolStatistics {
        let counters = &self.counters;
        let (live, held, pending) =
            (self.live_bytes(), counters.held.now(), counters.pending.now());
        let (reserved_address_bytes, page_size) = match &supply.backing {
            Backing::Mapped(mapped) => (mapped.reserved_bytes(), mapped.widest_page),
            Backing::Slabs(_) => (0, slabs::PAGE),
        };
        PoolStatistics {
            struct_size: size_of::<PoolStatistics>(),
            live_bytes: live,
            peak_live_bytes: counters.charged.peak().max(live),
            held_bytes: held,
            peak_held_bytes: counters.held.peak(),
            pending_bytes: pending,
            peak_pending_bytes: counters.pending.peak(),
            cached_bytes: held.saturating_sub(live + pending),
            graph_bytes: survey
                .entries
                .iter()
                .map(|entry| entry.arena.parking.graph_bytes(&entry.arena.heap))
                .sum(),
            remapped_bytes: counters.remapped.load(Relaxed),
            reserved_address_bytes,
            max_size: supply.max_size,
            page_size,
        }
    }

    /// `refusal` is what the card, the upstream or the address space said, if any was asked.
    #[cold]
    pub(super) fn explain(&self, supply: &Supply, layout: Layout, refusal: Option<Error>) -> Error {
        let (usage, size) = (self.usage(supply), footprint(layout.bytes()));
        let card = self.home.and_then(|home| home.device.free_memory().ok());
        let limit = supply.limit.min(self.live_cap.load(Relaxed));
        let on_card = card
            .filter(|_| self.upstream.is_none())
            .map_or(usize::MAX, |free| usage.held_bytes + free);
        let (bound, needed) = (limit.min(on_card), usage.live_bytes + size);
        let unfenced = self.outstanding(&supply.backing).progress() == Progress::Unfenced;
        let cause = match refusal {
            _ if size > limit => "the request is larger than the limit".into(),
            _ if needed > limit => "live blocks leave too little of the limit".into(),
            _ if needed > on_card => "the card has too little free memory".into(),
            _ if needed + usage.graph_bytes > bound => {
                "graph-held memory stays until its graphs are destroyed".into()
            }
            Some(Error::OutOfMemory(cause) | Error::Callback { message: cause, .. }) => {
                format!("more memory was refused ({cause})")
            }
            _ if unfenced => {
                "pending frees on a silent stream cannot be fenced while a graph capture is open"
                    .into()
            }
            _ if self.upstream.is_some() => {
                "the cached memory lies between live blocks, in slabs that cannot move".into()
            }
            _ => String::from("the cached memory lies in pages that live blocks also touch"),
        };
        let limit = if usage.max_size == usize::MAX {
            "none".into()
        } else {
            Bytes(usage.max_size).to_string()
        };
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
}
