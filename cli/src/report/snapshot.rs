//! Reads the JSON that `weir_pool_snapshot` writes.

use std::ops::Range;

use anyhow::{Result, bail, ensure};
use serde::{Deserialize, Deserializer, de::Error};

use crate::log::ALIGNMENT;

const FORMAT: &str = "weir.snapshot";
const VERSION: u64 = 1;

#[derive(Deserialize)]
pub struct Snapshot {
    pub device: Option<i32>,
    pub backing: Backing,
    #[serde(default)]
    pub paused: bool,
    pub statistics: Statistics,
    pub failure: Option<Failure>,
    pub pages: Vec<Page>,
    pub blocks: Vec<Block>,
}

#[derive(PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Backing {
    Mapped,
    Slabs,
}

#[derive(Deserialize)]
pub struct Statistics {
    pub live_bytes: u64,
    pub peak_live_bytes: u64,
    pub held_bytes: u64,
    pub peak_held_bytes: u64,
    pub page_size: u64,
    pub max_size: Option<u64>,
}

#[derive(Deserialize)]
pub struct Failure {
    pub bytes: u64,
    pub message: String,
}

#[derive(Deserialize)]
pub struct Page {
    #[serde(deserialize_with = "hexadecimal")]
    pub address: u64,
    pub bytes: u64,
}

#[derive(Deserialize)]
pub struct Block {
    #[serde(deserialize_with = "hexadecimal")]
    pub address: u64,
    pub bytes: u64,
    pub state: State,
    pub stream: Option<String>,
    pub label: Option<String>,
}

#[derive(Clone, Copy, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum State {
    Live,
    Graph,
    Pending,
}

fn hexadecimal<'de, D: Deserializer<'de>>(deserializer: D) -> Result<u64, D::Error> {
    let text = String::deserialize(deserializer)?;
    u64::from_str_radix(text.trim_start_matches("0x"), 16)
        .map_err(|_| D::Error::custom("an address is not hexadecimal"))
}

impl Page {
    pub fn range(&self) -> Range<u64> {
        self.address..self.address.saturating_add(self.bytes)
    }
}

impl Block {
    pub fn range(&self) -> Range<u64> {
        let bytes = self.bytes.div_ceil(ALIGNMENT).saturating_mul(ALIGNMENT);
        self.address..self.address.saturating_add(bytes)
    }
}

impl Snapshot {
    pub fn parse(json: &str) -> Result<Self> {
        // The version is read alone first, because a later one may have any shape.
        #[derive(Deserialize)]
        struct Heading {
            format: Option<String>,
            version: Option<serde_json::Value>,
        }
        let heading: Heading = serde_json::from_str(json)?;
        ensure!(heading.format.as_deref() == Some(FORMAT), "this JSON is not a {FORMAT}");
        match heading.version {
            Some(version) if version == VERSION => {}
            Some(other) => bail!("the snapshot is of version {other}; this weir reads {VERSION}"),
            None => bail!("the snapshot has no version"),
        }

        let mut snapshot: Self = serde_json::from_str(json)?;
        snapshot.pages.sort_by_key(|page| page.address);
        snapshot.blocks.sort_by_key(|block| block.address);
        check_apart("page", snapshot.pages.iter().map(Page::range))?;
        check_apart("block", snapshot.blocks.iter().map(Block::range))?;
        Ok(snapshot)
    }

    pub fn is_mapped(&self) -> bool {
        self.backing == Backing::Mapped
    }
}

fn check_apart(what: &str, sorted: impl Iterator<Item = Range<u64>>) -> Result<()> {
    let mut end = 0;
    for range in sorted {
        let start = range.start;
        ensure!(start >= end, "the {what} at {start:#x} overlaps the one before it");
        ensure!(range.end < u64::MAX, "the {what} at {start:#x} runs past the last address");
        end = range.end;
    }
    Ok(())
}
