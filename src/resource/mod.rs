//! Memory resources: the trait, the two handles, and every resource that Weir supplies.

pub mod adaptor;
mod blocks;
pub mod current;
pub mod debug;
pub(crate) mod follow;
mod handle;
pub(crate) mod key;
pub mod label;
pub(crate) mod lent;
pub(crate) mod neighbours;
pub mod pool;
pub mod pool_properties;
pub mod property;
pub(crate) mod sized_struct;
pub mod source;
mod table;
mod unbound;
mod user;

pub use handle::{AnyResource, Node, ResourceRef};
pub use property::{Query, Traits};
pub use table::Vtable;
pub use user::User;

use crate::driver::Stream;
use crate::error::{Error, Result};
use crate::order::{KeptStream, Lease, Ties};
use crate::size::Layout;
use std::any::Any;
use std::sync::Arc;

/// Call these through a [`ResourceRef`], which deals with zero sizes and null pointers.
///
/// A free that gives an error has changed nothing. One that meets a driver failure takes the block
/// and succeeds.
pub trait Resource: Any + Send + Sync {
    fn allocate(&self, stream: Stream, layout: Layout) -> Result<usize>;
    fn deallocate(&self, stream: Stream, address: usize, layout: Layout) -> Result<()>;
    fn allocate_sync(&self, layout: Layout) -> Result<usize>;
    fn deallocate_sync(&self, address: usize, layout: Layout) -> Result<()>;

    /// Whether the resource has the property. An adaptor has those of its upstream.
    fn property(&self, query: &mut Query<'_>) -> Result<bool> {
        self.upstream().map_or(Ok(false), |upstream| upstream.property(query))
    }

    /// For an adaptor, the resource that it passes its calls to.
    fn upstream(&self) -> Option<ResourceRef<'_>> {
        None
    }

    /// Whether each may free the other's memory. Identity is tested before this is asked.
    fn equals(&self, _other: ResourceRef<'_>) -> bool {
        false
    }

    /// Declares a further stream that uses a live block, to be fenced when the block is freed.
    fn record_stream(&self, address: usize, stream: &KeptStream) -> Result<()> {
        match self.upstream() {
            Some(upstream) => upstream.record_stream(address, stream),
            None => Err(cannot_record_stream()),
        }
    }

    /// The start of the live block that contains an address, and a layout that its free accepts.
    fn find_block(&self, inside: usize) -> Result<(usize, Layout)> {
        self.upstream().ok_or_else(cannot_find_blocks)?.find_block(inside)
    }

    /// Frees the live block that starts at this address, whatever its size.
    fn free(&self, stream: Stream, address: usize) -> Result<()> {
        self.deallocate(stream, address, layout_at(address, self.find_block(address)?)?)
    }

    /// The declared streams and the graphs that a live block's free would wait for.
    fn ties(&self, address: usize) -> Result<Ties> {
        self.upstream().map_or_else(|| Ok(Ties::default()), |upstream| upstream.ties(address))
    }

    /// The lease under which other processes open a live block: `fresh`, unless it has one.
    fn lease(&self, address: usize, fresh: &Arc<Lease>) -> Result<Arc<Lease>> {
        self.upstream().ok_or_else(cannot_share)?.lease(address, fresh)
    }
}

/// The layout of a block that was found, if it starts at this address.
fn layout_at(address: usize, (start, layout): (usize, Layout)) -> Result<Layout> {
    if start == address { Ok(layout) } else { Err(source::not_live(address)) }
}

fn cannot_record_stream() -> Error {
    Error::Unsupported("this resource cannot follow further streams that use a block".into())
}

fn cannot_share() -> Error {
    Error::Unsupported("the block cannot be shared, because no pool served it".into())
}

fn cannot_find_blocks() -> Error {
    Error::Unsupported(
        "this resource keeps no record of its blocks; put a tracking adaptor over it".into(),
    )
}
