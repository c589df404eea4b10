//! Held memory follows live memory, however many streams and threads there are or have been.

use crate::handle::*;
use std::thread;
use weir_kit::{isolated_simulator, use_device};

fn task(pool: Ref, stream: &Stream, frees: usize, bytes: usize) {
    (0..frees).for_each(|_| pool.free(stream, pool.allocate(stream, bytes)));
    stream.synchronize();
}

#[test]
fn a_stream_or_a_thread_for_each_task_holds_little_and_needs_no_context_fence() {
    let gpu = gpu();
    let context_fences = || gpu.simulator().map(|sim| sim.calls("cuCtxRecordEvent"));
    let (kept, mut random) = ([(); 300].map(|()| Stream::new()), fastrand::Rng::with_seed(1));
    for (way, bytes) in [(0, 30 * MIB), (1, 30 * MIB), (2, 30 * MIB), (0, 4 * MIB), (0, 64 * KIB)] {
        let (pool, before) = (pool!(), context_fences());
        for turn in 0..400 {
            let (pool, frees) = (*pool, random.usize(50..150));
            match way {
                0 => task(pool, &Stream::new(), frees, bytes),
                1 => task(pool, &kept[turn % kept.len()], frees, bytes),
                _ => {
                    let run =
                        move || (use_device(0), task(pool, &Stream::per_thread(), frees, bytes));
                    thread::spawn(run).join().unwrap();
                }
            }
        }
        assert!(pool.statistics().peak_held_bytes <= 64 * MIB, "{:?}", pool.statistics());
        assert_eq!(context_fences(), before);
    }
}

#[test]
fn dead_streams_use_up_the_budget_until_a_trim_and_the_statistics_say_so() {
    let _gpu = gpu();
    let (pool, mut random) = (pool!(), fastrand::Rng::with_seed(1));
    for _ in 0..60 {
        task(*pool, &Stream::new(), random.usize(1000..1100), 3 * MIB);
    }
    let spent = pool.statistics();
    assert!(spent.forced_fences > 0 && spent.unfenced_claimed_bytes > 0, "{spent:?}");
    assert!(spent.unfenced_claimed_bytes <= spent.unfenced_budget_bytes, "{spent:?}");
    assert!(spent.peak_held_bytes <= spent.unfenced_budget_bytes, "{spent:?}");
    pool.trim(0);
    assert_eq!((pool.statistics().held_bytes, pool.statistics().unfenced_claimed_bytes), (0, 0));
}

#[test]
fn short_lived_streams_leave_a_long_lived_one_its_share() {
    let Some((_gpu, sim)) = simulator() else { return };
    let (pool, main) = (pool!(), Stream::new());
    for _ in 0..30 {
        task(*pool, &Stream::new(), 1000, 3 * MIB);
    }
    task(*pool, &main, 5000, 3 * MIB);
    let before = sim.calls("cuEventRecord");
    task(*pool, &main, 1000, 3 * MIB);
    assert!(sim.calls("cuEventRecord") - before < 200);
}

#[test]
fn long_lived_streams_leave_a_young_one_its_share() {
    let Some((_gpu, sim)) = simulator() else { return };
    let (pool, old, young) = (pool!(), [(); 8].map(|()| Stream::new()), Stream::new());
    let live = pool.allocate_sync(512 * MIB);
    let work = |on, frees| (0..frees).for_each(|_| pool.free(on, pool.allocate(on, 4 * MIB)));
    old.iter().for_each(|stream| work(stream, 4200));
    work(&young, 2500);
    let before = sim.calls("cuEventRecord");
    work(&young, 160);
    assert_eq!(sim.calls("cuEventRecord") - before, 10);
    pool.free_sync(live);
}

#[test]
fn dead_streams_keep_little_of_a_limit_out_of_reach_during_a_capture() {
    let _gpu = gpu();
    let (pool, mut random) = (pool!(max_size: 128 * MIB), fastrand::Rng::with_seed(1));
    let captured = Stream::new();
    let capture = captured.capture(CaptureMode::Relaxed);
    pool.cycle(&captured, KIB);
    for _ in 0..200 {
        let stream = Stream::new();
        for _ in 0..random.usize(40..100) {
            pool.free(&stream, pool.allocate(&stream, 256 << random.u8(..16)));
        }
    }
    pool.cycle(&Stream::new(), 116 * MIB);
    capture.end();
}

#[test]
fn a_stream_does_not_cost_a_page() {
    let _gpu = gpu();
    let streams: Vec<_> = (0..255).map(|_| Stream::new()).collect();
    for frees in [0, 100] {
        let pool = pool!(max_size: 512 * MIB);
        let take = |stream| (task(*pool, stream, frees, 256), pool.allocate(stream, 256)).1;
        let blocks: Vec<_> = streams.iter().map(take).collect();
        assert!(pool.statistics().peak_held_bytes <= 64 * MIB);
        pool.cycle(&streams[0], 440 * MIB);
        blocks.into_iter().zip(&streams).for_each(|(block, stream)| pool.free(stream, block));
    }
}

#[test]
fn results_that_outlive_their_streams_share_pages_and_keep_their_words() {
    let _gpu = gpu();
    for bytes in [256, MIB + KIB] {
        let (pool, reader) = (pool!(), Stream::new());
        let run = |seed| {
            let stream = Stream::new();
            task(*pool, &stream, 100, bytes);
            let result = pool.allocate(&stream, bytes);
            result.fill(&stream, seed);
            stream.synchronize();
            result
        };
        let results: Vec<_> = (0..200).map(run).collect();
        let now = pool.statistics();
        assert!(now.held_bytes <= now.live_bytes * 3 / 2 + 48 * MIB, "{now:?}");
        for (seed, result) in (0..).zip(results) {
            result.check(&reader, seed);
            pool.free(&reader, result);
        }
    }
}

#[test]
fn thousands_of_streams_in_rotation_keep_their_places_and_share_their_fences() {
    let Some((_gpu, sim)) = simulator() else { return };
    let (pool, streams) = (pool!(), Vec::from_iter((0..1024).map(|_| Stream::new())));
    let round = || streams.iter().for_each(|stream| pool.free(stream, pool.allocate(stream, KIB)));
    (0..70).for_each(|_| round());
    let costly = || sim.calls("cuEventRecord") + sim.calls("cuStreamGetCtx");
    let before = costly();
    (0..10).for_each(|_| round());
    assert!(costly() - before < 1024, "{} calls", costly() - before);
    assert!(pool.statistics().held_bytes <= 64 * MIB);
}

#[test]
fn a_guests_reused_block_still_waits_for_its_earlier_life_when_another_frees_it() {
    let _gpu = gpu();
    for synchronously in [true, false] {
        let (pool, early) = (pool!(max_size: 16 * MIB), [(); 4].map(|()| Stream::new()));
        early.iter().for_each(|stream| pool.free(stream, pool.allocate_sync(256)));
        let (guest, other) = (Stream::new(), Stream::new());
        let first = pool.allocate(&guest, 4 * KIB);
        first.occupy(&guest, 1);
        pool.free(&guest, first);
        let unused = pool.allocate(&guest, 4 * KIB);
        assert_eq!(unused, first);
        if synchronously {
            pool.free_sync(unused)
        } else {
            pool.free(&other, unused)
        }
        pool.cycle(&other, 16 * MIB);
    }
}

#[test]
fn an_adopted_cache_keeps_what_its_dead_stream_left_unfenced() {
    let Some((_gpu, sim)) = simulator() else { return };
    sim.set("background", 0);
    let (pool, dead) = (pool!(), Stream::new());
    let kept = pool.allocate(&dead, 256);
    task(*pool, &dead, 100, 4 * KIB);
    pool.statistics();
    let reused = (pool.cycle(&dead, 4 * KIB), pool.allocate(&dead, 4 * KIB)).1;
    let busy = pool.cycle(&dead, 8 * KIB);
    drop(dead);
    let heir = Stream::new();
    let mut blocks = vec![pool.allocate(&heir, MIB)];
    assert_eq!(pool.statistics().held_bytes, 2 * MIB, "the heir has the dead stream's page");
    pool.free(&heir, reused);
    blocks.extend((0..200).map(|_| pool.allocate(&heir, 4 * KIB)));
    assert!(blocks.iter().all(|block| !block.overlaps(busy) && !block.overlaps(reused)));
    for block in blocks.into_iter().chain([kept]) {
        block.exercise(&heir, 2);
        pool.free(&heir, block);
    }
}

#[test]
fn a_thousand_default_pools_all_have_mapped_pages() {
    isolated_simulator(&[("WEIR_SIM_ADDRESS_SPACE", "32768GiB")], || {
        let (_gpu, stream) = (gpu(), Stream::new());
        let pools: Vec<_> = (0..1000).map(|_| pool!()).collect();
        assert!(pools.iter().all(|pool| pool.backing() == WEIR_BACKING_MAPPED));
        pools[999].free(&stream, pools[999].allocate(&stream, 40 * GIB));
    });
}

#[test]
fn a_snapshot_names_the_stream_that_allocated_each_block() {
    let _gpu = gpu();
    let (pool, streams) = (pool!(), [(); 8].map(|()| Stream::new()));
    let shared = pool.allocate(&streams[0], KIB);
    streams.iter().for_each(|stream| pool.record_stream(shared, stream).unwrap());
    pool.free(&streams[0], shared);
    let blocks = [KIB, 3 * MIB].map(|bytes| streams.each_ref().map(|on| pool.allocate(on, bytes)));
    let text = get!(weir_pool_snapshot(pool.0)).unwrap();
    let snapshot = unsafe { std::ffi::CStr::from_ptr(text) }.to_string_lossy().into_owned();
    unsafe { weir_string_free(text) };
    for (block, stream) in blocks.into_iter().flatten().zip(streams.iter().cycle()) {
        let (address, bytes, handle) = (block.address, block.bytes, stream.handle());
        let entry =
            format!(r#""{address:#x}","bytes":{bytes},"state":"live","stream":"{handle:#x}""#);
        assert!(snapshot.contains(&entry), "{entry} is not in {snapshot}");
        pool.free(stream, block);
    }
}

#[test]
fn a_guests_pending_page_does_not_make_everyone_wait() {
    let Some((_gpu, sim)) = simulator() else { return };
    let (pool, early) = (pool!(), [(); 4].map(|()| Stream::new()));
    let kept = early.each_ref().map(|stream| pool.allocate(stream, 8 * MIB));
    let (busy, other) = (Stream::new(), Stream::new());
    let large = pool.allocate(&busy, 64 * MIB);
    let gate = busy.gate();
    pool.free(&busy, large);
    let small = pool.allocate(&busy, 256);
    let before = sim.calls("cuStreamWaitEvent");
    let others = pool.allocate(&other, 256);
    let waits = sim.calls("cuStreamWaitEvent") - before;
    pool.free_sync(pool.allocate_sync(256));
    pool.free(&busy, small);
    pool.free(&other, others);
    kept.into_iter().for_each(|block| pool.free_sync(block));
    gate.open();
    assert_eq!(waits, 0);
}

fn kept_small_frees(on_another_stream: bool) {
    let _gpu = gpu();
    let (pool, stream, consumer) = (pool!(max_size: 256 * MIB), Stream::new(), Stream::new());
    let freeing = if on_another_stream { &consumer } else { &stream };
    (0..5000).for_each(|_| pool.free(freeing, pool.allocate(freeing, 3 * MIB)));
    pool.trim(0);
    let (mut large, mut small) = (Vec::new(), Vec::new());
    for page in 0..120 {
        let bytes = 256 * (1 + page % 4);
        large.extend([MIB, MIB - bytes].map(|bytes| pool.allocate(&stream, bytes)));
        small.push(pool.allocate(&stream, bytes));
    }
    large.into_iter().for_each(|block| pool.free_sync(block));
    small.into_iter().for_each(|block| pool.free(freeing, block));
    freeing.synchronize();
    let (captured, now) = (Stream::new(), pool.statistics());
    let capture = captured.capture(CaptureMode::Relaxed);
    let served = pool.try_allocate(&captured, 256 * MIB - now.unfenced_budget_bytes - 16 * MIB, 0);
    served.iter().for_each(|&block| pool.free(&captured, block));
    capture.end();
    assert!(served.is_ok(), "{served:?} {now:?}");
}

#[test]
fn small_unfenced_frees_keep_no_more_pages_than_the_budget() {
    kept_small_frees(false);
}

#[test]
fn small_deferred_frees_keep_no_more_pages_than_the_budget() {
    kept_small_frees(true);
}

#[test]
fn among_very_many_streams_with_pages_idle_ones_are_still_found() {
    isolated_simulator(&[("WEIR_SIM_KERNEL_DATA", "0")], || {
        let (_gpu, pool) = (gpu(), pool!(page_size: 2 * MIB));
        let streams: Vec<_> = (0..400).map(|_| Stream::new()).collect();
        let mut blocks: Vec<_> = streams.iter().map(|on| pool.allocate(on, 2 * MIB)).collect();
        blocks.drain(..200).for_each(|block| pool.free_sync(block));
        let late = Stream::new();
        blocks.extend((0..200).map(|_| pool.allocate(&late, 2 * MIB)));
        assert!(pool.statistics().held_bytes <= 820 * MIB, "{:?}", pool.statistics());
        blocks.into_iter().for_each(|block| pool.free_sync(block));
    });
}
