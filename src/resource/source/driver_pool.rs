//! The driver's own pool, the one behind `cudaMallocAsync`.

use super::graph_blocks::{self, Birth};
use super::{allocate_aligned, is_settled, not_live};
use crate::driver::{
    self, Attribute, CaptureStatus, Device, ExportKind, NativePool, Relaxed, Stream, life,
};
use crate::error::{Error, Result};
use crate::order::{
    Bound, Destination, Gate, Home, Position, Progress, Standing, Ties, Timeline, free_later,
};
use crate::resource::blocks::Blocks;
use crate::resource::pool_properties::{PoolProperties, WEIR_UNLIMITED, refuse_if};
use crate::resource::{Query, Resource, ResourceRef, Traits, neighbours};
use crate::size::{DEFAULT_ALIGNMENT, Layout, MIB};
use std::sync::Arc;

/// The driver grows a pool in steps, so it can find the card full with up to this much left.
const GROWTH_STEP: usize = 64 * MIB;

#[derive(Clone)]
struct Block {
    pool: usize,
    base: usize,
    /// For a block from a capture, which exists only if that makes a graph.
    birth: Option<Arc<Birth>>,
}

impl Block {
    fn is_void(&self) -> bool {
        self.birth.as_ref().is_some_and(|birth| birth.is_void())
    }
}

/// One table for the process, since resources over one pool free each other's blocks.
static LIVE: Blocks<Block> = Blocks::new();

/// A block as another process can import it.
pub struct SharedBlock {
    pub token: [u8; 64],
    pub offset: usize,
    pub bytes: usize,
}

pub struct DriverPool {
    pool: NativePool,
    home: Home,
    export: Option<ExportKind>,
    /// The driver does not tell that of a borrowed pool.
    max_size: Option<usize>,
}

impl DriverPool {
    pub fn new(properties: &PoolProperties) -> Result<Self> {
        properties.check()?;
        let tuned = properties.backing.is_some() || properties.compact || properties.page_size != 0;
        refuse_if(tuned, "a driver pool has no backing, compact or page size setting")?;
        refuse_if(properties.idle_timeout.is_some(), "a driver pool has no idle timeout")?;
        refuse_if(
            properties.numa_node != -1,
            "a driver pool is device memory, so it has no NUMA node",
        )?;
        let home = Home::new(Device::new(properties.device)?)?;
        check_support(home.device, properties)?;
        let _entered = home.context.enter()?;
        let max_size = if properties.max_size == WEIR_UNLIMITED { 0 } else { properties.max_size };
        let pool = NativePool::new(home.device, max_size, properties.export)?;
        pool.set_release_threshold(properties.release_threshold)?;
        let this =
            Self { pool, home, export: properties.export, max_size: Some(properties.max_size) };
        if properties.initial_size > 0 {
            let layout = Layout::new(properties.initial_size, 0)?;
            this.deallocate_sync(this.allocate_sync(layout)?, layout)?;
            home.device.private_stream()?.synchronize()?;
        }
        Ok(this)
    }

    pub fn borrow(device: Device, handle: usize) -> Result<Self> {
        refuse_if(handle == 0, "the pool handle is null")?;
        let (pool, home) = (NativePool::borrow(handle), Home::new(device)?);
        Ok(Self { pool, home, export: None, max_size: None })
    }

    pub fn import(device: Device, kind: ExportKind, shared: [u8; 64]) -> Result<Self> {
        let home = Home::new(device)?;
        let _entered = home.context.enter()?;
        Ok(Self { pool: NativePool::import(kind, shared)?, home, export: None, max_size: None })
    }

    pub fn handle(&self) -> usize {
        self.pool.handle()
    }

    /// Has the driver release all idle memory at each synchronization, unless the pool is borrowed.
    pub(crate) fn stop_caching(&self) -> Result<()> {
        let _entered = self.home.context.enter()?;
        if self.pool.is_owned() { self.pool.set_release_threshold(0) } else { Ok(()) }
    }

    pub fn export(&self) -> Result<(ExportKind, [u8; 64])> {
        let cause = "the pool was not made with an export handle type";
        let kind = self.export.ok_or_else(|| Error::Unsupported(cause.into()))?;
        let _entered = self.home.context.enter()?;
        Ok((kind, self.pool.export(kind)?))
    }

    pub fn export_block(&self, address: usize) -> Result<SharedBlock> {
        let (layout, block) = self.block(address)?;
        if block.is_void() {
            return Err(not_live(address));
        }
        let _entered = self.home.context.enter()?;
        Ok(SharedBlock {
            token: self.pool.export_block(block.base)?,
            offset: address - block.base,
            bytes: layout.bytes(),
        })
    }

    pub fn import_block(&self, shared: &SharedBlock) -> Result<usize> {
        let layout = Layout::new(shared.bytes, 0)?;
        let _entered = self.home.context.enter()?;
        let base = self.pool.import_block(shared.token)?;
        Ok(self.enter(base, base + shared.offset, layout, None))
    }

    /// Whether a refused request was within the pool's own maximum size.
    fn is_card_full(&self, bytes: usize) -> Result<bool> {
        let _relaxed = Relaxed::enter()?;
        Ok(match self.max_size {
            Some(max_size) => self.pool.used()? + bytes <= max_size,
            None => self.home.device.free_memory()? < bytes + GROWTH_STEP,
        })
    }

    /// Gives the neighbours' idle memory to a request that finds the card full.
    fn with_room<T>(&self, bytes: usize, attempt: impl Fn() -> Result<T>) -> Result<T> {
        attempt().or_else(|error| {
            if !error.is_out_of_memory() || !self.is_card_full(bytes).unwrap_or(false) {
                return Err(error);
            }
            let again = neighbours::retry_with_room(self.home.device, bytes, &attempt);
            again.ok().flatten().ok_or(error)
        })
    }

    /// Gives the base and the address of a new block. The address is never that of a void block
    /// which is still to be freed, since the two frees could not be told apart.
    fn place(
        &self,
        stream: Stream,
        layout: Layout,
        birth: Option<&Arc<Birth>>,
    ) -> Result<(usize, usize)> {
        let allocate =
            |bytes| graph_blocks::allocate(birth, bytes, || self.pool.allocate(stream, bytes));
        let free = |base| {
            graph_blocks::free(birth.map(Arc::as_ref), base, || self.pool.free(stream, base))
        };
        let is_taken = |address| LIVE.with(address, |_, block| block.is_void()) == Some(true);
        let (mut base, address) = allocate_aligned(layout, allocate, free)?;
        let step = layout.alignment().max(DEFAULT_ALIGNMENT);
        let (mut choice, mut padding) = (Some(address).filter(|&at| !is_taken(at)), 0);
        loop {
            if let Some(address) = choice {
                return Ok((base, address));
            }
            free(base)?;
            padding = step.max(2 * padding);
            base = allocate(layout.bytes() + padding)?;
            choice = (base.next_multiple_of(step)..=base + padding)
                .step_by(step)
                .find(|&at| !is_taken(at));
        }
    }

    /// Frees a block on Weir's own stream, once the given stream's work or graph is over.
    #[cold]
    fn free_refused(&self, stream: Stream, Block { pool, base, birth }: Block) {
        let (home, mut gate) = (self.home, Gate::default());
        let unknown = || Timeline::of_unknown_streams(home.context);
        match Bound::new(stream, &home)
            .and_then(|bound| Ok((bound.standing()?, bound.context()?, bound)))
        {
            Ok((Standing::Ready(_), context, bound)) => {
                gate.add_ready(&bound, &Timeline::new(context))
            }
            Ok((Standing::Capturing, _, bound)) => gate.add_capturing(&bound, unknown),
            _ => gate.add_untouchable(&unknown()),
        }
        let free = move || {
            let _entered = home.context.enter()?;
            NativePool::borrow(pool).free(home.device.private_stream()?, base)
        };
        free_later(gate, Vec::new(), Destination::System, move || {
            graph_blocks::free(birth.as_deref(), base, || unless_settled(free())).is_ok()
        });
    }

    fn enter(
        &self,
        base: usize,
        address: usize,
        layout: Layout,
        birth: Option<Arc<Birth>>,
    ) -> usize {
        LIVE.insert(address, layout, Block { pool: self.handle(), base, birth });
        address
    }

    fn block(&self, address: usize) -> Result<(Layout, Block)> {
        let found = LIVE.with(address, |layout, block| (layout, block.clone()));
        found.filter(|(_, block)| block.pool == self.handle()).ok_or_else(|| not_live(address))
    }
}

/// The driver is documented to defer the destruction of a pool with pending frees, but driver 580
/// then leaks the pool or crashes. The frees' streams are out of reach, so the context is waited for.
impl Drop for DriverPool {
    fn drop(&mut self) {
        let Some(pool) = self.pool.take_ownership() else { return };
        if !life::is_running() {
            return std::mem::forget(pool);
        }
        let mut gate = Gate::default();
        gate.add_untouchable(&Timeline::of_unknown_streams(self.home.context));
        let _ = gate.tickets.fence_contexts().and_then(|()| gate.tickets.wait_fenced());
        if gate.progress() != Progress::Complete {
            let mut pool = Some(pool);
            free_later(gate, Vec::new(), Destination::System, move || {
                drop(pool.take());
                true
            });
        }
    }
}

/// Where a stream stands in its capture. Asking makes that known, so that no context fence breaks it.
fn position_of(bound: &Bound) -> Result<Option<Position>> {
    match bound.stream.capture_status()? {
        CaptureStatus::Active => Position::of(bound).map(Some),
        CaptureStatus::None | CaptureStatus::Barred => Ok(None),
    }
}

/// For a free outside any capture: an error only if it is to be tried again.
fn unless_settled(free: Result<()>) -> Result<()> {
    if is_settled(&free) { Ok(()) } else { free }
}

fn check_support(device: Device, properties: &PoolProperties) -> Result<()> {
    let ordinal = device.ordinal();
    if !device.supports(Attribute::CU_DEVICE_ATTRIBUTE_MEMORY_POOLS_SUPPORTED)? {
        return Err(Error::Unsupported(format!("device {ordinal} has no driver pools")));
    }
    if properties.max_size != WEIR_UNLIMITED && driver::version()? < 12020 {
        return Err(Error::Unsupported("a driver pool with a maximum size needs CUDA 12.2".into()));
    }
    let kinds = || device.attribute(Attribute::CU_DEVICE_ATTRIBUTE_MEMPOOL_SUPPORTED_HANDLE_TYPES);
    match properties.export {
        Some(kind) if kinds()? & kind as i32 == 0 => Err(Error::Unsupported(format!(
            "device {ordinal} cannot export pools with handle type {}",
            kind as i32
        ))),
        _ => Ok(()),
    }
}

impl Resource for DriverPool {
    fn allocate(&self, stream: Stream, layout: Layout) -> Result<usize> {
        let _entered = self.home.enter()?;
        let birth = position_of(&Bound::explicit(stream))?.as_ref().map(Birth::at);
        let (base, address) =
            self.with_room(layout.bytes(), || self.place(stream, layout, birth.as_ref()))?;
        Ok(self.enter(base, address, layout, birth))
    }

    fn deallocate(&self, stream: Stream, address: usize, layout: Layout) -> Result<()> {
        if !life::is_running() {
            return Ok(());
        }
        let block = LIVE.take(address, layout.bytes(), |block| block.pool == self.handle())?;
        let freed = Bound::new(stream, &self.home).and_then(|bound| {
            // A capture refuses a block from outside any graph as it does an unknown address.
            let outside = matches!(position_of(&bound), Ok(None));
            graph_blocks::free(block.birth.as_deref(), block.base, || {
                let free = self.pool.free(bound.stream, block.base);
                if outside { unless_settled(free) } else { free }
            })
        });
        if freed.is_err() {
            self.free_refused(stream, block);
        }
        Ok(())
    }

    fn allocate_sync(&self, layout: Layout) -> Result<usize> {
        let stream = self.home.device.private_stream()?;
        let address = self.allocate(stream, layout)?;
        stream.synchronize().inspect_err(|_| drop(self.deallocate(stream, address, layout)))?;
        Ok(address)
    }

    fn deallocate_sync(&self, address: usize, layout: Layout) -> Result<()> {
        if !life::is_running() {
            return Ok(());
        }
        self.deallocate(self.home.device.private_stream()?, address, layout)
    }

    fn property(&self, query: &mut Query<'_>) -> Result<bool> {
        Traits { device: true, owner: Some(self.home.device), ..Traits::default() }.answer(query)
    }

    fn equals(&self, other: ResourceRef<'_>) -> bool {
        other.downcast::<Self>().is_some_and(|other| other.handle() == self.handle())
    }

    fn find_block(&self, inside: usize) -> Result<(usize, Layout)> {
        // A void block is known only by its start, since a newer block may lie over it.
        match self.block(inside) {
            Ok((layout, _)) => Ok((inside, layout)),
            Err(_) => {
                LIVE.containing(inside, |block| block.pool == self.handle() && !block.is_void())
            }
        }
    }

    fn ties(&self, address: usize) -> Result<Ties> {
        Ok(self.block(address)?.1.birth.map(|birth| birth.ties.clone()).unwrap_or_default())
    }
}
