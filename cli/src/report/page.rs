//! The page as a whole, and how its bytes are shared out.

use std::cmp::Reverse;

use base64::prelude::{BASE64_STANDARD, Engine};
use maud::{DOCTYPE, Markup, PreEscaped, html};
use sha2::{Digest, Sha256};

use super::axis::Axis;
use super::figures::{bar, within};
use super::flame;
use super::history::Replayed;
use super::names::{Names, clip};
use super::section::{Section, notices, shares};
use crate::profile::{Origin, Profile};
use crate::units::{count, size};

/// With headings and small tables, these keep a page under 5 MB.
const FIGURE_BYTES: usize = 3_800_000;
const OVERVIEW_BYTES: usize = 200_000;
const NOTE_BYTES: usize = 50_000;
const LARGEST_SHARE: usize = 100_000;
const MOST_SECTIONS: usize = 32;

/// The browser is told to load nothing, and to run no script but this one.
pub fn document(title: &str, body: &Markup, script: Option<&'static str>) -> String {
    let mut policy = "default-src 'none'; style-src 'unsafe-inline'".to_owned();
    if let Some(script) = script {
        policy +=
            &format!("; script-src 'sha256-{}'", BASE64_STANDARD.encode(Sha256::digest(script)));
    }
    let title = clip(title, 300);
    html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width, initial-scale=1";
                meta http-equiv="Content-Security-Policy" content=(policy);
                title { (title) " - Weir report" }
                style { (PreEscaped(include_str!("style.css"))) }
                @if let Some(text) = script { script { (PreEscaped(text)) } }
            }
            body { h1 { (title) } (body) footer { "Written by weir " (env!("CARGO_PKG_VERSION")) } }
        }
    }
    .into_string()
}

/// `replays` is indexed as the parts are, or empty.
pub fn of_profile(profile: &Profile, replays: &[Option<Replayed>]) -> String {
    let parts = &profile.parts;
    let replayed = |index: usize| replays.get(index).and_then(Option::as_ref);
    let mut ranked = Vec::from_iter(0..parts.len());
    ranked.sort_by_key(|&index| Reverse((parts[index].failures().1 > 0, parts[index].live().peak)));
    let (drawn, _) = ranked.split_at_mut(parts.len().min(MOST_SECTIONS));
    drawn.sort_unstable();
    let drawn = drawn.to_vec();

    let all_shares: usize = drawn.iter().map(|&index| shares(&parts[index], replayed(index))).sum();
    let share = (FIGURE_BYTES / all_shares.max(1)).min(LARGEST_SHARE);
    let names = Names::new(&profile.stacks);
    let body = html! {
        (notices(&profile.notes, NOTE_BYTES))
        @if parts.is_empty() { p { "No GPU memory was allocated." } }
        @if parts.len() > 1 { (overview(profile, replays, &ranked)) }
        @for &index in &drawn {
            @let part = &parts[index];
            section id={"part-" (index)} {
                @if parts.len() > 1 { h1 { (clip(&part.name, 200)) } }
                @else if !part.name.is_empty() { p { b { (clip(&part.name, 200)) } } }
                (Section { part, replayed: replayed(index), names: &names, axis: Axis::of(part), share }.draw())
            }
        }
    };
    let has_frames = profile.stacks.all_frames().next().is_some();
    document(&profile.title, &body, has_frames.then_some(flame::SCRIPT))
}

/// A row for each part, those with a section first.
fn overview(profile: &Profile, replays: &[Option<Replayed>], ranked: &[usize]) -> Markup {
    let parts = &profile.parts;
    let highest = parts.iter().map(|part| part.live().peak).max().unwrap_or(0);
    let any_replayed = replays.iter().any(Option::is_some);
    let row = |(rank, &index): (usize, &usize)| {
        let (part, name) = (&parts[index], clip(&parts[index].name, 200));
        let least = replays.get(index).and_then(|replayed| Some(replayed.as_ref()?.least));
        html! { tr {
            td { @if rank < MOST_SECTIONS { a href={"#part-" (index)} { (name) } } @else { (name) } }
            td.number { (size(part.live().peak)) } (bar(part.live().peak, highest))
            td.number { @if let Some(held) = part.held() { (size(held.peak)) } }
            @if any_replayed { td.number { @if let Some(least) = least { (size(least)) } } }
            td.number { (size(part.live().latest())) }
            td.number { (count(part.allocations())) } td.number { (count(part.failures().1)) }
        } }
    };
    let rows = within(OVERVIEW_BYTES, ranked.iter().enumerate().map(row));
    html! {
        @if parts.len() > MOST_SECTIONS {
            p.notice {
                "Of " (count(parts.len() as u64)) " parts, the table lists " (count(rows.len() as u64)) ", and "
                (MOST_SECTIONS) " have a section: those that ran out of memory, then those with the highest peaks."
            }
        }
        div.scroll.overview { table {
            tr {
                th {} th.number { "Peak live" } th {}
                th.number { @if parts[0].origin == Origin::PyTorch { "PyTorch reserved" } @else { "Peak held" } }
                @if any_replayed { th.number { "Smallest limit for Weir" } }
                th.number { "Live at the end" } th.number { "Allocations" } th.number { "Out of memory" }
            }
            @for row in rows { (row) }
        } }
    }
}
