//! Graph captures: which are open, when their graphs are gone, and what precedes what inside one.

use super::{Bound, registered};
use crate::driver::{
    CaptureInfo, CaptureStatus, Context, Dependency, Device, Event, GraphNode, OwnedStream,
    Relaxed, Stream, front,
};
use crate::error::Result;
use crate::sync::Mutex;
use rustc_hash::{FxHashMap, FxHashSet};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

/// A capture that some call has seen, and the graph that it makes.
pub struct Capture {
    id: u64,
    gone: Arc<AtomicBool>,
    /// Emptied when the capture ends.
    branches: Mutex<FxHashMap<Stream, Branch>>,
}

impl Capture {
    /// Stands for a graph that could not be watched, and so is never gone.
    pub fn unwatched() -> Arc<Self> {
        Arc::new(Self { id: 0, gone: Arc::default(), branches: Mutex::default() })
    }

    /// Whether the capture is still open but has been invalidated, so that it will make no graph.
    pub fn is_doomed(&self) -> bool {
        OPEN.lock()
            .iter()
            .filter(|open| open.capture.id == self.id && !open.witness.is_lost())
            .any(|open| matches!(open.witness.stream().capture_status(), Ok(CaptureStatus::Barred)))
    }

    /// Whether the graph and its executables are destroyed and their launches finished.
    pub fn is_gone(&self) -> bool {
        self.gone.load(Ordering::Acquire)
    }
}

/// The user's streams cannot be asked later whether the capture has ended, since they may be
/// destroyed. A stream of Weir's own joins it, with no work, and is asked instead. It is in the
/// primary context, since it is kept until a later call and the user's may be gone by then.
struct Open {
    capture: Arc<Capture>,
    device: Device,
    witness: OwnedStream,
}

static OPEN: Mutex<Vec<Open>> = Mutex::new(Vec::new());

fn forget_ended(open: &mut Vec<Open>) {
    open.retain(|open| {
        let ended = open.witness.is_lost()
            || matches!(open.witness.stream().capture_status(), Ok(CaptureStatus::None));
        if ended {
            *open.capture.branches.lock() = FxHashMap::default();
        }
        !ended
    });
}

/// Whether a capture is known to be open on the context's device: one that Weir has seen, one on a
/// registered stream, or one on a blocking stream, which bars the legacy stream. A primary context
/// includes its green contexts. Under `weir run`, every capture of the process counts.
pub fn any_open(context: Context) -> bool {
    let mut open = OPEN.lock();
    forget_ended(&mut open);
    let legacy = || context.enter().and_then(|_entered| Stream::LEGACY.capture_status());
    let is_here = |other: Device| context.device().ok().is_none_or(|device| device == other);
    let device_of = |stream: Stream| stream.context().and_then(Context::device).ok();
    front::any_capture_open()
        || open.iter().any(|open| is_here(open.device))
        || registered::any_capturing(|stream| device_of(stream).is_none_or(is_here))
        || matches!(legacy(), Ok(CaptureStatus::Barred))
}

/// A point in a capture: whatever the stream does next follows these nodes.
pub struct Position {
    pub capture: Arc<Capture>,
    frontier: Vec<Dependency>,
    stream: Stream,
}

impl Position {
    /// Where a capturing stream stands.
    pub fn of(bound: &Bound) -> Result<Self> {
        let stream = bound.stream;
        let info = CaptureInfo::of(stream)?;
        let mut open = OPEN.lock();
        if let Some(known) = open.iter().find(|open| open.capture.id == info.id) {
            return Ok(Self { capture: known.capture.clone(), frontier: info.frontier, stream });
        }
        let _relaxed = Relaxed::enter()?;
        forget_ended(&mut open);
        let capture = Arc::new(Capture {
            id: info.id,
            gone: info.watch_graph()?,
            branches: Mutex::default(),
        });
        let context = stream.context()?;
        let device = context.device()?;
        let (witness, fork) = (OwnedStream::new(device.context()?)?, Event::new(context)?);
        fork.record(stream)?;
        witness.stream().wait(&fork)?;
        let cleared = witness.stream().clear_capture_frontier();
        open.push(Open { capture: capture.clone(), device, witness });
        cleared?;
        Ok(Self { capture, frontier: info.frontier, stream })
    }

    pub fn stream(&self) -> Stream {
        self.stream
    }

    /// Whatever the stream has done is over once these nodes have finished.
    pub fn nodes(&self) -> impl Iterator<Item = GraphNode> {
        self.frontier.iter().map(|dependency| dependency.node)
    }

    /// Runs `decide` with a test for whether a node of this graph has finished at this position.
    pub fn with_ancestors<T>(&self, decide: impl FnOnce(&dyn Fn(&GraphNode) -> bool) -> T) -> T {
        let mut branch = self.capture.branches.lock().remove(&self.stream).unwrap_or_default();
        branch.advance(&self.frontier);
        let decision = decide(&|node| branch.ancestors.contains(node));
        self.capture.branches.lock().insert(self.stream, branch);
        decision
    }
}

/// What preceded one stream's last position, kept so that each node is visited once.
#[derive(Default)]
struct Branch {
    frontier: Vec<Dependency>,
    ancestors: FxHashSet<GraphNode>,
}

impl Branch {
    fn advance(&mut self, frontier: &[Dependency]) {
        let met = self.visit(frontier);
        // The user can replace a stream's dependencies, and then its past no longer precedes it.
        if !self.frontier.iter().all(|old| met.contains(&old.node)) {
            self.ancestors.clear();
            self.visit(frontier);
        }
        self.frontier = frontier.to_vec();
    }

    /// Adds the ancestors of `frontier`, and gives the known nodes at which the walk stopped.
    /// A node whose edges cannot be read counts as having none, which only prevents reuse.
    fn visit(&mut self, frontier: &[Dependency]) -> FxHashSet<GraphNode> {
        let (mut met, mut only_begun) = (FxHashSet::default(), FxHashSet::default());
        let mut next = frontier.to_vec();
        while let Some(Dependency { node, finished }) = next.pop() {
            if self.ancestors.contains(&node) {
                met.insert(node);
            } else if (if finished { &mut self.ancestors } else { &mut only_begun }).insert(node) {
                next.extend(node.dependencies().unwrap_or_default());
            }
        }
        met
    }
}
