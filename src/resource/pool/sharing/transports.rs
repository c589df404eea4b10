//! What CUDA's own transports need of a pool: peer access, physical extents and IPC handles.

use crate::driver::{Device, memory};
use crate::error::{Error, Result};
use crate::resource::adaptor::branches;
use crate::resource::pool::Pool;
use crate::resource::property::{
    WEIR_PROPERTY_HOST_ACCESSIBLE, WEIR_PROPERTY_IPC, WEIR_PROPERTY_PEER_ACCESS,
};
use crate::resource::source::SharedBlock;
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
        if !self.upstream().is_some_and(|upstream| upstream.has(WEIR_PROPERTY_IPC)) {
            let cause = "IPC handles need a pool backed by slabs of plain device memory, on a \
                         device with IPC; weir_pool_share also works on mapped pages";
            return Err(Error::Unsupported(cause.into()));
        }
        let (token, start) = self.export_allocation(address)?;
        Ok(SharedBlock { token, offset: address - start, bytes })
    }

    /// CUDA's IPC handle for the driver's allocation that contains an address, and its start.
    pub(super) fn export_allocation(&self, address: usize) -> Result<([u8; 64], usize)> {
        let _entered = self.0.home.map(|home| home.context.enter()).transpose()?;
        let start = memory::allocation_start(address)?;
        Ok((memory::export_ipc(start)?, start))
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
