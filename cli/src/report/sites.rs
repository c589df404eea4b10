//! Tables of call sites, and the stacks that lead to them.

use std::cmp::Reverse;

use maud::{Markup, html};
use rustc_hash::FxHashMap;

use super::figures::{bar, within};
use super::kinds::Kind;
use super::names::{Names, clip, with_line};
use crate::profile::{FrameId, StackId, Tally};
use crate::units::{count, counted, size};

const MOST_SITES: usize = 15;
const MOST_FRAMES: usize = 60;

#[derive(Clone, Copy)]
pub enum Order {
    Bytes,
    Blocks,
}

impl Order {
    fn weight(self, tally: Tally) -> u64 {
        match self {
            Self::Bytes => tally.bytes,
            Self::Blocks => tally.blocks,
        }
    }
}

#[derive(Default)]
struct Site {
    tally: Tally,
    stacks: u64,
    /// With its weight.
    heaviest: (u64, StackId),
}

/// A call site, and its caller.
pub type Call = (FrameId, Option<FrameId>);

pub fn call(names: &Names, stack: StackId) -> Option<Call> {
    names.site(stack).map(|site| (site, names.caller(stack, site)))
}

pub fn name_of(names: &Names, (site, caller): Call) -> Markup {
    let name =
        |frame| html! { code { (names.function(frame)) " " span.faint { (names.place(frame)) } } };
    html! { (name(site)) @if let Some(caller) = caller { span.faint { ", called by " } (name(caller)) } }
}

/// Innermost first, in about `room` bytes. A long stack loses its plumbing, and then its outer end.
pub fn stack(names: &Names, stack: StackId, room: usize) -> Markup {
    let all = names.stacks.frames_of(stack);
    let is_long = all.len() > MOST_FRAMES / 4
        && names.site(stack).is_some_and(|site| names.kind(site) != Kind::Plumbing);
    let frames = all.iter().filter(|&&frame| !is_long || names.kind(frame) != Kind::Plumbing);
    let item = |&id: &FrameId| {
        let frame = names.stacks.frame(id);
        // A Python package is known by its name, wherever it is installed.
        let file = frame.file.rsplit("-packages/").next().unwrap_or_default();
        html! {
            li.faint[names.kind(id) != Kind::Own] {
                (clip(&frame.function, 200)) " " span.faint { (with_line(clip(file, 200), frame.line)) }
            }
        }
    };
    let items = within(room, frames.take(MOST_FRAMES).map(item));
    html! {
        ol.stack {
            @for item in &items { (item) }
            @if items.len() < all.len() { li.faint { (counted((all.len() - items.len()) as u64, "frame")) " left out" } }
        }
    }
}

pub fn sites(names: &Names, stacks: &[(StackId, Tally)], order: Order, room: usize) -> Markup {
    let mut sites = FxHashMap::<Option<Call>, Site>::default();
    let mut total = Tally::default();
    for &(stack, tally) in stacks {
        let site = sites.entry(call(names, stack)).or_default();
        site.tally += tally;
        site.stacks += 1;
        site.heaviest = site.heaviest.max((order.weight(tally), stack));
        total += tally;
    }
    let mut sites = Vec::from_iter(sites);
    sites.sort_unstable_by_key(|(call, site)| (Reverse(order.weight(site.tally)), *call));

    let row = |name: Markup, tally: Tally| {
        html! {
            tr {
                td { (name) } td.number { (count(tally.blocks)) } td.number { (size(tally.bytes)) }
                (bar(order.weight(tally), order.weight(total)))
            }
        }
    };
    let stack_room = room / sites.len().clamp(1, MOST_SITES) * 3 / 4;
    let describe = |(call, site): &(Option<Call>, Site)| match *call {
        None => row(html! { i.faint { "no stack recorded" } }, site.tally),
        Some(call) => {
            let name = html! { details {
                summary { (name_of(names, call)) }
                @if site.stacks > 1 { p { "Of " (count(site.stacks)) " stacks that lead here, the one with the most:" } }
                (stack(names, site.heaviest.1, stack_room))
            } };
            row(name, site.tally)
        }
    };
    let rows = within(room, sites.iter().take(MOST_SITES).map(describe));
    let others = &sites[rows.len()..];
    let mut rest = Tally::default();
    others.iter().for_each(|(_, site)| rest += site.tally);
    html! {
        table.sites {
            tr {
                th { "Call site" }
                th.number { @match order { Order::Bytes => "Blocks", Order::Blocks => "Allocations" } }
                th.number { "Total" } th {}
            }
            @for row in &rows { (row) }
            @if !others.is_empty() { (row(html! { i.faint { (counted(others.len() as u64, "other call site")) } }, rest)) }
        }
    }
}
