//! Opening a pool's blocks in other processes. `docs/sharing.md` describes the behaviour.
//!
//! The first share starts a listener. An importer has one connection to each exporter, for as long
//! as it has a block of it open, and the exporter gives each connection a thread. That thread holds
//! an opening of each block's lease, which keeps the block from reuse after its free.
//!
//! The invariant: an importer maps a block only while the exporter holds an opening for it.

mod exporter;
mod handle;
mod importer;
mod link;
mod mapping;
mod message;
mod session;
mod source;
mod transports;

pub use handle::ShareHandle;
pub use importer::{close_shared, open_shared};
pub(super) use session::notice_deaths;

use super::{Parts, Pool};
use crate::driver::{life, process};
use crate::error::{Error, Result};
use crate::order::Lease;
use crate::resource::ResourceRef;
use crate::resource::pool_properties::WEIR_UNLIMITED;
use exporter::{Exporter, Offer};
use source::Source;
use std::sync::Arc;

/// Counts the openings of a pool's memory: each has a clone. One is made only with the store locked.
#[derive(Clone, Default)]
pub(super) struct Openings(Arc<()>);

impl Parts {
    /// Whether another process has any of this pool's own pages or slabs open. A `false` stays true
    /// for as long as the store stays locked.
    pub(super) fn open_elsewhere(&self) -> bool {
        let is_open = || Arc::strong_count(&self.openings.0) > 1;
        is_open() && (notice_deaths(), is_open()).1
    }
}

impl Pool {
    /// Names bytes of one of a stack's live blocks to other processes. [`WEIR_UNLIMITED`] means
    /// the rest of the block.
    pub(crate) fn share(
        stack: ResourceRef<'_>,
        address: usize,
        bytes: usize,
    ) -> Result<ShareHandle> {
        life::check()?;
        if address == 0 || bytes == 0 {
            return Err(Error::InvalidArgument(
                "there is nothing to share in 0 bytes, or at NULL".into(),
            ));
        }
        let (start, layout) = stack.find_block(address)?;
        let block = start..start + layout.bytes();
        let rest = block.end.saturating_sub(address);
        let bytes = if bytes == WEIR_UNLIMITED { rest } else { bytes };
        if bytes > rest {
            return Err(Error::InvalidArgument(format!(
                "{bytes} bytes cannot be shared: the block has {rest} from {address:#x} on"
            )));
        }
        let source = Source::of(stack, &block)?;
        let exporter = Exporter::start()?;
        let lease = stack.lease(start, &Lease::new(process::random()?))?;
        let claim = handle::Claim { token: lease.token(), offset: address - start, bytes };
        exporter.offer(Offer { lease, block, source });
        Ok(ShareHandle::new(exporter.name(), claim))
    }
}
