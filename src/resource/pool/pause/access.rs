//! Keeps Weir's own copies and fills away from paused memory.
//!
//! This goes by address, so it holds behind any adaptor, slab pool or user's resource.

use super::NAP;
use crate::driver::{self, life};
use crate::error::{Error, Result};
use crate::sync::{Mutex, thread};
use std::ops::Range;

struct Table {
    /// The reservations of closed pools.
    closed: Vec<Range<usize>>,
    /// The addresses of each [`Access`].
    in_use: Vec<[usize; 2]>,
}

static TABLE: Mutex<Table> = Mutex::new(Table { closed: Vec::new(), in_use: Vec::new() });

fn covers(ranges: &[Range<usize>], address: usize) -> bool {
    ranges.iter().any(|range| range.contains(&address))
}

/// Without CUDA nothing is paused, and a fork must find the table unlocked.
fn is_followed() -> bool {
    driver::is_loaded() && !life::is_forked()
}

/// The right to queue work on memory. A pause waits for it to drop, and then for that work, so no
/// resource and no user's function may be called meanwhile.
#[must_use]
pub struct Access(Option<[usize; 2]>);

impl Access {
    pub fn to(address: usize) -> Result<Self> {
        Self::between(address, address)
    }

    /// For a copy.
    pub fn between(to: usize, from: usize) -> Result<Self> {
        if !is_followed() {
            return Ok(Self(None));
        }
        let mut table = TABLE.lock();
        if let Some(address) = [to, from].into_iter().find(|&at| covers(&table.closed, at)) {
            return Err(Error::InvalidState(format!(
                "the memory at {address:#x} is in a paused pool; resume it first"
            )));
        }
        table.in_use.push([to, from]);
        Ok(Self(Some([to, from])))
    }
}

impl Drop for Access {
    fn drop(&mut self) {
        if let Some(addresses) = self.0 {
            let in_use = &mut TABLE.lock().in_use;
            if let Some(place) = in_use.iter().position(|&other| other == addresses) {
                in_use.swap_remove(place);
            }
        }
    }
}

/// The addresses that were paused at one moment.
pub struct PausedAddresses(Vec<Range<usize>>);

impl PausedAddresses {
    pub fn now() -> Self {
        Self(if is_followed() { TABLE.lock().closed.clone() } else { Vec::new() })
    }

    pub fn contains(&self, address: usize) -> bool {
        covers(&self.0, address)
    }
}

/// While it lives, no [`Access`] to one pool's addresses does.
pub(super) struct Closure(Vec<Range<usize>>);

impl Closure {
    /// Waits for the calls that have access already.
    pub fn new(reservations: Vec<Range<usize>>) -> Self {
        TABLE.lock().closed.extend_from_slice(&reservations);
        while TABLE.lock().in_use.iter().flatten().any(|&address| covers(&reservations, address)) {
            thread::sleep(NAP);
        }
        Self(reservations)
    }
}

impl Drop for Closure {
    fn drop(&mut self) {
        TABLE.lock().closed.retain(|range| !self.0.contains(range));
    }
}
