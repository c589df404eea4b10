//! Moves each new block of managed memory to the device.

use super::forward::{Adaptor, Call};
use crate::driver::{Attribute, CaptureStatus, Device, memory};
use crate::error::Result;
use crate::order::Home;
use crate::resource::property::WEIR_PROPERTY_DEVICE_ACCESSIBLE;
use crate::resource::{AnyResource, ResourceRef};
use crate::size::Layout;

pub struct Prefetch {
    upstream: AnyResource,
    device_accessible: bool,
    home: Option<Home>,
}

impl Prefetch {
    pub fn new(upstream: AnyResource) -> Result<Self> {
        let device_accessible = upstream.as_ref().has(WEIR_PROPERTY_DEVICE_ACCESSIBLE);
        Ok(Self { device_accessible, home: upstream.as_ref().home()?, upstream })
    }

    fn prefetch(&self, call: Call, address: usize, bytes: usize) -> Result<()> {
        let home = self.home.map_or_else(|| Home::new(Device::current()?), Ok)?;
        if !home.device.supports(Attribute::CU_DEVICE_ATTRIBUTE_CONCURRENT_MANAGED_ACCESS)? {
            return Ok(());
        }
        let _entered = home.enter()?;
        match call {
            Call::On(stream) if stream.capture_status()? != CaptureStatus::None => {}
            Call::On(stream) => _ = memory::prefetch(address, bytes, home.device, stream)?,
            Call::Sync => {
                let stream = home.device.private_stream()?;
                if memory::prefetch(address, bytes, home.device, stream)? {
                    stream.synchronize()?;
                }
            }
        }
        Ok(())
    }
}

impl Adaptor for Prefetch {
    fn inner(&self) -> ResourceRef<'_> {
        self.upstream.as_ref()
    }

    fn obtain(&self, call: Call, layout: Layout) -> Result<usize> {
        let address = call.allocate(self.inner(), layout)?;
        if self.device_accessible {
            self.prefetch(call, address, layout.bytes())
                .inspect_err(|_| drop(call.deallocate(self.inner(), address, layout)))?;
        }
        Ok(address)
    }
}
