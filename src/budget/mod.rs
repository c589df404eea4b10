//! BufferResource: limits, reservations, spilling, options and statistics.

mod account;
mod block;
mod callback;
mod cap;
mod check;
mod combine;
mod copy;
mod descent;
mod errands;
mod eviction;
mod flights;
mod items;
mod line;
mod memory_type;
mod mover;
mod options;
mod pressure;
mod record;
mod report;
mod report_entry;
mod reservation;
mod restore;
mod shelf;
mod spill;
mod spillable;
mod statistics;
mod tier;
mod transfer;
mod uses;
mod waiting;
mod worker;

pub use account::Balance;
pub use block::{
    LocationCode, WEIR_LOCATION_DEVICE, WEIR_LOCATION_DISK, WEIR_LOCATION_HOST,
    WEIR_LOCATION_PINNED,
};
pub use copy::copy;
pub use memory_type::*;
pub use options::{DiskSettings, HostSettings, Settings};
pub(crate) use options::{host_memory_per_device, option_value};
pub use record::MemoryRecord;
pub use report_entry::*;
pub use reservation::Reservation;
pub use spillable::Spillable;
pub use statistics::{Statistic, Statistics};
pub use tier::Tier;

use crate::driver::{Device, OwnedStream, Stream};
use crate::error::{Error, Result};
use crate::order::{Home, this_thread};
use crate::resource::debug;
use crate::resource::pool_properties::{PoolProperties, refuse_if};
use crate::resource::property::{
    WEIR_PROPERTY_DEVICE_ACCESSIBLE, WEIR_PROPERTY_HOST_ACCESSIBLE, WEIR_PROPERTY_STREAM_ORDERED,
};
use crate::resource::source::Direct;
use crate::resource::{AnyResource, Node, ResourceRef};
use crate::store::FileStore;
use crate::sync::atomic::{AtomicUsize, Ordering};
use account::{Account, signed};
use once_cell::sync::OnceCell;
use shelf::Shelf;
use spill::Spiller;
use transfer::Routes;
use worker::Worker;

use std::ops::Deref;
use std::sync::{Arc, Weak};
use std::time::Duration;

const MOST_STREAMS: usize = 4096;

/// Device, host and optionally pinned memory under one set of limits, with the means to spill.
/// A pointer to it stays valid while any owner lives, and until its last callback has returned.
pub struct BufferResource {
    /// By memory type.
    tiers: [Option<Node>; 3],
    /// Whether pinned memory counts against the host's limit when buffers are spilled.
    shares_host_limit: bool,
    store: Option<FileStore>,
    shelf: Shelf,
    routes: Routes,
    spiller: Spiller,
    /// Runs the periodic check, if there is to be one.
    checker: Worker,
    is_checked: bool,
    mover: Worker,
    /// The calls that are making room at present.
    relieving: AtomicUsize,
    streams: Vec<OwnedStream>,
    next_stream: AtomicUsize,
    statistics: Statistics,
    home: Home,
    /// No spill can make room for a larger block.
    largest_block: usize,
    this: Weak<Self>,
    owner: Weak<Owner>,
}

/// What handles, buffers and reservations keep alive. Its threads, and a call in progress,
/// hold only the BufferResource inside, which therefore outlasts the callbacks that it is running.
pub struct Owner(OnceCell<Arc<BufferResource>>);

impl Deref for Owner {
    type Target = BufferResource;

    fn deref(&self) -> &BufferResource {
        self.0.get().expect("set before the owner is given out")
    }
}

impl Drop for Owner {
    fn drop(&mut self) {
        let workers = [&self.checker, &self.mover];
        workers.iter().for_each(|worker| worker.stop());
        self.spiller.shut_down(|| workers.iter().for_each(|worker| worker.join()));
    }
}

fn pinned_pool(properties: &PoolProperties, home: Home) -> Result<AnyResource> {
    let device = if properties.device == -1 { home.device.ordinal() } else { properties.device };
    debug::pinned_pool(&PoolProperties { device, ..properties.clone() })
}

/// Checks that a resource can be a BufferResource's device resource, and gives its device.
pub fn home_of(device: ResourceRef<'_>) -> Result<Home> {
    device.require(WEIR_PROPERTY_DEVICE_ACCESSIBLE)?;
    device.require(WEIR_PROPERTY_STREAM_ORDERED)?;
    device.home()?.map_or_else(|| Home::new(Device::current()?), Ok)
}

impl BufferResource {
    pub fn create(device: ResourceRef<'_>, settings: Settings) -> Result<Arc<Owner>> {
        Self::with_host(device, settings, HostSettings::default())
    }

    pub fn with_host(
        device: ResourceRef<'_>,
        settings: Settings,
        host: HostSettings,
    ) -> Result<Arc<Owner>> {
        let Settings { device_limit, pinned, spill_check, stream_count, statistics } = settings;
        refuse_if(
            !(1..=MOST_STREAMS).contains(&stream_count),
            &format!("a stream pool has 1 to {MOST_STREAMS} streams, not {stream_count}"),
        )?;
        let home = home_of(device)?;
        let largest_block = match device.has(WEIR_PROPERTY_HOST_ACCESSIBLE) {
            true => usize::MAX,
            false => home.device.total_memory()?,
        };
        let streams = (0..stream_count).map(|_| OwnedStream::new(home.context));
        let (streams, routes) = (streams.collect::<Result<_>>()?, Routes::new(home.context)?);
        let store = host.disk.map(|disk| disk.open(home.context)).transpose()?;
        let pinned = pinned.map(|properties| pinned_pool(&properties, home)).transpose()?;
        let device = device.promote()?;
        let period = spill_check.unwrap_or_default();
        let checker = Worker::new("weir-spill", period, Self::check_pressure);
        let host_limit = host.limit.unwrap_or(i64::MAX);
        let shell = Arc::new(Owner(OnceCell::new()));
        let owner = Arc::downgrade(&shell);
        shell.0.get_or_init(|| {
            Arc::new_cyclic(|this| {
                let tier = |kind, limit, upstream| {
                    let account = Arc::new(Account::new(kind, limit, checker.bell.clone()));
                    let (statistics, whole) = (statistics.clone(), this.clone());
                    Node::member(Tier { upstream, account, statistics, whole }, owner.clone())
                };
                let tiers = [
                    Some(tier(MemoryType::Device, device_limit, device)),
                    pinned.map(|pool| tier(MemoryType::PinnedHost, i64::MAX, pool)),
                    Some(tier(MemoryType::Host, host_limit, AnyResource::new(Direct::host()))),
                ];
                Self {
                    tiers,
                    shares_host_limit: host.limit.is_some(),
                    store,
                    shelf: Shelf::default(),
                    routes,
                    spiller: Spiller::default(),
                    checker,
                    is_checked: spill_check.is_some(),
                    mover: Worker::new("weir-move", Duration::ZERO, Self::carry_out_wishes),
                    relieving: AtomicUsize::new(0),
                    streams,
                    next_stream: AtomicUsize::new(0),
                    statistics,
                    home,
                    largest_block,
                    this: this.clone(),
                    owner,
                }
            })
        });
        shell
            .tiers
            .iter()
            .flatten()
            .filter_map(|node| node.as_ref().downcast())
            .for_each(Tier::read_cap);
        Ok(shell)
    }

    pub fn promote(&self) -> Result<Arc<Owner>> {
        self.owner.upgrade().ok_or_else(dying)
    }

    /// Where the owner is, for ending an ownership that was given out as a plain pointer.
    pub fn owner_address(&self) -> *const Owner {
        self.owner.as_ptr()
    }

    /// Keeps the object in place through a call whose callbacks may release the last owner.
    pub fn hold(&self) -> Result<Arc<Self>> {
        self.this.upgrade().ok_or_else(dying)
    }

    pub fn resource(&self, kind: MemoryType) -> Result<ResourceRef<'_>> {
        let disabled =
            || Error::InvalidArgument("pinned memory is disabled in this BufferResource".into());
        self.tiers[kind as usize].as_ref().map(Node::as_ref).ok_or_else(disabled)
    }

    fn tier(&self, kind: MemoryType) -> Result<&Tier> {
        self.resource(kind)?.downcast().ok_or_else(|| Error::Internal("not a tier".into()))
    }

    /// Disabled pinned memory has a limit of 0.
    pub fn balance(&self, kind: MemoryType) -> Balance {
        let _ = self.tier(kind).map(Tier::read_cap);
        self.known_balance(kind)
    }

    /// With the pool's cap as it was last read.
    fn known_balance(&self, kind: MemoryType) -> Balance {
        self.tier(kind).map_or_else(|_| Balance::default(), |tier| tier.account.balance())
    }

    /// The bytes that moves have freed and that their copies may still be reading.
    pub fn in_flight(&self, kind: MemoryType) -> usize {
        self.shelf.lock().in_flight(kind)
    }

    /// Without a disk tier it has a limit of 0.
    pub fn disk_balance(&self) -> Balance {
        let [limit, live_bytes] =
            self.store.as_ref().map_or([0; 2], |store| [store.limit(), store.used()]).map(signed);
        Balance {
            limit,
            reserved: 0,
            record: MemoryRecord { live_bytes, ..MemoryRecord::default() },
        }
    }

    pub fn set_limit(&self, kind: MemoryType, limit: i64) -> Result<()> {
        self.tier(kind).map(|tier| tier.account.set_limit(limit))
    }

    pub fn statistics(&self) -> &Statistics {
        &self.statistics
    }

    pub fn stream_count(&self) -> usize {
        self.streams.len()
    }

    pub fn stream(&self, index: usize) -> Stream {
        self.streams[index % self.streams.len()].stream()
    }

    pub fn next_stream(&self) -> Stream {
        self.stream(self.next_stream.fetch_add(1, Ordering::Relaxed))
    }
}

fn dying() -> Error {
    Error::InvalidState("the BufferResource is being destroyed".into())
}
