//! The two kinds of report.

use anyhow::Result;
use maud::{DOCTYPE, Markup, PreEscaped, html};

use super::figures::{breakdown, largest, page_map, size, size_class, tile, timeline};
use super::history::{History, Replayed, Survivor};
use super::occupancy::sufficient_limit;
use super::snapshot::{Block, Snapshot, State};
use crate::log::Log;

fn document(name: &str, body: &Markup) -> String {
    html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width, initial-scale=1";
                meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'";
                title { (name) " - Weir report" }
                style { (PreEscaped(include_str!("style.css"))) }
            }
            body { h1 { (name) } (body) footer { "Written by weir " (env!("CARGO_PKG_VERSION")) } }
        }
    }
    .into_string()
}

pub fn of_log(name: &str, log: &Log, history: &History, replayed: &Result<Replayed>) -> String {
    let totals = &log.totals;
    let streams = log.stream_names();
    let stream_of = |block: &Survivor| streams[block.allocation.stream as usize].clone();
    let bytes_of = |block: &Survivor| block.allocation.bytes;
    let over_peak = |bytes: u64| bytes as f64 / totals.peak_live_bytes.max(1) as f64;
    let pool = replayed.as_ref().ok();
    let held = pool.map_or(&[][..], |pool| &pool.held);
    let blocks = &history.at_peak;

    let body = html! {
        p {
            "Allocations: " (totals.allocations) ". Frees: " (totals.frees) ". Streams: " (totals.streams) "."
            @if let Some(pool) = pool { " Replayed on " (pool.device) "." }
        }
        @if let Err(error) = replayed { p.notice { (super::not_replayed(error)) } }
        @for note in totals.notes() { p.notice { "The reader " (note) "." } }
        @if totals.allocations == 0 {
            p { "The log allocates nothing." }
        } @else {
            div.tiles {
                (tile("Peak live", &size(totals.peak_live_bytes), &format!("on line {}", totals.peak_line)))
                @if let Some(pool) = pool {
                    @let most = held.iter().copied().max().unwrap_or(0);
                    (tile("Held with no limit", &size(most), &format!("{:.3} of the peak", over_peak(most))))
                    (tile("Smallest limit", &size(pool.least),
                        &format!("{:.3} of the peak; {} bytes", over_peak(pool.least), pool.least)))
                }
                (tile("Live at the end", &size(totals.live_bytes),
                    &format!("blocks: {}", totals.allocations - totals.frees)))
            }
            h2 { "Over time" }
            (timeline(&history.live, held, pool.map(|pool| pool.least)))
            @if let Some(snapshot) = pool.and_then(|pool| pool.at_peak.as_ref()) {
                h2 { "Pages at the peak" }
                (page_map(snapshot))
            }
            h2 { "Blocks alive at the peak" }
            div.columns {
                (breakdown("Size", blocks.iter().map(|block| (size_class(bytes_of(block)), bytes_of(block)))))
                (breakdown("Stream", blocks.iter().map(|block| (stream_of(block), bytes_of(block)))))
            }
            (largest(blocks, bytes_of, ["Allocated on line", "Freed on line", "Stream"], |block| {
                let freed = block.freed_on_line.map_or("never".to_owned(), |line| line.to_string());
                [block.allocation.line.to_string(), freed, stream_of(block)]
            }))
        }
    };
    document(name, &body)
}

pub fn of_snapshot(name: &str, snapshot: &Snapshot) -> String {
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
            (tile("Limit that would do", &size(limit), &format!("{limit} bytes")))
        }
        p {
            "The limit that would do covers what live blocks and graphs touch"
            @if let Some(failure) = &snapshot.failure {
                ", and the " (size(failure.bytes)) " that was refused"
            }
            ". Later requests may need more."
        }
        h2 { "Pages" }
        (page_map(snapshot))
        h2 { "Live blocks" }
        div.columns {
            (breakdown("Size", live.iter().map(|block| (size_class(block.bytes), block.bytes))))
            (breakdown("Stream", live.iter().map(|block| (stream_of(block), block.bytes))))
            @if live.iter().any(|block| block.label.is_some()) {
                div.wide { (breakdown("Label", live.iter().map(|block| (label_of(block), block.bytes)))) }
            }
        }
        (largest(&live, |block| block.bytes, ["Address", "Stream", "Label"], |block| {
            [format!("{:#x}", block.address), stream_of(block), label_of(block)]
        }))
    };
    document(name, &body)
}
