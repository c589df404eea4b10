//! Seeded runs of the model. `WEIR_MODEL_SEEDS=FIRST..END` runs other seeds.

use crate::handle::*;
use crate::model::Model;
use std::ops::Range;

const STEPS: usize = 300;

fn run(gpu: &Gpu, seeds: Range<u64>) {
    let chosen = std::env::var("WEIR_MODEL_SEEDS").ok().map(|text| {
        let (first, end) = text.split_once("..").expect("FIRST..END");
        first.parse().unwrap()..end.parse().unwrap()
    });
    let (mut refusals, mut remapped) = (0, 0);
    let faults = || gpu.simulator().map(|sim| sim.get("faults"));
    for seed in chosen.unwrap_or(seeds) {
        println!("seed {seed}");
        let (mut model, before) = (Model::new(gpu, seed), faults());
        let mut random = fastrand::Rng::with_seed(seed);
        for step in 0..STEPS {
            model.step(random.u8(..), random.u64(..));
            assert_eq!(faults(), before, "seed {seed}, step {step}");
        }
        model.finish();
        assert_eq!(gpu.wrong_words(), 0, "seed {seed}");
        refusals += model.refusals;
        remapped += model.pool.statistics().remapped_bytes;
    }
    assert!(refusals > 0 && remapped > 0, "the histories never reached the limit");
}

#[test]
fn random_histories_keep_every_word_and_fail_only_when_full() {
    let gpu = gpu();
    run(&gpu, 0..if gpu.simulator().is_some() { 4 } else { 16 });
}

#[test]
fn random_histories_are_ordered_even_if_no_work_finishes_unasked() {
    let Some((gpu, sim)) = simulator() else { return };
    sim.set("background", 0);
    sim.set("kernel_data", 0);
    run(&gpu, 100..130);
    sim.set("queries_run_work", 0);
    run(&gpu, 130..200);
}

#[test]
fn random_histories_hold_on_a_driver_without_the_newer_calls() {
    let old = [
        ("WEIR_SIM_DRIVER_VERSION", "12000"),
        ("WEIR_SIM_BACKGROUND", "0"),
        ("WEIR_SIM_KERNEL_DATA", "0"),
    ];
    weir_kit::isolated_simulator(&old, || run(&gpu(), 200..220));
}
