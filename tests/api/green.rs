//! Streams of green contexts.

use crate::handle::*;
use weir_kit::{GreenContext, isolated};

/// On a GPU the version is the installed one.
fn everything_works_with_driver(version: &str) {
    isolated(&[("WEIR_SIM_DRIVER_VERSION", version)], || {
        let _gpu = gpu();
        if weir_kit::driver::symbol("cuGreenCtxStreamCreate").is_none() {
            return weir_kit::skip("it needs CUDA 12.5");
        }
        let green = GreenContext::new();
        let (stream, plain) = (green.stream(), Stream::new());
        let pinned_pool = properties!(max_size: 2 * MIB).pinned_pool().unwrap();
        for resource in [pool!(max_size: 2 * MIB), pinned_pool, device(0)] {
            for stream in [&stream, &plain, &stream] {
                resource.cycle(stream, 2 * MIB);
            }
            let buffer = get!(weir_buffer_create(resource.0, raw(&stream), KIB, 0)).unwrap();
            call!(weir_buffer_set_stream(buffer, raw(&plain))).unwrap();
            call!(weir_buffer_set_stream(buffer, raw(&stream))).unwrap();
            unsafe { weir_buffer_destroy(buffer) };
        }
    });
}

#[test]
fn cuda_12_5_serves_them() {
    everything_works_with_driver("12050");
}

#[test]
fn cuda_12_9_serves_them() {
    everything_works_with_driver("12090");
}

#[test]
fn cuda_13_serves_them() {
    everything_works_with_driver("13000");
}
