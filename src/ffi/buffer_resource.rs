//! Making a BufferResource, and its resources, streams and limits.

use super::buffer::object;
use super::convert::{RawRef, answer, answer_pointer, borrow, create, fill};
use crate::budget::{
    self, Balance, BufferResource, HostSettings, MemoryType, MemoryTypeCode, Owner, Settings,
    Statistics,
};
use crate::driver::{Device, Stream};
use crate::error::{Result, Status, guard};
use crate::resource::pool_properties::PoolProperties;
use std::ffi::{c_char, c_int};
use std::sync::Arc;
use std::time::Duration;

/// The argument `br`, held in place for a call whose callbacks may release its last owner.
pub(super) fn held(br: *const BufferResource) -> Result<Arc<BufferResource>> {
    object(br, "br")?.hold()
}

/// Gives the caller one ownership, which `weir_buffer_resource_release` ends.
fn give(out: *mut *mut BufferResource, make: impl FnOnce() -> Result<Arc<Owner>>) -> Status {
    answer_pointer(out, || {
        let owner = std::mem::ManuallyDrop::new(make()?);
        Ok(std::ptr::from_ref::<BufferResource>(&owner).cast_mut())
    })
}

/// Makes a BufferResource with no limits. It owns `device`, which must be stream-ordered and
/// device-accessible.
///
/// `pinned` describes its pinned pool; NULL disables pinned memory, and asking for it where it is
/// not supported is `WEIR_ERROR_UNSUPPORTED`. While the device limit is exceeded a thread spills,
/// at most every `spill_check_ns` nanoseconds, unless that is negative. `stream_count` is from 1 to
/// 4096. `statistics` is shared; NULL gives disabled statistics of its own.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn weir_buffer_resource_create(
    device: RawRef,
    pinned: *const PoolProperties,
    spill_check_ns: i64,
    stream_count: usize,
    statistics: *const Statistics,
    out: *mut *mut BufferResource,
) -> Status {
    give(out, || {
        let settings = Settings {
            device_limit: i64::MAX,
            pinned: borrow(pinned, "pinned").ok().cloned(),
            spill_check: u64::try_from(spill_check_ns).ok().map(Duration::from_nanos),
            stream_count,
            statistics: borrow(statistics, "statistics")
                .map_or_else(|_| Statistics::new(false), Clone::clone),
        };
        BufferResource::create(device.get()?, settings)
    })
}

/// Makes a BufferResource from `count` options, in any letter case and with any spaces around.
/// A key that is not given is read from the environment variable of its name, in upper case after
/// `WEIR_`. An empty value means the default. An unknown or repeated key, or a bad value, is
/// `WEIR_ERROR_INVALID_ARGUMENT`, and the message names it. The keys and their defaults:
/// `spill_device_limit` 80%, `periodic_spill_check` 1ms, `num_streams` 16, `pinned_memory` false,
/// `pinned_initial_pool_size` 0%, `pinned_max_pool_size` 80%, `pinned_idle_timeout` none,
/// `statistics` false. The `weir_parse_` calls give the spellings of values.
///
/// `spill_host_limit` is the host's limit, against which a spill also counts pinned memory. By
/// default there is none, or 80% with a `spill_directory`. Beyond it, spillable buffers go to an
/// unnamed file in that directory, up to `spill_disk_limit` (100% of its file system). A directory
/// in which no file can be made is `WEIR_ERROR_INVALID_ARGUMENT`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn weir_buffer_resource_from_options(
    device: RawRef,
    keys: *const *const c_char,
    values: *const *const c_char,
    count: usize,
    out: *mut *mut BufferResource,
) -> Status {
    // SAFETY: the same arguments, under the same contract.
    unsafe {
        weir_buffer_resource_from_options_sharing(
            device,
            keys,
            values,
            count,
            std::ptr::null(),
            out,
        )
    }
}

/// As `weir_buffer_resource_from_options`, recording in `statistics`, which stay enabled or
/// disabled as they are. NULL leaves it to the option.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn weir_buffer_resource_from_options_sharing(
    device: RawRef,
    keys: *const *const c_char,
    values: *const *const c_char,
    count: usize,
    statistics: *const Statistics,
    out: *mut *mut BufferResource,
) -> Status {
    give(out, || {
        let (given, device) = (super::options::pairs(keys, values, count)?, device.get()?);
        let mut settings = Settings::from_options(&given, budget::home_of(device)?.device)?;
        if let Ok(statistics) = borrow(statistics, "statistics") {
            settings.statistics = statistics.clone();
        }
        BufferResource::with_host(device, settings, HostSettings::from_options(&given)?)
    })
}

/// Whether a BufferResource on this device can have pinned memory.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn weir_buffer_resource_supports_pinned(
    device: c_int,
    out: *mut bool,
) -> Status {
    answer(out, || Device::new(device)?.can_pin())
}

/// Adds an ownership, and gives the same pointer. `WEIR_ERROR_INVALID_STATE` during destruction.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn weir_buffer_resource_clone(
    br: *const BufferResource,
    out: *mut *mut BufferResource,
) -> Status {
    give(out, || borrow(br, "br")?.promote())
}

/// Ends one ownership. Buffers, reservations and owning handles to its resources are owners too.
/// The last destroys it, and can block: it waits for running spill functions and for its threads,
/// and then releases its pools. Inside a spill function that is left until the function returns.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn weir_buffer_resource_release(br: *mut BufferResource) {
    if let Ok(owner) = object(br, "br").map(BufferResource::owner_address) {
        guard(|| {
            // SAFETY: this takes back one ownership that `give` left to the caller.
            drop(unsafe { Arc::from_raw(owner) });
            crate::resource::lent::trim_abandoned();
            Ok(())
        });
    }
}

fn resource(br: *const BufferResource, kind: MemoryType) -> Result<RawRef> {
    borrow(br, "br")?.resource(kind).map(RawRef::from)
}

/// Borrows the device resource. It counts what it serves but refuses nothing for the limit, and it
/// spills and tries again when its upstream is out of memory. NULL gives the null ref.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn weir_buffer_resource_device_ref(br: *const BufferResource) -> RawRef {
    resource(br, MemoryType::Device).unwrap_or(RawRef::NULL)
}

/// Borrows the host resource. It equals every other, and a block is credited to the
/// BufferResource that allocated it, whichever frees it. NULL gives the null ref.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn weir_buffer_resource_host_ref(br: *const BufferResource) -> RawRef {
    resource(br, MemoryType::Host).unwrap_or(RawRef::NULL)
}

/// Borrows the pinned resource. `WEIR_ERROR_INVALID_ARGUMENT` if pinned memory is disabled.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn weir_buffer_resource_pinned_ref(
    br: *const BufferResource,
    out: *mut RawRef,
) -> Status {
    answer(out, || resource(br, MemoryType::PinnedHost))
}

/// Borrows the pinned resource, or gives the null ref if pinned memory is disabled.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn weir_buffer_resource_try_pinned_ref(br: *const BufferResource) -> RawRef {
    resource(br, MemoryType::PinnedHost).unwrap_or(RawRef::NULL)
}

/// Makes an owner of its statistics.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn weir_buffer_resource_get_statistics(
    br: *const BufferResource,
    out: *mut *mut Statistics,
) -> Status {
    create(out, || Ok(borrow(br, "br")?.statistics().clone()))
}

/// The size of its pool of non-blocking streams, which live as long as it does. 0 for NULL.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn weir_buffer_resource_stream_count(br: *const BufferResource) -> usize {
    borrow(br, "br").map_or(0, BufferResource::stream_count)
}

/// Gives the pool's streams in turn.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn weir_buffer_resource_next_stream(
    br: *const BufferResource,
    out: *mut Stream,
) -> Status {
    answer(out, || Ok(borrow(br, "br")?.next_stream()))
}

/// Gives the pool's stream at `index` modulo their count.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn weir_buffer_resource_get_stream(
    br: *const BufferResource,
    index: usize,
    out: *mut Stream,
) -> Status {
    answer(out, || Ok(borrow(br, "br")?.stream(index)))
}

/// Sets the limit that reservations of one type are held to. It may be negative; `INT64_MAX` is none.
/// The maximum size of the pool behind the type, if that is lower, binds instead.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn weir_buffer_resource_set_limit(
    br: *const BufferResource,
    memory_type: MemoryTypeCode,
    bytes: i64,
) -> Status {
    guard(|| object(br, "br")?.set_limit(MemoryType::from_code(memory_type)?, bytes))
}

/// One type of a BufferResource's memory at one moment, in bytes.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default)]
pub struct MemoryBalance {
    pub struct_size: usize,
    /// The lower of the limit that was set and the maximum size of the pool behind the type.
    pub limit: i64,
    pub live: i64,
    pub reserved: i64,
    /// `limit - live`.
    pub available: i64,
    /// `available - reserved`.
    pub available_for_reservation: i64,
    /// No longer live, but still being read by the copy of a spillable buffer that has left.
    /// A call that makes room waits for these.
    pub in_flight: i64,
}

impl MemoryBalance {
    fn of(balance: Balance, in_flight: usize) -> Self {
        Self {
            struct_size: 0,
            limit: balance.limit,
            live: balance.record.live_bytes,
            reserved: balance.reserved,
            available: balance.available(),
            available_for_reservation: balance.reservable(),
            in_flight: in_flight as i64,
        }
    }
}

/// For disabled pinned memory every figure is 0.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn weir_buffer_resource_get_balance(
    br: *const BufferResource,
    memory_type: MemoryTypeCode,
    out: *mut MemoryBalance,
) -> Status {
    fill(out, || {
        let (br, kind) = (object(br, "br")?, MemoryType::from_code(memory_type)?);
        Ok(MemoryBalance::of(br.balance(kind), br.in_flight(kind)))
    })
}

/// The disk tier's limit, and as `live` the disk space in use: each buffer's size, rounded up to
/// 4 KiB. Without a `spill_directory` every figure is 0. It never blocks.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn weir_buffer_resource_get_disk_balance(
    br: *const BufferResource,
    out: *mut MemoryBalance,
) -> Status {
    fill(out, || Ok(MemoryBalance::of(object(br, "br")?.disk_balance(), 0)))
}
