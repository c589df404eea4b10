//! Letting other devices, processes and transports at a pool's memory.

use super::Pool;
use crate::driver::{Device, memory};
use crate::error::{Error, Result};
use crate::resource::adaptor::branches;
use crate::resource::property::{
    WEIR_PROPERTY_HOST_ACCESSIBLE, WEIR_PROPERTY_IPC, WEIR_PROPERTY_PEER_ACCESS,
};
use crate::resource::source::{Direct, SharedBlock, not_live};
use crate::resource::{Resource, ResourceRef};
use std::ops::Range;

impl Pool {
    pub fn enable_peer_access(&self, peer: Device) -> Result<()> {
        let pool = &self.0;
        let unsupported = |cause: String| Err(Error::Unsupported(cause));
        let Some(home) = pool.home else {
            return unsupported("a pool of host memory has no peer access to enable".into());
        };
        if peer == home.device {
            return Ok(());
        }
        if !peer.can_access(home.device)? {
            return unsupported(format!(
                "device {} cannot access device {}",
                peer.ordinal(),
                home.device.ordinal()
            ));
        }
        let _relaxed = pool.relax()?;
        if let Some(added) = pool.between_pauses().map(|_turn| pool.store.lock().add_peer(peer))? {
            return added;
        }
        match self.upstream().filter(|upstream| upstream.has(WEIR_PROPERTY_PEER_ACCESS)) {
            Some(upstream) => Self::open_branches(upstream, peer),
            None => unsupported("the pool's upstream does not offer peer access".into()),
        }
    }

    /// The physical piece that contains an address: a page, or a slab.
    pub fn extent(&self, address: usize) -> Result<Range<usize>> {
        let piece = self.0.store.lock().piece_at(address);
        let piece = piece
            .ok_or_else(|| Error::InvalidArgument(format!("{address:#x} is not in this pool")))?;
        let below = |upstream| Self::ask_branches(upstream, |pool| pool.extent(address))?.ok();
        match self.upstream().and_then(below) {
            Some(below) => Ok(piece.start.max(below.start)..piece.end.min(below.end)),
            None => Ok(piece),
        }
    }

    pub fn export_block(&self, address: usize) -> Result<SharedBlock> {
        let bytes = self.0.with_block(address, |_, live| live.bytes)?;
        let base = self.allocation_at(address)?;
        let _entered = self.0.home.map(|home| home.context.enter()).transpose()?;
        Ok(SharedBlock { token: memory::export_ipc(base)?, offset: address - base, bytes })
    }

    /// The start of the driver's allocation that contains an address.
    fn allocation_at(&self, address: usize) -> Result<usize> {
        let cause =
            "IPC handles need a pool backed by slabs of plain device memory, on a device with IPC";
        let upstream = self.upstream().filter(|upstream| upstream.has(WEIR_PROPERTY_IPC));
        let upstream = upstream.ok_or_else(|| Error::Unsupported(cause.into()))?;
        let slab = self.0.store.lock().piece_at(address).ok_or_else(|| not_live(address))?.start;
        let base_in = |branch: ResourceRef<'_>| match branch.downcast::<Self>() {
            Some(pool) => pool.extent(address).ok().map(|_| pool.allocation_at(address)),
            None => branch.downcast::<Direct>()?.base_of(slab).ok().map(Ok),
        };
        branches::<Self>(upstream).into_iter().find_map(base_in).unwrap_or(Ok(slab))
    }

    /// Lets a peer reach the memory of every upstream in a stack.
    pub fn open_branches(stack: ResourceRef<'_>, peer: Device) -> Result<()> {
        branches::<Self>(stack).into_iter().try_for_each(|branch| {
            match (branch.downcast::<Self>(), branch.home()?) {
                // Beside device memory, this is pinned or managed, and every device reaches it.
                _ if branch.has(WEIR_PROPERTY_HOST_ACCESSIBLE)
                    && !stack.has(WEIR_PROPERTY_HOST_ACCESSIBLE) =>
                {
                    Ok(())
                }
                (Some(pool), _) => pool.enable_peer_access(peer),
                (None, Some(home)) if home.device == peer => Ok(()),
                (None, Some(home)) if branch.has(WEIR_PROPERTY_PEER_ACCESS) => {
                    peer.enable_access_to(home.device)
                }
                (None, _) => {
                    Err(Error::Unsupported("an upstream does not offer peer access".into()))
                }
            }
        })
    }

    /// The first answer from a stack's pools, or else the last refusal. `None`: it has no pool.
    pub fn ask_branches<T>(
        stack: ResourceRef<'_>,
        ask: impl Fn(&Self) -> Result<T>,
    ) -> Option<Result<T>> {
        let pools = branches::<Self>(stack).into_iter().filter_map(ResourceRef::downcast);
        pools.map(ask).reduce(Result::or)
    }
}
