//! The current resource of each device: one registry for the whole process.

use super::pool::Pool;
use super::pool_properties::PoolProperties;
use super::property::{WEIR_PROPERTY_DEVICE_ACCESSIBLE, WEIR_PROPERTY_STREAM_ORDERED};
use super::source::Direct;
use super::{AnyResource, ResourceRef, follow, lent, unbound};
use crate::driver::Device;
use crate::error::{Error, Result};
use crate::sync::Mutex;
use std::collections::BTreeMap;

type Registry<T> = Mutex<BTreeMap<Device, T>>;

struct Choice {
    resource: AnyResource,
    /// Whether it is open to the other devices that frameworks use.
    prepared: bool,
}

static CHOSEN: Registry<Choice> = Mutex::new(BTreeMap::new());
/// These live for ever, so that a ref to one never dangles.
static INITIAL: Registry<AnyResource> = Mutex::new(BTreeMap::new());
/// The devices that `prepare` has been asked for.
static IN_FRAMEWORKS: Registry<()> = Mutex::new(BTreeMap::new());

pub fn get(device: Device) -> Result<AnyResource> {
    let chosen = CHOSEN.lock().get(&device).map(|choice| choice.resource.clone());
    if let Some(resource) = chosen.or_else(|| INITIAL.lock().get(&device).cloned()) {
        return Ok(resource);
    }
    let initial = super::debug::direct(Direct::device(device)?)?;
    Ok(INITIAL.lock().entry(device).or_insert(initial).clone())
}

/// A ref, valid for good, to the current device's current resource or to that of a followed library
/// which was set later.
pub(crate) fn borrow() -> Result<ResourceRef<'static>> {
    let device = match Device::current() {
        Err(Error::NoDriver(_) | Error::InvalidState(_)) => return Ok(unbound::resource()),
        device => device?,
    };
    let leader = follow::leader(device)?;
    leader.map_or(Ok(()), require_fit)?;
    let resource = match leader {
        Some(users) if !users.is_native() => return Ok(users),
        Some(other) => other.promote()?,
        None => get(device)?,
    };
    let lent = lent::lend(&resource);
    // It may be another library's, or have been replaced since it was read.
    if !is_chosen(device, &resource) && !is_initial(device, &resource) {
        lent::release(resource);
    }
    Ok(lent)
}

fn require_fit(resource: ResourceRef<'_>) -> Result<()> {
    resource.require(WEIR_PROPERTY_DEVICE_ACCESSIBLE)?;
    resource.require(WEIR_PROPERTY_STREAM_ORDERED)
}

pub fn set(device: Device, resource: ResourceRef<'_>) -> Result<()> {
    require_fit(resource)?;
    if let Some(home) = resource.home()?.filter(|home| home.device != device) {
        let (owner, device) = (home.device.ordinal(), device.ordinal());
        return Err(Error::InvalidArgument(format!(
            "a resource of device {owner} cannot be current for device {device}"
        )));
    }
    let owned = Choice { resource: resource.promote()?, prepared: false };
    // Putting back what `get` gave at first is a reset, so that `prepare` still makes a pool.
    if is_initial(device, &owned.resource) {
        reset(device);
        return Ok(());
    }
    let replaced = CHOSEN.lock().insert(device, owned);
    finish_replacing(device, replaced);
    Ok(())
}

pub fn reset(device: Device) {
    let replaced = CHOSEN.lock().remove(&device);
    finish_replacing(device, replaced);
}

/// This runs users' code, so it comes after the lock.
fn finish_replacing(device: Device, replaced: Option<Choice>) {
    follow::overtake(device);
    if let Some(replaced) = replaced {
        lent::release(replaced.resource);
    }
}

/// The current resource, with a default pool in place of the initial one, and with peer access
/// between the devices that have been asked for.
pub fn prepare(device: Device) -> Result<AnyResource> {
    let chosen = match CHOSEN.lock().get(&device) {
        Some(choice) if choice.prepared => return Ok(choice.resource.clone()),
        choice => choice.map(|choice| choice.resource.clone()),
    };
    let resource = chosen.map_or_else(|| choose_default_pool(device), Ok)?;
    let peers: Vec<_> = {
        let mut devices = IN_FRAMEWORKS.lock();
        devices.insert(device, ());
        devices.keys().copied().filter(|&peer| peer != device).collect()
    };
    for peer in peers {
        open_to(&resource, peer)?;
        open_to(&get(peer)?, device)?;
    }
    if let Some(choice) = CHOSEN.lock().get_mut(&device) {
        choice.prepared |= identical(&choice.resource, &resource);
    }
    Ok(resource)
}

/// Of two threads that come here at once, both get the first one's pool.
fn choose_default_pool(device: Device) -> Result<AnyResource> {
    let properties = PoolProperties { device: device.ordinal(), ..PoolProperties::default() };
    let pool = super::debug::device_pool(&properties)?;
    let mut chosen = CHOSEN.lock();
    let choice = chosen.entry(device).or_insert(Choice { resource: pool.clone(), prepared: false });
    Ok(choice.resource.clone())
}

fn open_to(resource: &AnyResource, peer: Device) -> Result<()> {
    match resource.as_ref().find::<Pool>().map(|pool| pool.enable_peer_access(peer)) {
        None | Some(Err(Error::Unsupported(_))) => Ok(()),
        Some(result) => result,
    }
}

fn is_initial(device: Device, resource: &AnyResource) -> bool {
    INITIAL.lock().get(&device).is_some_and(|initial| identical(initial, resource))
}

fn is_chosen(device: Device, resource: &AnyResource) -> bool {
    CHOSEN.lock().get(&device).is_some_and(|choice| identical(&choice.resource, resource))
}

fn identical(first: &AnyResource, second: &AnyResource) -> bool {
    first.as_ref().parts() == second.as_ref().parts()
}
