//! Pool properties.

use super::convert::{answer, borrow, borrow_mut, create, destroy};
use crate::error::{Result, Status, guard};
use crate::resource::pool_properties::{
    BackingCode, ExportCode, PoolProperties, WEIR_BACKING_AUTO, WEIR_EXPORT_NONE, backing_from,
    checked_max_size, checked_ordinal, checked_page_size, export_from,
};
use std::ffi::c_int;
use std::time::Duration;

pub(super) fn or_default(properties: *const PoolProperties) -> PoolProperties {
    borrow(properties, "properties").cloned().unwrap_or_default()
}

fn set<T>(
    properties: *mut PoolProperties,
    field: impl FnOnce(&mut PoolProperties) -> &mut T,
    value: impl FnOnce() -> Result<T>,
) -> Status {
    guard(|| {
        *field(borrow_mut(properties, "properties")?) = value()?;
        Ok(())
    })
}

/// Makes properties with the defaults. A setter refuses a value that is wrong in itself; values
/// that contradict each other are refused when a pool is made. Getters read NULL as the defaults.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn weir_pool_properties_create(out: *mut *mut PoolProperties) -> Status {
    create(out, || Ok(PoolProperties::default()))
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn weir_pool_properties_destroy(properties: *mut PoolProperties) {
    destroy(properties);
}

/// The bytes taken when the pool is made. Default: 0.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn weir_pool_properties_set_initial_size(
    properties: *mut PoolProperties,
    bytes: usize,
) -> Status {
    set(properties, |properties| &mut properties.initial_size, || Ok(bytes))
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn weir_pool_properties_get_initial_size(
    properties: *const PoolProperties,
    out: *mut usize,
) -> Status {
    answer(out, || Ok(or_default(properties).initial_size))
}

/// Bounds the bytes held; a value below the mapping granularity bounds the live bytes instead.
/// 0 is refused. Default: `WEIR_UNLIMITED`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn weir_pool_properties_set_max_size(
    properties: *mut PoolProperties,
    bytes: usize,
) -> Status {
    set(properties, |properties| &mut properties.max_size, || checked_max_size(bytes))
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn weir_pool_properties_get_max_size(
    properties: *const PoolProperties,
    out: *mut usize,
) -> Status {
    answer(out, || Ok(or_default(properties).max_size))
}

/// While the pool holds more than this, it gives idle memory back. Default: `WEIR_UNLIMITED`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn weir_pool_properties_set_release_threshold(
    properties: *mut PoolProperties,
    bytes: usize,
) -> Status {
    set(properties, |properties| &mut properties.release_threshold, || Ok(bytes))
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn weir_pool_properties_get_release_threshold(
    properties: *const PoolProperties,
    out: *mut usize,
) -> Status {
    answer(out, || Ok(or_default(properties).release_threshold))
}

/// The largest mapped page, a power of two from 2 MiB to 1 GiB. Larger pages are mapped faster and
/// waste more. Default: 0, which leaves it to the pool: 8 MiB, less under a maximum size below 8 GiB,
/// and up to 64 MiB inside large blocks when the pool can hold 32 GiB or more.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn weir_pool_properties_set_page_size(
    properties: *mut PoolProperties,
    bytes: usize,
) -> Status {
    set(properties, |properties| &mut properties.page_size, || checked_page_size(bytes))
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn weir_pool_properties_get_page_size(
    properties: *const PoolProperties,
    out: *mut usize,
) -> Status {
    answer(out, || Ok(or_default(properties).page_size))
}

/// Default: -1, the current device of the thread that makes the pool. A pinned pool uses the device
/// only for a context to pin in, and on a thread with none takes any device that has one.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn weir_pool_properties_set_device(
    properties: *mut PoolProperties,
    device: c_int,
) -> Status {
    set(properties, |properties| &mut properties.device, || checked_ordinal("device", device))
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn weir_pool_properties_get_device(
    properties: *const PoolProperties,
    out: *mut c_int,
) -> Status {
    answer(out, || Ok(or_default(properties).device))
}

/// For a pinned pool, whose memory is then on this node or is refused. Default: -1, which prefers the
/// node of the thread that makes the pool.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn weir_pool_properties_set_numa_node(
    properties: *mut PoolProperties,
    node: c_int,
) -> Status {
    set(properties, |properties| &mut properties.numa_node, || checked_ordinal("NUMA node", node))
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn weir_pool_properties_get_numa_node(
    properties: *const PoolProperties,
    out: *mut c_int,
) -> Status {
    answer(out, || Ok(or_default(properties).numa_node))
}

/// For a driver pool. Default: `WEIR_EXPORT_NONE`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn weir_pool_properties_set_export_handle_type(
    properties: *mut PoolProperties,
    handle_type: ExportCode,
) -> Status {
    set(properties, |properties| &mut properties.export, || export_from(handle_type))
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn weir_pool_properties_get_export_handle_type(
    properties: *const PoolProperties,
    out: *mut ExportCode,
) -> Status {
    answer(out, || {
        Ok(or_default(properties).export.map_or(WEIR_EXPORT_NONE, |kind| kind as ExportCode))
    })
}

/// Default: `WEIR_BACKING_AUTO`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn weir_pool_properties_set_backing(
    properties: *mut PoolProperties,
    backing: BackingCode,
) -> Status {
    set(properties, |properties| &mut properties.backing, || backing_from(backing))
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn weir_pool_properties_get_backing(
    properties: *const PoolProperties,
    out: *mut BackingCode,
) -> Status {
    answer(out, || {
        Ok(or_default(properties).backing.map_or(WEIR_BACKING_AUTO, |kind| kind as BackingCode))
    })
}

/// Records an event at every free. That is slower, but a stream that falls silent leaves nothing
/// out of reach. Default: false, except before CUDA 12.5 and for host memory, which always do.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn weir_pool_properties_set_eager_fences(
    properties: *mut PoolProperties,
    eager: bool,
) -> Status {
    set(properties, |properties| &mut properties.eager_fences, || Ok(eager))
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn weir_pool_properties_get_eager_fences(
    properties: *const PoolProperties,
    out: *mut bool,
) -> Status {
    answer(out, || Ok(or_default(properties).eager_fences))
}

/// Moves idle pages before taking new ones, for a GPU shared with others. Default: false.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn weir_pool_properties_set_compact(
    properties: *mut PoolProperties,
    compact: bool,
) -> Status {
    set(properties, |properties| &mut properties.compact, || Ok(compact))
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn weir_pool_properties_get_compact(
    properties: *const PoolProperties,
    out: *mut bool,
) -> Status {
    answer(out, || Ok(or_default(properties).compact))
}

/// The bytes that the pool tries to leave free on the card for other users. It moves idle pages
/// before it takes them, takes them only for live blocks, and gives them back once they have been
/// idle for a moment. Default: 512 MiB. It has no effect on host memory or a driver pool.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn weir_pool_properties_set_headroom(
    properties: *mut PoolProperties,
    bytes: usize,
) -> Status {
    set(properties, |properties| &mut properties.headroom, || Ok(bytes))
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn weir_pool_properties_get_headroom(
    properties: *const PoolProperties,
    out: *mut usize,
) -> Status {
    answer(out, || Ok(or_default(properties).headroom))
}

/// A page goes back once it has been idle for between one and two times this long, unless that would
/// take the pool below its initial size or release threshold. Default: -1; a negative time is never.
/// A driver pool refuses it.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn weir_pool_properties_set_idle_timeout(
    properties: *mut PoolProperties,
    timeout_ns: i64,
) -> Status {
    let timeout = u64::try_from(timeout_ns).ok().map(Duration::from_nanos);
    set(properties, |properties| &mut properties.idle_timeout, || Ok(timeout))
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn weir_pool_properties_get_idle_timeout(
    properties: *const PoolProperties,
    out: *mut i64,
) -> Status {
    answer(out, || Ok(crate::value::nanoseconds(or_default(properties).idle_timeout)))
}
