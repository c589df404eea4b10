//! The memory under a shared block: a pool's mapped pages, or one allocation of the driver's.

use super::Openings;
use super::message::Memory;
use crate::driver::descriptor::Descriptor;
use crate::driver::socket::MOST_DESCRIPTORS;
use crate::error::{Error, Result};
use crate::resource::ResourceRef;
use crate::resource::adaptor::branches;
use crate::resource::pool::{Parts, Pool};
use crate::resource::property::{WEIR_PROPERTY_HOST_ACCESSIBLE, WEIR_PROPERTY_IPC};
use crate::resource::source::not_live;
use std::ops::Range;
use std::sync::{Arc, Weak};

#[derive(Clone, Copy)]
struct Slab {
    ipc_handle: [u8; 64],
    address: usize,
    device: i32,
}

#[derive(Clone)]
pub struct Source {
    /// The lowest pool under the block. A released one lasts while a freed block is open.
    pool: Weak<Parts>,
    /// `None` on mapped pages.
    slab: Option<Slab>,
}

/// The part of a source that one importer may have.
pub struct Grant {
    source: Source,
    /// Empty for a slab.
    pages: Range<usize>,
    _counted: Openings,
}

/// The stack's pool that has an address, or the one under that, and so on.
fn lowest_pool(stack: ResourceRef<'_>, address: usize) -> Option<&Pool> {
    let mut pools = branches::<Pool>(stack).into_iter().filter_map(ResourceRef::downcast::<Pool>);
    let pool = pools.find(|pool| pool.0.store.lock().piece_at(address).is_some())?;
    pool.0.store.upstream().and_then(|below| lowest_pool(below, address)).or(Some(pool))
}

impl Source {
    pub fn of(stack: ResourceRef<'_>, block: &Range<usize>) -> Result<Self> {
        let unsupported = |cause: &str| Err(Error::Unsupported(cause.into()));
        let Some(pool) = lowest_pool(stack, block.start) else {
            return unsupported("the block cannot be shared, because no pool served it");
        };
        let (parts, weak) = (&pool.0, Arc::downgrade(&pool.0));
        if parts.store.lock().exportable_pages(block)?.is_some() {
            return Ok(Self { pool: weak, slab: None });
        }
        let upstream = parts.store.upstream().ok_or_else(|| not_live(block.start))?;
        let Some(home) = parts.home.filter(|_| !upstream.has(WEIR_PROPERTY_HOST_ACCESSIBLE)) else {
            return unsupported("only device memory can be shared, not host or managed memory");
        };
        if !upstream.has(WEIR_PROPERTY_IPC) {
            return unsupported(
                "the pool's slabs cannot be shared, because its upstream or its device has no CUDA IPC",
            );
        }
        let (ipc_handle, address) = pool.export_allocation(block.start)?;
        let slab = Slab { ipc_handle, address, device: home.device.ordinal() };
        Ok(Self { pool: weak, slab: Some(slab) })
    }

    pub fn exists(&self) -> bool {
        self.pool.strong_count() > 0
    }

    fn pool(&self) -> Result<Arc<Parts>> {
        let released = || Error::InvalidState("the shared block's pool has been released".into());
        self.pool.upgrade().ok_or_else(released)
    }

    /// For part of a block that is kept from reuse. Gives its memory, and its offset in that.
    pub fn grant(&self, part: &Range<usize>) -> Result<(Grant, Memory, usize)> {
        let pool = self.pool()?;
        let store = pool.store.lock();
        let pages = store.exportable_pages(part)?.unwrap_or_default();
        let (memory, start) = match self.slab {
            Some(Slab { ipc_handle, address, device }) => {
                (Memory::Slab { ipc_handle: ipc_handle.into(), address, device }, address)
            }
            None => (Memory::Pages { bytes: pages.len() }, pages.start),
        };
        let grant = Grant { source: self.clone(), pages, _counted: pool.openings.clone() };
        Ok((grant, memory, part.start - start))
    }
}

impl Grant {
    /// As many pages as one message can carry, after so many bytes of them.
    pub fn export(&self, after: usize) -> Result<Vec<(usize, Descriptor)>> {
        let pool = self.source.pool()?;
        let _entered = pool.home.map(|home| home.context.enter()).transpose()?;
        let _relaxed = pool.relax()?;
        let rest = self.pages.start.saturating_add(after)..self.pages.end;
        pool.store.lock().export(rest, MOST_DESCRIPTORS)
    }
}
