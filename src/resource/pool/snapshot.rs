//! A pool's pages and blocks at one moment, as JSON. `docs/debugging.md` gives the format.

use super::all_caches::AllCaches;
use super::{Pool, PoolStatistics, statistics};
use crate::error::{Error, Result};
use crate::resource::pool_properties::BackingKind;
use crate::size::Layout;
use serde::{Serialize, Serializer};

const VERSION: u32 = 1;

/// JSON's numbers cannot be trusted with 64 bits.
#[derive(Clone, Copy)]
struct Hex(usize);

impl Serialize for Hex {
    fn serialize<S: Serializer>(&self, out: S) -> std::result::Result<S::Ok, S::Error> {
        out.collect_str(&format_args!("{:#x}", self.0))
    }
}

#[derive(Serialize)]
struct Page {
    address: Hex,
    bytes: usize,
}

#[derive(Serialize)]
struct Block {
    address: Hex,
    bytes: usize,
    state: &'static str,
    stream: Option<Hex>,
    #[serde(skip_serializing_if = "Option::is_none")]
    label: Option<String>,
}

#[derive(Serialize)]
struct Failure {
    bytes: usize,
    alignment: usize,
    message: String,
}

#[derive(Serialize)]
pub struct Snapshot {
    format: &'static str,
    version: u32,
    device: Option<i32>,
    backing: &'static str,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    paused: bool,
    statistics: PoolStatistics,
    failure: Option<Failure>,
    pages: Vec<Page>,
    blocks: Vec<Block>,
}

impl Pool {
    /// Stops every stream's use of the pool while it copies. It makes no driver call.
    pub fn snapshot(&self) -> Snapshot {
        let pool = &self.0;
        let store = pool.store.lock();
        let mut all = AllCaches::lock(&pool.caches, &store);
        let (statistics, pages) = (statistics::read(pool, &store, &mut all), store.pieces());
        let (mut blocks, paused) = (Vec::new(), store.is_closed() && pages.is_empty());
        for (cache, holdings) in all.iter().filter_map(|cache| Some((cache, cache.holdings()?))) {
            let block = |address, bytes, state, name| {
                let stream = cache.stream_of(name).map(|stream| Hex(stream.0));
                Block { address: Hex(address), bytes, state, stream, label: None }
            };
            let live = holdings.heap().live_blocks();
            blocks.extend(live.map(|live| block(live.address, live.bytes, "live", live.name)));
            blocks.extend(holdings.waiting_blocks().map(|(address, bytes, in_a_graph)| {
                block(address, bytes, if in_a_graph { "graph" } else { "pending" }, None)
            }));
        }
        drop((all, store));
        blocks.sort_unstable_by_key(|block| block.address.0);
        let page =
            |page: std::ops::Range<usize>| Page { address: Hex(page.start), bytes: page.len() };
        Snapshot {
            format: "weir.snapshot",
            version: VERSION,
            device: pool.home.map(|home| home.device.ordinal()),
            backing: if self.backing() == BackingKind::Mapped { "mapped" } else { "slabs" },
            paused,
            statistics,
            failure: None,
            pages: pages.into_iter().map(page).collect(),
            blocks,
        }
    }
}

impl Snapshot {
    pub fn after_failure(self, layout: Layout, error: &Error) -> Self {
        let (bytes, alignment, message) = (layout.bytes(), layout.alignment(), error.to_string());
        Self { failure: Some(Failure { bytes, alignment, message }), ..self }
    }

    pub fn label(&mut self, label_at: impl Fn(usize) -> Option<String>) {
        for block in self.blocks.iter_mut().filter(|block| block.state == "live") {
            block.label = label_at(block.address.0);
        }
    }

    pub fn to_json(&self) -> Result<String> {
        serde_json::to_string(self).map_err(|error| Error::Internal(error.to_string()))
    }
}

pub(super) fn null_if_unlimited<S: Serializer>(
    size: &usize,
    out: S,
) -> std::result::Result<S::Ok, S::Error> {
    Some(size).filter(|&&size| size != usize::MAX).serialize(out)
}
