//! What Weir assumes of a driver, and what the simulator must catch.

use weir_kit::*;

#[test]
fn kernels_tell_the_right_pattern_from_a_wrong_one() {
    let gpu = gpu();
    let (stream, mut data) = (Stream::new(), 0usize);
    cu_ok!(cuMemAlloc_v2(&raw mut data, MIB));
    let gate = stream.gate();
    stream.fill(data, MIB, 7);
    stream.check(data, MIB, 7);
    assert!(!stream.is_idle());
    gate.open();
    assert_eq!(gpu.wrong_words(), 0);
    stream.check(data, KIB, 8);
    assert_eq!(gpu.wrong_words(), 256);
    assert_eq!(stream.read(data + 20, 4), pattern(7, 5).to_ne_bytes());
    cu_ok!(cuMemFree_v2(data));
}

#[test]
fn an_old_driver_lacks_the_newer_calls() {
    isolated_simulator(&[("WEIR_SIM_DRIVER_VERSION", "12000")], || {
        assert!(driver::symbol("cuCtxRecordEvent").is_none());
        assert!(driver::symbol("cuEventRecord").is_some());
    });
}

#[test]
#[allow(unsafe_code)]
fn weir_uses_the_driver_that_the_kit_loaded() {
    let Some((_gpu, sim)) = simulator() else { return };
    let before = sim.all_calls();
    let mut resource = std::ptr::null_mut();
    // SAFETY: the pointers are valid.
    unsafe {
        assert_eq!(weir::ffi::weir_device_resource_create(0, &mut resource), 0);
        weir::ffi::weir_any_resource_release(resource);
    }
    assert!(sim.all_calls() > before);
}
