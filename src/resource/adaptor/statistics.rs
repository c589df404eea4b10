//! Counts bytes and blocks, in scopes that may nest or overlap.
//!
//! The counters run from the adaptor's creation, and a scope is their difference from its start,
//! so allocating and freeing never look at the scopes. Each changes one word: what is live is the
//! difference between all that was allocated and all that was freed.

use super::forward::{Adaptor, Call};
use crate::error::{Error, Result};
use crate::order::this_thread;
use crate::resource::{AnyResource, ResourceRef};
use crate::size::Layout;
use crate::sync::Mutex;
use portable_atomic::AtomicU128;
use std::sync::atomic::{AtomicI64, Ordering::Relaxed, Ordering::SeqCst};

/// What passed through a statistics adaptor in one scope. Sizes are as requested. The live figures
/// are negative if the scope freed more than it allocated.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct AllocationCounters {
    /// `sizeof(weir_allocation_counters)`.
    pub struct_size: usize,
    pub live_bytes: i64,
    pub peak_live_bytes: i64,
    /// The sum over every allocation, freed or not.
    pub total_bytes: i64,
    pub live_blocks: i64,
    pub peak_live_blocks: i64,
    pub total_blocks: i64,
}

#[derive(Clone, Copy, Default, PartialEq)]
struct Amount {
    bytes: i64,
    blocks: i64,
}

impl Amount {
    #[inline(always)]
    fn less(self, other: Self) -> Self {
        Self { bytes: self.bytes.wrapping_sub(other.bytes), blocks: self.blocks - other.blocks }
    }

    fn max(self, other: Self) -> Self {
        Self { bytes: self.bytes.max(other.bytes), blocks: self.blocks.max(other.blocks) }
    }
}

/// An amount in one word, so that one atomic operation moves both halves.
#[derive(Default)]
struct Sum(AtomicU128);

impl Sum {
    /// Counts one block, and gives the new sum.
    #[inline(always)]
    fn add(&self, bytes: usize) -> Amount {
        let step = (bytes as u128) << 64 | 1;
        Self::unpack(self.0.fetch_add(step, SeqCst).wrapping_add(step))
    }

    #[inline(always)]
    fn get(&self) -> Amount {
        Self::unpack(self.0.load(SeqCst))
    }

    /// The bytes are the upper half, since only they can wrap around.
    #[inline(always)]
    fn unpack(word: u128) -> Amount {
        Amount { bytes: (word >> 64) as i64, blocks: word as i64 }
    }
}

/// The highest live amounts since the latest open scope began.
#[derive(Default)]
struct Peak {
    bytes: AtomicI64,
    blocks: AtomicI64,
}

impl Peak {
    #[inline(always)]
    fn raise(&self, to: Amount) {
        for (peak, value) in [(&self.bytes, to.bytes), (&self.blocks, to.blocks)] {
            if value > peak.load(Relaxed) {
                peak.fetch_max(value, Relaxed);
            }
        }
    }

    fn get(&self) -> Amount {
        Amount { bytes: self.bytes.load(Relaxed), blocks: self.blocks.load(Relaxed) }
    }

    fn replace(&self, with: Amount) -> Amount {
        Amount {
            bytes: self.bytes.swap(with.bytes, Relaxed),
            blocks: self.blocks.swap(with.blocks, Relaxed),
        }
    }
}

#[derive(Clone, Copy, Default)]
struct Reading {
    live: Amount,
    peak: Amount,
    total: Amount,
}

impl Reading {
    fn since(self, start: Option<&Reading>) -> AllocationCounters {
        let start = start.copied().unwrap_or_default();
        AllocationCounters {
            struct_size: size_of::<AllocationCounters>(),
            live_bytes: self.live.bytes - start.live.bytes,
            peak_live_bytes: self.peak.bytes.max(self.live.bytes) - start.live.bytes,
            total_bytes: self.total.bytes.wrapping_sub(start.total.bytes),
            live_blocks: self.live.blocks - start.live.blocks,
            peak_live_blocks: self.peak.blocks.max(self.live.blocks) - start.live.blocks,
            total_blocks: self.total.blocks - start.total.blocks,
        }
    }
}

/// On a cache line of their own, so that threads contend for just one.
#[derive(Default)]
#[repr(align(128))]
struct Counts {
    allocated: Sum,
    freed: Sum,
    peak: Peak,
}

impl Counts {
    /// The two sums as they stood at one moment.
    fn read(&self) -> Reading {
        loop {
            let (freed, total) = (self.freed.get(), self.allocated.get());
            if self.freed.get() == freed {
                return Reading { live: total.less(freed), peak: self.peak.get(), total };
            }
        }
    }
}

struct Scope {
    id: u64,
    thread: u64,
    /// Its peak is that of the stretch between the start of the scope before it and its own.
    start: Reading,
}

/// The open scopes, oldest first.
#[derive(Default)]
struct Scopes {
    open: Vec<Scope>,
    last_id: u64,
}

impl Scopes {
    /// The calling thread's latest scope or, if it has none, anyone's.
    fn innermost(&self) -> Option<usize> {
        let thread = this_thread();
        let own = self.open.iter().rposition(|scope| scope.thread == thread);
        own.or(self.open.len().checked_sub(1))
    }

    /// The counters of one scope, or with `None` of the adaptor's whole life.
    fn counters(&self, index: Option<usize>, mut now: Reading) -> AllocationCounters {
        let later = &self.open[index.map_or(0, |index| index + 1)..];
        now.peak = later.iter().fold(now.peak, |peak, scope| peak.max(scope.start.peak));
        now.since(index.map(|index| &self.open[index].start))
    }
}

pub struct Statistics {
    upstream: AnyResource,
    counts: Counts,
    scopes: Mutex<Scopes>,
}

impl Statistics {
    pub fn new(upstream: AnyResource) -> Self {
        Self { upstream, counts: Counts::default(), scopes: Mutex::default() }
    }

    /// The counters of the innermost scope.
    pub fn counters(&self) -> AllocationCounters {
        let scopes = self.scopes.lock();
        scopes.counters(scopes.innermost(), self.counts.read())
    }

    /// Opens a scope, and gives the counters of the one around it.
    pub fn push(&self) -> AllocationCounters {
        self.open().1
    }

    /// As [`Self::push`], with the id that [`Self::close`] takes.
    pub fn open(&self) -> (u64, AllocationCounters) {
        let mut scopes = self.scopes.lock();
        let mut start = self.counts.read();
        start.peak = self.counts.peak.replace(start.live);
        // Another thread may have allocated since the reading.
        self.counts.peak.raise(self.counts.read().live);
        let enclosing = scopes.counters(scopes.innermost(), start);
        scopes.last_id += 1;
        let id = scopes.last_id;
        scopes.open.push(Scope { id, thread: this_thread(), start });
        (id, enclosing)
    }

    /// Closes the innermost scope, and gives its counters.
    pub fn pop(&self) -> Result<AllocationCounters> {
        let mut scopes = self.scopes.lock();
        let none_open = || Error::InvalidState("the statistics adaptor has no scope to pop".into());
        let index = scopes.innermost().ok_or_else(none_open)?;
        Ok(self.remove(&mut scopes, index))
    }

    /// Closes one scope, whichever others are open, and gives its counters.
    pub fn close(&self, id: u64) -> Result<AllocationCounters> {
        let mut scopes = self.scopes.lock();
        let index = scopes.open.binary_search_by_key(&id, |scope| scope.id).map_err(|_| {
            Error::InvalidArgument(format!("the statistics adaptor has no open scope {id}"))
        })?;
        Ok(self.remove(&mut scopes, index))
    }

    fn remove(&self, scopes: &mut Scopes, index: usize) -> AllocationCounters {
        let closed = scopes.counters(Some(index), self.counts.read());
        // The stretches on either side of its start become one.
        let before = scopes.open.remove(index).start.peak;
        match scopes.open.get_mut(index) {
            Some(next) => next.start.peak = next.start.peak.max(before),
            None => self.counts.peak.raise(before),
        }
        closed
    }
}

impl Adaptor for Statistics {
    #[inline(always)]
    fn inner(&self) -> ResourceRef<'_> {
        self.upstream.as_ref()
    }

    #[inline(always)]
    fn obtain(&self, call: Call, layout: Layout) -> Result<usize> {
        let address = call.allocate(self.inner(), layout)?;
        let Counts { allocated, freed, peak } = &self.counts;
        // A free that slips in between is concurrent with this call, and counts as before it.
        let total = allocated.add(layout.bytes());
        peak.raise(total.less(freed.get()));
        Ok(address)
    }

    #[inline(always)]
    fn give_back(&self, call: Call, address: usize, layout: Layout) -> Result<()> {
        call.deallocate(self.inner(), address, layout)?;
        self.counts.freed.add(layout.bytes());
        Ok(())
    }
}
