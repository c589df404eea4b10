//! BufferResource options, one `key=value` to a line. They are accepted, or refused by name.
#![no_main]
#![allow(dead_code, unused_imports, unused_macros)]

#[macro_use]
#[path = "../../api/handle.rs"]
mod handle;

use handle::*;
use std::ffi::CString;

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let (_gpu, sim) = simulator().expect("the simulated driver");
    let device = device(0);
    let text = |bytes: &[u8]| CString::new(bytes).unwrap_or_default();
    let (mut keys, mut values) = (Vec::new(), Vec::new());
    for line in input.split(|&byte| byte == b'\n').filter(|line| !line.is_empty()) {
        let mut parts = line.splitn(2, |&byte| byte == b'=').map(text);
        keys.push(parts.next().unwrap_or_default());
        values.push(parts.next().unwrap_or_default());
    }
    let [key_list, value_list] =
        [&keys, &values].map(|all| all.iter().map(|text| text.as_ptr()).collect::<Vec<_>>());
    // Options that parse get as far as this refusal, so that none of them can pin this machine's memory.
    sim.fail("cuDeviceGetAttribute", 0, u64::MAX, 999);
    sim.fail("cuStreamCreate", 0, u64::MAX, 999);
    match get!(weir_buffer_resource_from_options(
        device.0,
        key_list.as_ptr(),
        value_list.as_ptr(),
        keys.len()
    )) {
        Ok(made) => unsafe { weir_buffer_resource_release(made) },
        Err(failure) if failure.status == WEIR_ERROR_INVALID_ARGUMENT => {
            assert!(failure.message.contains("option"), "{failure:?}");
        }
        Err(failure) => assert!(
            matches!(failure.status, WEIR_ERROR_CUDA | WEIR_ERROR_UNSUPPORTED),
            "{failure:?}"
        ),
    }
});
