//! Asks the user to make room when memory runs out, and tries again.

use super::forward::{Adaptor, Call};
use crate::driver::process;
use crate::error::{Error, Result};
use crate::resource::{AnyResource, ResourceRef};
use crate::size::Layout;
use crate::sync::Mutex;

#[derive(Clone, Copy)]
pub struct Failure {
    pub bytes: usize,
    /// How often this request has failed, from 1.
    pub attempt: usize,
}

/// Gives whether to try again.
type Handler = Box<dyn Fn(Failure) -> Result<bool> + Send + Sync>;

pub struct FailureCallback {
    /// Dropped before the upstream, so that its destructor may still free into that.
    handler: Handler,
    upstream: AnyResource,
    max_retries: usize,
    /// The threads inside the handler. Calling it again from one could recurse without end.
    handling: Mutex<Vec<u32>>,
}

impl FailureCallback {
    pub fn new(
        upstream: AnyResource,
        max_retries: usize,
        handler: impl Fn(Failure) -> Result<bool> + Send + Sync + 'static,
    ) -> Self {
        Self { handler: Box::new(handler), upstream, max_retries, handling: Mutex::default() }
    }

    fn should_retry(&self, failure: Failure) -> Result<bool> {
        let thread = process::thread_id();
        if self.handling.lock().contains(&thread) {
            return Ok(false);
        }
        self.handling.lock().push(thread);
        let verdict = (self.handler)(failure);
        self.handling.lock().retain(|&other| other != thread);
        verdict
    }

    #[cold]
    fn retry(&self, call: Call, layout: Layout, mut error: Error) -> Result<usize> {
        for attempt in 1..=self.max_retries {
            let failure = Failure { bytes: layout.bytes(), attempt };
            if !error.is_out_of_memory() || !self.should_retry(failure)? {
                break;
            }
            match call.allocate(self.inner(), layout) {
                Ok(address) => return Ok(address),
                Err(again) => error = again,
            }
        }
        Err(error)
    }
}

impl Adaptor for FailureCallback {
    fn inner(&self) -> ResourceRef<'_> {
        self.upstream.as_ref()
    }

    fn obtain(&self, call: Call, layout: Layout) -> Result<usize> {
        call.allocate(self.inner(), layout).or_else(|error| self.retry(call, layout, error))
    }
}
