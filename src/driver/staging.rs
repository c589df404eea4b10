//! Host memory through which data passes between a file and any other memory.

use super::host::{self, HUGE_PAGE};
use super::{Context, Stream, memory, transfer};
use crate::error::Result;
use crate::size::Layout;

/// One huge page, pinned if the driver allows it.
pub struct Staging {
    address: usize,
    context: Context,
    is_pinned: bool,
    /// The stream of a copy that could not be waited for, and may still touch the memory.
    unsettled: Option<Stream>,
}

/// cbindgen:ignore
impl Staging {
    pub const BYTES: usize = HUGE_PAGE;

    pub fn new(context: Context) -> Result<Self> {
        let address = host::allocate(Layout::new(Self::BYTES, HUGE_PAGE)?)?;
        host::advise_huge_pages(address, Self::BYTES);
        transfer::set_on_host(address, 0, Self::BYTES);
        let pinned = context.enter().and_then(|_entered| memory::pin(address, Self::BYTES));
        Ok(Self { address, context, is_pinned: pinned.is_ok(), unsettled: None })
    }

    pub fn bytes(&mut self) -> Result<&mut [u8]> {
        self.settle()?;
        let start = std::ptr::with_exposed_provenance_mut(self.address);
        // SAFETY: this object owns the memory, which is initialised and which no copy is touching.
        Ok(unsafe { std::slice::from_raw_parts_mut(start, Self::BYTES) })
    }

    /// Copies in, and waits. Device memory needs a stream, which must outlive this object's use.
    pub fn fill(&mut self, from: usize, bytes: usize, stream: Option<Stream>) -> Result<()> {
        self.copy(self.address, from, bytes, stream)
    }

    /// As [`Self::fill`], outwards.
    pub fn drain(&mut self, to: usize, bytes: usize, stream: Option<Stream>) -> Result<()> {
        self.copy(to, self.address, bytes, stream)
    }

    fn copy(&mut self, to: usize, from: usize, bytes: usize, stream: Option<Stream>) -> Result<()> {
        assert!(bytes <= Self::BYTES);
        self.settle()?;
        match stream {
            Some(stream) => {
                let _entered = self.context.enter()?;
                stream.copy_capturably(to, from, bytes)?;
            }
            None => transfer::copy_on_host(to, from, bytes),
        }
        self.unsettled = stream;
        self.settle()
    }

    fn settle(&mut self) -> Result<()> {
        if let Some(stream) = self.unsettled {
            let _entered = self.context.enter()?;
            stream.synchronize()?;
        }
        self.unsettled = None;
        Ok(())
    }
}

impl Drop for Staging {
    fn drop(&mut self) {
        let unpin = || self.context.enter().and_then(|_entered| memory::unpin(self.address));
        if self.unsettled.is_none() && (!self.is_pinned || unpin().is_ok()) {
            host::free(self.address);
        }
    }
}
