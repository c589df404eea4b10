//! A pool's pages and blocks at one moment, as JSON. `docs/debugging.md` gives the format.

use super::{Pool, PoolStatistics};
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
    statistics: PoolStatistics,
    failure: Option<Failure>,
    pages: Vec<Page>,
    blocks: Vec<Block>,
}

impl Pool {
    /// Stops every stream's use of the pool while it copies. It makes no driver call.
    pub fn snapshot(&self) -> Snapshot {
        let core = &self.0;
        let supply = core.supply.lock();
        let survey = core.survey();
        let statistics = core.usage_in(&supply, &survey);
        let pages = supply.backing.pieces();
        let mut blocks = Vec::new();
        for arena in survey.entries.iter().map(|entry| &*entry.arena) {
            let (heap, stream) = (&arena.heap, arena.tenant.map(|_| Hex(arena.handle.0)));
            let block = |address, bytes, state| Block {
                address: Hex(address),
                bytes,
                state,
                stream,
                label: None,
            };
            let starts = heap.live_blocks().map(|node| heap.range(node).start);
            blocks.extend(starts.filter_map(|at| Some(block(at, heap.live(at)?.bytes, "live"))));
            blocks.extend(arena.parking.blocks().map(|(node, in_a_graph)| {
                let range = heap.range(node);
                block(range.start, range.len(), if in_a_graph { "graph" } else { "pending" })
            }));
        }
        drop((survey, supply));
        blocks.sort_unstable_by_key(|block| block.address.0);
        let page =
            |page: std::ops::Range<usize>| Page { address: Hex(page.start), bytes: page.len() };
        Snapshot {
            format: "weir.snapshot",
            version: VERSION,
            device: core.home.map(|home| home.device.ordinal()),
            backing: if self.backing() == BackingKind::Mapped { "mapped" } else { "slabs" },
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
