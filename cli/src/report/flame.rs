//! The flame graph, which `inferno` lays out and draws.

use std::hash::BuildHasher;

use inferno::flamegraph::color::{Color, PaletteMap};
use inferno::flamegraph::{Direction, Options, from_lines};
use maud::{Markup, PreEscaped, html};
use rustc_hash::FxBuildHasher;

use super::kinds::Kind;
use super::names::Names;
use super::tree::{Node, tree};
use crate::profile::{StackId, Tally};
use crate::units::size;

/// Zooms. The crate's own script serves only a file with one graph.
pub const SCRIPT: &str = include_str!("flame.js");

const WIDTH: usize = 1200;
const ROW: usize = 19;
/// The room that the crate leaves for its title, and its own root box, which has no label.
const HEADING: usize = 52 + ROW;
/// The crate reads text in which `;` parts the frames, a line may be a comment, and equal
/// neighbours merge. These stand in until it has drawn; `clip` keeps them out of names.
const SEMICOLON: &str = "\u{e000}";
const OPENERS: [char; 2] = ['\u{e001}', '\u{e002}'];

fn colour(node: &Node) -> Color {
    let shade = (FxBuildHasher.hash_one(&node.label) % 40) as u8;
    match node.kind {
        Some(Kind::Own) => Color { r: 250, g: 170 + shade, b: 100 + shade },
        Some(_) => Color { r: 160 + shade / 2, g: 195 + shade / 2, b: 240 },
        None => Color { r: 214, g: 218, b: 224 },
    }
}

#[derive(Default)]
struct Folded {
    lines: Vec<String>,
    colours: PaletteMap,
    rows: usize,
}

impl Folded {
    /// Adds a line for this node and each below it, if it holds bytes that its callees do not.
    fn add(&mut self, nodes: &[Node], node: &Node, callers: &str, opener: char, row: usize) {
        let label =
            format!("{opener}{} · {}", node.label.replace(';', SEMICOLON), size(node.bytes));
        self.colours.insert(&label, colour(node));
        self.rows = self.rows.max(row);
        let mut own = node.bytes;
        for (&callee, &opener) in node.callees.iter().zip(OPENERS.iter().cycle()) {
            self.add(nodes, &nodes[callee], &format!("{callers}{label};"), opener, row + 1);
            own = own.saturating_sub(nodes[callee].bytes);
        }
        if own > 0 {
            self.lines.push(format!("{callers}{label} {own}"));
        }
    }
}

pub fn flame(names: &Names, stacks: &[(StackId, Tally)], room: usize) -> Markup {
    let nodes = tree(names, stacks, room);
    let mut folded = Folded::default();
    folded.add(&nodes, &nodes[0], "", OPENERS[0], 1);

    let mut options = Options::default();
    options.direction = Direction::Inverted;
    // Keeps the lines' order, from the last to the first.
    options.flame_chart = true;
    options.palette_map = Some(&mut folded.colours);
    options.count_name = "bytes".into();
    (options.image_width, options.frame_height, options.font_width) = (Some(WIDTH), ROW, 0.62);
    // The same input gives the same page.
    options.deterministic = true;
    let mut file = Vec::new();
    let drawn = from_lines(&mut options, folded.lines.iter().rev().map(String::as_str), &mut file);

    // The boxes are all that is kept of the file. The crate has escaped their text.
    let file = String::from_utf8_lossy(&file);
    let boxes = drawn.ok().and_then(|()| file.split_once("<svg id=\"frames\"")?.1.split_once('>'));
    let boxes = boxes.map_or("", |(_, boxes)| boxes.trim_end().trim_end_matches("</svg>"));
    html! {
        p.legend {
            span { i.key.own {} "Your code" } span { i.key.library {} "Libraries" }
            span {
                "A box is a call: below its caller, and as wide as the memory it holds. Click one \
                 to widen it, and the top one to go back."
            }
        }
        div.pan { svg.flame viewBox={"0 " (HEADING) " " (WIDTH) " " (folded.rows * ROW)} role="img" aria-label="Flame graph" {
            (PreEscaped(boxes.replace(SEMICOLON, ";").replace(OPENERS, "")))
        } }
    }
}
