//! Making pools from their properties.

use super::page_store::{Mapped, PageStore};
use super::request::Request;
use super::upkeep::Upkeep;
use super::{CacheTable, Parts, Pool, Settings};
use crate::driver::{Context, Device, Event, Relaxed};
use crate::error::{Error, Result};
use crate::order::Home;
use crate::resource::pool_properties::{BackingKind, PoolProperties, refuse_if};
use crate::resource::property::WEIR_PROPERTY_HOST_ACCESSIBLE;
use crate::resource::source::{Direct, device_traits, pinned_slabs};
use crate::resource::{AnyResource, Traits, neighbours};
use crate::size::Layout;
use std::sync::Arc;

const NO_NUMA_NODE: &str = "only a pinned pool has a NUMA node";

impl Pool {
    pub fn device(properties: &PoolProperties) -> Result<Self> {
        check(properties)?;
        refuse_if(properties.numa_node != -1, NO_NUMA_NODE)?;
        let home = Home::new(Device::new(properties.device)?)?;
        let _relaxed = Relaxed::enter()?;
        if properties.backing != Some(BackingKind::Slabs) {
            match Mapped::new(home, properties) {
                Ok(mapped) => {
                    let traits =
                        Traits { ipc: false, rdma: mapped.rdma(), ..device_traits(home.device)? };
                    let store = PageStore::mapped(home, mapped, properties.headroom);
                    return Self::assemble(properties, Some(home), traits, store);
                }
                Err(Error::Unsupported(_)) if properties.backing.is_none() => {}
                Err(error) => return Err(error),
            }
        }
        Self::on_slabs(properties, Some(home), AnyResource::new(Direct::device(home.device)?))
    }

    pub fn pinned(properties: &PoolProperties) -> Result<Self> {
        check_slabs(properties)?;
        Self::on_slabs(properties, None, pinned_slabs(properties.device, properties.numa_node)?)
    }

    /// A pool over slabs of any resource.
    pub fn over(upstream: AnyResource, properties: &PoolProperties) -> Result<Self> {
        check_slabs(properties)?;
        refuse_if(properties.numa_node != -1, NO_NUMA_NODE)?;
        let home = match upstream.as_ref().home()? {
            Some(home) => {
                let other = properties.device != -1 && properties.device != home.device.ordinal();
                refuse_if(other, "the pool's device is not its upstream's")?;
                Some(home)
            }
            None if upstream.as_ref().has(WEIR_PROPERTY_HOST_ACCESSIBLE) => None,
            None => Some(Home::new(Device::new(properties.device)?)?),
        };
        Self::on_slabs(properties, home, upstream)
    }

    fn on_slabs(
        properties: &PoolProperties,
        home: Option<Home>,
        upstream: AnyResource,
    ) -> Result<Self> {
        let host = upstream.as_ref().has(WEIR_PROPERTY_HOST_ACCESSIBLE);
        let traits = Traits { host, owner: home.map(|home| home.device), ..Traits::default() };
        Self::assemble(
            properties,
            home,
            traits,
            PageStore::slabs(home, upstream, properties.headroom),
        )
    }

    fn assemble(
        properties: &PoolProperties,
        home: Option<Home>,
        traits: Traits,
        store: PageStore,
    ) -> Result<Self> {
        let eager_fences = properties.eager_fences || traits.host || !Event::can_record_context();
        let pool = Self(Arc::new_cyclic(|parts| Parts {
            home,
            settings: Settings { traits, eager_fences, compact: properties.compact },
            cap: usize::MAX.into(),
            live_cap: usize::MAX.into(),
            caches: CacheTable::new(home.map_or(Context::NONE, |home| home.context)),
            pausing: Default::default(),
            store,
            upkeep: Upkeep::new(properties, parts.clone()),
            openings: Default::default(),
        }));
        let parts = &pool.0;
        let mut store = parts.store.lock();
        parts.set_max_size(&mut store, properties.max_size);
        let initial = Layout::new(properties.initial_size.min(store.limit()), 0)?;
        drop(store);
        // The initial size stays in the shared cache, from where any stream can have it.
        if initial.bytes() > 0 {
            let request = Request { is_initial: true, ..Request::synchronous(initial) };
            parts.free_sync(parts.serve(request)?, None)?;
            pool.reset_peaks();
        }
        neighbours::join(Arc::<Parts>::downgrade(parts));
        Ok(pool)
    }
}

fn check(properties: &PoolProperties) -> Result<()> {
    properties.check()?;
    let cause = "only a driver pool has an export handle type; to share blocks, use slab backing and IPC handles";
    refuse_if(properties.export.is_some(), cause)?;
    let slabs = properties.backing == Some(BackingKind::Slabs);
    refuse_if(
        slabs && properties.page_size != 0,
        "a page size needs mapped pages, but the backing is slabs",
    )
}

fn check_slabs(properties: &PoolProperties) -> Result<()> {
    refuse_if(
        properties.backing == Some(BackingKind::Mapped),
        "only a device pool can be backed by mapped pages",
    )?;
    check(&PoolProperties { backing: Some(BackingKind::Slabs), ..properties.clone() })
}
