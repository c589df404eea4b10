//! Limits, statistics, giving memory back, and running out.

use crate::handle::*;
use crate::mock::{BOTH, Mock};
use std::sync::Arc;
use weir_kit::isolated_simulator;

const BACKINGS: [i32; 2] = [WEIR_BACKING_MAPPED, WEIR_BACKING_SLABS];

#[test]
fn an_empty_pool_serves_its_whole_limit_and_no_more() {
    let _gpu = gpu();
    let stream = Stream::new();
    for backing in BACKINGS {
        for limit in [1024, MIB, 2 * MIB, 22 * MIB] {
            let pool = pool!(initial_size: 256, max_size: limit, backing: backing);
            let all = pool.allocate(&stream, limit);
            all.exercise(&stream, 1);
            refused(pool.try_allocate(&stream, 1, 0), WEIR_ERROR_OUT_OF_MEMORY, "limit");
            pool.free(&stream, all);
            pool.free_sync(pool.allocate_sync(limit));
        }
    }
}

#[test]
fn cached_memory_is_reused_or_released_before_a_request_is_refused() {
    let _gpu = gpu();
    let stream = Stream::new();
    for backing in BACKINGS {
        let pool = pool!(max_size: 64 * MIB, backing: backing);
        pool.cycle(&stream, 32 * MIB);
        pool.cycle(&stream, 48 * MIB);
        assert!(pool.statistics().peak_held_bytes <= 64 * MIB);
    }
}

#[test]
fn a_second_stream_reuses_what_a_silent_one_freed() {
    let _gpu = gpu();
    let peak = |streams: [&Stream; 2]| {
        let pool = pool!();
        for stream in streams {
            let blocks: Vec<_> = (0..16).map(|_| pool.allocate(stream, 32 * MIB)).collect();
            blocks.into_iter().for_each(|block| pool.free(stream, block));
            stream.synchronize();
        }
        pool.statistics().peak_held_bytes
    };
    let (first, second) = (Stream::new(), Stream::new());
    assert_eq!(peak([&first, &second]), peak([&first, &first]));
}

#[test]
fn statistics_follow_live_and_pending_bytes_and_their_peaks() {
    let _gpu = gpu();
    let (pool, own, other) = (pool!(), Stream::new(), Stream::new());
    let (small, large) = (pool.allocate(&own, 1), pool.allocate(&own, 4 * MIB));
    assert_eq!(pool.statistics().live_bytes, 4 * MIB + 256);
    other.wait_for(&own);
    let gate = other.gate();
    pool.free(&other, large);
    let now = pool.statistics();
    assert_eq!((now.live_bytes, now.pending_bytes), (256, 4 * MIB));
    assert_eq!(now.held_bytes, now.live_bytes + now.cached_bytes + now.pending_bytes);
    gate.open();
    other.synchronize();
    pool.free(&own, small);
    let end = pool.statistics();
    assert_eq!((end.live_bytes, end.pending_bytes, end.cached_bytes), (0, 0, now.held_bytes));
    assert_eq!((end.peak_live_bytes, end.peak_pending_bytes), (4 * MIB + 256, 4 * MIB));
}

#[test]
fn trim_returns_the_idle_memory_around_live_blocks_and_reports_it() {
    let gpu = gpu();
    let stream = Stream::new();
    let on_card = || gpu.simulator().map(|sim| sim.get("device_bytes") as usize);
    for backing in BACKINGS {
        let pool = pool!(backing: backing);
        let blocks: Vec<_> = (0..8).map(|_| pool.allocate(&stream, 8 * MIB)).collect();
        let kept = blocks[3];
        kept.fill(&stream, 1);
        blocks[4].occupy(&stream, 2);
        blocks
            .into_iter()
            .filter(|&block| block != kept)
            .for_each(|block| pool.free(&stream, block));
        let before = on_card();
        assert_eq!(pool.trim(64 * MIB), 0);
        assert_eq!(pool.trim(40 * MIB), 24 * MIB);
        assert_eq!(pool.trim(0), 32 * MIB);
        assert_eq!(pool.statistics().held_bytes, 8 * MIB);
        assert!(on_card() <= before.map(|bytes| bytes - 56 * MIB));
        kept.check(&stream, 1);
        pool.free(&stream, kept);
    }
}

#[test]
fn memory_above_the_release_threshold_goes_back_with_no_further_call() {
    let Some((_gpu, sim)) = simulator() else { return };
    let stream = Stream::new();
    for backing in BACKINGS {
        let before = sim.get("device_bytes");
        let pool = pool!(release_threshold: 16 * MIB, backing: backing);
        let blocks: Vec<_> = (0..6).map(|_| pool.allocate(&stream, 8 * MIB)).collect();
        blocks[0].occupy(&stream, 1);
        blocks.into_iter().for_each(|block| pool.free(&stream, block));
        eventually("the pool shrank", || sim.get("device_bytes") <= before + 16 * MIB as u64);
        assert_eq!(pool.statistics().held_bytes, 16 * MIB);
    }
}

#[test]
fn streams_that_grow_in_turn_pack_a_small_limit() {
    let _gpu = gpu();
    // Alone on its pages, each block would waste half of them.
    const BYTES: usize = 2 * MIB + KIB;
    for (limit, streams) in [(128 * MIB, 2), (400 * MIB, 4), (2 * GIB, 8)] {
        let (pool, streams) =
            (pool!(max_size: limit), Vec::from_iter((0..streams).map(|_| Stream::new())));
        let in_turn = streams.iter().cycle();
        let blocks: Vec<_> = in_turn.map_while(|on| pool.try_allocate(on, BYTES, 0).ok()).collect();
        let live = blocks.len() * BYTES;
        assert!(live > limit / 100 * 93, "{live} of {limit}");
        blocks.into_iter().for_each(|block| pool.free_sync(block));
    }
}

#[test]
fn an_upstream_may_release_the_pool_that_is_shrinking_into_it() {
    let _gpu = gpu();
    let (mock, stream) = (Mock::over(device(0)), Stream::new());
    let pool = properties!(release_threshold: 0).slab_pool(mock.borrow(&BOTH)).unwrap();
    let (borrowed, block) = (*pool, pool.allocate(&stream, 8 * MIB));
    let gate = stream.gate();
    borrowed.free(&stream, block);
    *mock.doomed.lock().unwrap() = Some(pool);
    drop(gate);
    eventually("the pool let its upstream go", || Arc::strong_count(&mock) == 1);
}

#[test]
fn the_limit_can_be_raised_and_lowered_while_blocks_are_live() {
    let _gpu = gpu();
    let (pool, stream) = (pool!(max_size: 8 * MIB), Stream::new());
    let first = pool.allocate(&stream, 8 * MIB);
    refused(pool.try_allocate(&stream, 8 * MIB, 0), WEIR_ERROR_OUT_OF_MEMORY, "limit");
    pool.set_max_size(16 * MIB);
    let second = pool.allocate(&stream, 8 * MIB);
    pool.set_max_size(4 * MIB);
    refused(pool.try_allocate(&stream, 1, 0), WEIR_ERROR_OUT_OF_MEMORY, "limit");
    second.exercise(&stream, 1);
    pool.free(&stream, first);
    pool.free(&stream, second);
    eventually("the pool shrank to its limit", || pool.statistics().held_bytes <= 4 * MIB);
    pool.cycle(&stream, 4 * MIB);
}

#[test]
fn running_out_explains_itself_and_leaves_the_pool_as_it_was() {
    let _gpu = gpu();
    let (pool, stream) = (pool!(max_size: 16 * MIB), Stream::new());
    let live = pool.allocate(&stream, 10 * MIB);
    let before = pool.statistics();
    let message = refused(
        pool.try_allocate(&stream, 8 * MIB, 0),
        WEIR_ERROR_OUT_OF_MEMORY,
        "cause: live blocks",
    );
    for part in [
        "requested 8",
        "limit 16",
        "live 10",
        "cached",
        "pending",
        "graph-held",
        "free on the card",
    ] {
        assert!(message.contains(part), "{message}");
    }
    refused(
        pool.try_allocate(&stream, 17 * MIB, 0),
        WEIR_ERROR_OUT_OF_MEMORY,
        "larger than the limit",
    );
    assert!(pool.try_allocate(&stream, -4isize as usize, 0).is_err());
    assert_eq!(pool.statistics(), before);
    pool.cycle(&stream, 6 * MIB);
    pool.free(&stream, live);
}

#[test]
fn a_full_card_is_out_of_memory_and_leaves_no_error_behind() {
    let _gpu = gpu();
    let stream = Stream::new();
    let too_much = weir_kit::free_memory() + 8 * GIB;
    for resource in [pool!(), pool!(backing: WEIR_BACKING_SLABS), device(0)] {
        refused(resource.try_allocate(&stream, too_much, 0), WEIR_ERROR_OUT_OF_MEMORY, "");
        resource.cycle(&stream, MIB);
        stream.synchronize();
    }
}

#[test]
fn a_pool_can_use_the_whole_card_in_any_order_of_sizes() {
    isolated_simulator(&[("WEIR_SIM_MEMORY", "1GiB")], || {
        let _gpu = gpu();
        let (pool, stream) = (pool!(), Stream::new());
        let blocks: Vec<_> = (0..64).map(|_| pool.allocate(&stream, 16 * MIB)).collect();
        refused(pool.try_allocate(&stream, 1, 0), WEIR_ERROR_OUT_OF_MEMORY, "the card");
        blocks.iter().step_by(2).for_each(|&block| pool.free(&stream, block));
        pool.free(&stream, pool.allocate(&stream, GIB / 2));
        blocks.iter().skip(1).step_by(2).for_each(|&block| pool.free(&stream, block));
    });
}

#[test]
fn a_small_address_space_gets_a_smaller_reservation() {
    isolated_simulator(&[("WEIR_SIM_ADDRESS_SPACE", "1GiB")], || {
        let _gpu = gpu();
        let (pool, stream) = (pool!(), Stream::new());
        assert_eq!(pool.backing(), WEIR_BACKING_MAPPED);
        assert!((1..=GIB).contains(&pool.statistics().reserved_address_bytes));
        pool.free(&stream, pool.allocate(&stream, 512 * MIB));
    });
}

#[test]
fn a_device_that_cannot_map_pages_gets_slabs_and_says_so() {
    let Some((_gpu, sim)) = simulator() else { return };
    for setting in ["address_space", "vmm"] {
        sim.set(setting, 0);
        let pool = pool!();
        assert_eq!(pool.backing(), WEIR_BACKING_SLABS);
        pool.cycle(&Stream::new(), 3 * MIB);
        refused(
            properties!(backing: WEIR_BACKING_MAPPED).device_pool(),
            WEIR_ERROR_UNSUPPORTED,
            "",
        );
    }
}

#[test]
fn with_no_usable_driver_host_memory_works_and_the_rest_says_why() {
    isolated_simulator(&[("WEIR_SIM_DEVICES", "0")], || {
        for resource in [host(), properties!().slab_pool(*host()).unwrap()] {
            let block = get!(weir_allocate(resource.0, weir::ffi::Stream(0), KIB, 0)).unwrap();
            call!(weir_deallocate(resource.0, weir::ffi::Stream(0), block, KIB, 0)).unwrap();
        }
        refused(properties!().device_pool(), WEIR_ERROR_NO_DRIVER, "NO_DEVICE");
        refused(create!(weir_pinned_resource_create()), WEIR_ERROR_NO_DRIVER, "NO_DEVICE");
    });
}

/// Makes a call on another thread, while the stream reuses one block and never catches up.
fn while_behind<T: Send>(pool: Ref, busy: &Stream, call: impl FnOnce() -> T + Send) -> T {
    let fall_behind = || {
        let gate = busy.gate();
        pool.cycle(busy, 2 * MIB);
        gate
    };
    let mut gate = fall_behind();
    let result = std::thread::scope(|scope| {
        let request = scope.spawn(call);
        while !request.is_finished() {
            std::thread::sleep(SLOW);
            std::mem::replace(&mut gate, fall_behind()).open();
        }
        request.join().unwrap()
    });
    gate.open();
    result
}

#[test]
fn the_release_threshold_holds_beside_a_stream_that_is_always_behind() {
    let _gpu = gpu();
    let pool = pool!(release_threshold: 16 * MIB, page_size: 2 * MIB, eager_fences: true);
    let busy = Stream::new();
    let gate = busy.gate();
    pool.cycle(&busy, 64 * MIB);
    let mut gate = Some(gate);
    eventually("the pool shrank", || {
        let next = busy.gate();
        pool.cycle(&busy, 2 * MIB);
        drop(gate.replace(next));
        pool.statistics().held_bytes <= 16 * MIB
    });
}

#[test]
fn pages_that_were_reused_meanwhile_stay_above_the_release_threshold() {
    let _gpu = gpu();
    for later_frees in 0..2 {
        let (pool, stream) = (pool!(release_threshold: 0, page_size: 2 * MIB), Stream::new());
        let first = stream.gate();
        pool.cycle(&stream, 64 * MIB);
        assert_eq!(pool.statistics().held_bytes, 64 * MIB);
        let (passed, _second) = (stream.record(), stream.gate());
        pool.cycle(&stream, 32 * MIB);
        (0..later_frees).for_each(|_| _ = pool.cycle(&stream, 2 * MIB));
        first.open();
        passed.synchronize();
        eventually("the unused half went", || pool.statistics().held_bytes <= 32 * MIB);
        assert_eq!(pool.statistics().held_bytes, 32 * MIB);
    }
}

#[test]
fn a_synchronous_request_succeeds_beside_a_stream_that_is_always_behind() {
    let _gpu = gpu();
    for backing in BACKINGS {
        let (pool, busy) = (pool!(max_size: 64 * MIB, backing: backing), Stream::new());
        pool.cycle(&busy, 64 * MIB);
        let block = while_behind(*pool, &busy, || pool.try_allocate_sync(32 * MIB, 0));
        let (block, other) = (block.unwrap(), Stream::new());
        block.exercise(&other, 1);
        pool.free(&other, block);
    }
}

#[test]
fn a_slab_that_another_thread_is_returning_serves_a_refused_request() {
    use crate::mock::{BOTH, Mock};
    static RETURNING: std::sync::Barrier = std::sync::Barrier::new(2);
    static FIRST: std::sync::Once = std::sync::Once::new();
    unsafe extern "C-unwind" fn slowly(
        object: *mut std::ffi::c_void,
        ptr: *mut std::ffi::c_void,
        bytes: usize,
        alignment: usize,
    ) -> Status {
        FIRST.call_once(|| {
            RETURNING.wait();
            std::thread::sleep(10 * SLOW);
        });
        unsafe { BOTH.deallocate_sync.unwrap()(object, ptr, bytes, alignment) }
    }
    let _gpu = gpu();
    let table = Vtable { deallocate_sync: Some(slowly), ..BOTH };
    let upstream = Mock::over(pool!(max_size: 8 * MIB)).own(&table);
    let pool = properties!().slab_pool(*upstream).unwrap();
    pool.free_sync(pool.allocate_sync(8 * MIB));
    std::thread::scope(|scope| {
        scope.spawn(|| pool.trim(0));
        RETURNING.wait();
        pool.free_sync(pool.allocate_sync(8 * MIB));
    });
}

#[test]
fn an_empty_pool_on_slabs_serves_its_whole_limit_at_any_alignment() {
    let _gpu = gpu();
    for limit in [MIB, 6 * MIB] {
        let upstream = pool!(max_size: 32 * MIB, initial_size: 32 * MIB);
        let askew = [KIB, MIB + KIB].map(|bytes| upstream.allocate_sync(bytes));
        let pool = properties!(max_size: limit).slab_pool(*upstream).unwrap();
        for alignment in [4 * KIB, 2 * MIB] {
            let block = pool.try_allocate_sync(limit, alignment).unwrap();
            assert!(block.address.is_multiple_of(alignment));
            pool.free_sync(block);
        }
        askew.into_iter().for_each(|block| upstream.free_sync(block));
    }
}

#[test]
fn trim_releases_idle_pages_beside_a_stream_that_is_always_behind() {
    let _gpu = gpu();
    let (pool, busy) = (pool!(), Stream::new());
    pool.cycle(&busy, 64 * MIB);
    assert!(while_behind(*pool, &busy, || pool.trim(0)) >= 48 * MIB);
}

#[test]
fn a_trim_reports_all_that_goes_back_during_it_under_a_release_threshold() {
    let Some((_gpu, sim)) = simulator() else { return };
    let (pool, stream) = (pool!(release_threshold: 0), Stream::new());
    let block = pool.allocate(&stream, 64 * MIB);
    // By now the background task looks only every 64 ms.
    std::thread::sleep(10 * SLOW);
    let reports = (0..5).map(|_| {
        let passing = pool.allocate(&stream, 64 * MIB);
        pool.free_sync(passing);
        let before = sim.get("device_bytes") as usize;
        (pool.trim(0), before - sim.get("device_bytes") as usize)
    });
    let complete = reports.filter(|&(reported, went)| reported == went && went > 0).count();
    assert!(complete >= 3, "{complete}");
    pool.free_sync(block);
}

#[test]
fn peaks_start_again_from_the_present_values() {
    let _gpu = gpu();
    let (pool, own, other) = (pool!(), Stream::new(), Stream::new());
    let kept = pool.allocate(&own, KIB);
    pool.free(&other, pool.allocate(&own, 64 * MIB));
    pool.trim(0);
    call!(weir_pool_reset_peaks(pool.0)).unwrap();
    let peaks = || {
        [pool.statistics()]
            .map(|now| [now.peak_live_bytes, now.peak_held_bytes, now.peak_pending_bytes])[0]
    };
    assert_eq!(peaks(), [KIB, 2 * MIB, 0]);
    pool.cycle(&own, 3 * KIB);
    assert_eq!(peaks(), [4 * KIB, 2 * MIB, 0]);
    pool.free(&own, kept);
}
