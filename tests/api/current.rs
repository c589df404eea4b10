//! The current resource of each device.

use crate::handle::*;
use crate::mock::{BOTH, Mock, SYNCHRONOUS};
use std::sync::Arc;

fn current(device: i32) -> Resource {
    create!(weir_current_resource_get(device)).unwrap()
}

fn set(device: i32, resource: Ref) -> Outcome {
    call!(weir_current_resource_set(device, resource.0))
}

fn reset(device: i32) {
    call!(weir_current_resource_reset(device)).unwrap();
}

#[test]
fn the_registry_owns_what_it_is_given_and_the_getter_outlasts_a_reset() {
    let _gpu = gpu();
    let mock = Mock::over(pool!());
    set(0, *mock.own(&BOTH)).unwrap();
    let got = current(-1);
    reset(0);
    got.cycle(&Stream::new(), KIB);
    assert_eq!(mock.take_calls(), ["allocate", "deallocate"]);
    drop(got);
    assert_eq!(Arc::strong_count(&mock), 1);
}

#[test]
fn setting_the_null_ref_restores_the_initial_resource() {
    let _gpu = gpu();
    assert!(current(0).equals(*device(0)));
    set(0, *pool!()).unwrap();
    assert!(!current(0).equals(*device(0)));
    set(0, Ref(RawRef::NULL)).unwrap();
    assert!(current(0).equals(*device(0)));
    current(0).cycle(&Stream::new(), KIB);
}

#[test]
fn an_unfit_resource_is_refused_and_the_old_one_stays() {
    let _gpu = gpu();
    let pool = pool!();
    set(0, *pool).unwrap();
    refused(set(0, *host()), WEIR_ERROR_MISSING_PROPERTY, "device_accessible");
    refused(
        set(0, *Mock::over(device(0)).own(&SYNCHRONOUS)),
        WEIR_ERROR_MISSING_PROPERTY,
        "stream_ordered",
    );
    refused(set(99, *pool), WEIR_ERROR_INVALID_ARGUMENT, "99");
    assert!(current(0).equals(*pool));
    reset(0);
}

#[test]
fn each_device_has_its_own() {
    let Some((_gpu, _)) = simulator() else { return };
    let pool = pool!(device: 1);
    refused(set(0, *pool), WEIR_ERROR_INVALID_ARGUMENT, "device");
    set(1, *pool).unwrap();
    assert!(current(-1).equals(*device(0)));
    weir_kit::use_device(1);
    assert!(current(-1).equals(*pool));
    reset(-1);
    assert!(current(1).equals(*device(1)));
}

#[test]
fn threads_can_use_it_while_it_is_being_replaced() {
    let _gpu = gpu();
    std::thread::scope(|scope| {
        for _ in 0..3 {
            scope.spawn(|| {
                weir_kit::use_device(0);
                let stream = Stream::new();
                (0..100).for_each(|_| _ = current(0).cycle(&stream, KIB));
            });
        }
        (0..20).for_each(|_| set(0, *pool!(max_size: 64 * MIB)).unwrap());
    });
    reset(0);
}
