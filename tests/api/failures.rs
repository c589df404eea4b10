//! Each driver call on the pool's longer paths fails in turn. `tests/sweep` does the same to every
//! function of the header, from a simple state.

use crate::handle::*;
use std::cell::Cell;
use weir_kit::{Simulator, isolated_simulator, use_device};

const OUT_OF_MEMORY: i32 = 2;
const CONTEXT_LOST: i32 = 709;
const UNHEARD_OF: i32 = 31337;
const OBJECTS: [&str; 6] =
    ["allocations", "pages", "mappings", "reservations", "events", "user_objects"];

/// One run of a script, in which `count` calls fail after the first `skip`, all in one operation.
struct Trial {
    sim: Simulator,
    pool: Resource,
    skip: Cell<Option<u64>>,
    count: u64,
    code: i32,
    /// Whether the failure met a free.
    in_free: Cell<bool>,
}

impl Trial {
    /// If the operation meets the failure and reports it, it must have changed nothing, and work next time.
    fn attempt<T>(&self, operation: impl Fn(Ref) -> Outcome<T>) -> T {
        let (sim, pool) = (self.sim, *self.pool);
        let Some(skip) = self.skip.get() else { return operation(pool).unwrap() };
        let counters = || [pool.statistics()].map(|now| (now.live_bytes, now.max_size));
        let (before, injected) = (counters(), sim.get("injected"));
        let calls = sim.all_calls();
        sim.fail_any(skip, self.count, self.code);
        let result = operation(pool);
        sim.stop_failing();
        let missed = sim.get("injected") == injected;
        self.skip.set(missed.then(|| skip.saturating_sub(sim.all_calls() - calls)));
        // The calls that restore this thread's context and capture mode may have failed too.
        while cu!(cuCtxPopCurrent_v2(0usize)) == 0 {}
        use_device(0);
        cu_ok!(cuThreadExchangeStreamCaptureMode([0u32].as_mut_ptr()));
        result.unwrap_or_else(|failure| {
            let named = failure.status == WEIR_ERROR_CUDA
                && failure.message.contains(&self.code.to_string());
            assert!(
                !missed && (named || failure.status == WEIR_ERROR_OUT_OF_MEMORY),
                "{failure:?}"
            );
            assert_eq!(counters(), before, "{failure:?}");
            operation(pool).unwrap()
        })
    }

    fn allocate(&self, stream: &Stream, bytes: usize) -> Block {
        let block = self.attempt(|pool| pool.try_allocate(stream, bytes, 0));
        block.fill(stream, 1);
        block
    }

    /// A free always succeeds.
    fn free(&self, stream: &Stream, block: Block) {
        block.check(stream, 1);
        let armed = self.skip.get().is_some();
        self.attempt(|pool| Ok(pool.try_free(stream, block))).unwrap();
        self.in_free.set(self.in_free.get() || (armed && self.skip.get().is_none()));
    }
}

fn sweep(make: fn() -> Resource, script: fn(&Trial)) {
    let Some((gpu, sim)) = simulator() else { return };
    sim.set("background", 0);
    sim.set("kernel_data", 0);
    let mut trials = 0;
    for (count, code) in [(1, UNHEARD_OF), (1, OUT_OF_MEMORY), (u64::MAX, CONTEXT_LOST)] {
        for skip in 0.. {
            println!("call {skip} gives {code}");
            let (objects, releases) =
                (OBJECTS.map(|kind| sim.get(kind)), sim.get("injected_releases"));
            trials += 1;
            let trial = Trial {
                sim,
                pool: make(),
                skip: Some(skip).into(),
                count,
                code,
                in_free: false.into(),
            };
            script(&trial);
            let (pool, finished) = (trial.pool, trial.skip.get().is_some());
            gpu.synchronize();
            // A free in a capture that could not be watched keeps its block for good.
            if pool.statistics().graph_bytes > 0 {
                assert!(trial.in_free.get());
                continue;
            }
            pool.cycle(&Stream::new(), pool.statistics().max_size);
            pool.trim(0);
            assert_eq!(pool.statistics().held_bytes, 0);
            drop(pool);
            gpu.synchronize();
            if sim.get("injected_releases") == releases {
                eventually("all went back", || {
                    OBJECTS.iter().zip(objects).all(|(kind, n)| sim.get(kind) <= n)
                });
            }
            if finished {
                trials -= 1;
                break;
            }
        }
    }
    println!("{trials} failures injected");
}

/// Grows to the limit, moves or returns memory for another stream, hands blocks over, and shrinks.
fn pressure(trial: &Trial) {
    let (first, second) = (Stream::new(), Stream::new());
    let [a, kept, b] = [4 * MIB, KIB, 4 * MIB].map(|bytes| trial.allocate(&first, bytes));
    trial.free(&first, a);
    second.wait_for(&first);
    trial.attempt(|pool| pool.record_stream(b, &second));
    b.check(&second, 1);
    trial.free(&first, b);
    let joined = trial.allocate(&second, 10 * MIB);
    trial.free(&second, kept);
    trial.free(&second, joined);
    let whole = trial.attempt(|pool| pool.try_allocate_sync(12 * MIB, 0));
    whole.fill(&Stream::legacy(), 1);
    trial.free(&Stream::legacy(), whole);
    trial.attempt(|pool| call!(weir_pool_set_max_size(pool.0, 8 * MIB)));
    trial.attempt(|pool| get!(weir_pool_trim(pool.0, 0)));
}

#[test]
fn mapped_pages_survive_each_failure_under_pressure() {
    sweep(|| pool!(max_size: 12 * MIB), pressure);
}

#[test]
fn slabs_survive_each_failure_under_pressure() {
    sweep(|| pool!(max_size: 12 * MIB, backing: WEIR_BACKING_SLABS), pressure);
}

#[test]
fn a_pinned_pool_survives_each_failure_under_pressure() {
    sweep(|| properties!(max_size: 12 * MIB).pinned_pool().unwrap(), pressure);
}

#[test]
fn a_capture_and_its_replays_survive_each_failure() {
    sweep(
        || pool!(max_size: 12 * MIB),
        |trial| {
            let (stream, other) = (Stream::new(), Stream::new());
            let input = trial.allocate(&stream, MIB);
            let capture = stream.capture(CaptureMode::Relaxed);
            for _ in 0..2 {
                trial.free(&stream, trial.allocate(&stream, 2 * MIB));
            }
            trial.free(&stream, input);
            let graph = capture.end();
            graph.launch(&stream);
            trial.free(&other, trial.allocate(&other, 2 * MIB));
            trial.free(&other, trial.allocate(&other, MIB));
            graph.launch(&stream);
            stream.synchronize();
        },
    );
}

#[test]
fn a_lost_context_gives_errors_and_everything_can_still_be_freed_and_released() {
    isolated_simulator(&[], || {
        let (_gpu, sim) = simulator().unwrap();
        let stream = Stream::new();
        let resources = [
            pool!(),
            pool!(backing: WEIR_BACKING_SLABS),
            properties!().pinned_pool().unwrap(),
            device(0),
        ];
        let blocks = resources.each_ref().map(|resource| resource.allocate(&stream, MIB));
        sim.set("sticky_error", CONTEXT_LOST as u64);
        for (resource, block) in resources.into_iter().zip(blocks) {
            refused(
                resource.try_allocate(&stream, GIB, 0),
                WEIR_ERROR_CUDA,
                "CONTEXT_IS_DESTROYED",
            );
            resource.free(&stream, block);
        }
        refused(properties!().device_pool(), WEIR_ERROR_CUDA, "CONTEXT_IS_DESTROYED");
    });
}

#[test]
fn a_toolkits_stub_library_is_no_driver() {
    isolated_simulator(&[("WEIR_SIM_STUB", "1")], || {
        refused(properties!().device_pool(), WEIR_ERROR_NO_DRIVER, "stub");
        host().free_sync(host().allocate_sync(KIB));
    });
}

#[test]
fn a_driver_older_than_12_0_is_refused_by_version() {
    isolated_simulator(&[("WEIR_SIM_DRIVER_VERSION", "11080")], || {
        refused(properties!().device_pool(), WEIR_ERROR_NO_DRIVER, "11.8");
    });
}

#[test]
fn a_failed_start_of_the_driver_is_tried_again() {
    isolated_simulator(&[], || {
        Simulator.fail("cuInit", 0, u64::MAX, UNHEARD_OF);
        refused(properties!().device_pool(), WEIR_ERROR_NO_DRIVER, "31337");
        Simulator.stop_failing();
        pool!().trim(0);
    });
}
