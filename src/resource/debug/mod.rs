//! Makes resources as `WEIR_DEBUG` asks. The aids are layers put over a resource when it is made,
//! so one made without them runs no code of theirs.

mod poison;
mod quarantine;
mod recorded;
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
use crate::error::{Error, Result};
use crate::record::{self, Recording};
use crate::sync::Mutex;
use poison::Poison;
use quarantine::Quarantine;
use recorded::Recorded;
use slab_heaps::SlabHeaps;
use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;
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
    let (switches, bare) = (Switches::read()?, AnyResource::new(pool));
    if !switches.log && !switches.report {
        return Ok(bare);
    }
    let name = numbered("driver-pool");
    let layers = written(&switches, &name, bare.clone(), &recordings(&switches, &name, &bare)?)?;
    Ok(AnyResource::new(Watched { layers, bare, failure_file: None }))
}

/// Equal resources free each other's blocks, so they share their files, which stay open for good.
pub fn direct(resource: Direct) -> Result<AnyResource> {
    type Shared = (AnyResource, Vec<Arc<Recording>>);
    static OPEN: Mutex<BTreeMap<(PathBuf, bool), Shared>> = Mutex::new(BTreeMap::new());
    let (switches, name, bare) = (Switches::read()?, resource.name(), AnyResource::new(resource));
    if !switches.log && !switches.report {
        return Ok(bare);
    }
    let (mut open, key) = (OPEN.lock(), (switches.file(&name, "csv"), switches.stacks));
    let recordings = match open.get(&key) {
        Some((_, shared)) => shared.clone(),
        None => recordings(&switches, &name, &bare)?,
    };
    let layers = written(&switches, &name, bare.clone(), &recordings)?;
    open.entry(key).or_insert_with(|| (layers.clone(), recordings));
    Ok(AnyResource::new(Watched { layers, bare, failure_file: None }))
}

fn annotated(upstream: AnyResource) -> AnyResource {
    AnyResource::new(SlabHeaps::new(upstream))
}

fn numbered(kind: &str) -> String {
    static POOLS: AtomicUsize = AtomicUsize::new(0);
    format!("{kind}-{}", POOLS.fetch_add(1, Ordering::Relaxed) + 1)
}

/// One beside the log, and one for `weir run --report`, as far as they are wanted.
fn recordings(switches: &Switches, name: &str, bare: &AnyResource) -> Result<Vec<Arc<Recording>>> {
    let subject = match bare.as_ref().ordinal() {
        Ok(Some(device)) => format!("Weir's {name} on device {device}"),
        _ => format!("Weir's {name}"),
    };
    let (path, mut all) = (switches.file(name, record::EXTENSION), Vec::new());
    if switches.stacks {
        let cannot = |cause| Error::Io(format!("cannot write the recording {path:?}: {cause}"));
        all.push(Recording::create(&path, &subject).map_err(cannot)?);
    } else if switches.log {
        // That of an earlier process with this id would pass for the new log's.
        let _ = std::fs::remove_file(path);
    }
    all.extend(switches.report.then(|| Recording::for_the_report(&subject)).flatten());
    Ok(all.into_iter().map(Arc::new).collect())
}

/// Adds the layers that write each call down.
fn written(
    switches: &Switches,
    name: &str,
    mut layers: AnyResource,
    recordings: &[Arc<Recording>],
) -> Result<AnyResource> {
    if switches.log {
        layers = AnyResource::new(Logging::new(layers, Some(&switches.file(name, "csv")), true)?);
    }
    let record = |upstream, recording| AnyResource::new(Recorded { upstream, recording });
    Ok(recordings.iter().cloned().fold(layers, record))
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
    let recordings = recordings(switches, &name, &bare)?;
    if let Some(pool) = bare.as_ref().downcast::<Pool>() {
        recordings.iter().for_each(|recording| pool.record_held(recording.clone()));
    }
    let layers = written(switches, &name, layers, &recordings)?;
    let failure_file = switches.snapshot.then(|| switches.file(&name, "json"));
    Ok(AnyResource::new(Watched { layers, bare, failure_file }))
}
