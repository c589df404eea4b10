//! The current resource of each device: one registry for the whole process.

use super::property::{WEIR_PROPERTY_DEVICE_ACCESSIBLE, WEIR_PROPERTY_STREAM_ORDERED};
use super::source::Direct;
use super::{AnyResource, ResourceRef};
use crate::driver::Device;
use crate::error::{Error, Result};
use crate::sync::Mutex;
use std::collections::BTreeMap;

type Registry = Mutex<BTreeMap<Device, AnyResource>>;

static CHOSEN: Registry = Mutex::new(BTreeMap::new());
/// These live for ever, so that a ref to one never dangles.
static INITIAL: Registry = Mutex::new(BTreeMap::new());

pub fn get(device: Device) -> Result<AnyResource> {
    let chosen = CHOSEN.lock().get(&device).cloned();
    if let Some(resource) = chosen.or_else(|| INITIAL.lock().get(&device).cloned()) {
        return Ok(resource);
    }
    let initial = AnyResource::new(Direct::device(device)?);
    Ok(INITIAL.lock().entry(device).or_insert(initial).clone())
}

pub fn set(device: Device, resource: ResourceRef<'_>) -> Result<()> {
    resource.require(WEIR_PROPERTY_DEVICE_ACCESSIBLE)?;
    resource.require(WEIR_PROPERTY_STREAM_ORDERED)?;
    if let Some(home) = resource.home()?.filter(|home| home.device != device) {
        let (owner, device) = (home.device.ordinal(), device.ordinal());
        return Err(Error::InvalidArgument(format!(
            "a resource of device {owner} cannot be current for device {device}"
        )));
    }
    let owned = resource.promote()?;
    // The one replaced may run a user's destructor, so it drops after the lock.
    let replaced = CHOSEN.lock().insert(device, owned);
    drop(replaced);
    Ok(())
}

pub fn reset(device: Device) {
    let replaced = CHOSEN.lock().remove(&device);
    drop(replaced);
}
