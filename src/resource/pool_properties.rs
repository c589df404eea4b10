//! The settings from which pools are made.

use crate::driver::ExportKind;
use crate::error::{Error, Result};
use crate::size::{GIB, MIB};
use std::time::Duration;

/// For a maximum size or a release threshold: no bound.
pub const WEIR_UNLIMITED: usize = usize::MAX;

/// Where a pool's memory comes from: one of the `WEIR_BACKING_` values.
pub type BackingCode = i32;
/// Mapped pages where the device has them, and slabs otherwise.
pub const WEIR_BACKING_AUTO: BackingCode = 0;
/// Physical pages mapped into reserved addresses. Idle pages can move, so the pool cannot fragment.
pub const WEIR_BACKING_MAPPED: BackingCode = 1;
/// Whole allocations from an upstream resource.
pub const WEIR_BACKING_SLABS: BackingCode = 2;

/// How a driver pool is shared with other processes: one of the `WEIR_EXPORT_` values.
pub type ExportCode = i32;
/// The pool is not shared.
pub const WEIR_EXPORT_NONE: ExportCode = 0;
/// By a file descriptor.
pub const WEIR_EXPORT_POSIX_FD: ExportCode = 1;
/// By a fabric handle, which needs IMEX channels.
pub const WEIR_EXPORT_FABRIC: ExportCode = 8;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum BackingKind {
    Mapped = 1,
    Slabs = 2,
}

/// The settings for a pool. Not thread-safe; a pool copies what it needs when it is made.
#[derive(Clone, Debug)]
pub struct PoolProperties {
    pub initial_size: usize,
    pub max_size: usize,
    pub release_threshold: usize,
    /// 0 leaves it to the pool.
    pub page_size: usize,
    /// -1 is the creating thread's.
    pub device: i32,
    /// -1 is the creating thread's.
    pub numa_node: i32,
    pub export: Option<ExportKind>,
    pub backing: Option<BackingKind>,
    pub eager_fences: bool,
    pub compact: bool,
    pub headroom: usize,
    pub idle_timeout: Option<Duration>,
}

impl Default for PoolProperties {
    fn default() -> Self {
        Self {
            initial_size: 0,
            max_size: WEIR_UNLIMITED,
            release_threshold: WEIR_UNLIMITED,
            page_size: 0,
            device: -1,
            numa_node: -1,
            export: None,
            backing: None,
            eager_fences: false,
            compact: false,
            headroom: 512 * MIB,
            idle_timeout: None,
        }
    }
}

impl PoolProperties {
    /// Refuses settings that contradict each other, whatever the kind of pool.
    pub fn check(&self) -> Result<()> {
        let initial = self.initial_size;
        for (name, bound) in
            [("maximum size", self.max_size), ("release threshold", self.release_threshold)]
        {
            if initial > bound {
                return Err(Error::InvalidArgument(format!(
                    "the initial size ({initial} bytes) exceeds the {name} ({bound} bytes)"
                )));
            }
        }
        refuse_if(
            self.compact && self.backing == Some(BackingKind::Slabs),
            "compact needs mapped pages, but the backing is slabs",
        )
    }
}

pub fn refuse_if(contradiction: bool, cause: &str) -> Result<()> {
    if contradiction { Err(Error::InvalidArgument(cause.into())) } else { Ok(()) }
}

/// Other libraries read 0 as "no limit" and a user may mean "nothing", so it is refused.
pub fn checked_max_size(bytes: usize) -> Result<usize> {
    refuse_if(bytes == 0, "a maximum size of 0 is ambiguous; use WEIR_UNLIMITED for no limit")?;
    Ok(bytes)
}

pub fn checked_page_size(bytes: usize) -> Result<usize> {
    if bytes == 0 || (bytes.is_power_of_two() && (2 * MIB..=GIB).contains(&bytes)) {
        return Ok(bytes);
    }
    Err(Error::InvalidArgument(format!(
        "the page size {bytes} is not 0 or a power of two from 2 MiB to 1 GiB"
    )))
}

pub fn checked_ordinal(what: &str, value: i32) -> Result<i32> {
    if value >= -1 {
        Ok(value)
    } else {
        Err(Error::InvalidArgument(format!("{value} is not a {what}")))
    }
}

pub fn backing_from(code: BackingCode) -> Result<Option<BackingKind>> {
    match code {
        WEIR_BACKING_AUTO => Ok(None),
        WEIR_BACKING_MAPPED => Ok(Some(BackingKind::Mapped)),
        WEIR_BACKING_SLABS => Ok(Some(BackingKind::Slabs)),
        _ => Err(Error::InvalidArgument(format!("{code} is not a WEIR_BACKING_ value"))),
    }
}

pub fn export_from(code: ExportCode) -> Result<Option<ExportKind>> {
    match code {
        WEIR_EXPORT_NONE => Ok(None),
        WEIR_EXPORT_POSIX_FD => Ok(Some(ExportKind::FileDescriptor)),
        WEIR_EXPORT_FABRIC => Ok(Some(ExportKind::Fabric)),
        _ => Err(Error::InvalidArgument(format!("{code} is not a WEIR_EXPORT_ value"))),
    }
}
