//! What the page says about one process and device.

use maud::{Markup, html};
use rustc_hash::FxHashMap;

use super::axis::Axis;
use super::figures::{breakdown, by_size, largest, page_map, tile, within};
use super::flame::flame;
use super::history::Replayed;
use super::names::{Names, clip};
use super::sites::{Order, call, name_of, sites, stack};
use super::timeline::timeline;
use crate::profile::{Block, Failure, Moment, Origin, Part, StackId, Tally, When};
use crate::units::{count, counted, size};

/// The figures' shares of the page's bytes.
const TIMELINE: usize = 3;
const MAP: usize = 6;
const FLAME: usize = 6;
const SITES: usize = 2;
const BLOCKS: usize = 1;
const TEXT: usize = 1;

pub struct Section<'a> {
    pub part: &'a Part,
    pub replayed: Option<&'a Replayed>,
    pub names: &'a Names<'a>,
    pub axis: Axis,
    /// The bytes of one share.
    pub share: usize,
}

pub fn shares(part: &Part, replayed: Option<&Replayed>) -> usize {
    let failures = part.failures().0.len();
    let moments = 1 + failures + usize::from(part.live().latest() > 0);
    TIMELINE
        + replayed.map_or(0, |_| MAP)
        + moments * (FLAME + SITES + BLOCKS)
        + SITES
        + (1 + failures) * TEXT
}

pub fn notices(notes: &[String], room: usize) -> Markup {
    let shown = within(room, notes.iter().map(|note| html! { p.notice { (clip(note, 1000)) } }));
    html! {
        @for note in &shown { (note) }
        @if shown.len() < notes.len() { p.notice { "Notes left out: " (notes.len() - shown.len()) } }
    }
}

fn has_stacks(stacks: &[(StackId, Tally)]) -> bool {
    stacks.iter().any(|&(stack, _)| stack != StackId::default())
}

impl Section<'_> {
    pub fn draw(&self) -> Markup {
        let part = self.part;
        let traffic = Vec::from_iter(part.traffic());
        let (failures, failure_count) = part.failures();
        // With nothing after it, the peak is also the end.
        let has_history = !traffic.is_empty() || part.frees() > 0 || !failures.is_empty();
        html! {
            p {
                (counted(part.allocations(), "allocation")) " and " (counted(part.frees(), "free"))
                " on " (counted(part.streams() as u64, "stream")) "."
                @if let Some(replayed) = self.replayed { " Weir's figures are from a replay on " (replayed.device) "." }
                @if let Origin::Log { .. } = part.origin {
                    " A log has no call stacks; " code { "weir run --report" } " records them."
                }
            }
            (notices(&part.notes, TEXT * self.share))
            @if part.live().peak == 0 && part.held().is_none_or(|held| held.peak == 0) && failures.is_empty() {
                p { @if let Origin::Log { .. } = part.origin { "The log allocates nothing." } @else { "Nothing was allocated." } }
            } @else {
                (self.tiles())
                @if has_history {
                    h2 { "Over time" }
                    (timeline(part, self.replayed, &self.axis, TIMELINE * self.share))
                }
                @for (index, (failure, moment)) in failures.iter().enumerate().rev() {
                    h2 {
                        "Out of memory"
                        @if failure_count > 1 { ": the " (["first", "last"][index]) " of " (count(failure_count)) " times" }
                    }
                    (self.failure(failure, moment))
                }
                @if has_history && part.live().peak > 0 {
                    h2 { "At the peak" }
                    (self.holders(part.peak(), &self.axis.at(part.peak().when)))
                }
                @if has_stacks(&traffic) {
                    h2 { "Call sites that allocate most often" }
                    (sites(self.names, &traffic, Order::Blocks, SITES * self.share))
                }
                h2 { @if part.origin == Origin::PyTorch { "Live when the snapshot was taken" } @else { "Never freed" } }
                (self.holders(&part.moment(), "at the end"))
                @if let Some(replayed) = self.replayed.filter(|replayed| !replayed.at_peak.pages.is_empty()) {
                    h2 { "Weir's pages at the peak" }
                    (page_map(&replayed.at_peak, MAP * self.share))
                }
            }
        }
    }

    fn tiles(&self) -> Markup {
        let (part, peak) = (self.part, self.part.live().peak);
        let beside_peak = |bytes: u64| match peak {
            0 => String::new(),
            _ => format!("{:.3} × peak live", bytes as f64 / peak as f64),
        };
        let held =
            if part.origin == Origin::PyTorch { "Most that PyTorch reserved" } else { "Peak held" };
        html! { div.tiles {
            (tile("Peak live", &size(peak), &self.axis.at(part.peak().when)))
            @if let Some(series) = part.held() { (tile(held, &size(series.peak), &beside_peak(series.peak))) }
            @if let Some(&Replayed { ref held, least, .. }) = self.replayed {
                (tile("Weir holds, with no limit", &size(held.peak), &beside_peak(held.peak)))
                (tile("Smallest limit for Weir", &size(least), &format!("{}; {least} bytes", beside_peak(least))))
            }
            (tile("Live at the end", &size(part.live().latest()), &counted(part.live_blocks() as u64, "block")))
        } }
    }

    fn failure(&self, failure: &Failure, moment: &Moment) -> Markup {
        let at = self.axis.at(moment.when);
        let held = if self.part.origin == Origin::PyTorch { " reserved" } else { " held" };
        html! {
            p.notice.refused {
                "A request " @if failure.bytes > 0 { "for " b { (size(failure.bytes)) } " " }
                "was refused " (at) ", with " (size(moment.live_bytes)) " live"
                @if let Some(bytes) = moment.held_bytes { " and " (size(bytes)) (held) }
                "." @if self.replayed.is_some() { " The replay on Weir skips it." }
                @if !failure.message.is_empty() { br; (clip(&failure.message, 600)) }
            }
            @if let Some(call) = call(self.names, failure.stack) {
                details {
                    summary { "It came from " (name_of(self.names, call)) }
                    (stack(self.names, failure.stack, TEXT * self.share))
                }
            }
            (self.holders(moment, "then"))
        }
    }

    /// Who held the memory at a moment.
    fn holders(&self, moment: &Moment, at: &str) -> Markup {
        let blocks = self.part.blocks_at(moment);
        if blocks.is_empty() {
            return html! { p { "No block was live " (at) "." } };
        }
        let mut stacks = FxHashMap::<StackId, Tally>::default();
        for (block, _) in &blocks {
            *stacks.entry(block.stack).or_default() += Tally { blocks: 1, bytes: block.rounded() };
        }
        let mut stacks = Vec::from_iter(stacks);
        stacks.sort_unstable_by_key(|&(stack, _)| stack);
        let tables = self.tables(&blocks, has_stacks(&stacks));
        html! {
            p {
                (size(moment.live_bytes)) " was live " (at) ", in " (counted(blocks.len() as u64, "block")) "."
            }
            @if has_stacks(&stacks) {
                (flame(self.names, &stacks, FLAME * self.share))
                (sites(self.names, &stacks, Order::Bytes, SITES * self.share))
                details.more { summary { "The blocks by size and by stream, and the largest" } (tables) }
            } @else {
                (tables)
            }
        }
    }

    fn tables(&self, blocks: &[(Block, Option<When>)], with_sites: bool) -> Markup {
        let stream = |stream| self.part.stream_name(stream).to_owned();
        let unfreed = if self.part.origin == Origin::PyTorch { "not yet" } else { "never" };
        let headings = ["Allocated", "Freed", "Stream", "Call site"].map(String::from);
        let describe = |(block, freed): &(Block, Option<When>)| {
            let locate = |when: Option<When>, or: &str| {
                when.map_or(or.into(), |when| self.axis.locate(when))
            };
            let mut cells = vec![
                locate(block.allocated, "before the recording"),
                locate(*freed, unfreed),
                stream(block.stream),
            ];
            if with_sites {
                let site = self.names.site(block.stack);
                cells
                    .push(site.map(|site| self.names.function_and_place(site)).unwrap_or_default());
            }
            cells
        };
        let each = || blocks.iter().map(|(block, _)| block);
        html! {
            div.columns {
                (by_size(each().map(|block| block.bytes)))
                (breakdown("Stream", each().map(|block| (block.stream, block.bytes)), stream))
            }
            (largest(blocks, |(block, _)| block.bytes, &headings[..3 + usize::from(with_sites)], describe, BLOCKS * self.share))
        }
    }
}
