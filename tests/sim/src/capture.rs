//! Open captures, the calls that they forbid, and the graphs that they build.

use crate::clock::Clock;
use crate::state::Sim;
use crate::status::{self, Code, Result};
use crate::work::Work;
use crate::{schedule, state, streams, thread};
use std::collections::BTreeSet;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

pub const GLOBAL: u32 = 0;
pub const RELAXED: u32 = 2;

/// How many captures are open. While there is none, queries of a stream take no lock.
pub static OPEN: AtomicUsize = AtomicUsize::new(0);

pub struct Capture {
    pub origin: u64,
    pub graph: usize,
    pub mode: u32,
    pub thread: u64,
    pub invalidated: bool,
}

/// A place in a capture: where a stream is, or where an event was recorded.
#[derive(Clone)]
pub struct Branch {
    pub capture: u64,
    /// Handles of the nodes that the next one will follow.
    pub frontier: Vec<usize>,
}

impl Branch {
    pub fn extend(&mut self, nodes: &[usize]) {
        for node in nodes {
            if !self.frontier.contains(node) {
                self.frontier.push(*node);
            }
        }
    }
}

#[derive(Clone)]
pub struct Node {
    pub work: Work,
    pub device: usize,
    pub dependencies: Vec<usize>,
}

#[derive(Clone, Default)]
pub struct Graph {
    pub nodes: Vec<Node>,
    /// One entry for each reference that the graph owns.
    pub user_objects: Vec<usize>,
}

pub struct UserObject {
    pub references: usize,
    /// The launches that its destructor must follow.
    pub launches: Clock,
    pub destructor: Work,
}

/// A node's handle is its index above its graph's handle.
const NODE_SHIFT: usize = 43;

pub fn node_handle(graph: usize, index: usize) -> usize {
    graph | (index << NODE_SHIFT)
}

pub fn node_index(node: usize) -> usize {
    node >> NODE_SHIFT
}

pub fn node_graph(node: usize) -> usize {
    node & ((1 << NODE_SHIFT) - 1)
}

/// Runs a call that may release user objects. Those with no launch in flight are destroyed, on
/// another thread, before it returns.
pub fn releasing(call: impl FnOnce(&mut Sim) -> Result) -> Result {
    let mut sim = state::lock();
    let outcome = call(&mut sim);
    let due = std::mem::take(&mut sim.destructors_due);
    drop(schedule::finish(sim, &due));
    outcome
}

impl Sim {
    /// Fails with `code`, invalidating the captures, unless there is none.
    pub fn refuse(&mut self, captures: &[u64], code: Code) -> Result {
        for id in captures {
            if let Some(capture) = self.captures.get_mut(id)
                && !std::mem::replace(&mut capture.invalidated, true)
            {
                self.invalidated_captures += 1;
            }
        }
        status::require(captures.is_empty(), code)
    }

    /// For a call that the thread's capture mode may forbid.
    pub fn require_no_strict_capture(&mut self) -> Result {
        let (caller, mode) = thread::with(|thread| (thread.id(), thread.capture_mode.get()));
        let forbids = |capture: &Capture| match capture.thread == caller {
            true => mode != RELAXED && capture.mode != RELAXED,
            false => mode == GLOBAL && capture.mode == GLOBAL,
        };
        let strict = self.captures.iter().filter(|(_, capture)| forbids(capture));
        let strict: Vec<u64> = strict.map(|(&id, _)| id).collect();
        self.refuse(&strict, status::STREAM_CAPTURE_UNSUPPORTED)
    }

    /// For a call that concerns every stream of a device.
    pub fn require_no_capture_on(&mut self, device: usize) -> Result {
        let captures = self.captures_of(|stream| stream.device == device);
        self.refuse(&captures, status::STREAM_CAPTURE_UNSUPPORTED)
    }

    /// For a call that a capturing stream does not support.
    pub fn require_not_capturing(&mut self, stream: u64) -> Result {
        let capture = self.streams.get(stream).capture.as_ref().map(|branch| branch.capture);
        self.refuse(capture.as_slice(), status::STREAM_CAPTURE_UNSUPPORTED)
    }

    /// If the stream is a legacy one, the captures that it would have to wait for.
    pub fn captures_blocking(&mut self, id: u64) -> Vec<u64> {
        if !streams::is_legacy(id) {
            return Vec::new();
        }
        let device = self.streams.get(id).device;
        self.captures_of(|stream| stream.blocking && stream.device == device)
    }

    fn captures_of(&self, wanted: impl Fn(&streams::Stream) -> bool) -> Vec<u64> {
        if self.captures.is_empty() {
            return Vec::new();
        }
        let streams = self.streams.by_id.values().filter(|stream| wanted(stream));
        streams.filter_map(|stream| Some(stream.capture.as_ref()?.capture)).collect()
    }

    pub fn begin_capture(&mut self, origin: u64, mode: u32) {
        let (id, graph) = (streams::fresh_id(), self.graphs.insert(Graph::default()));
        self.captures
            .insert(id, Capture { origin, graph, mode, thread: thread::id(), invalidated: false });
        self.streams.get(origin).capture = Some(Branch { capture: id, frontier: Vec::new() });
        OPEN.fetch_add(1, Relaxed);
    }

    pub fn capture_node(&mut self, stream: u64, work: Work) -> Result {
        let stream = self.streams.get(stream);
        let branch = stream.capture.as_mut().expect("a capturing stream");
        let graph = self.captures[&branch.capture].graph;
        let nodes = &mut self.graphs.get(graph)?.nodes;
        let dependencies =
            std::mem::replace(&mut branch.frontier, vec![node_handle(graph, nodes.len())]);
        nodes.push(Node { work, device: stream.device, dependencies });
        Ok(())
    }

    /// Ends the capture at its origin's place, and gives its graph if it is whole.
    pub fn end_capture(&mut self, end: Branch) -> Result<usize> {
        let capture = self.captures.remove(&end.capture).expect("an open capture");
        OPEN.fetch_sub(1, Relaxed);
        for stream in self.streams.by_id.values_mut() {
            stream.capture.take_if(|branch| branch.capture == end.capture);
        }
        let nodes = &self.graphs.get(capture.graph)?.nodes;
        let followed = nodes.iter().flat_map(|node| &node.dependencies).chain(&end.frontier);
        let joined = followed.collect::<BTreeSet<_>>().len() == nodes.len();
        let outcome = status::require(!capture.invalidated, status::STREAM_CAPTURE_INVALIDATED)
            .and(status::require(joined, status::STREAM_CAPTURE_UNJOINED));
        if outcome.is_err() {
            self.memory.abandon(end.capture);
            self.destroy_graph(capture.graph)?;
        }
        outcome.map(|()| capture.graph)
    }

    pub fn destroy_graph(&mut self, handle: usize) -> Result {
        let graph = self.graphs.remove(handle)?;
        self.release_user_objects(&graph.user_objects)
    }

    pub fn release_user_objects(&mut self, handles: &[usize]) -> Result {
        for &handle in handles {
            let object = self.user_objects.get(handle)?;
            object.references -= 1;
            if object.references == 0 {
                let object = self.user_objects.remove(handle)?;
                let idle = self.schedule.has_run(&object.launches);
                let done =
                    self.issue(streams::fresh_id(), None, object.launches, object.destructor);
                if idle {
                    self.destructors_due.join(&done);
                }
            }
        }
        Ok(())
    }
}
