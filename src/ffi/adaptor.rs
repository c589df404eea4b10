//! The adaptors that change how a request is served.

use super::convert::{Destructor, RawRef, UserData, answer, create_resource, null_argument};
use crate::error::{Status, call_user, guard};
use crate::resource::AnyResource;
use crate::resource::adaptor::{
    Failure, FailureCallback, Fallback, Limit, Lock, MinimumAlignment, Prefetch, Routing,
};
use std::ffi::c_void;

const LIMIT: &str = "a limit adaptor";

/// Makes an adaptor that refuses, as `WEIR_ERROR_OUT_OF_MEMORY`, a request that would take the live
/// bytes past `limit`. Each size counts rounded up to `granularity`: a power of two up to 2 MiB, or
/// 0 for 256. Allocating and freeing take no lock.
///
/// Every adaptor owns its upstream, which must be promotable, has its properties, and is equal only
/// to itself. A function for one kind of adaptor or pool takes the outermost of that kind in a stack.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn weir_limit_adaptor_create(
    upstream: RawRef,
    limit: usize,
    granularity: usize,
    out: *mut *mut AnyResource,
) -> Status {
    create_resource(out, || Limit::new(upstream.get()?.promote()?, limit, granularity))
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn weir_limit_adaptor_get_limit(adaptor: RawRef, out: *mut usize) -> Status {
    answer(out, || Ok(adaptor.find::<Limit>(LIMIT)?.limit()))
}

/// Changes the limit for later requests. Live blocks stay, even if they exceed it.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn weir_limit_adaptor_set_limit(adaptor: RawRef, limit: usize) -> Status {
    guard(|| adaptor.find::<Limit>(LIMIT).map(|found| found.set_limit(limit)))
}

/// The rounded bytes that count against the limit, requests in progress included.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn weir_limit_adaptor_get_live_bytes(
    adaptor: RawRef,
    out: *mut usize,
) -> Status {
    answer(out, || Ok(adaptor.find::<Limit>(LIMIT)?.used()))
}

/// Called when a request for `bytes` has run out of memory for the `attempt`th time, from 1. Set
/// `*retry`, which starts as 0, to try again. A status other than `WEIR_OK` becomes the request's.
/// It runs on the allocating thread, so on several at once, and may free and allocate; a request of
/// its own that fails does not call it again.
pub type FailureFunction = Option<
    unsafe extern "C-unwind" fn(
        user_data: *mut c_void,
        bytes: usize,
        attempt: usize,
        retry: *mut i32,
    ) -> Status,
>;

/// Makes an adaptor that calls `callback` when its upstream is out of memory, at most `max_retries`
/// times for one request. Other failures pass through. `destructor` runs when the adaptor is
/// destroyed; if this call fails, `user_data` stays the caller's.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn weir_failure_callback_adaptor_create(
    upstream: RawRef,
    max_retries: usize,
    callback: FailureFunction,
    user_data: *mut c_void,
    destructor: Destructor,
    out: *mut *mut AnyResource,
) -> Status {
    create_resource(out, || {
        let callback = callback.ok_or_else(|| null_argument("callback"))?;
        let upstream = upstream.get()?.promote()?;
        let data = UserData::new(user_data, destructor);
        Ok(FailureCallback::new(upstream, max_retries, move |Failure { bytes, attempt }| {
            let mut retry = 0;
            // SAFETY: the user's function, called as the header describes.
            call_user("a failure callback", || unsafe {
                callback(data.get(), bytes, attempt, &mut retry)
            })?;
            Ok(retry != 0)
        }))
    })
}

/// Makes an adaptor that raises the alignment of each request of at least `threshold` bytes to
/// `alignment`. A greater alignment in the request stands, and sizes are unchanged.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn weir_alignment_adaptor_create(
    upstream: RawRef,
    alignment: usize,
    threshold: usize,
    out: *mut *mut AnyResource,
) -> Status {
    create_resource(out, || MinimumAlignment::new(upstream.get()?.promote()?, alignment, threshold))
}

/// Makes an adaptor that prefetches each new block of managed memory, on its stream, to the
/// upstream's device or, if that has none, the current one. A synchronous allocation waits for the
/// prefetch. It does nothing for other memory, during a graph capture, or on a device without
/// concurrent managed access.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn weir_prefetch_adaptor_create(
    upstream: RawRef,
    out: *mut *mut AnyResource,
) -> Status {
    create_resource(out, || Prefetch::new(upstream.get()?.promote()?))
}

/// Makes an adaptor for a user's resource that is not thread-safe. It holds one lock, which the
/// same thread may take again, while the upstream allocates, frees or gives a property.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn weir_lock_adaptor_create(
    upstream: RawRef,
    out: *mut *mut AnyResource,
) -> Status {
    create_resource(out, || Ok(Lock::new(upstream.get()?.promote()?)))
}

/// Makes an adaptor that asks `secondary` when `primary` is out of memory. Frees and
/// `weir_record_stream` go to whichever served the block.
///
/// It has the properties that both have, with the values that they agree on. If only one has a
/// device, that is the adaptor's, and a null stream is that device's for both. Resources of
/// different devices, or with no kind of access in common, are `WEIR_ERROR_INVALID_ARGUMENT`.
/// `primary` counts as the upstream for `weir_resource_get_upstream` and for a pool's statistics,
/// trim and maximum size; peer access, extents and IPC handles cover the pools behind both.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn weir_fallback_adaptor_create(
    primary: RawRef,
    secondary: RawRef,
    out: *mut *mut AnyResource,
) -> Status {
    create_resource(out, || Fallback::new(primary.get()?.promote()?, secondary.get()?.promote()?))
}

/// Makes an adaptor that sends requests of up to `max_small_bytes` to `small_blocks`, and others to
/// `large_blocks`. The rest is as for `weir_fallback_adaptor_create`, with `small_blocks` as primary.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn weir_routing_adaptor_create(
    small_blocks: RawRef,
    large_blocks: RawRef,
    max_small_bytes: usize,
    out: *mut *mut AnyResource,
) -> Status {
    create_resource(out, || {
        Routing::new(
            small_blocks.get()?.promote()?,
            large_blocks.get()?.promote()?,
            max_small_bytes,
        )
    })
}
