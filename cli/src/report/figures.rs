//! The smaller pictures and tables of a report. `html!` escapes every value that is put into them.

use std::collections::BTreeMap;

use bytesize::ByteSize;
use maud::{Markup, html};

use super::occupancy;
use super::snapshot::Snapshot;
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

/// The groups of blocks that hold the most, from each block's group and size. A block in no group
/// has an empty name.
pub fn breakdown(heading: &str, blocks: impl Iterator<Item = (String, u64)>) -> Markup {
    let mut groups = BTreeMap::<String, (u64, u64)>::new();
    for (name, bytes) in blocks {
        let group = groups.entry(name).or_default();
        *group = (group.0 + bytes, group.1 + 1);
    }
    let mut groups: Vec<_> = groups.into_iter().collect();
    groups.sort_by_key(|&(_, totals)| std::cmp::Reverse(totals));
    let total = groups.iter().map(|(_, (bytes, _))| bytes).sum();
    if groups.len() > MOST_GROUPS {
        let rest = groups.split_off(MOST_GROUPS - 1);
        let sum = rest.iter().fold((0, 0), |sum, (_, group)| (sum.0 + group.0, sum.1 + group.1));
        groups.push((format!("{} others", rest.len()), sum));
    }
    html! {
        table {
            tr { th { (heading) } th.number { "Blocks" } th.number { "Total" } th {} }
            @for (name, (bytes, blocks)) in groups {
                tr {
                    td { @if name.is_empty() { i.faint { "none" } } @else { (name) } }
                    td.number { (count(blocks)) } td.number { (size(bytes)) }
                    (bar(bytes, total))
                }
            }
        }
    }
}

/// The power of four that bounds a block's size.
pub fn size_class(bytes: u64) -> String {
    let shift = (bytes.max(1024) - 1).ilog2() / 2 * 2;
    let bound = |shift: u32| format!("{:.0}", ByteSize(1 << shift.min(63)));
    match shift {
        ..10 => format!("up to {}", bound(10)),
        _ => format!("{} to {}", bound(shift), bound(shift + 2)),
    }
}

/// The largest blocks, each with its size and the cells that `describe` gives.
pub fn largest<T>(
    blocks: &[T],
    bytes: impl Fn(&T) -> u64,
    headings: &[String],
    describe: impl Fn(&T) -> Vec<String>,
    room: usize,
) -> Markup {
    let mut sorted: Vec<&T> = blocks.iter().collect();
    sorted.sort_by_key(|block| std::cmp::Reverse(bytes(block)));
    let row = |block| {
        html! {
            tr {
                td.number { (size(bytes(block))) } td.number { (count(bytes(block))) }
                @for cell in describe(block) { td { (cell) } }
            }
        }
    };
    let rows = within(room, sorted.into_iter().take(MOST_ROWS).map(row));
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
