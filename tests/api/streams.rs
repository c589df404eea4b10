//! A block is never handed out while earlier work may still touch it.
//!
//! Most of these pools hold one block, so that the next request must get the same memory.

use crate::handle::*;
use std::thread;
use weir_kit::{isolated_simulator, use_device};

const ALL: usize = 2 * MIB;
const UNKNOWN_ERROR: i32 = 999;

/// Allocates all of the pool, and frees it under slow work.
fn free_under_work(pool: Ref, stream: &Stream) {
    let block = pool.allocate(stream, ALL);
    block.occupy(stream, 1);
    pool.free(stream, block);
}

#[test]
fn a_stream_gets_its_own_block_back_at_once() {
    let _gpu = gpu();
    let (pool, stream) = (pool!(), Stream::new());
    let first = pool.cycle(&stream, KIB);
    let _gate = stream.gate();
    assert_eq!([pool.cycle(&stream, KIB), pool.cycle(&stream, KIB)], [first; 2]);
}

#[test]
fn another_stream_waits_for_the_work_before_a_free() {
    let _gpu = gpu();
    for backing in [WEIR_BACKING_MAPPED, WEIR_BACKING_SLABS] {
        let (pool, first, second) =
            (pool!(max_size: ALL, backing: backing), Stream::new(), Stream::new());
        free_under_work(*pool, &first);
        pool.cycle(&second, ALL);
    }
}

#[test]
fn independent_streams_are_not_made_to_wait_while_there_is_room() {
    let _gpu = gpu();
    let (pool, busy, free) = (pool!(), Stream::new(), Stream::new());
    let _gate = busy.gate();
    pool.cycle(&busy, ALL);
    pool.cycle(&free, ALL);
    free.synchronize();
}

#[test]
fn a_new_stream_with_a_recycled_handle_is_a_stranger() {
    let gpu = gpu();
    let pool = pool!(max_size: ALL);
    for _ in 0..4 {
        let old = Stream::new();
        let handle = old.handle();
        free_under_work(*pool, &old);
        drop(old);
        let new = Stream::new();
        assert!(new.handle() == handle || gpu.simulator().is_none());
        pool.cycle(&new, ALL);
    }
}

fn reclaims_from_destroyed_streams() {
    let _gpu = gpu();
    let pool = pool!(max_size: 64 * MIB);
    for stream in [(); 4].map(|()| Stream::new()) {
        pool.warm_up(&stream, 512 * KIB);
        let block = pool.allocate(&stream, KIB);
        block.occupy(&stream, 1);
        pool.free(&stream, block);
    }
    pool.cycle(&Stream::legacy(), 64 * MIB);
}

#[test]
fn memory_left_on_destroyed_streams_serves_the_default_stream() {
    reclaims_from_destroyed_streams();
}

#[test]
fn a_cuda_12_0_driver_reclaims_it_too() {
    isolated_simulator(&[("WEIR_SIM_DRIVER_VERSION", "12000")], reclaims_from_destroyed_streams);
}

#[test]
fn more_streams_than_arenas_still_never_share_a_busy_block() {
    let Some((gpu, sim)) = simulator() else { return };
    sim.set("background", 0);
    let pool = pool!();
    let streams: Vec<_> = (0..600).map(|_| Stream::new()).collect();
    for stream in streams.iter().chain(&streams) {
        pool.cycle(stream, KIB);
    }
    gpu.synchronize();
    pool.trim(0);
    assert_eq!(pool.statistics().held_bytes, 0);
}

#[test]
fn when_the_stream_id_is_unknown_allocate_reports_it_and_free_is_cautious() {
    let Some((_gpu, sim)) = simulator() else { return };
    let (pool, first, second) = (pool!(max_size: ALL), Stream::new(), Stream::new());
    let block = pool.allocate(&first, ALL);
    block.occupy(&first, 1);
    sim.fail("cuStreamGetId", 0, u64::MAX, UNKNOWN_ERROR);
    pool.free(&first, block);
    refused(pool.try_allocate(&second, ALL, 0), WEIR_ERROR_CUDA, "cuStreamGetId");
    sim.stop_failing();
    pool.cycle(&second, ALL);
}

#[test]
fn a_free_whose_fence_fails_keeps_the_block_until_it_is_safe() {
    let Some((_gpu, sim)) = simulator() else { return };
    let (pool, first, second) = (pool!(max_size: ALL), Stream::new(), Stream::new());
    sim.fail("cuEventRecord", 0, u64::MAX, UNKNOWN_ERROR);
    free_under_work(*pool, &first);
    sim.stop_failing();
    pool.cycle(&second, ALL);
}

#[test]
fn the_per_thread_handle_means_another_stream_in_each_thread() {
    let _gpu = gpu();
    let pool = pool!(max_size: ALL);
    free_under_work(*pool, &Stream::per_thread());
    thread::scope(|scope| {
        scope.spawn(|| {
            use_device(0);
            pool.cycle(&Stream::per_thread(), ALL);
        });
    });
}

#[test]
fn reuse_follows_all_that_a_declared_stream_queued_before_the_free() {
    let _gpu = gpu();
    let pinned = properties!(max_size: ALL).pinned_pool().unwrap();
    for resource in [pool!(max_size: ALL), pool!(), pinned, device(0)] {
        let (owner, reader) = (Stream::new(), Stream::new());
        let block = resource.allocate(&owner, ALL);
        block.fill(&owner, 1);
        reader.wait_for(&owner);
        resource.record_stream(block, &reader).unwrap();
        reader.slow_check(block.address, ALL, 1, SLOW);
        resource.free(&owner, block);
        resource.cycle(&owner, ALL);
        refused(resource.record_stream(block, &reader), WEIR_ERROR_INVALID_ARGUMENT, "");
    }
}

#[test]
fn a_declared_per_thread_stream_is_the_declaring_threads() {
    let _gpu = gpu();
    let pool = pool!(max_size: ALL);
    let block = pool.allocate_sync(ALL);
    pool.record_stream(block, &Stream::per_thread()).unwrap();
    block.occupy(&Stream::per_thread(), 1);
    thread::scope(|scope| {
        scope.spawn(|| {
            use_device(0);
            pool.free(&Stream::per_thread(), block);
            pool.cycle(&Stream::per_thread(), ALL);
        });
    });
}

#[test]
fn a_block_freed_on_another_stream_waits_for_that_stream() {
    let _gpu = gpu();
    let (pool, producer, consumer) = (pool!(max_size: ALL), Stream::new(), Stream::new());
    let block = pool.allocate(&producer, ALL);
    consumer.wait_for(&producer);
    block.occupy(&consumer, 1);
    pool.free(&consumer, block);
    pool.cycle(&producer, ALL);
}

#[test]
fn an_unused_block_freed_elsewhere_still_waits_for_its_earlier_life() {
    let _gpu = gpu();
    let (pool, first, second) = (pool!(max_size: ALL), Stream::new(), Stream::new());
    for synchronously in [true, false] {
        free_under_work(*pool, &first);
        let unused = pool.allocate(&first, ALL);
        if synchronously {
            pool.free_sync(unused)
        } else {
            pool.free(&second, unused)
        }
        pool.cycle(&second, ALL);
    }
}

#[test]
fn a_parked_block_keeps_its_earlier_life_when_its_arena_changes_hands() {
    let Some((_gpu, _)) = simulator() else { return };
    let (pool, first, second) = (pool!(max_size: 2 * ALL), Stream::new(), Stream::new());
    let (first_gate, second_gate) = (first.gate(), second.gate());
    pool.cycle(&first, ALL);
    pool.free(&second, pool.allocate(&first, ALL));
    for passer in [(); 600].map(|()| Stream::new()).iter() {
        pool.free(passer, pool.allocate_sync(KIB));
    }
    second_gate.open();
    second.synchronize();
    let both = [(); 2].map(|()| pool.allocate(&second, ALL));
    for block in both {
        block.fill(&second, 2);
        pool.free(&second, block);
    }
    first_gate.open();
}

#[test]
fn a_synchronous_caller_at_the_limit_waits_for_the_earlier_work() {
    let _gpu = gpu();
    let (pool, first, second) = (pool!(max_size: ALL), Stream::new(), Stream::new());
    free_under_work(*pool, &first);
    let block = pool.allocate_sync(ALL);
    block.exercise(&second, 2);
    pool.free(&second, block);
}

#[test]
fn host_and_pinned_frees_wait_for_the_stream() {
    let _gpu = gpu();
    for resource in [host(), pinned()] {
        let stream = Stream::new();
        let block = resource.allocate(&stream, KIB);
        stream.delay(SLOW);
        resource.free(&stream, block);
        assert!(stream.is_idle());
    }
}

#[test]
fn a_leaked_block_stays_valid_after_the_last_release() {
    weir_kit::isolated(&[], || {
        let _gpu = gpu();
        let stream = Stream::new();
        for pool in
            [pool!(), pool!(backing: WEIR_BACKING_SLABS), properties!().pinned_pool().unwrap()]
        {
            let block = pool.allocate(&stream, KIB);
            block.fill(&stream, 1);
            drop(pool);
            block.check(&stream, 1);
        }
    });
}

#[test]
fn busy_threads_share_few_fences_and_never_wait() {
    let Some((_gpu, sim)) = simulator() else { return };
    const STEPS: u64 = 4000;
    let pool = pool!();
    let costly = || (sim.calls("cuEventRecord") + sim.calls("cuEventQuery"), sim.get("host_waits"));
    let before = costly();
    thread::scope(|scope| {
        for _ in 0..32 {
            scope.spawn(|| {
                use_device(0);
                let stream = Stream::new();
                (0..STEPS).for_each(|_| pool.free(&stream, pool.allocate(&stream, KIB)));
            });
        }
    });
    let (event_calls, waits) = (costly().0 - before.0, costly().1 - before.1);
    assert!(
        event_calls < 32 * STEPS / 10 && waits == 0,
        "{event_calls} event calls, {waits} waits"
    );
}

#[test]
fn what_a_long_lived_stream_leaves_unfenced_follows_its_pages_and_the_limit() {
    let Some((_gpu, sim)) = simulator() else { return };
    // The stream's pages, the pool's limit, and the bytes from one fence to the next.
    for (pages, limit, unfenced) in [
        (256 * MIB, 64 * GIB, 64 * MIB),
        (2 * GIB, 64 * GIB, 256 * MIB),
        (32 * GIB, 64 * GIB, 512 * MIB),
        (GIB, 2 * GIB, 32 * MIB),
    ] {
        let (pool, stream) = (pool!(max_size: limit), Stream::new());
        (0..8192).for_each(|_| pool.free(&stream, pool.allocate(&stream, pages)));
        let before = sim.calls("cuEventRecord");
        (0..GIB / (8 * MIB)).for_each(|_| pool.free(&stream, pool.allocate(&stream, 8 * MIB)));
        assert_eq!(sim.calls("cuEventRecord") - before, (GIB / unfenced) as u64);
    }
}

#[test]
fn a_driver_pool_takes_a_block_that_the_driver_refuses_and_frees_it_later() {
    let Some((_gpu, sim)) = simulator() else { return };
    let (pool, stream) = (properties!().driver_pool().unwrap(), Stream::new());
    let block = pool.allocate(&stream, MIB);
    block.occupy(&stream, 1);
    let before = sim.calls("cuMemFreeAsync");
    sim.fail("cuMemFreeAsync", 0, 1, UNKNOWN_ERROR);
    pool.free(&stream, block);
    refused(pool.try_free(&stream, block), WEIR_ERROR_INVALID_ARGUMENT, "already freed");
    eventually("the block was freed", || sim.calls("cuMemFreeAsync") == before + 2);
    pool.cycle(&Stream::new(), MIB);
}
