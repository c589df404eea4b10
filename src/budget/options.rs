//! A BufferResource's settings, and reading them from options and the environment.

use super::{MOST_STREAMS, Statistics};
use crate::driver::{Attribute, Context, Device, file, host, topology};
use crate::error::{Error, Result};
use crate::resource::pool_properties::{PoolProperties, WEIR_UNLIMITED};
use crate::size::{DEFAULT_ALIGNMENT, MAX_BYTES};
use crate::store::FileStore;
use crate::value::{self, Refusal, Size, nanoseconds};
use std::collections::BTreeMap;
use std::fmt::Display;
use std::path::PathBuf;
use std::time::Duration;

const DEFAULTS: [(&str, &str); 11] = [
    ("spill_device_limit", "80%"),
    ("spill_host_limit", ""),
    ("spill_directory", ""),
    ("spill_disk_limit", "100%"),
    ("periodic_spill_check", "1ms"),
    ("num_streams", "16"),
    ("pinned_memory", "false"),
    ("pinned_initial_pool_size", "0%"),
    ("pinned_max_pool_size", "80%"),
    ("pinned_idle_timeout", "none"),
    ("statistics", "false"),
];

/// Callers write every field out, so a new one would break them.
pub struct Settings {
    pub device_limit: i64,
    pub pinned: Option<PoolProperties>,
    pub spill_check: Option<Duration>,
    pub stream_count: usize,
    pub statistics: Statistics,
}

/// How much the host takes of what is spilled, and where the rest goes. By default it takes all.
#[derive(Default)]
pub struct HostSettings {
    /// For the spillable buffers in pinned and pageable memory together.
    pub limit: Option<i64>,
    pub disk: Option<DiskSettings>,
}

/// With a disk tier and no limit of its own, the host keeps this share of its memory.
const HOST_SHARE: Size = Size::Percent(80.0);

pub struct DiskSettings {
    pub directory: PathBuf,
    pub limit: usize,
}

impl DiskSettings {
    pub(super) fn open(self, context: Context) -> Result<FileStore> {
        FileStore::open(&self.directory, self.limit, context).map_err(|error| match error {
            Error::Io(cause) => unusable_directory(&cause),
            error => error,
        })
    }
}

fn unusable_directory(cause: &str) -> Error {
    Error::InvalidArgument(format!("the option spill_directory cannot be used: {cause}"))
}

fn known(spelling: &str) -> Result<&'static str> {
    let (wanted, keys) = (spelling.trim().to_lowercase(), DEFAULTS.map(|(key, _)| key));
    keys.into_iter().find(|key| *key == wanted).ok_or_else(|| {
        let keys = keys.join(", ");
        Error::InvalidArgument(format!("unknown option {spelling:?}; the options are {keys}"))
    })
}

/// Each option's text, and the name by which it was given.
struct Options(BTreeMap<&'static str, (String, String)>);

impl Options {
    fn new(given: &[(String, String)]) -> Result<Self> {
        let mut options = BTreeMap::new();
        for (spelling, value) in given {
            let key = known(spelling)?;
            if options.insert(key, (value.clone(), key.to_owned())).is_some() {
                return Err(Error::InvalidArgument(format!("the option {key} is given twice")));
            }
        }
        for (key, default) in DEFAULTS {
            let (value, name) = options.entry(key).or_insert_with(|| {
                let variable = format!("WEIR_{}", key.to_uppercase());
                let value = std::env::var_os(&variable).unwrap_or_default();
                (value.to_string_lossy().into_owned(), format!("{key} (from {variable})"))
            });
            if value.trim().is_empty() {
                (*value, *name) = (default.to_owned(), key.to_owned());
            }
        }
        Ok(Self(options))
    }

    fn get<T, Cause: Display>(
        &self,
        key: &str,
        read: impl FnOnce(&str) -> std::result::Result<T, Cause>,
    ) -> Result<T> {
        let (value, name) = &self.0[key];
        read(value).map_err(|cause| {
            Error::InvalidArgument(format!("the option {name} is {value:?}; {cause}"))
        })
    }

    /// Below 2^63, or `None` for the word `none`.
    fn size(&self, key: &str, whole: usize) -> Result<Option<usize>> {
        self.get(key, |text| match Size::parse(text)?.of(whole)? {
            Some(bytes) if bytes > i64::MAX as usize => Err(Refusal::TooLarge),
            size => Ok(size),
        })
    }

    /// For the pinned pool, where 0 is both no initial size and no maximum.
    fn size_or_zero(&self, key: &str, whole: usize) -> Result<usize> {
        Ok(self.size(key, whole)?.unwrap_or(0))
    }

    fn flag(&self, key: &str) -> Result<bool> {
        self.get(key, value::switch)
    }

    fn duration(&self, key: &str) -> Result<Option<Duration>> {
        self.get(key, value::duration)
    }

    fn device_limit(&self, device: Device) -> Result<i64> {
        let limit = self.size("spill_device_limit", device.total_memory()?)?;
        Ok(limit.map_or(i64::MAX, |limit| (limit - limit % DEFAULT_ALIGNMENT) as i64))
    }

    fn stream_count(&self) -> Result<usize> {
        self.get("num_streams", |text| {
            let count = text.trim().parse().ok().filter(|n| (1..=MOST_STREAMS).contains(n));
            count.ok_or_else(|| format!("it must be from 1 to {MOST_STREAMS}"))
        })
    }

    /// The text as it was given, since a path has letter case. `None` if there is none.
    fn text(&self, key: &str) -> Option<&str> {
        Some(self.0[key].0.trim()).filter(|text| !text.is_empty())
    }

    fn host_limit(&self, share: usize) -> Result<Option<i64>> {
        let limit = match self.text("spill_host_limit") {
            Some(_) => self.size("spill_host_limit", share)?,
            None => self.text("spill_directory").and_then(|_| HOST_SHARE.of(share).ok()?),
        };
        Ok(limit.map(|limit| limit as i64))
    }

    fn disk(&self) -> Result<Option<DiskSettings>> {
        let directory = self.text("spill_directory").map(PathBuf::from);
        let capacity = directory.as_deref().map_or(Ok(0), |directory| {
            file::capacity_of(directory)
                .map_err(|cause| unusable_directory(&format!("{}: {cause}", directory.display())))
        })?;
        // Some file systems report no size.
        let whole = if capacity == 0 { MAX_BYTES } else { capacity.min(MAX_BYTES) };
        let limit = self.size("spill_disk_limit", whole)?.unwrap_or(whole);
        Ok(directory.map(|directory| DiskSettings { directory, limit }))
    }

    fn pinned(&self, share: usize) -> Result<Option<PoolProperties>> {
        let initial_size = self.size_or_zero("pinned_initial_pool_size", share)?;
        let max_size = match self.size_or_zero("pinned_max_pool_size", share)? {
            0 => WEIR_UNLIMITED,
            bytes => bytes,
        };
        let idle_timeout = self.duration("pinned_idle_timeout")?;
        if !self.flag("pinned_memory")? {
            return Ok(None);
        }
        if initial_size > max_size {
            return Err(Error::InvalidArgument(format!(
                "the option pinned_initial_pool_size ({initial_size} bytes) exceeds \
                 pinned_max_pool_size ({max_size} bytes)"
            )));
        }
        Ok(Some(PoolProperties {
            initial_size,
            max_size,
            idle_timeout,
            ..PoolProperties::default()
        }))
    }
}

/// The memory of the calling thread's NUMA node, divided among the devices nearest to it, or a
/// device's share of the container's limit if that is less.
pub fn host_memory_per_device() -> Result<usize> {
    let (node, mut devices) = (host::current_node(), 0);
    let count = match Device::count() {
        Err(Error::NoDriver(_)) => 0,
        count => count?,
    };
    for ordinal in 0..count {
        // A driver or a machine that knows no nodes has every device on this one.
        let nearest = Device::new(ordinal)?.attribute(Attribute::CU_DEVICE_ATTRIBUTE_HOST_NUMA_ID);
        devices += usize::from(nearest.ok().is_none_or(|nearest| nearest < 0 || nearest == node));
    }
    let of_container = host::container_limit().unwrap_or(usize::MAX) / count.max(1) as usize;
    Ok(of_container.min(topology::memory_of_node(node) / devices.max(1)))
}

impl Settings {
    /// A key that is not given is read from its `WEIR_` variable, and then has its default.
    pub fn from_options(given: &[(String, String)], device: Device) -> Result<Self> {
        let options = Options::new(given)?;
        Ok(Self {
            device_limit: options.device_limit(device)?,
            pinned: options.pinned(host_memory_per_device()?)?,
            spill_check: options.duration("periodic_spill_check")?,
            stream_count: options.stream_count()?,
            statistics: Statistics::new(options.flag("statistics")?),
        })
    }
}

impl HostSettings {
    /// Reads the keys that [`Settings::from_options`] leaves.
    pub fn from_options(given: &[(String, String)]) -> Result<Self> {
        let options = Options::new(given)?;
        Ok(Self { limit: options.host_limit(host_memory_per_device()?)?, disk: options.disk()? })
    }
}

/// One option as a number. `device` is an ordinal, which only the device's limit needs.
pub fn option_value(given: &[(String, String)], key: &str, device: i32) -> Result<i64> {
    let options = Options::new(given)?;
    match known(key)? {
        "spill_device_limit" => options.device_limit(Device::new(device)?),
        key @ ("periodic_spill_check" | "pinned_idle_timeout") => {
            options.duration(key).map(nanoseconds)
        }
        "num_streams" => Ok(options.stream_count()? as i64),
        key @ ("pinned_memory" | "statistics") => options.flag(key).map(i64::from),
        key @ ("pinned_initial_pool_size" | "pinned_max_pool_size") => {
            Ok(options.size_or_zero(key, host_memory_per_device()?)? as i64)
        }
        "spill_host_limit" => {
            Ok(options.host_limit(host_memory_per_device()?)?.unwrap_or(i64::MAX))
        }
        "spill_disk_limit" => Ok(options.disk()?.map_or(0, |disk| disk.limit as i64)),
        key => Err(Error::InvalidArgument(format!("the option {key} is not a number"))),
    }
}
