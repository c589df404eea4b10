//! Other libraries' current resources. Their setters tell Weir nothing, so it asks for each one and
//! compares the answer with the last.

use super::ResourceRef;
use crate::driver::Device;
use crate::error::Result;
use crate::sync::Mutex;
use std::sync::Arc;

/// Another library's current resource.
pub trait Followed: Send + Sync {
    /// `None` if it has none. It may have been destroyed, unless this library was set last.
    fn get(&self) -> Result<Option<ResourceRef<'static>>>;
}

struct Entry {
    device: Device,
    id: usize,
    library: Arc<dyn Followed>,
    /// Its last answer.
    seen: Option<(usize, usize)>,
    /// Whether it was set after Weir's and after the device's other entries.
    leads: bool,
}

static ENTRIES: Mutex<Vec<Entry>> = Mutex::new(Vec::new());

/// Follows a library from its next change. `answer` is what it gives now.
pub fn add(device: Device, id: usize, library: Arc<dyn Followed>, answer: Option<ResourceRef<'_>>) {
    remove(device, id);
    ENTRIES.lock().push(Entry {
        device,
        id,
        library,
        seen: answer.map(ResourceRef::address),
        leads: false,
    });
}

pub fn remove(device: Device, id: usize) {
    let is_it = |entry: &mut Entry| (entry.device, entry.id) == (device, id);
    // Dropping one runs a user's destructor, so that comes after the lock.
    let removed: Vec<_> = ENTRIES.lock().extract_if(.., is_it).collect();
    drop(removed);
}

/// The resource of the library that was set last, unless that was Weir.
pub(super) fn leader(device: Device) -> Result<Option<ResourceRef<'static>>> {
    let libraries: Vec<_> = {
        let entries = ENTRIES.lock();
        let of_device = entries.iter().filter(|entry| entry.device == device);
        of_device.map(|entry| (entry.id, entry.library.clone())).collect()
    };
    let (mut leading, mut has_changed) = (None, false);
    for (id, library) in &libraries {
        let answer = library.get()?;
        let mut entries = ENTRIES.lock();
        let mut of_device: Vec<_> = entries.iter_mut().filter(|e| e.device == device).collect();
        let Some(index) = of_device.iter().position(|entry| entry.id == *id) else { continue };
        if of_device[index].seen != answer.map(ResourceRef::address) {
            of_device[index].seen = answer.map(ResourceRef::address);
            of_device.iter_mut().for_each(|entry| entry.leads = entry.id == *id);
            has_changed = true;
            leading = answer;
        } else if of_device[index].leads && !has_changed {
            leading = answer;
        }
    }
    Ok(leading)
}

/// Notes that Weir's own has been set, after whatever the others hold now.
pub(super) fn overtake(device: Device) {
    // A library that cannot answer says so to the next caller who needs its resource.
    let _ = leader(device);
    let mut entries = ENTRIES.lock();
    entries.iter_mut().filter(|entry| entry.device == device).for_each(|entry| entry.leads = false);
}
