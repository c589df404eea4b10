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
use crate::order::{Gate, Home, KeptStream, Progress, Ties};
use crate::resource::adaptor::{Adaptor, Call};
use crate::resource::blocks::Blocks;
use crate::resource::source::not_live;
use crate::resource::{AnyResource, ResourceRef};
use crate::size::{Layout, MIB};
use crate::sync::Mutex;
use std::collections::VecDeque;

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

#[derive(Default)]
struct Freed {
    /// Still legal to touch, because a graph or an unfenced stream may use them.
    waiting: Vec<(Block, Gate)>,
    /// Oldest first.
    forbidden: VecDeque<Block>,
    forbidden_bytes: usize,
}

impl Freed {
    /// Forbids the blocks whose work is over, and takes those that are due back in the pool.
    /// With `Force` that is all that can go.
    fn advance(&mut self, effort: Effort) -> Vec<Block> {
        let is_over = |(_, gate): &mut (Block, Gate)| {
            if gate.is_held_by_graph() {
                return false;
            }
            if effort == Effort::Force {
                let _ = gate.tickets.fence_contexts().and_then(|()| gate.tickets.wait_fenced());
            }
            gate.tickets.poll();
            gate.progress() == Progress::Complete
        };
        for (block, _) in self.waiting.extract_if(.., is_over) {
            block.heap.inspect(|heap| heap.forbid(block.address));
            self.forbidden_bytes += block.padded.bytes();
            self.forbidden.push_back(block);
        }
        let mut due = Vec::new();
        while (effort == Effort::Force
            || (self.forbidden_bytes > KEPT_BYTES && self.forbidden.len() > 1))
            && let Some(block) = self.forbidden.pop_front()
        {
            self.forbidden_bytes -= block.padded.bytes();
            due.push(block);
        }
        due
    }
}

pub struct Quarantine {
    pool: AnyResource,
    home: Home,
    /// By the layout that was asked for.
    live: Blocks<(Block, Ties)>,
    freed: Mutex<Freed>,
}

fn give_to(pool: ResourceRef<'_>, blocks: Vec<Block>) {
    for block in blocks {
        // The pool refuses only a block that it does not know.
        let _ = pool.deallocate_sync(block.address, block.padded);
    }
}

impl Quarantine {
    /// The pool lies over [`SlabHeaps`].
    pub fn new(pool: AnyResource) -> Result<Self> {
        let homeless = || Error::Internal("a pool of device memory has no device".into());
        let home = pool.as_ref().home()?.ok_or_else(homeless)?;
        Ok(Self { pool, home, live: Blocks::new(), freed: Mutex::default() })
    }

    fn advance(&self, effort: Effort) {
        let due = self.freed.lock().advance(effort);
        give_to(self.inner(), due);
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
            self.advance(Effort::Force);
            attempt(padded).or_else(|_| attempt(layout))
        })
    }
}

impl Adaptor for Quarantine {
    fn inner(&self) -> ResourceRef<'_> {
        self.pool.as_ref()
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
        let _entered = self.home.enter();
        self.freed.lock().waiting.push((block, gate));
        self.advance(Effort::Poll);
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
}

impl Drop for Quarantine {
    fn drop(&mut self) {
        if !life::is_running() {
            return;
        }
        let _entered = self.home.enter();
        self.advance(Effort::Force);
        if !self.freed.get_mut().waiting.is_empty() {
            let (pool, freed) =
                (self.pool.clone(), Mutex::new(std::mem::take(self.freed.get_mut())));
            janitor::add(move |effort| {
                let mut freed = freed.lock();
                let mut due = freed.advance(effort);
                due.extend(std::mem::take(&mut freed.forbidden));
                freed.forbidden_bytes = 0;
                give_to(pool.as_ref(), due);
                freed.waiting.is_empty()
            });
        }
    }
}
