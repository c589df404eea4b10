//! Makes a pool's blocks checkable by compute-sanitizer: each is a region of its exact size with a
//! red zone after it, and stays out of use for a while once it is freed.
//!
//! The tool hears of a free at once, not in stream order. So a free waits for the block's streams,
//! and the pool sees only synchronous calls.

use super::slab_heaps::SlabHeaps;
use crate::driver::life;
use crate::driver::nvtx::Heap;
use crate::error::{Error, Result};
use crate::order::janitor::{self, Effort};
use crate::order::{Destination, Home, KeptStream, Lease, Progress, Ties, free_later};
use crate::resource::adaptor::{Adaptor, Call};
use crate::resource::blocks::Blocks;
use crate::resource::source::not_live;
use crate::resource::{AnyResource, ResourceRef};
use crate::size::{Layout, MIB};
use crate::sync::Mutex;
use std::collections::VecDeque;
use std::sync::Arc;

const RED_ZONE: usize = 256;
/// The freed bytes that are kept from reuse. The latest block is kept whatever its size.
const KEPT_BYTES: usize = 256 * MIB;

#[derive(Clone, Copy)]
struct Block {
    address: usize,
    /// As the pool knows it.
    padded: Layout,
    heap: Option<Heap>,
}

/// The blocks that may no longer be touched, and are not yet back in the pool.
#[derive(Default)]
struct Forbidden {
    /// Oldest first.
    blocks: VecDeque<Block>,
    bytes: usize,
    /// Once the quarantine is gone, nothing is kept.
    closed: bool,
}

impl Forbidden {
    fn take_all(&mut self) -> Vec<Block> {
        self.bytes = 0;
        self.blocks.drain(..).collect()
    }

    /// Adds a block, and takes those that are due back in the pool.
    fn add(&mut self, block: Block) -> Vec<Block> {
        self.bytes += block.padded.bytes();
        self.blocks.push_back(block);
        let mut due = if self.closed { self.take_all() } else { Vec::new() };
        while self.bytes > KEPT_BYTES
            && self.blocks.len() > 1
            && let Some(oldest) = self.blocks.pop_front()
        {
            self.bytes -= oldest.padded.bytes();
            due.push(oldest);
        }
        due
    }
}

/// Shared with the deferred frees of blocks that a graph or an unfenced stream may still use.
struct Freed {
    pool: AnyResource,
    home: Home,
    forbidden: Mutex<Forbidden>,
}

impl Freed {
    fn forbid(&self, block: Block) {
        let _entered = self.home.enter();
        block.heap.inspect(|heap| heap.forbid(block.address));
        let due = self.forbidden.lock().add(block);
        self.give_to_pool(due);
    }

    /// Gives the pool all that can go, which includes deferred frees that wait only for streams.
    fn flush(self: &Arc<Self>) {
        if Arc::strong_count(self) > 1 {
            janitor::run(Effort::Drain);
        }
        let all = self.forbidden.lock().take_all();
        self.give_to_pool(all);
    }

    fn give_to_pool(&self, blocks: Vec<Block>) {
        for block in blocks {
            // The pool refuses only a block that it does not know.
            let _ = self.pool.as_ref().deallocate_sync(block.address, block.padded);
        }
    }
}

pub struct Quarantine {
    home: Home,
    /// By the layout that was asked for.
    live: Blocks<(Block, Ties)>,
    freed: Arc<Freed>,
}

impl Quarantine {
    /// The pool lies over [`SlabHeaps`].
    pub fn new(pool: AnyResource) -> Result<Self> {
        let homeless = || Error::Internal("a pool of device memory has no device".into());
        let home = pool.as_ref().home()?.ok_or_else(homeless)?;
        let freed = Arc::new(Freed { pool, home, forbidden: Mutex::default() });
        Ok(Self { home, live: Blocks::new(), freed })
    }

    /// Short of memory, it gives up the quarantine and then the red zone.
    fn place(&self, layout: Layout) -> Result<Block> {
        let attempt = |padded| {
            let address = self.inner().allocate_sync(padded)?;
            let heap = self.inner().find::<SlabHeaps>().and_then(|slabs| slabs.heap_at(address));
            Ok(Block { address, padded, heap })
        };
        let padded = Layout::new(layout.bytes() + RED_ZONE, layout.alignment())?;
        attempt(padded).or_else(|error: Error| {
            if !error.is_out_of_memory() {
                return Err(error);
            }
            self.freed.flush();
            attempt(padded).or_else(|_| attempt(layout))
        })
    }
}

impl Adaptor for Quarantine {
    fn inner(&self) -> ResourceRef<'_> {
        self.freed.pool.as_ref()
    }

    fn obtain(&self, call: Call, layout: Layout) -> Result<usize> {
        let ties = match call {
            Call::On(stream) => Ties::at_birth(stream, Some(&self.home))?,
            Call::Sync => Ties::default(),
        };
        let _entered = self.home.enter()?;
        let block = self.place(layout)?;
        block.heap.inspect(|heap| heap.allow(block.address, layout.bytes()));
        self.live.insert(block.address, layout, (block, ties));
        Ok(block.address)
    }

    fn give_back(&self, call: Call, address: usize, layout: Layout) -> Result<()> {
        if !life::is_running() {
            return Ok(());
        }
        let (block, ties) = self.live.take(address, layout.bytes(), |_| true)?;
        let mut gate = ties.into_gate(|_, _| None);
        match call {
            Call::On(stream) => {
                gate.add_by_waiting(stream, Some(&self.home), Some(self.home.context))
            }
            Call::Sync => gate.add_idle(),
        }
        let _ = gate.tickets.wait_fenced();
        if gate.progress() == Progress::Complete {
            self.freed.forbid(block);
        } else {
            let freed = self.freed.clone();
            free_later(gate, Vec::new(), Destination::System, move || {
                freed.forbid(block);
                true
            });
        }
        Ok(())
    }

    fn declare(&self, address: usize, stream: &KeptStream) -> Result<()> {
        let capture = stream.capture()?;
        let declared =
            self.live.with(address, |_, (_, ties)| ties.declare(stream, capture.as_ref()));
        declared.ok_or_else(|| not_live(address))
    }

    fn locate(&self, inside: usize) -> Result<(usize, Layout)> {
        self.live.containing(inside, |_| true)
    }

    fn ties_of(&self, address: usize) -> Result<Ties> {
        self.live.with(address, |_, (_, ties)| ties.clone()).ok_or_else(|| not_live(address))
    }

    fn lease_of(&self, address: usize, fresh: &Arc<Lease>) -> Result<Arc<Lease>> {
        self.live.with(address, |_, (_, ties)| ties.lease(fresh)).ok_or_else(|| not_live(address))
    }
}

impl Drop for Quarantine {
    fn drop(&mut self) {
        if !life::is_running() {
            return;
        }
        let _entered = self.home.enter();
        self.freed.forbidden.lock().closed = true;
        self.freed.flush();
    }
}
