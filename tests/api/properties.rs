//! What resources say about themselves.

use crate::handle::*;
use crate::mock::{BOTH, COLOUR, Mock};
use std::ffi::CStr;

fn narrow(resource: Ref, names: &[&CStr]) -> Outcome<RawRef> {
    let names: Vec<_> = names.iter().map(|name| name.as_ptr()).collect();
    get!(weir_resource_ref_narrow(resource.0, names.as_ptr(), names.len()), RawRef::NULL)
}

fn with_property(upstream: Ref, name: &CStr, value: &[u8]) -> Outcome<Resource> {
    create!(weir_property_adaptor_create(
        upstream.0,
        name.as_ptr(),
        value.as_ptr().cast(),
        value.len()
    ))
}

#[test]
fn each_resource_reports_who_can_reach_it_and_its_device() {
    let _gpu = gpu();
    for (resource, expected) in [
        (host(), (true, false, None)),
        (pinned(), (true, true, None)),
        (device(0), (false, true, Some(0))),
        (managed(), (true, true, Some(0))),
        (pool!(), (false, true, Some(0))),
        (properties!().driver_pool().unwrap(), (false, true, Some(0))),
        (properties!().pinned_pool().unwrap(), (true, true, None)),
        (properties!().slab_pool(*host()).unwrap(), (true, false, None)),
    ] {
        let host = resource.has(WEIR_PROPERTY_HOST_ACCESSIBLE);
        let device = resource.has(WEIR_PROPERTY_DEVICE_ACCESSIBLE);
        assert_eq!((host, device, resource.property::<i32>(WEIR_PROPERTY_DEVICE).ok()), expected);
    }
}

#[test]
fn sources_of_one_kind_are_equal_and_pools_are_not() {
    let _gpu = gpu();
    let kinds: [fn() -> Resource; 4] = [host, pinned, || device(0), managed];
    for (i, a) in kinds.iter().enumerate() {
        for (j, b) in kinds.iter().enumerate() {
            assert_eq!(a().equals(*b()), i == j);
        }
    }
    assert!(!pool!().equals(*pool!()));
}

#[test]
fn narrowing_names_the_first_missing_property() {
    let _gpu = gpu();
    let (pinned, device) = (pinned(), device(0));
    let both = [WEIR_PROPERTY_DEVICE_ACCESSIBLE, WEIR_PROPERTY_HOST_ACCESSIBLE];
    assert_eq!(narrow(*pinned, &both).unwrap(), pinned.0);
    assert_eq!(narrow(*device, &[]).unwrap(), device.0);
    let message = refused(
        narrow(*device, &[both[0], both[1], COLOUR]),
        WEIR_ERROR_MISSING_PROPERTY,
        "host_accessible",
    );
    assert!(!message.contains("colour"));
}

#[test]
fn users_properties_pass_through_adaptors_and_pools() {
    let _gpu = gpu();
    let coloured = Mock::over(device(0)).own(&BOTH);
    let flagged = with_property(*coloured, c"test.flag", &[]).unwrap();
    let valued = with_property(*flagged, c"test.rank", &41u32.to_ne_bytes()).unwrap();
    let pool = properties!().slab_pool(*valued).unwrap();
    assert_eq!(pool.property::<u8>(COLOUR).unwrap(), 7);
    assert_eq!(pool.property::<u32>(c"test.rank").unwrap(), 41);
    assert!(pool.has(c"test.flag") && !flagged.has(c"test.rank"));
    refused(pool.property::<u8>(c"test.absent"), WEIR_ERROR_MISSING_PROPERTY, "test.absent");
}

#[test]
fn a_value_of_the_wrong_size_and_a_reserved_name_are_refused() {
    let _gpu = gpu();
    refused(
        device(0).property::<u64>(WEIR_PROPERTY_DEVICE),
        WEIR_ERROR_INVALID_ARGUMENT,
        "weir.device",
    );
    refused(
        with_property(*host(), WEIR_PROPERTY_DEVICE_ACCESSIBLE, &[]),
        WEIR_ERROR_INVALID_ARGUMENT,
        "reserved",
    );
}
