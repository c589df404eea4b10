//! Remembers every outstanding block.

use super::forward::{Adaptor, Call};
use crate::driver::{Stream, life};
use crate::error::{Result, warn};
use crate::resource::blocks::Blocks;
use crate::resource::source::{not_live, wrong_size};
use crate::resource::{AnyResource, ResourceRef, label};
use crate::size::Layout;
use std::backtrace::Backtrace;
use std::collections::BTreeMap;
use std::ffi::CStr;
use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

/// A report at release stops after this many blocks.
const LEAKS_SHOWN: usize = 20;

#[derive(Clone)]
pub struct Outstanding {
    pub address: usize,
    pub layout: Layout,
    pub stream: Stream,
    pub label: Option<Arc<CStr>>,
    /// Its names are looked up only when it is printed.
    stack: Option<Arc<Backtrace>>,
    serial: u64,
}

impl Outstanding {
    /// From the exported function outwards: the frames within it are Weir's own.
    pub fn stack(&self) -> Option<String> {
        let text = self.stack.as_ref()?.to_string();
        let entry = text.find(": weir_").and_then(|name| text[..name].rfind('\n'));
        Some(text[entry.map_or(0, |newline| newline + 1)..].to_owned())
    }
}

impl fmt::Display for Outstanding {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(out, "{:#x}: {} B{}", self.address, self.layout.bytes(), quoted(&self.label))?;
        out.write_str(&self.stack().unwrap_or_default())
    }
}

/// Escaped, so that a label stays on its line.
fn quoted(label: &Option<Arc<CStr>>) -> String {
    label.iter().map(|label| format!(" {:?}", label.to_string_lossy())).collect()
}

pub struct Tracking {
    upstream: AnyResource,
    capture_stacks: bool,
    blocks: Blocks<Outstanding>,
    made: AtomicU64,
}

impl Tracking {
    pub fn new(upstream: AnyResource, capture_stacks: bool) -> Self {
        Self { upstream, capture_stacks, blocks: Blocks::new(), made: 0.into() }
    }

    /// The number of outstanding blocks, and their bytes.
    pub fn totals(&self) -> (usize, usize) {
        let (mut count, mut bytes) = (0, 0);
        self.blocks.for_each(|block| (count, bytes) = (count + 1, bytes + block.layout.bytes()));
        (count, bytes)
    }

    /// Oldest first.
    pub fn outstanding(&self) -> Vec<Outstanding> {
        let mut all = Vec::new();
        self.blocks.for_each(|block| all.push(block.clone()));
        all.sort_unstable_by_key(|block| block.serial);
        all
    }

    pub fn label_at(&self, address: usize) -> Option<String> {
        let label = self.blocks.with(address, |_, block| block.label.clone())??;
        Some(label.to_string_lossy().into())
    }

    pub fn report(&self) -> String {
        describe(&self.outstanding())
    }
}

fn describe(blocks: &[Outstanding]) -> String {
    blocks.iter().map(Outstanding::to_string).collect()
}

impl Adaptor for Tracking {
    fn inner(&self) -> ResourceRef<'_> {
        self.upstream.as_ref()
    }

    fn obtain(&self, call: Call, layout: Layout) -> Result<usize> {
        let address = call.allocate(self.inner(), layout)?;
        let block = Outstanding {
            address,
            layout,
            stream: call.stream(),
            label: label::current(),
            stack: self.capture_stacks.then(|| Arc::new(Backtrace::force_capture())),
            serial: self.made.fetch_add(1, Ordering::Relaxed),
        };
        if self.blocks.insert(address, layout, block).is_some() {
            warn(format_args!(
                "{address:#x} was allocated again, but its tracking adaptor saw no free"
            ));
        }
        Ok(address)
    }

    fn give_back(&self, call: Call, address: usize, layout: Layout) -> Result<()> {
        self.blocks.release(address, |block| match block.map(|(layout, _)| layout.bytes()) {
            None => Err(not_live(address)),
            Some(bytes) if bytes != layout.bytes() => {
                Err(wrong_size(address, bytes, layout.bytes()))
            }
            Some(_) => call.deallocate(self.inner(), address, layout),
        })
    }

    fn locate(&self, inside: usize) -> Result<(usize, Layout)> {
        self.blocks.containing(inside, |_| true)
    }
}

/// A line for each label, the most bytes first. Nothing if no block has a label.
fn totals_by_label(blocks: &[Outstanding]) -> String {
    let mut totals = BTreeMap::<_, (usize, usize)>::new();
    for block in blocks {
        let (bytes, count) = totals.entry(&block.label).or_default();
        (*bytes, *count) = (*bytes + block.layout.bytes(), *count + 1);
    }
    if totals.keys().all(|label| label.is_none()) {
        return String::new();
    }
    let mut totals = Vec::from_iter(totals);
    totals.sort_by_key(|&(_, total)| std::cmp::Reverse(total));
    let line =
        |(label, (bytes, count))| format!("  {bytes} B in {count} block(s){}\n", quoted(label));
    totals.into_iter().take(LEAKS_SHOWN).map(line).collect()
}

impl Drop for Tracking {
    fn drop(&mut self) {
        let (count, bytes) = self.totals();
        if count > 0 && !life::is_forked() {
            let (leaks, shown) = (self.outstanding(), count.min(LEAKS_SHOWN));
            warn(format_args!(
                "a resource was released with {bytes} bytes leaked in {count} block(s)\n{}\
                 The oldest {shown}:\n{}",
                totals_by_label(&leaks),
                describe(&leaks[..shown]).trim_end()
            ));
        }
    }
}
