//! Reads the JSON that `weir_pool_snapshot` writes.

use std::collections::HashSet;
use std::fmt;
use std::io::{BufReader, Read, Seek};
use std::ops::Range;
use std::rc::Rc;

use anyhow::{Result, bail, ensure};
use serde::de::{Error, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer};
use tempfile::SpooledTempFile;

use super::bounds::Bounded;
use crate::log::ALIGNMENT;

const FORMAT: &str = "weir.snapshot";
const VERSION: u64 = 1;
const MOST_BYTES_IN_MEMORY: usize = 32 << 20;
/// For the distinct labels and streams together. Each counts with what keeping it costs.
const MOST_NAME_BYTES: usize = 128 << 20;
const NAME_OVERHEAD: usize = 64;

#[derive(Deserialize)]
pub struct Snapshot {
    pub device: Option<i32>,
    pub backing: Backing,
    pub statistics: Statistics,
    pub failure: Option<Failure>,
    pub pages: Vec<Page>,
    #[serde(deserialize_with = "blocks_sharing_names")]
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
    pub stream: Option<Rc<str>>,
    pub label: Option<Rc<str>>,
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

fn blocks_sharing_names<'de, D: Deserializer<'de>>(input: D) -> Result<Vec<Block>, D::Error> {
    struct Blocks;
    impl<'de> Visitor<'de> for Blocks {
        type Value = Vec<Block>;

        fn expecting(&self, out: &mut fmt::Formatter) -> fmt::Result {
            out.write_str("a list of blocks")
        }

        fn visit_seq<List: SeqAccess<'de>>(
            self,
            mut list: List,
        ) -> Result<Vec<Block>, List::Error> {
            let (mut blocks, mut names, mut bytes) = (Vec::new(), HashSet::<Rc<str>>::new(), 0);
            while let Some(mut block) = list.next_element::<Block>()? {
                for name in block.stream.iter_mut().chain(&mut block.label) {
                    if let Some(known) = names.get(name) {
                        *name = known.clone();
                    } else {
                        bytes += name.len() + NAME_OVERHEAD;
                        names.insert(name.clone());
                    }
                }
                if bytes > MOST_NAME_BYTES {
                    let most = MOST_NAME_BYTES >> 20;
                    let cause = format!("the distinct labels and streams take over {most} MiB");
                    return Err(List::Error::custom(cause));
                }
                blocks.push(block);
            }
            Ok(blocks)
        }
    }
    input.deserialize_seq(Blocks)
}

/// A version as it is written. A list is refused at its first byte, so that none is ever held.
fn version<'de, D: Deserializer<'de>>(input: D) -> Result<Option<String>, D::Error> {
    struct Version;
    impl Visitor<'_> for Version {
        type Value = Option<String>;

        fn expecting(&self, out: &mut fmt::Formatter) -> fmt::Result {
            write!(out, "version {VERSION}")
        }

        fn visit_u64<E>(self, number: u64) -> Result<Self::Value, E> {
            Ok(Some(number.to_string()))
        }

        fn visit_str<E>(self, text: &str) -> Result<Self::Value, E> {
            Ok(Some(format!("{:?}", String::from_iter(text.chars().take(40)))))
        }

        fn visit_unit<E>(self) -> Result<Self::Value, E> {
            Ok(None)
        }
    }
    input.deserialize_any(Version)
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
    /// Reads a snapshot from outside, within the limits.
    pub fn read(json: impl Read) -> Result<Self> {
        // The version is read alone first, because a later one may have any shape.
        #[derive(Deserialize)]
        struct Heading {
            format: Option<String>,
            #[serde(default, deserialize_with = "version")]
            version: Option<String>,
        }
        let mut copy = SpooledTempFile::new(MOST_BYTES_IN_MEMORY);
        let heading: Heading =
            serde_json::from_reader(BufReader::new(Bounded::new(json, &mut copy)))?;
        ensure!(heading.format.as_deref() == Some(FORMAT), "this JSON is not a {FORMAT}");
        match heading.version {
            Some(version) if version == VERSION.to_string() => {}
            Some(other) => bail!("the snapshot is of version {other}; this weir reads {VERSION}"),
            None => bail!("the snapshot has no version"),
        }
        copy.rewind()?;
        serde_json::from_reader::<_, Self>(BufReader::new(copy))?.in_order()
    }

    /// Reads the snapshot of one of this process's pools.
    pub fn parse(json: &str) -> Result<Self> {
        serde_json::from_str::<Self>(json)?.in_order()
    }

    fn in_order(mut self) -> Result<Self> {
        self.pages.sort_unstable_by_key(|page| (page.address, page.bytes));
        self.blocks.sort_unstable_by_key(|block| (block.address, block.bytes));
        check_apart("page", self.pages.iter().map(Page::range))?;
        check_apart("block", self.blocks.iter().map(Block::range))?;
        Ok(self)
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
