//! Makes resources as `WEIR_DEBUG` asks. The aids are layers put over a resource when it is made,
//! so one made without them runs no code of theirs.

mod poison;
mod quarantine;
mod slab_heaps;
mod switches;
mod watched;

pub use watched::{bare, snapshot};

use super::AnyResource;
use super::adaptor::{Logging, Tracking};
use super::pool::Pool;
use super::pool_properties::{BackingKind, PoolProperties};
use super::property::{WEIR_PROPERTY_DEVICE_ACCESSIBLE, WEIR_PROPERTY_HOST_ACCESSIBLE};
use super::source::{Direct, DriverPool};
use crate::driver::Device;
use crate::error::Result;
use crate::sync::Mutex;
use poison::Poison;
use quarantine::Quarantine;
use slab_heaps::SlabHeaps;
use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::atomic::{AtomicUsize, Ordering};
use switches::Switches;
pub use switches::requested_aids;
use watched::Watched;

pub fn device_pool(properties: &PoolProperties) -> Result<AnyResource> {
    let switches = Switches::read()?;
    if !switches.sanitizer {
        return watch_pool(&switches, "device-pool", Pool::device(properties)?);
    }
    // The sanitizer takes no annotations on mapped pages.
    let slabs = PoolProperties {
        backing: Some(BackingKind::Slabs),
        page_size: 0,
        compact: false,
        ..properties.clone()
    };
    let device = AnyResource::new(Direct::device(Device::new(properties.device)?)?);
    watch_pool(&switches, "device-pool", Pool::over(annotated(device), &slabs)?)
}

pub fn pinned_pool(properties: &PoolProperties) -> Result<AnyResource> {
    watch_pool(&Switches::read()?, "pinned-pool", Pool::pinned(properties)?)
}

pub fn slab_pool(upstream: AnyResource, properties: &PoolProperties) -> Result<AnyResource> {
    let switches = Switches::read()?;
    let source = upstream.as_ref();
    let plain_device = source.find::<Pool>().is_none()
        && source.find::<Direct>().is_some()
        && source.has(WEIR_PROPERTY_DEVICE_ACCESSIBLE)
        && !source.has(WEIR_PROPERTY_HOST_ACCESSIBLE);
    let upstream = if switches.sanitizer && plain_device { annotated(upstream) } else { upstream };
    watch_pool(&switches, "slab-pool", Pool::over(upstream, properties)?)
}

pub fn driver_pool(pool: DriverPool) -> Result<AnyResource> {
    let (switches, pool) = (Switches::read()?, AnyResource::new(pool));
    if switches.log {
        logged(pool, switches.file(&numbered("driver-pool"), "csv"))
    } else {
        Ok(pool)
    }
}

/// Equal resources free each other's blocks, so they share one log, which stays open for good.
pub fn direct(resource: Direct) -> Result<AnyResource> {
    static LOGGED: Mutex<BTreeMap<PathBuf, AnyResource>> = Mutex::new(BTreeMap::new());
    let switches = Switches::read()?;
    if !switches.log {
        return Ok(AnyResource::new(resource));
    }
    let path = switches.file(&resource.name(), "csv");
    let made = logged(AnyResource::new(resource), path.clone())?;
    LOGGED.lock().entry(path).or_insert_with(|| made.clone());
    Ok(made)
}

fn annotated(upstream: AnyResource) -> AnyResource {
    AnyResource::new(SlabHeaps::new(upstream))
}

fn numbered(kind: &str) -> String {
    static POOLS: AtomicUsize = AtomicUsize::new(0);
    format!("{kind}-{}", POOLS.fetch_add(1, Ordering::Relaxed) + 1)
}

fn logged(bare: AnyResource, path: PathBuf) -> Result<AnyResource> {
    let layers = AnyResource::new(Logging::new(bare.clone(), Some(&path), true)?);
    Ok(AnyResource::new(Watched { layers, bare, failure_file: None }))
}

fn watch_pool(switches: &Switches, kind: &str, pool: Pool) -> Result<AnyResource> {
    let bare = AnyResource::new(pool);
    if !switches.any() {
        return Ok(bare);
    }
    let (name, mut layers) = (numbered(kind), bare.clone());
    if bare.as_ref().upstream().is_some_and(|slabs| slabs.downcast::<SlabHeaps>().is_some()) {
        layers = AnyResource::new(Quarantine::new(layers)?);
    }
    if switches.poison {
        layers = AnyResource::new(Poison::new(layers)?);
    }
    if switches.leaks || switches.snapshot {
        layers = AnyResource::new(Tracking::new(layers, switches.leaks));
    }
    if switches.log {
        layers = AnyResource::new(Logging::new(layers, Some(&switches.file(&name, "csv")), true)?);
    }
    let failure_file = switches.snapshot.then(|| switches.file(&name, "json"));
    Ok(AnyResource::new(Watched { layers, bare, failure_file }))
}
