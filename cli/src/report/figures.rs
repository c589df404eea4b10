//! The smaller pictures and tables of a report. `html!` escapes every value that is put into them.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use bytesize::ByteSize;
use maud::{Markup, html};

use super::occupancy;
use super::snapshot::Snapshot;
use crate::profile::Tally;
use crate::units::{count, size};

const MOST_ROWS: usize = 100;
const MOST_GROUPS: usize = 12;
/// The HTML of one square of the map.
const CELL_BYTES: usize = 130;

pub fn percent(part: u64, whole: u64) -> f64 {
    100.0 * part as f64 / whole.max(1) as f64
}

pub fn tile(label: &str, value: &str, remark: &str) -> Markup {
    html! { div.tile { span { (label) } b { (value) } span { (remark) } } }
}

/// The first of `items` that fit in `room` bytes, and always one.
pub fn within(room: usize, items: impl Iterator<Item = Markup>) -> Vec<Markup> {
    let mut used = 0;
    let fits = |item: &Markup| {
        let is_first = used == 0;
        used += item.0.len();
        is_first || used <= room
    };
    items.take_while(fits).collect()
}

pub fn bar(part: u64, whole: u64) -> Markup {
    html! { td.bar { i style=(format!("width:{:.1}%", percent(part, whole))) {} } }
}

pub fn page_map(snapshot: &Snapshot, room: usize) -> Markup {
    let (cells, unit) = occupancy::cells(snapshot, (room / CELL_BYTES) as u64);
    let side = (500 / cells.len().max(1).isqrt()).clamp(11, 40);
    html! {
        p {
            "In address order. A square is at most " (ByteSize(unit)) " of the pool's "
            (snapshot.pages.len()) @if snapshot.is_mapped() { " pages" } @else { " slabs" }
            ", filled by what lies in it. Point at one for its figures."
        }
        p.legend {
            span { i.key.live {} "Live" } span { i.key.graph {} "Held by a graph" }
            span { i.key.pending {} "Waiting for a stream" } span { i.key.cached {} "Free" }
        }
        div.map style={"--side:" (side) "px"} {
            @for cell in &cells {
                // One small block pins a page, so the least amount still shows.
                @let height = |bytes| if bytes == 0 { 0.0 } else { percent(bytes, cell.bytes).max(12.0) };
                @let live = height(cell.live);
                @let graph = live + height(cell.graph);
                @let pending = graph + height(cell.pending);
                i style=(format!("--l:{live:.0}%;--g:{graph:.0}%;--p:{pending:.0}%")) title={
                    (format!("{:#x}", cell.address)) ": " (size(cell.live)) " live of " (size(cell.bytes))
                    @if cell.graph > 0 { ", " (size(cell.graph)) " graph" }
                    @if cell.pending > 0 { ", " (size(cell.pending)) " waiting" }
                } {}
            }
        }
    }
}

/// The groups of blocks that hold the most, from each block's group and size. The group of blocks
/// that are in none has an empty name.
pub fn breakdown<Group: Ord>(
    heading: &str,
    blocks: impl Iterator<Item = (Group, u64)>,
    name: impl Fn(Group) -> String,
) -> Markup {
    let mut groups = BTreeMap::<Group, Tally>::new();
    let mut total = Tally::default();
    for (group, bytes) in blocks {
        *groups.entry(group).or_default() += Tally { blocks: 1, bytes };
        total += Tally { blocks: 1, bytes };
    }
    let mut groups = Vec::from_iter(groups);
    groups.sort_by_key(|(_, tally)| Reverse((tally.bytes, tally.blocks)));
    let others =
        groups.split_off(if groups.len() > MOST_GROUPS { MOST_GROUPS - 1 } else { groups.len() });
    let mut groups = Vec::from_iter(groups.into_iter().map(|(group, tally)| (name(group), tally)));
    if !others.is_empty() {
        let mut rest = Tally::default();
        others.iter().for_each(|&(_, tally)| rest += tally);
        groups.push((format!("{} others", others.len()), rest));
    }
    html! {
        table {
            tr { th { (heading) } th.number { "Blocks" } th.number { "Total" } th {} }
            @for (name, Tally { bytes, blocks }) in groups {
                tr {
                    td { @if name.is_empty() { i.faint { "none" } } @else { (name) } }
                    td.number { (count(blocks)) } td.number { (size(bytes)) }
                    (bar(bytes, total.bytes))
                }
            }
        }
    }
}

/// Groups sizes between powers of four.
pub fn by_size(sizes: impl Iterator<Item = u64>) -> Markup {
    let class = |bytes: u64| ((bytes.max(1024) - 1).ilog2() / 2 * 2, bytes);
    let bound = |shift: u32| format!("{:.0}", ByteSize(1 << shift.min(63)));
    breakdown("Size", sizes.map(class), |shift| match shift {
        ..10 => format!("up to {}", bound(10)),
        _ => format!("{} to {}", bound(shift), bound(shift + 2)),
    })
}

/// The largest blocks, each with its size and the cells that `describe` gives.
pub fn largest<T>(
    blocks: &[T],
    bytes: impl Fn(&T) -> u64,
    headings: &[String],
    describe: impl Fn(&T) -> Vec<String>,
    room: usize,
) -> Markup {
    let mut ranks = Vec::from_iter(blocks.iter().map(|block| Reverse(bytes(block))).zip(0_usize..));
    if ranks.len() > MOST_ROWS {
        ranks.select_nth_unstable(MOST_ROWS);
        ranks.truncate(MOST_ROWS);
    }
    ranks.sort_unstable();
    let row = |block| {
        html! {
            tr {
                td.number { (size(bytes(block))) } td.number { (count(bytes(block))) }
                @for cell in describe(block) { td { (cell) } }
            }
        }
    };
    let rows = within(room, ranks.into_iter().map(|(_, index)| row(&blocks[index])));
    html! {
        h3 {
            @if blocks.len() > rows.len() { "The " (rows.len()) " largest of " (count(blocks.len() as u64)) " blocks" }
            @else { "Each block" }
        }
        div.scroll { table {
            tr { th.number { "Size" } th.number { "Bytes" } @for heading in headings { th { (heading) } } }
            @for row in rows { (row) }
        } }
    }
}
