//! Every kind of resource, each put through the whole contract. A new kind takes one line.

use crate::handle::*;
use crate::mock::{self, Mock};
use std::ffi::c_void;
use std::ptr::null_mut;

macro_rules! catalogue {
    ($($name:ident = $make:expr;)*) => {$(
        mod $name {
            use super::*;

            fn make() -> Resource {
                $make
            }

            crate::contract::cases!(make);
        }
    )*};
}

fn default_driver_pool() -> *mut c_void {
    let mut pool = null_mut();
    cu_ok!(cuDeviceGetDefaultMemPool(&raw mut pool, 0i32));
    pool
}

unsafe extern "C-unwind" fn never_retry(_: *mut c_void, _: usize, _: usize, _: *mut i32) -> Status {
    WEIR_OK
}

fn stack(upstream: Resource) -> Resource {
    let small = create!(weir_limit_adaptor_create(upstream.0, 2 * MIB, 0)).unwrap();
    let tracked = create!(weir_tracking_adaptor_create(upstream.0, false)).unwrap();
    let either = create!(weir_fallback_adaptor_create(small.0, tracked.0)).unwrap();
    let aligned = create!(weir_alignment_adaptor_create(either.0, 4 * KIB, KIB)).unwrap();
    let logged = create!(weir_logging_adaptor_create(aligned.0, c"/dev/null".as_ptr(), false));
    create!(weir_statistics_adaptor_create(logged.unwrap().0)).unwrap()
}

catalogue! {
    host_memory = host();
    pinned_memory = pinned();
    device_memory = device(0);
    managed_memory = managed();
    driver_pool = properties!().driver_pool().unwrap();
    borrowed_driver_pool = create!(weir_driver_pool_borrow(0, default_driver_pool())).unwrap();

    device_pool = pool!();
    limited_pool = pool!(max_size: 64 * MIB);
    compact_pool = pool!(compact: true);
    eager_pool = pool!(eager_fences: true);
    releasing_pool = pool!(release_threshold: 0);
    slab_backed_pool = pool!(backing: WEIR_BACKING_SLABS);
    pinned_pool = properties!().pinned_pool().unwrap();
    pool_over_host = properties!().slab_pool(*host()).unwrap();
    pool_over_managed = properties!().slab_pool(*managed()).unwrap();
    pool_over_driver_pool = properties!().slab_pool(*properties!().driver_pool().unwrap()).unwrap();
    pool_over_pool = properties!().slab_pool(*pool!()).unwrap();

    user_resource = Mock::over(pool!()).own(&mock::BOTH);
    stream_ordered_user_resource = Mock::over(pool!()).own(&mock::ORDERED);
    lifted_user_resource = create!(weir_stream_ordered_adaptor_create(Mock::over(pool!()).own(&mock::SYNCHRONOUS).0)).unwrap();

    property_adaptor = create!(weir_property_adaptor_create(pool!().0, c"test.flag".as_ptr(), null_mut(), 0)).unwrap();
    limit_adaptor = create!(weir_limit_adaptor_create(pool!().0, GIB, 0)).unwrap();
    statistics_adaptor = create!(weir_statistics_adaptor_create(pool!().0)).unwrap();
    tracking_adaptor = create!(weir_tracking_adaptor_create(pool!().0, false)).unwrap();
    logging_adaptor = create!(weir_logging_adaptor_create(pool!().0, c"/dev/null".as_ptr(), false)).unwrap();
    failure_callback_adaptor = create!(weir_failure_callback_adaptor_create(pool!().0, 1, Some(never_retry), null_mut(), None)).unwrap();
    alignment_adaptor = create!(weir_alignment_adaptor_create(pool!().0, 4 * KIB, KIB)).unwrap();
    prefetch_adaptor = create!(weir_prefetch_adaptor_create(managed().0)).unwrap();
    lock_adaptor = create!(weir_lock_adaptor_create(pool!().0)).unwrap();
    fallback_adaptor = create!(weir_fallback_adaptor_create(pool!(max_size: 2 * MIB).0, pool!().0)).unwrap();
    stack_over_pool = stack(pool!());
    stack_over_pinned_pool = stack(properties!().pinned_pool().unwrap());
    pool_over_stack = properties!().slab_pool(*stack(device(0))).unwrap();
    routing_adaptor = create!(weir_routing_adaptor_create(pool!().0, device(0).0, MIB)).unwrap();
}
