//! Streams and stream capture.

use super::device::context_of;
use super::green::green_context_of;
use crate::calls::{In, Out};
use crate::capture::{self, RELAXED};
use crate::clock::Clock;
use crate::options::{DRIVER_VERSION, FRONTIER_DATA};
use crate::state::{Sim, lock};
use crate::status::{self, Result, require};
use crate::{schedule, streams, thread};
use std::cell::Cell;
use std::sync::atomic::Ordering::Relaxed;

const GREATEST_PRIORITY: i32 = -5;

fn create(flags: u32, priority: i32) -> Result<usize> {
    require(flags <= 1, status::INVALID_VALUE)?;
    let mut sim = lock();
    let device = sim.running_device()?;
    let handle = sim.streams.create(device, flags == 0)?;
    sim.streams.get(streams::id_of(handle)?).priority = priority.clamp(GREATEST_PRIORITY, 0);
    Ok(handle)
}

/// `CUstreamCaptureStatus`.
fn capture_status(sim: &mut Sim, id: u64) -> Result<u32> {
    require(sim.captures_blocking(id).is_empty(), status::STREAM_CAPTURE_IMPLICIT)?;
    let branch = sim.streams.get(id).capture.as_ref();
    Ok(branch.map_or(0, |branch| 1 + u32::from(sim.captures[&branch.capture].invalidated)))
}

thread_local! {
    /// What this thread's last query pointed to.
    static FRONTIER_EDGES: Cell<Vec<u64>> = const { Cell::new(Vec::new()) };
}

fn capture_info(
    stream: usize,
    state: Out<u32>,
    id: Out<u64>,
    graph: Out<usize>,
    frontier: Out<*const usize>,
    edges: Option<Out<*const u64>>,
    count: Out<usize>,
) -> Result {
    let sim = &mut *lock();
    let stream = sim.streams.resolve(stream)?;
    let current = capture_status(sim, stream)?;
    if let (1, Some(branch)) = (current, &sim.streams.get(stream).capture) {
        let data = vec![FRONTIER_DATA.get(); branch.frontier.len()];
        match edges {
            Some(edges) => {
                edges.set_if_wanted(data.as_ptr());
                FRONTIER_EDGES.set(data);
            }
            None => require(data.iter().all(|&edge| edge == 0), status::LOSSY_QUERY)?,
        }
        id.set_if_wanted(branch.capture);
        graph.set_if_wanted(sim.captures[&branch.capture].graph);
        frontier.set_if_wanted(if branch.frontier.is_empty() {
            std::ptr::null()
        } else {
            branch.frontier.as_ptr()
        });
        count.set_if_wanted(branch.frontier.len());
    }
    state.set(current)
}

/// The work that a query or a wait of the stream concerns.
fn outstanding(sim: &mut Sim, stream: usize) -> Result<Clock> {
    let id = sim.use_stream(stream)?;
    sim.require_not_capturing(id)?;
    sim.require_no_strict_capture()?;
    Ok(sim.position(id))
}

driver_calls! {
    fn cuStreamCreate(stream: Out<usize>, flags: u32) {
        stream.set(create(flags, 0)?)
    }

    fn cuStreamCreateWithPriority(stream: Out<usize>, flags: u32, priority: i32) {
        stream.set(create(flags, priority)?)
    }

    fn cuCtxGetStreamPriorityRange(least: Out<i32>, greatest: Out<i32>) {
        thread::device()?;
        least.set_if_wanted(0);
        greatest.set_if_wanted(GREATEST_PRIORITY);
        Ok(())
    }

    fn cuStreamGetPriority(stream: usize, priority: Out<i32>) {
        let streams = &mut lock().streams;
        let id = streams.resolve(stream)?;
        priority.set(streams.get(id).priority)
    }

    fn cuStreamDestroy_v2(stream: usize) {
        capture::releasing(|sim| {
            let id = sim.streams.resolve(stream)?;
            if let Some(branch) = sim.streams.get(id).capture.clone()
                && sim.captures[&branch.capture].origin == id
                && let Ok(graph) = sim.end_capture(branch)
            {
                sim.destroy_graph(graph)?;
            }
            sim.streams.destroy(stream)
        })
    }

    fn cuStreamGetId(stream: usize, id: Out<u64>) {
        if capture::OPEN.load(Relaxed) > 0 {
            let mut sim = lock();
            let id = sim.use_stream(stream)?;
            sim.require_not_capturing(id)?;
        }
        id.set(streams::id_of(stream)?)
    }

    fn cuStreamGetCtx(stream: usize, context: Out<usize>) {
        if stream <= 2 {
            return context.set(thread::context()?);
        }
        let streams = &mut lock().streams;
        let id = streams.resolve(stream)?;
        let &mut streams::Stream { device, green, .. } = streams.get(id);
        require(!green || !(12050..13000).contains(&DRIVER_VERSION.get()), status::NOT_SUPPORTED)?;
        context.set(if green { green_context_of(device) } else { context_of(device) })
    }

    fn cuStreamGetCtx_v2(stream: usize, context: Out<usize>, green_context: Out<usize>) {
        let streams = &mut lock().streams;
        let id = streams.resolve(stream)?;
        let &mut streams::Stream { device, green, .. } = streams.get(id);
        context.set_if_wanted(context_of(device));
        green_context.set_if_wanted(if green { green_context_of(device) } else { 0 });
        Ok(())
    }

    fn cuStreamGetFlags(stream: usize, flags: Out<u32>) {
        let streams = &mut lock().streams;
        let id = streams.resolve(stream)?;
        flags.set((!streams.get(id).blocking).into())
    }

    fn cuStreamQuery(stream: usize) {
        let mut sim = lock();
        let work = outstanding(&mut sim, stream)?;
        require(sim.poll(&work), status::NOT_READY)
    }

    fn cuStreamSynchronize(stream: usize) {
        let mut sim = lock();
        let work = outstanding(&mut sim, stream)?;
        drop(schedule::wait(sim, &work));
        Ok(())
    }

    fn cuStreamIsCapturing(stream: usize, state: Out<u32>) {
        if capture::OPEN.load(Relaxed) == 0 {
            return streams::id_of(stream).and_then(|_| state.set(0));
        }
        let mut sim = lock();
        let id = sim.streams.resolve(stream)?;
        state.set(capture_status(&mut sim, id)?)
    }

    fn cuStreamGetCaptureInfo_v2(
        stream: usize, state: Out<u32>, id: Out<u64>, graph: Out<usize>, frontier: Out<*const usize>, count: Out<usize>,
    ) {
        capture_info(stream, state, id, graph, frontier, None, count)
    }

    fn cuStreamGetCaptureInfo_v3(
        stream: usize, state: Out<u32>, id: Out<u64>, graph: Out<usize>, frontier: Out<*const usize>,
        edges: Out<*const u64>, count: Out<usize>,
    ) {
        capture_info(stream, state, id, graph, frontier, Some(edges), count)
    }

    fn cuStreamBeginCapture_v2(stream: usize, mode: u32) {
        require(mode <= RELAXED, status::INVALID_VALUE)?;
        let mut sim = lock();
        let id = sim.streams.resolve(stream)?;
        require(!streams::is_legacy(id), status::STREAM_CAPTURE_UNSUPPORTED)?;
        require(sim.streams.get(id).capture.is_none(), status::ILLEGAL_STATE)?;
        sim.begin_capture(id, mode);
        Ok(())
    }

    fn cuStreamEndCapture(stream: usize, graph: Out<usize>) {
        graph.set(0)?;
        capture::releasing(|sim| {
            let id = sim.streams.resolve(stream)?;
            let branch = sim.streams.get(id).capture.clone().ok_or(status::ILLEGAL_STATE)?;
            let capture = &sim.captures[&branch.capture];
            require(capture.mode == RELAXED || capture.thread == thread::id(), status::STREAM_CAPTURE_WRONG_THREAD)?;
            if capture.origin != id {
                return sim.refuse(&[branch.capture], status::STREAM_CAPTURE_UNMATCHED);
            }
            graph.set(sim.end_capture(branch)?)
        })
    }

    fn cuStreamUpdateCaptureDependencies(stream: usize, nodes: In<usize>, count: usize, replace: u32) {
        let mut sim = lock();
        let id = sim.use_stream(stream)?;
        let branch = sim.streams.get(id).capture.as_mut().ok_or(status::ILLEGAL_STATE)?;
        let nodes = nodes.array(count)?.to_vec();
        if replace != 0 {
            branch.frontier.clear();
        }
        branch.extend(&nodes);
        Ok(())
    }

    fn cuThreadExchangeStreamCaptureMode(mode: *mut u32) {
        let mode = unsafe { mode.as_mut() }.filter(|mode| **mode <= RELAXED).ok_or(status::INVALID_VALUE)?;
        *mode = thread::with(|thread| thread.capture_mode.replace(*mode));
        Ok(())
    }
}
