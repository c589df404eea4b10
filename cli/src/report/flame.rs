//! The flame graph, which `inferno` lays out and draws.

use std::hash::BuildHasher;

use inferno::flamegraph::color::{Color, PaletteMap};
use inferno::flamegraph::{Direction, Options, from_lines};
use maud::{Markup, PreEscaped, html};
use rustc_hash::FxBuildHasher;

use super::names::{Kind, Names};
use super::tree::{Node, tree};
use crate::profile::{StackId, Tally};
use crate::units::size;

/// Zooms. The crate's own script serves only a file with one graph.
pub const SCRIPT: &str = include_str!("flame.js");

const WIDTH: usize = 1200;
const ROW: usize = 19;
/// The room that the crate leaves above the boxes for its title.
const HEADING: usize = 52;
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
    /// Adds a line for each node below `caller` that holds bytes which its callees do not.
    fn add_callees(&mut self, nodes: &[Node], caller: &Node, path: &str, row: usize) {
        self.rows = self.rows.max(row);
        let mut own = caller.bytes;
        for (node, opener) in
            caller.callees.iter().map(|&node| &nodes[node]).zip(OPENERS.iter().cycle())
        {
            let label =
                format!("{opener}{} · {}", node.label.replace(';', SEMICOLON), size(node.bytes));
            self.colours.insert(&label, colour(node));
            let path = if path.is_empty() { label } else { format!("{path};{label}") };
            self.add_callees(nodes, node, &path, row + 1);
            own = own.saturating_sub(node.bytes);
        }
        if own > 0 && !path.is_empty() {
            self.lines.push(format!("{path} {own}"));
        }
    }
}

pub fn flame(names: &Names, stacks: &[(StackId, Tally)], room: usize) -> Markup {
    let nodes = tree(names, stacks, room);
    let mut folded = Folded::default();
    folded.colours.insert("", colour(&nodes[0]));
    folded.add_callees(&nodes, &nodes[0], "", 1);

    let mut options = Options::default();
    options.direction = Direction::Inverted;
    // Keeps the lines' order, from the last to the first.
    options.flame_chart = true;
    options.palette_map = Some(&mut folded.colours);
    options.count_name = "bytes".into();
    (options.image_width, options.frame_height, options.font_width) = (Some(WIDTH), ROW, 0.62);
    let mut file = Vec::new();
    let drawn = from_lines(&mut options, folded.lines.iter().rev().map(String::as_str), &mut file);

    // The boxes are all that is kept of the file. The crate has escaped their text.
    let file = String::from_utf8_lossy(&file);
    let boxes = drawn.ok().and_then(|()| file.split_once("<svg id=\"frames\"")?.1.split_once('>'));
    let boxes = boxes.map_or("", |(_, boxes)| boxes.trim_end().trim_end_matches("</svg>"));
    html! {
        svg.flame viewBox={"0 " (HEADING) " " (WIDTH) " " (folded.rows * ROW)} role="img" aria-label="Flame graph" {
            (PreEscaped(boxes.replace(SEMICOLON, ";").replace(OPENERS, "")))
        }
    }
}
