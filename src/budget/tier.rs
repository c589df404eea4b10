//! A BufferResource's device, pinned and host resources.

use super::account::{Account, Room};
use super::callback::Inside;
use super::{BufferResource, MemoryType, Statistics, dying};
use crate::driver::{Stream, host, life};
use crate::error::Result;
use crate::resource::source::Direct;
use crate::resource::{AnyResource, Resource, ResourceRef};
use crate::size::Layout;
use std::sync::{Arc, Weak};
use std::time::Instant;

/// Goes with a host block, so that its account is credited whichever host resource frees it.
struct Charge {
    account: Arc<Account>,
    address: usize,
    bytes: usize,
}

impl Drop for Charge {
    fn drop(&mut self) {
        let _ = self.account.credit(self.address, self.bytes, || Ok(()));
    }
}

pub struct Tier {
    pub(super) upstream: AnyResource,
    pub account: Arc<Account>,
    pub(super) statistics: Statistics,
    pub(super) whole: Weak<BufferResource>,
}

impl Tier {
    /// Allocates, and takes `reserved` bytes out of the account's reservations.
    #[inline]
    fn obtain(&self, stream: Option<Stream>, layout: Layout, reserved: usize) -> Result<usize> {
        let upstream = self.upstream.as_ref();
        let attempt = || {
            let _inside = Inside::resource();
            match stream {
                Some(stream) => upstream.allocate(stream, layout),
                None => upstream.allocate_sync(layout),
            }
        };
        let (kind, bytes) = (self.account.kind, layout.bytes());
        if kind == MemoryType::Host {
            host::require_pageable(bytes)?;
        }
        let start = self.statistics.is_enabled().then(Instant::now);
        // A spill function may release the last owner, and this object must outlast the call.
        let mut held = None;
        let address = match attempt() {
            Err(error) if kind == MemoryType::Device && error.is_out_of_memory() => {
                let whole = held.insert(self.whole.upgrade().ok_or_else(dying)?);
                whole.spill_and_retry(bytes, error, &attempt)?
            }
            result => result?,
        };
        self.account.charge(address, bytes, reserved);
        if kind == MemoryType::Host
            && let Some(host) = upstream.downcast::<Direct>()
        {
            host.attach(
                address,
                Box::new(Charge { account: self.account.clone(), address, bytes }),
            )?;
        }
        if let Some(start) = start {
            self.statistics.add_allocation(kind, bytes, start.elapsed());
        }
        Ok(address)
    }

    /// Allocates a block, and uses up as many of the room's bytes.
    pub(super) fn obtain_in(
        &self,
        room: &mut Room,
        stream: Stream,
        layout: Layout,
    ) -> Result<usize> {
        if layout.bytes() == 0 {
            return Ok(0);
        }
        self.obtain(Some(stream), layout, layout.bytes()).inspect(|_| room.bytes -= layout.bytes())
    }

    #[inline]
    fn give_back(
        &self,
        address: usize,
        layout: Layout,
        free: impl FnOnce() -> Result<()>,
    ) -> Result<()> {
        if !life::is_running() {
            return Ok(());
        }
        let _inside = Inside::resource();
        match self.account.kind {
            MemoryType::Host => free(),
            _ => self.account.credit(address, layout.bytes(), free),
        }
    }
}

impl Resource for Tier {
    fn allocate(&self, stream: Stream, layout: Layout) -> Result<usize> {
        self.obtain(Some(stream), layout, 0)
    }

    fn deallocate(&self, stream: Stream, address: usize, layout: Layout) -> Result<()> {
        self.give_back(address, layout, || {
            self.upstream.as_ref().deallocate(stream, address, layout)
        })
    }

    fn allocate_sync(&self, layout: Layout) -> Result<usize> {
        self.obtain(None, layout, 0)
    }

    fn deallocate_sync(&self, address: usize, layout: Layout) -> Result<()> {
        self.give_back(address, layout, || self.upstream.as_ref().deallocate_sync(address, layout))
    }

    fn upstream(&self) -> Option<ResourceRef<'_>> {
        Some(self.upstream.as_ref())
    }

    fn equals(&self, other: ResourceRef<'_>) -> bool {
        self.account.kind == MemoryType::Host && other.equals(self.upstream.as_ref())
    }
}
