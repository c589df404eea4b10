//! The chart of bytes over time.

use std::fmt::Write;

use maud::{Markup, html};

use super::axis::{Axis, byte_ticks};
use super::history::Replayed;
use crate::profile::{Origin, Part, Series};
use crate::units::size;

const LEFT: f64 = 72.0;
const WIDTH: f64 = 1100.0;
const TOP: f64 = 22.0;
const HEIGHT: f64 = 270.0;
/// The HTML of one column of the curves, and of one strip that answers the pointer.
const COLUMN_BYTES: usize = 40;
const STRIP_BYTES: usize = 200;

struct Layer<'a> {
    series: &'a Series,
    class: &'static str,
    legend: &'static str,
    /// Follows its size in a sentence.
    word: &'static str,
}

/// Live bytes first.
fn layers<'a>(part: &'a Part, replayed: Option<&'a Replayed>) -> Vec<Layer<'a>> {
    let layer = |series, class, legend, word| Layer { series, class, legend, word };
    let held = part.held().map(|series| match part.origin {
        Origin::PyTorch => layer(series, "cached", "Reserved by PyTorch", "reserved by PyTorch"),
        _ => layer(series, "cached", "Held: taken from the driver, in use or not", "held"),
    });
    // A recording has what was really held, and another clock than the log that was replayed.
    let weir =
        replayed.filter(|_| part.origin != Origin::Run).map(|Replayed { held: series, .. }| {
            match held {
                Some(_) => layer(series, "weir", "Held by Weir with no limit", "held by Weir"),
                None => layer(series, "cached", "Held by Weir with no limit", "held"),
            }
        });
    let live = layer(part.live(), "live", "Live: allocated and not yet freed", "live");
    [Some(live), held, weir].into_iter().flatten().collect()
}

/// Cuts the axis into at most `most` equal stretches, each with its first and last place.
fn stretches(axis: &Axis, most: usize) -> Vec<(u64, u64)> {
    let span = u128::from(axis.last - axis.first) + 1;
    let parts = span.min(most.max(1) as u128);
    let edge = |index: u128| u128::from(axis.first) + index * span / parts;
    (0..parts).map(|index| (edge(index) as u64, (edge(index + 1) - 1) as u64)).collect()
}

pub fn timeline(part: &Part, replayed: Option<&Replayed>, axis: &Axis, room: usize) -> Markup {
    let layers = layers(part, replayed);
    let least = replayed.map(|replayed| replayed.least);
    let highest = layers.iter().map(|layer| layer.series.peak).chain(least).max().unwrap_or(0);
    let ticks = byte_ticks(highest);
    let ceiling = ticks.last().map_or(1.0, |tick| tick.0);
    let tenths = |pixels: f64| (pixels * 10.0).round() / 10.0;
    let y = |bytes: f64| tenths(TOP + HEIGHT * (1.0 - bytes / ceiling));
    let span = (axis.last - axis.first) as f64 + 1.0;
    let x = |place: u64, within: f64| {
        tenths(LEFT + WIDTH * (place.saturating_sub(axis.first) as f64 + within) / span)
    };

    let columns = stretches(axis, (room / 2 / COLUMN_BYTES).min(WIDTH as usize));
    let outline = |layer: &Layer| {
        let height =
            |&(first, last): &_| y(axis.curve(layer.series).highest_in(first, last) as f64);
        let is_line = layer.class == "weir";
        let mut path = format!("M{LEFT},{}", if is_line { height(&columns[0]) } else { y(0.0) });
        for level in columns.chunk_by(|left, right| height(left) == height(right)) {
            let _ = write!(path, "V{}H{}", height(&level[0]), x(level[level.len() - 1].1, 1.0));
        }
        if is_line { path } else { format!("{path}V{}Z", y(0.0)) }
    };
    let mark = |x: f64, y: f64, text: &str| {
        let (shift, anchor) = if x > LEFT + WIDTH - 110.0 { (-6.0, "end") } else { (6.0, "start") };
        html! { text.mark x=(tenths(x + shift)) y=(tenths(y)) text-anchor=(anchor) { (text) } }
    };
    let peak = (x(axis.place(part.peak().when), 0.5), y(part.peak().live_bytes as f64));
    let areas = layers.iter().rev().filter(|layer| layer.class != "weir");
    let lines = layers.iter().filter(|layer| layer.class == "weir");

    html! {
        p.legend {
            @for layer in &layers { span { i class={"key " (layer.class)} {} (layer.legend) } }
            @if least.is_some() { span { i.key.limit {} "Smallest limit under which Weir finishes" } }
        }
        div.pan { svg viewBox="0 0 1200 338" role="img" aria-label="Bytes over the run" {
            @for layer in areas.chain(lines) { path class=(layer.class) d=(outline(layer)) {} }
            @for (bytes, label) in &ticks {
                path.grid d={"M" (LEFT) "," (y(*bytes)) "h" (WIDTH)} {}
                text x=(LEFT - 8.0) y=(tenths(y(*bytes) + 4.0)) text-anchor="end" { (label) }
            }
            @if let Some(least) = least { path.limit d={"M" (LEFT) "," (y(least as f64)) "h" (WIDTH)} {} }
            @for (place, label) in axis.ticks() {
                path.grid d={"M" (x(place, 0.5)) "," (TOP) "v" (HEIGHT + 5.0)} {}
                text x=(x(place, 0.5)) y="312" text-anchor="middle" { (label) }
            }
            text x=(LEFT + WIDTH / 2.0) y="332" text-anchor="middle" { (axis.title()) }
            @for (index, (_, moment)) in part.failures().0.iter().rev().enumerate() {
                @let x = x(axis.place(moment.when), 0.5);
                path.failure d={"M" (x) "," (TOP - 16.0) "V" (y(0.0))} {}
                @if index == 0 { (mark(x, TOP - 7.0, "out of memory")) }
            }
            circle.peak cx=(peak.0) cy=(peak.1) r="4" {}
            (mark(peak.0, (peak.1 - 6.0).max(TOP + 12.0), "peak"))
            @for (first, last) in stretches(axis, (room / 2 / STRIP_BYTES).min(275)) {
                rect.hover x=(x(first, 0.0)) y=(TOP) height=(HEIGHT) width=(tenths(x(last, 1.0) - x(first, 0.0))) {
                    title {
                        "Up to " (axis.name(last)) ": "
                        @for (index, layer) in layers.iter().enumerate() {
                            @if index > 0 { ", " }
                            (size(axis.curve(layer.series).highest_in(first, last))) " " (layer.word)
                        }
                    }
                }
            }
        } }
    }
}
