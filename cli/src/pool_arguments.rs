//! The options that set a pool's properties.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use weir::value::{self, Refusal, Size};

use crate::gpu::{Gpu, PoolOptions};

/// Under another name, since clap would take an `Option` for one that may be left out.
type Timeout = Option<Duration>;

#[derive(clap::Args)]
pub struct PoolArguments {
    /// The most the pool may hold: 512MiB, 2GB, 2e9, a share of the card such as 80% or 0.8, or none
    #[arg(long, value_name = "SIZE", value_parser = limit, default_value = "none")]
    max_size: Size,
    /// Move idle pages before growing the pool
    #[arg(long)]
    compact: bool,
    /// How much of the card the pool tries to leave free [default: 512MiB]
    #[arg(long, value_name = "SIZE", value_parser = headroom)]
    headroom: Option<Size>,
    /// Give a page back once it has been idle this long: 250ms, 30s, or none
    #[arg(long, value_name = "DURATION", value_parser = value::duration, default_value = "none")]
    idle_timeout: Timeout,
}

pub fn limit(text: &str) -> Result<Size> {
    let size = Size::parse(text)?;
    ensure!(size.of(1)? != Some(0), "a limit of 0 is ambiguous; write none for no limit");
    Ok(size)
}

fn headroom(text: &str) -> Result<Size, Refusal> {
    let size = Size::parse(text)?;
    size.of(1)?.and(Some(size)).ok_or(Refusal::NoNone)
}

impl PoolArguments {
    pub fn on(&self, gpu: &Gpu) -> Result<PoolOptions> {
        let card = gpu.total_memory()?;
        let headroom = self.headroom.map_or(Ok(None), |size| size.of(card));
        Ok(PoolOptions {
            max_size: self.max_size.of(card).context("--max-size")?.map(|bytes| bytes as u64),
            compact: self.compact,
            headroom: headroom.context("--headroom")?,
            idle_timeout: self.idle_timeout,
        })
    }
}
