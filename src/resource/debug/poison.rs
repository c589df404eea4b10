//! Overwrites freed blocks, so that a later read gives values that stand out.

use crate::driver::{CaptureStatus, Context, Device, Stream, life, transfer};
use crate::error::Result;
use crate::order::{Bound, Home, KeptStream, Lease};
use crate::resource::adaptor::{Adaptor, Call};
use crate::resource::blocks::Blocks;
use crate::resource::pool::Access;
use crate::resource::property::WEIR_PROPERTY_HOST_ACCESSIBLE;
use crate::resource::{AnyResource, ResourceRef};
use crate::size::Layout;
use std::sync::Arc;

/// NaN in the IEEE floating-point types, and -1 in signed integers.
const POISON: u8 = 0xff;

pub struct Poison {
    upstream: AnyResource,
    home: Option<Home>,
    on_host: bool,
    /// The blocks that only their freeing stream can still be using. Writing to any
    /// other, which a graph, a declared stream or another process shares, could spoil a correct
    /// program's data.
    private: Blocks<()>,
}

impl Poison {
    pub fn new(upstream: AnyResource) -> Result<Self> {
        let on_host = upstream.as_ref().has(WEIR_PROPERTY_HOST_ACCESSIBLE);
        Ok(Self { home: upstream.as_ref().home()?, on_host, private: Blocks::new(), upstream })
    }

    fn is_in_capture(&self, call: Call) -> Result<bool> {
        let Call::On(stream) = call else { return Ok(false) };
        let bound = Bound::at(stream, self.home.as_ref())?;
        bound.map_or(Ok(false), |bound| Ok(bound.stream.capture_status()? != CaptureStatus::None))
    }

    fn overwrite(&self, call: Call, address: usize, bytes: usize) -> Result<()> {
        let _access = Access::to(address)?;
        let with_cpu = move || transfer::set_on_host(address, POISON, bytes);
        let bound = match call {
            Call::On(stream) => Bound::at(stream, self.home.as_ref())?,
            Call::Sync => None,
        };
        let with_gpu = |stream: Stream, context: Context| {
            let _entered = context.enter()?;
            stream.set_bytes(address, POISON, bytes)
        };
        match (bound, self.home.filter(|_| !self.on_host)) {
            (Some(bound), Some(_)) => with_gpu(bound.stream, bound.context()?),
            (Some(bound), None) => bound.stream.then(with_cpu),
            (None, Some(Home { device, context })) => {
                let stream = Device::private_stream(device)?;
                with_gpu(stream, context).and_then(|()| stream.synchronize())
            }
            (None, None) => {
                with_cpu();
                Ok(())
            }
        }
    }
}

impl Adaptor for Poison {
    fn inner(&self) -> ResourceRef<'_> {
        self.upstream.as_ref()
    }

    fn obtain(&self, call: Call, layout: Layout) -> Result<usize> {
        let address = call.allocate(self.inner(), layout)?;
        if matches!(self.is_in_capture(call), Ok(false)) {
            self.private.insert(address, layout, ());
        }
        Ok(address)
    }

    fn give_back(&self, call: Call, address: usize, layout: Layout) -> Result<()> {
        self.private.release(address, |entry| {
            if entry.is_some_and(|(allocated, ())| allocated.bytes() == layout.bytes())
                && life::is_running()
                && matches!(self.is_in_capture(call), Ok(false))
            {
                // A free that meets a driver failure or a paused pool still takes the block.
                let _ = self.overwrite(call, address, layout.bytes());
            }
            call.deallocate(self.inner(), address, layout)
        })
    }

    fn declare(&self, address: usize, stream: &KeptStream) -> Result<()> {
        self.private.release(address, |_| self.inner().record_stream(address, stream))
    }

    fn lease_of(&self, address: usize, fresh: &Arc<Lease>) -> Result<Arc<Lease>> {
        let lease = self.inner().lease(address, fresh)?;
        self.private.release(address, |_| Ok(())).map(|()| lease)
    }
}
