//! Sequences of pool operations, checked by the model and the simulated driver.
#![no_main]
#![allow(dead_code, unused_imports, unused_macros)]

#[macro_use]
#[path = "../../api/handle.rs"]
mod handle;
#[path = "../../api/model.rs"]
mod model;

// The first byte chooses the pool, and each later three an operation and its details.
libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let Some((&pool, steps)) = input.split_first() else { return };
    let (gpu, sim) = weir_kit::simulator().expect("the simulated driver");
    sim.set("background", 0);
    sim.set("queries_run_work", 0);
    sim.set("kernel_data", 0);
    let mut model = model::Model::new(&gpu, pool.into());
    for step in steps.chunks_exact(3) {
        model.step(step[0], u16::from_le_bytes([step[1], step[2]]).into());
    }
    model.finish();
});
