//! Every way in which a graph capture begins or ends.

use crate::captures::{begin, destroy_stream, end};
use crate::driver::per_thread;

hooks! {
    fn cuStreamBeginCapture(stream: usize) |pass| {
        begin(stream, pass)
    }

    fn cuStreamBeginCapture_ptsz(stream: usize) |pass| {
        begin(per_thread(stream), pass)
    }

    fn cuStreamBeginCapture_v2(stream: usize, mode: u32) |pass| {
        begin(stream, pass)
    }

    fn cuStreamBeginCapture_v2_ptsz(stream: usize, mode: u32) |pass| {
        begin(per_thread(stream), pass)
    }

    fn cuStreamBeginCaptureToGraph(
        stream: usize, graph: usize, nodes: usize, edges: usize, count: usize, mode: u32,
    ) |pass| {
        begin(stream, pass)
    }

    fn cuStreamBeginCaptureToGraph_ptsz(
        stream: usize, graph: usize, nodes: usize, edges: usize, count: usize, mode: u32,
    ) |pass| {
        begin(per_thread(stream), pass)
    }

    fn cuStreamEndCapture(stream: usize, graph: usize) |pass| {
        end(stream, pass)
    }

    fn cuStreamEndCapture_ptsz(stream: usize, graph: usize) |pass| {
        end(per_thread(stream), pass)
    }

    fn cuStreamDestroy(stream: usize) |pass| {
        destroy_stream(stream, pass)
    }

    fn cuStreamDestroy_v2(stream: usize) |pass| {
        destroy_stream(stream, pass)
    }
}
