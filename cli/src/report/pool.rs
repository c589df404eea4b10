//! The page about a pool's snapshot.

use std::convert::identity;

use maud::html;

use super::figures::{breakdown, by_size, largest, page_map, tile};
use super::occupancy::sufficient_limit;
use super::page::document;
use super::snapshot::{Block, Snapshot, State};
use crate::units::size;

pub fn page(name: &str, snapshot: &Snapshot) -> String {
    let statistics = &snapshot.statistics;
    let live: Vec<&Block> =
        snapshot.blocks.iter().filter(|block| block.state == State::Live).collect();
    let label_of = |block: &Block| block.label.as_deref().unwrap_or_default().to_owned();
    let stream_of = |block: &Block| match block.stream.as_deref().unwrap_or_default() {
        "0x0" | "0x1" => "default".to_owned(),
        "0x2" => "per-thread default".to_owned(),
        handle => handle.to_owned(),
    };
    let at_most = |peak: u64| format!("at its peak {}", size(peak));
    let limit = sufficient_limit(snapshot);

    let body = html! {
        p {
            "A snapshot of a pool "
            @if let Some(device) = snapshot.device { "on device " (device) } @else { "of host memory" }
            @if snapshot.is_mapped() { ", on mapped pages." } @else { ", on slabs." }
            " It shows one moment; report on a log to see bytes over time."
        }
        @if let Some(failure) = &snapshot.failure { p.notice { (failure.message) } }
        div.tiles {
            (tile("Live", &size(statistics.live_bytes), &at_most(statistics.peak_live_bytes)))
            (tile("Held", &size(statistics.held_bytes), &at_most(statistics.peak_held_bytes)))
            (tile("Limit", &statistics.max_size.map_or("none".to_owned(), size), ""))
            @if !snapshot.paused {
                (tile("Limit that would do", &size(limit), &format!("{limit} bytes")))
            }
        }
        @if snapshot.paused {
            p { "The pool is paused, so it has no pages." }
        } @else {
            p {
                "The limit that would do covers what live blocks and graphs touch"
                @if let Some(failure) = &snapshot.failure {
                    ", and the " (size(failure.bytes)) " that was refused"
                }
                ". Later requests may need more."
            }
            h2 { "Pages" }
            (page_map(snapshot, usize::MAX))
        }
        h2 { "Live blocks" }
        div.columns {
            (by_size(live.iter().map(|block| block.bytes)))
            (breakdown("Stream", live.iter().map(|block| (stream_of(block), block.bytes)), identity))
            @if live.iter().any(|block| block.label.is_some()) {
                div.wide { (breakdown("Label", live.iter().map(|block| (label_of(block), block.bytes)), identity)) }
            }
        }
        (largest(&live, |block| block.bytes, &["Address", "Stream", "Label"].map(String::from), |block| {
            vec![format!("{:#x}", block.address), stream_of(block), label_of(block)]
        }, usize::MAX))
    };
    document(name, &body, None)
}
