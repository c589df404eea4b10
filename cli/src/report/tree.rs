//! Merges stacks into the boxes of a flame graph, widest first, until the graph is full.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::ops::Range;

use super::kinds::Kind;
use super::names::Names;
use crate::profile::{FrameId, StackId, Tally};
use crate::units::counted;

const MOST_ROWS: usize = 80;
/// Of a run of calls with no branch, so many at each end are drawn.
const RUN_ENDS: usize = 10;
/// A box is at least this fraction of the whole.
const NARROWEST: u64 = 2000;
/// A box under this fraction may not make the graph taller than the wider ones do.
const SLIVER: u64 = 100;
const FEWEST_ROWS: usize = 12;
/// A box's SVG apart from its label.
const BOX_BYTES: usize = 260;

pub struct Node {
    pub label: String,
    /// None where it stands for several frames, or for none.
    pub kind: Option<Kind>,
    pub bytes: u64,
    /// By their places among the nodes, widest first.
    pub callees: Vec<usize>,
}

/// A stack, outermost first and without its plumbing.
struct Path {
    frames: Range<usize>,
    bytes: u64,
    /// The frame by which it was last grouped.
    next: Option<FrameId>,
}

/// Paths that agree on a frame more than their caller's, and are not drawn yet.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Branch {
    bytes: u64,
    /// Ties go to the paths that come first.
    paths: Reverse<(usize, usize)>,
    depth: usize,
    caller: usize,
    row: usize,
}

struct Builder<'a> {
    names: &'a Names<'a>,
    frames: Vec<FrameId>,
    paths: Vec<Path>,
    nodes: Vec<Node>,
    waiting: BinaryHeap<Branch>,
    /// For each node, the number and bytes of the callees that are not drawn.
    hidden: Vec<(u64, u64)>,
    room: usize,
    rows: usize,
}

/// The first node is the root. Their SVG takes about `room` bytes at most.
pub fn tree(names: &Names, stacks: &[(StackId, Tally)], room: usize) -> Vec<Node> {
    let most_frames = stacks.iter().map(|&(stack, _)| names.stacks.frames_of(stack).len()).sum();
    let (mut frames, mut paths) = (Vec::with_capacity(most_frames), Vec::new());
    for &(stack, Tally { bytes, .. }) in stacks {
        let (start, all) = (frames.len(), names.stacks.frames_of(stack));
        frames.extend(all.iter().rev().filter(|&&frame| names.kind(frame) != Kind::Plumbing));
        if frames.len() == start {
            frames.extend(all.iter().rev());
        }
        paths.push(Path { frames: start..frames.len(), bytes, next: None });
    }
    let (nodes, waiting, hidden) = Default::default();
    let mut builder =
        Builder { names, frames, paths, nodes, waiting, hidden, room, rows: FEWEST_ROWS };
    let root = builder.add(None, "all".into(), None, total(&builder.paths));
    builder.split(0..stacks.len(), 0, root, 1);
    while let Some(branch) = builder.waiting.pop() {
        builder.draw(&branch);
    }
    for (caller, (calls, bytes)) in builder.hidden.clone().into_iter().enumerate() {
        if calls > 0 && builder.is_wide_enough(bytes) {
            builder.add(Some(caller), format!("{} not drawn", counted(calls, "call")), None, bytes);
        }
    }
    builder.nodes
}

fn total(paths: &[Path]) -> u64 {
    paths.iter().fold(0, |sum, path| sum.saturating_add(path.bytes))
}

impl Builder<'_> {
    fn add(
        &mut self,
        caller: Option<usize>,
        label: String,
        kind: Option<Kind>,
        bytes: u64,
    ) -> usize {
        let node = self.nodes.len();
        self.nodes.push(Node { label, kind, bytes, callees: Vec::new() });
        self.hidden.push((0, 0));
        if let Some(caller) = caller {
            self.nodes[caller].callees.push(node);
        }
        node
    }

    fn is_wide_enough(&self, bytes: u64) -> bool {
        bytes > self.nodes[0].bytes / NARROWEST
    }

    fn hide(&mut self, caller: usize, bytes: u64) {
        let (calls, sum) = self.hidden[caller];
        self.hidden[caller] = (calls + 1, sum.saturating_add(bytes));
    }

    /// Groups paths by their frame at `depth`. Those that end before it are the caller's own bytes.
    fn split(&mut self, range: Range<usize>, depth: usize, caller: usize, row: usize) {
        let paths = &mut self.paths[range.clone()];
        for path in paths.iter_mut() {
            path.next = self.frames[path.frames.clone()].get(depth).copied();
        }
        paths.sort_by_key(|path| path.next);
        let groups = paths.chunk_by(|left, right| left.next == right.next);
        let groups = Vec::from_iter(groups.map(|group| (group[0].next, group.len(), total(group))));
        let mut start = range.start;
        for (frame, length, bytes) in groups {
            let paths = Reverse((start, start + length));
            start += length;
            match frame {
                None if depth > 0 => {}
                _ if !self.is_wide_enough(bytes) => self.hide(caller, bytes),
                _ => self.waiting.push(Branch { bytes, paths, depth, caller, row }),
            }
        }
    }

    fn draw(
        &mut self,
        &Branch { bytes, paths: Reverse((start, end)), depth, caller, row }: &Branch,
    ) {
        let rest = |path: &Path| &self.frames[path.frames.clone()][depth..];
        let mut shared = rest(&self.paths[start]);
        for other in self.paths[start + 1..end].iter().map(rest) {
            // They all have the first frame in common.
            if shared.len() <= 1 {
                break;
            }
            shared = &shared
                [..shared.iter().zip(other).take_while(|(left, right)| left == right).count()];
        }
        let (boxes, depth) = (self.boxes(shared), depth + shared.len());
        // A label is written twice, and one more box may stand for hidden callees.
        let text =
            |label: &str| label.len() + 5 * label.matches(['<', '>', '&', '"', '\'']).count();
        let cost =
            boxes.iter().fold(BOX_BYTES, |sum, (label, _)| sum + BOX_BYTES + 2 * text(label));
        let most_rows = if bytes < self.nodes[0].bytes / SLIVER { self.rows } else { MOST_ROWS };
        if cost > self.room || row + boxes.len() > most_rows {
            return self.hide(caller, bytes);
        }
        self.room -= cost;
        let row = row + boxes.len();
        self.rows = self.rows.max(row);
        let add = |caller, (label, kind)| self.add(Some(caller), label, kind, bytes);
        let innermost = boxes.into_iter().fold(caller, add);
        if depth > 0 {
            self.split(start..end, depth, innermost, row);
        }
    }

    /// The labels for a run of calls with no branch. The middle of a long run is folded into one.
    fn boxes(&self, frames: &[FrameId]) -> Vec<(String, Option<Kind>)> {
        if frames.is_empty() {
            return vec![("no stack recorded".into(), None)];
        }
        let is_own = |&frame: &FrameId| self.names.kind(frame) == Kind::Own;
        let mut pieces: Vec<&[FrameId]> = Vec::new();
        for run in frames.chunk_by(|left, right| !is_own(left) && !is_own(right)) {
            match run.len() {
                ..4 => pieces.extend(run.chunks(1)),
                length => pieces.extend([&run[..1], &run[1..length - 1], &run[length - 1..]]),
            }
        }
        if pieces.len() > 2 * RUN_ENDS + 1 {
            let middle = RUN_ENDS..pieces.len() - RUN_ENDS;
            let frames_in =
                |pieces: &[&[FrameId]]| pieces.iter().map(|piece| piece.len()).sum::<usize>();
            let folded =
                &frames[frames_in(&pieces[..middle.start])..frames_in(&pieces[..middle.end])];
            pieces.splice(middle, [folded]);
        }
        let label = |piece: &[FrameId]| match *piece {
            [frame] => (self.names.function_and_place(frame), Some(self.names.kind(frame))),
            _ => (format!("… {}", counted(piece.len() as u64, "frame")), None),
        };
        pieces.into_iter().map(label).collect()
    }
}
