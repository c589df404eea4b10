//! Stream capture and graph replay.

use crate::Stream;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum CaptureMode {
    Global,
    ThreadLocal,
    Relaxed,
}

impl CaptureMode {
    pub const ALL: [Self; 3] = [Self::Global, Self::ThreadLocal, Self::Relaxed];
}

/// An open capture. Dropping it ends the capture and discards the graph.
#[must_use]
pub struct Capture<'a>(&'a Stream);

impl Stream {
    pub fn capture(&self, mode: CaptureMode) -> Capture<'_> {
        cu_ok!(cuStreamBeginCapture_v2(self.handle(), mode as u32));
        Capture(self)
    }
}

impl Capture<'_> {
    /// False once some call has invalidated the capture.
    pub fn is_intact(&self) -> bool {
        let mut status = 0u32;
        cu_ok!(cuStreamIsCapturing(self.0.handle(), &raw mut status));
        status == 1
    }

    #[track_caller]
    pub fn end(self) -> Graph {
        self.try_end().unwrap_or_else(|code| panic!("the capture ended with error {code}"))
    }

    pub fn try_end(self) -> Result<Graph, i32> {
        let graph = std::mem::ManuallyDrop::new(self).finish()?;
        let mut executable = 0usize;
        cu_ok!(cuGraphInstantiateWithFlags(&raw mut executable, graph, 0u64));
        cu_ok!(cuGraphDestroy(graph));
        Ok(Graph(executable))
    }

    fn finish(&self) -> Result<usize, i32> {
        let mut graph = 0usize;
        match cu!(cuStreamEndCapture(self.0.handle(), &raw mut graph)) {
            0 => Ok(graph),
            code => Err(code),
        }
    }
}

impl Drop for Capture<'_> {
    fn drop(&mut self) {
        if let Ok(graph) = self.finish() {
            cu!(cuGraphDestroy(graph));
        }
    }
}

/// An executable, which is all that is left of its graph.
pub struct Graph(usize);

impl Graph {
    pub fn launch(&self, stream: &Stream) {
        cu_ok!(cuGraphLaunch(self.0, stream.handle()));
    }
}

impl Drop for Graph {
    fn drop(&mut self) {
        cu!(cuGraphExecDestroy(self.0));
    }
}
