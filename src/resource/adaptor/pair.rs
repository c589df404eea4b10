//! Two upstreams that act as one resource, whatever rule picks between them.

use super::forward::{Adaptor, Call};
use crate::driver::{Entered, life};
use crate::error::{Error, Result};
use crate::order::{Home, KeptStream, Lease, Ties};
use crate::resource::blocks::Blocks;
use crate::resource::pool_properties::refuse_if;
use crate::resource::property::{
    self, WEIR_PROPERTY_DEVICE, WEIR_PROPERTY_DEVICE_ACCESSIBLE, WEIR_PROPERTY_HOST_ACCESSIBLE,
    WEIR_PROPERTY_STREAM_ORDERED,
};
use crate::resource::{AnyResource, Query, ResourceRef};
use crate::size::Layout;
use std::sync::Arc;

/// Picks the upstream that serves a request.
pub trait Rule: Sized + Send + Sync + 'static {
    fn serve(pair: &Pair<Self>, call: Call, layout: Layout) -> Result<usize>;
}

struct Side {
    resource: AnyResource,
    /// The other side's device, if this side has none: a default stream must mean the same to both.
    adopted: Option<Home>,
}

impl Side {
    fn enter(&self, call: Call) -> Result<Entered> {
        match (&self.adopted, call) {
            (Some(home), Call::On(stream)) if stream.is_default() && life::is_running() => {
                home.enter()
            }
            _ => Ok(Entered::NOTHING),
        }
    }

    fn allocate(&self, call: Call, layout: Layout) -> Result<usize> {
        let _entered = self.enter(call)?;
        call.allocate(self.resource.as_ref(), layout)
    }

    fn deallocate(&self, call: Call, address: usize, layout: Layout) -> Result<()> {
        // Without its context the stream cannot be named, so nothing says when the block is idle.
        let Ok(_entered) = self.enter(call) else { return Ok(()) };
        call.deallocate(self.resource.as_ref(), address, layout)
    }
}

pub struct Pair<R> {
    pub(super) rule: R,
    first: Side,
    second: Side,
    /// Whether each live block is the second's. The sides cannot be asked: one may be carved from
    /// the other, which would then take the slab for the block.
    is_second: Blocks<bool>,
    home: Option<Home>,
    stream_ordered: bool,
}

impl<R: Rule> Pair<R> {
    pub(super) fn with_rule(rule: R, first: AnyResource, second: AnyResource) -> Result<Self> {
        let (a, b) = (first.as_ref(), second.as_ref());
        let access = [WEIR_PROPERTY_HOST_ACCESSIBLE, WEIR_PROPERTY_DEVICE_ACCESSIBLE];
        let stated = [a, b].iter().all(|side| access.iter().any(|name| side.has(name)));
        refuse_if(
            stated && !access.iter().any(|name| a.has(name) && b.has(name)),
            "one upstream is only host accessible and the other only device accessible",
        )?;
        let homes = (a.home()?, b.home()?);
        if let (Some(a), Some(b)) = homes
            && a.device != b.device
        {
            let (a, b) = (a.device.ordinal(), b.device.ordinal());
            let cause = format!("the upstreams belong to different devices, {a} and {b}");
            return Err(Error::InvalidArgument(cause));
        }
        let home = homes.0.or(homes.1);
        let stream_ordered = [a, b].iter().all(|side| side.has(WEIR_PROPERTY_STREAM_ORDERED));
        let side = |resource, own: Option<Home>| Side {
            resource,
            adopted: home.filter(|_| own.is_none()),
        };
        let (first, second) = (side(first, homes.0), side(second, homes.1));
        Ok(Self { rule, first, second, is_second: Blocks::new(), home, stream_ordered })
    }

    pub(super) fn second_upstream(&self) -> ResourceRef<'_> {
        self.second.resource.as_ref()
    }

    pub(super) fn allocate_first(&self, call: Call, layout: Layout) -> Result<usize> {
        self.allocate_from(false, call, layout)
    }

    pub(super) fn allocate_second(&self, call: Call, layout: Layout) -> Result<usize> {
        self.allocate_from(true, call, layout)
    }

    fn allocate_from(&self, is_second: bool, call: Call, layout: Layout) -> Result<usize> {
        let address = self.side(is_second).allocate(call, layout)?;
        self.is_second.insert(address, layout, is_second);
        Ok(address)
    }

    /// A block that the pair does not know is left to the first to refuse.
    fn server_of(&self, address: usize) -> ResourceRef<'_> {
        let is_second = self.is_second.with(address, |_, is_second| *is_second);
        self.side(is_second.unwrap_or(false)).resource.as_ref()
    }

    /// Whether a call works must not depend on the side that it happens to reach.
    fn admit(&self, call: Call) -> Result<()> {
        match call {
            Call::On(_) if !self.stream_ordered => {
                Err(property::missing(WEIR_PROPERTY_STREAM_ORDERED))
            }
            _ => Ok(()),
        }
    }

    fn side(&self, is_second: bool) -> &Side {
        if is_second { &self.second } else { &self.first }
    }
}

impl<R: Rule> Adaptor for Pair<R> {
    fn inner(&self) -> ResourceRef<'_> {
        self.first.resource.as_ref()
    }

    fn obtain(&self, call: Call, layout: Layout) -> Result<usize> {
        self.admit(call)?;
        R::serve(self, call, layout)
    }

    fn give_back(&self, call: Call, address: usize, layout: Layout) -> Result<()> {
        self.admit(call)?;
        self.is_second.release(address, |entry| {
            let is_second = entry.is_some_and(|&(_, is_second)| is_second);
            self.side(is_second).deallocate(call, address, layout)
        })
    }

    fn answer(&self, query: &mut Query<'_>) -> Result<bool> {
        if let Some(home) = self.home.filter(|_| query.name == WEIR_PROPERTY_DEVICE) {
            return query.answer(&home.device.ordinal().to_ne_bytes());
        }
        let ask = |side: &Side| -> Result<Option<Vec<u8>>> {
            let mut bytes = vec![0; query.value.as_ref().map_or(0, |place| place.len())];
            let value = query.value.is_some().then_some(&mut bytes[..]);
            let present =
                side.resource.as_ref().property(&mut Query { name: query.name, value })?;
            Ok(present.then_some(bytes))
        };
        match (ask(&self.first)?, ask(&self.second)?) {
            (Some(first), Some(second)) if first == second => query.answer(&first),
            _ => Ok(false),
        }
    }

    fn declare(&self, address: usize, stream: &KeptStream) -> Result<()> {
        self.server_of(address).record_stream(address, stream)
    }

    fn locate(&self, inside: usize) -> Result<(usize, Layout)> {
        self.is_second.containing(inside, |_| true)
    }

    fn ties_of(&self, address: usize) -> Result<Ties> {
        self.server_of(address).ties(address)
    }

    fn lease_of(&self, address: usize, fresh: &Arc<Lease>) -> Result<Arc<Lease>> {
        self.server_of(address).lease(address, fresh)
    }
}
