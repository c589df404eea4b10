//! Graphs, their executables and user objects.

use crate::calls::Out;
use crate::capture::{Graph, UserObject, node_graph, node_handle, node_index, releasing};
use crate::clock::Clock;
use crate::options::EDGE_DATA;
use crate::state::{Sim, lock};
use crate::status::{self, Result, require};
use crate::streams;
use crate::work::{Action, Callback};

const MOVE_REFERENCES: u32 = 1;

pub struct Executable {
    graph: Graph,
    /// Launches of one executable never overlap.
    last_launch: Clock,
}

/// Queues every node after `start` and its dependencies. Parallel branches get timelines of their own.
fn launch(sim: &mut Sim, graph: &Graph, start: Clock) -> Clock {
    let mut end = start.clone();
    let mut issued: Vec<(Clock, Option<u64>)> = Vec::new();
    for node in &graph.nodes {
        let (mut after, mut timeline) = (start.clone(), None);
        for &dependency in &node.dependencies {
            let index = node_index(dependency);
            let (clock, free_timeline) = &mut issued[index];
            after.join(clock);
            if graph.nodes[index].device == node.device {
                timeline = timeline.or_else(|| free_timeline.take());
            }
        }
        let timeline = timeline.unwrap_or_else(streams::fresh_id);
        let clock = sim.issue(timeline, Some(node.device), after, node.work.clone());
        end.join(&clock);
        issued.push((clock, Some(timeline)));
    }
    end
}

/// With a null `out`, only counts. Every edge is an ordinary one, whose data is zero.
unsafe fn dependencies(node: usize, out: *mut usize, edges: *mut u64, count: *mut usize) -> Result {
    let mut sim = lock();
    let nodes = &sim.graphs.get(node_graph(node))?.nodes;
    let found = &nodes.get(node_index(node)).ok_or(status::INVALID_VALUE)?.dependencies;
    let count = unsafe { count.as_mut() }.ok_or(status::INVALID_VALUE)?;
    if out.is_null() {
        *count = found.len();
        return Ok(());
    }
    require(*count > 0, status::INVALID_VALUE)?;
    unsafe {
        out.write_bytes(0, *count);
        if !edges.is_null() {
            (0..*count).for_each(|edge| edges.add(edge).write_unaligned(EDGE_DATA.get()));
        }
        *count = found.len().min(*count);
        out.copy_from(found.as_ptr(), *count);
    }
    Ok(())
}

driver_calls! {
    fn cuGraphDestroy(graph: usize) {
        releasing(|sim| sim.destroy_graph(graph))
    }

    fn cuGraphInstantiateWithFlags(executable: Out<usize>, graph: usize, _flags: u64) {
        let mut sim = lock();
        let graph = sim.graphs.get(graph)?.clone();
        for &object in &graph.user_objects {
            sim.user_objects.get(object)?.references += 1;
        }
        executable.set(sim.executables.insert(Executable { graph, last_launch: Clock::default() }))
    }

    fn cuGraphExecDestroy(executable: usize) {
        releasing(|sim| {
            let executable = sim.executables.remove(executable)?;
            sim.release_user_objects(&executable.graph.user_objects)
        })
    }

    fn cuGraphLaunch(executable: usize, stream: usize) {
        let sim = &mut *lock();
        let id = sim.use_stream(stream)?;
        sim.require_not_capturing(id)?;
        let mut start = sim.position(id);
        let launched = sim.executables.get(executable)?;
        start.join(&launched.last_launch);
        sim.schedule.prune(&mut start);
        let graph = launched.graph.clone();
        let end = launch(sim, &graph, start);
        for &object in &graph.user_objects {
            let launches = &mut sim.user_objects.get(object)?.launches;
            launches.join(&end);
            sim.schedule.prune(launches);
        }
        sim.executables.get(executable)?.last_launch = end.clone();
        sim.advance(id, end);
        Ok(())
    }

    fn cuGraphGetNodes(graph: usize, out: *mut usize, count: *mut usize) {
        let nodes = lock().graphs.get(graph)?.nodes.len();
        let count = unsafe { count.as_mut() }.ok_or(status::INVALID_VALUE)?;
        if out.is_null() {
            *count = nodes;
            return Ok(());
        }
        for index in 0..*count {
            unsafe { out.add(index).write(if index < nodes { node_handle(graph, index) } else { 0 }) };
        }
        *count = nodes.min(*count);
        Ok(())
    }

    fn cuGraphNodeGetDependencies(node: usize, out: *mut usize, count: *mut usize) {
        unsafe { dependencies(node, out, std::ptr::null_mut(), count) }
    }

    fn cuGraphNodeGetDependencies_v2(node: usize, out: *mut usize, edges: *mut u64, count: *mut usize) {
        unsafe { dependencies(node, out, edges, count) }
    }

    fn cuUserObjectCreate(
        object: Out<usize>, data: usize, destroy: Option<unsafe extern "C" fn(usize)>, references: u32, flags: u32,
    ) {
        require(references > 0 && flags == 1, status::INVALID_VALUE)?;
        let destructor = Action::Call(Callback { function: destroy.ok_or(status::INVALID_VALUE)?, data }).into();
        let references = references as usize;
        object.set(lock().user_objects.insert(UserObject { references, launches: Clock::default(), destructor }))
    }

    fn cuUserObjectRetain(object: usize, count: u32) {
        lock().user_objects.get(object)?.references += count as usize;
        Ok(())
    }

    fn cuUserObjectRelease(object: usize, count: u32) {
        releasing(|sim| sim.release_user_objects(&vec![object; count as usize]))
    }

    fn cuGraphRetainUserObject(graph: usize, object: usize, count: u32, flags: u32) {
        let sim = &mut *lock();
        let (graph, retained) = (sim.graphs.get(graph)?, sim.user_objects.get(object)?);
        if flags & MOVE_REFERENCES == 0 {
            retained.references += count as usize;
        }
        graph.user_objects.extend(vec![object; count as usize]);
        Ok(())
    }
}
