//! Bounds the bytes that are live at once.

use super::forward::{Adaptor, Call};
use crate::error::{Error, Result};
use crate::resource::{AnyResource, ResourceRef};
use crate::size::{Bytes, Layout};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

pub struct Limit {
    upstream: AnyResource,
    granularity: usize,
    limit: AtomicUsize,
    used: AtomicUsize,
}

impl Limit {
    pub fn new(upstream: AnyResource, limit: usize, granularity: usize) -> Result<Self> {
        let refuse = |_| {
            Error::InvalidArgument(format!(
                "granularity {granularity} is not a power of two up to 2 MiB"
            ))
        };
        let granularity = Layout::new(0, granularity).map_err(refuse)?.alignment();
        Ok(Self { upstream, granularity, limit: limit.into(), used: 0.into() })
    }

    pub fn limit(&self) -> usize {
        self.limit.load(Relaxed)
    }

    pub fn set_limit(&self, bytes: usize) {
        self.limit.store(bytes, Relaxed);
    }

    pub fn used(&self) -> usize {
        self.used.load(Relaxed)
    }

    #[inline(always)]
    fn charge_for(&self, layout: Layout) -> usize {
        (layout.bytes() + self.granularity - 1) & !(self.granularity - 1)
    }

    /// Stops at zero, which only the free of a block that was never charged would pass.
    #[inline(always)]
    fn credit(&self, bytes: usize) {
        let _ = self.used.fetch_update(Relaxed, Relaxed, |used| Some(used.saturating_sub(bytes)));
    }
}

#[cold]
fn exceeded(bytes: usize, used: usize, limit: usize) -> Error {
    let (bytes, used, limit) = (Bytes(bytes), Bytes(used), Bytes(limit));
    Error::OutOfMemory(format!("{bytes} requested with {used} in use under a limit of {limit}"))
}

impl Adaptor for Limit {
    #[inline(always)]
    fn inner(&self) -> ResourceRef<'_> {
        self.upstream.as_ref()
    }

    #[inline(always)]
    fn obtain(&self, call: Call, layout: Layout) -> Result<usize> {
        let (charge, limit) = (self.charge_for(layout), self.limit());
        // Adding first and undoing would let a request that is refused fail another that fits.
        let add = |used: usize| used.checked_add(charge).filter(|&sum| sum <= limit);
        if let Err(used) = self.used.fetch_update(Relaxed, Relaxed, add) {
            return Err(exceeded(layout.bytes(), used, limit));
        }
        call.allocate(self.inner(), layout).inspect_err(|_| self.credit(charge))
    }

    #[inline(always)]
    fn give_back(&self, call: Call, address: usize, layout: Layout) -> Result<()> {
        call.deallocate(self.inner(), address, layout)?;
        self.credit(self.charge_for(layout));
        Ok(())
    }
}
