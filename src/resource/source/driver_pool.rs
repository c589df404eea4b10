//! The driver's own pool, the one behind `cudaMallocAsync`.

use super::{allocate_aligned, free_later, is_settled, not_live, wrong_size};
use crate::driver::{self, Attribute, CaptureStatus, Device, ExportKind, NativePool, Stream, life};
use crate::error::{Error, Result};
use crate::order::{Bound, Capture, Gate, Home, Position, Progress, Standing, Timeline};
use crate::resource::pool_properties::{PoolProperties, WEIR_UNLIMITED, refuse_if};
use crate::resource::{Query, Resource, ResourceRef, Traits};
use crate::size::Layout;
use crate::sync::SpinLock;
use std::collections::BTreeMap;
use std::sync::Arc;

#[derive(Clone)]
struct Block {
    pool: usize,
    base: usize,
    bytes: usize,
    /// A block from a capture exists only if that makes a graph.
    born_in: Option<Arc<Capture>>,
}

/// One table for the process, since resources over one pool free each other's blocks.
static LIVE: SpinLock<BTreeMap<usize, Block>> = SpinLock::new(BTreeMap::new());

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
}

impl DriverPool {
    pub fn new(properties: &PoolProperties) -> Result<Self> {
        properties.check()?;
        let tuned = properties.backing.is_some() || properties.compact || properties.page_size != 0;
        refuse_if(tuned, "a driver pool has no backing, compact or page size setting")?;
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
        let this = Self { pool, home, export: properties.export };
        if properties.initial_size > 0 {
            let layout = Layout::new(properties.initial_size, 0)?;
            this.deallocate_sync(this.allocate_sync(layout)?, layout)?;
            home.device.private_stream()?.synchronize()?;
        }
        Ok(this)
    }

    pub fn borrow(device: Device, handle: usize) -> Result<Self> {
        refuse_if(handle == 0, "the pool handle is null")?;
        Ok(Self { pool: NativePool::borrow(handle), home: Home::new(device)?, export: None })
    }

    pub fn import(device: Device, kind: ExportKind, shared: [u8; 64]) -> Result<Self> {
        let home = Home::new(device)?;
        let _entered = home.context.enter()?;
        Ok(Self { pool: NativePool::import(kind, shared)?, home, export: None })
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
        let block = self.block(&LIVE.lock(), address)?;
        let _entered = self.home.context.enter()?;
        Ok(SharedBlock {
            token: self.pool.export_block(block.base)?,
            offset: address - block.base,
            bytes: block.bytes,
        })
    }

    pub fn import_block(&self, shared: &SharedBlock) -> Result<usize> {
        let _entered = self.home.context.enter()?;
        let base = self.pool.import_block(shared.token)?;
        Ok(self.enter(base, base + shared.offset, shared.bytes, None))
    }

    /// Frees a block on Weir's own stream, once the given stream's work or graph is over.
    #[cold]
    fn free_refused(&self, stream: Stream, Block { pool, base, born_in, .. }: Block) {
        if born_in.is_some_and(|capture| capture.is_doomed()) {
            return;
        }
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
        free_later(gate, move || {
            let _entered = home.context.enter()?;
            NativePool::borrow(pool).free(home.device.private_stream()?, base)
        });
    }

    fn enter(
        &self,
        base: usize,
        address: usize,
        bytes: usize,
        born_in: Option<Arc<Capture>>,
    ) -> usize {
        LIVE.lock().insert(address, Block { pool: self.handle(), base, bytes, born_in });
        address
    }

    fn block(&self, live: &BTreeMap<usize, Block>, address: usize) -> Result<Block> {
        live.get(&address)
            .cloned()
            .filter(|block| block.pool == self.handle())
            .ok_or_else(|| not_live(address))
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
            let pool = SpinLock::new(Some(pool));
            free_later(gate, move || {
                drop(pool.lock().take());
                Ok(())
            });
        }
    }
}

/// The capture that a stream is in. Asking makes it known, so that no last resort breaks it.
fn capture_of(bound: &Bound) -> Result<Option<Arc<Capture>>> {
    match bound.stream.capture_status()? {
        CaptureStatus::Active => Ok(Some(Position::of(bound)?.capture)),
        CaptureStatus::None | CaptureStatus::Barred => Ok(None),
    }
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
        let born_in = capture_of(&Bound::explicit(stream))?;
        let allocate = |bytes| self.pool.allocate(stream, bytes);
        let (base, address) =
            allocate_aligned(layout, allocate, |base| self.pool.free(stream, base))?;
        Ok(self.enter(base, address, layout.bytes(), born_in))
    }

    fn deallocate(&self, stream: Stream, address: usize, layout: Layout) -> Result<()> {
        if !life::is_running() {
            return Ok(());
        }
        let mut live = LIVE.lock();
        let block = self.block(&live, address)?;
        if block.bytes != layout.bytes() {
            return Err(wrong_size(address, block.bytes, layout.bytes()));
        }
        live.remove(&address);
        drop(live);
        let settled = Bound::new(stream, &self.home).is_ok_and(|bound| {
            // A capture refuses a block from outside any graph as it does an unknown address.
            let outside = matches!(capture_of(&bound), Ok(None));
            let free = self.pool.free(bound.stream, block.base);
            if outside { is_settled(&free) } else { free.is_ok() }
        });
        if !settled {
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
}
