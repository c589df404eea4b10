//! Pausing a pool and resuming it. `pause_failures.rs` has what goes wrong.

use crate::buffers::Owned;
use crate::handle::*;
use crate::spilling::Budget;
use serde_json::Value;
use std::ffi::{CStr, c_void};
use std::ptr::null;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use weir_kit::{GreenContext, free_memory, isolated, use_device};

pub const HOST: u32 = WEIR_PAUSE_TO_HOST;
pub const DISK: u32 = WEIR_PAUSE_TO_DISK;
pub const DISCARD: u32 = WEIR_PAUSE_DISCARD;

#[track_caller]
pub fn refused_as_paused<T>(result: Outcome<T>) {
    refused(result, WEIR_ERROR_INVALID_STATE, "paused");
}

/// Each block gets a pattern of its own.
pub fn filled(pool: Ref, stream: &Stream, sizes: &[usize]) -> Vec<Block> {
    let blocks: Vec<_> = sizes.iter().map(|&bytes| pool.allocate(stream, bytes)).collect();
    blocks.iter().for_each(|&block| block.fill(stream, seed_of(block)));
    blocks
}

pub fn seed_of(block: Block) -> u32 {
    (block.address >> 8) as u32
}

pub fn check_and_free(pool: Ref, stream: &Stream, blocks: impl IntoIterator<Item = Block>) {
    for block in blocks {
        block.check(stream, seed_of(block));
        pool.free(stream, block);
    }
}

fn snapshot(pool: Ref) -> Value {
    let text = get!(weir_pool_snapshot(pool.0)).unwrap();
    let json = serde_json::from_slice(unsafe { CStr::from_ptr(text) }.to_bytes()).unwrap();
    unsafe { weir_string_free(text) };
    json
}

#[test]
fn contents_come_back_at_the_same_addresses() {
    let gpu = gpu();
    let mappings = || gpu.simulator().map(|sim| sim.get("mappings"));
    let (others, pool, stream) = (mappings(), pool!(), Stream::new());
    let blocks = filled(*pool, &stream, &[4, 260, 3 * KIB, 41 * MIB + 12, MIB, 2 * MIB]);
    for to in [HOST, DISK, HOST] {
        let before = pool.statistics();
        pool.pause(to, 0).unwrap();
        let paused = pool.statistics();
        assert_eq!((paused.held_bytes, paused.cached_bytes), (0, 0));
        assert!(pool.is_paused() && paused.live_bytes == before.live_bytes);
        assert!(mappings() <= others);
        pool.resume().unwrap();
        assert!(!pool.is_paused() && pool.statistics().held_bytes == before.held_bytes);
        blocks.iter().for_each(|&block| block.check(&Stream::new(), seed_of(block)));
        gpu.synchronize();
        pool.cycle(&stream, KIB);
    }
    check_and_free(*pool, &stream, blocks);
}

#[test]
fn the_card_gets_back_every_page_even_those_that_moved_under_pending_work() {
    let Some((_gpu, _)) = simulator() else { return };
    let (free, pool, stream) = (free_memory(), pool!(max_size: 12 * MIB), Stream::new());
    let [low, kept, high] = filled(*pool, &stream, &[4 * MIB; 3]).try_into().unwrap();
    let gate = stream.gate();
    check_and_free(*pool, &stream, [low, high]);
    let joined = filled(*pool, &stream, &[8 * MIB]);
    assert!(pool.statistics().remapped_bytes > 0);
    gate.open();
    pool.pause(HOST, 0).unwrap();
    assert_eq!(free_memory(), free);
    pool.resume().unwrap();
    check_and_free(*pool, &stream, [kept, joined[0]]);
}

#[test]
fn a_pause_waits_for_every_stream_living_or_dead() {
    let _gpu = gpu();
    let (pool, stream, green) = (pool!(), Stream::new(), GreenContext::new());
    let blocks = [(); 3].map(|()| pool.allocate_sync(MIB));
    for (block, writer) in blocks.into_iter().zip([Stream::new(), Stream::legacy(), green.stream()])
    {
        writer.slow_fill(block.address, block.bytes, seed_of(block), SLOW);
    }
    pool.pause(HOST, 0).unwrap();
    pool.resume().unwrap();
    check_and_free(*pool, &stream, blocks);
}

#[test]
fn discarded_blocks_keep_their_addresses_and_cost_no_copy() {
    let gpu = gpu();
    let (pool, stream) = (pool!(), Stream::new());
    let blocks = filled(*pool, &stream, &[KIB, 20 * MIB]);
    let copies = || gpu.simulator().map(|sim| sim.calls("cuMemcpyAsync"));
    let before = copies();
    pool.pause(DISCARD, 0).unwrap();
    assert_eq!(pool.statistics().held_bytes, 0);
    pool.resume().unwrap();
    assert_eq!(copies(), before);
    blocks.iter().for_each(|&block| block.fill(&stream, seed_of(block)));
    check_and_free(*pool, &stream, blocks);
}

#[test]
fn a_graph_replays_with_the_blocks_that_it_holds_though_they_were_freed() {
    let gpu = gpu();
    for (to, frees_while_paused) in [(HOST, false), (HOST, true), (DISK, false), (DISK, true)] {
        let (pool, stream) = (pool!(), Stream::new());
        let input = filled(*pool, &stream, &[6 * MIB])[0];
        let capture = stream.capture(CaptureMode::Global);
        let table = pool.allocate(&stream, 10 * MIB);
        table.check(&stream, 7);
        pool.cycle(&stream, 4 * MIB);
        check_and_free(*pool, &stream, [input]);
        let graph = capture.end();
        table.fill(&stream, 7);
        graph.launch(&stream);
        if !frees_while_paused {
            pool.free(&stream, table);
        }
        pool.pause(to, 0).unwrap();
        if frees_while_paused {
            pool.free(&stream, table);
        }
        assert_eq!(pool.statistics().held_bytes, 0);
        pool.resume().unwrap();
        assert_eq!(pool.statistics().graph_bytes, 20 * MIB);
        pool.cycle(&stream, 10 * MIB);
        graph.launch(&stream);
        assert_eq!(gpu.wrong_words(), 0);

        pool.pause(to, 0).unwrap();
        drop(graph);
        eventually("the graph is gone", || pool.statistics().graph_bytes == 0);
        pool.resume().unwrap();
        assert_eq!(pool.statistics().held_bytes, 0);
    }
}

#[test]
fn a_block_freed_while_paused_gets_no_pages_whatever_stream_freed_it() {
    let gpu = gpu();
    for to in [HOST, DISK] {
        let (pool, stream, other) = (pool!(page_size: 2 * MIB), Stream::new(), Stream::new());
        [&stream, &other].into_iter().for_each(|stream| pool.warm_up(stream, MIB));
        let sizes = [4 * MIB, 4 * MIB, 4 * MIB, 4 * MIB, KIB];
        let [own, kept, foreign, idle, small] = filled(*pool, &stream, &sizes).try_into().unwrap();
        pool.pause(to, 0).unwrap();
        pool.free(&stream, own);
        pool.free(&other, foreign);
        pool.free_sync(idle);
        pool.free_unsized(&other, small.address).unwrap();
        refused(pool.try_free(&stream, own), WEIR_ERROR_INVALID_ARGUMENT, "");
        let copies = || gpu.simulator().map(|sim| sim.calls("cuMemcpyAsync"));
        let before = copies();
        pool.resume().unwrap();
        assert!(copies() <= before.map(|before| before + 2));
        let now = pool.statistics();
        assert_eq!([now.held_bytes, now.live_bytes, now.pending_bytes], [4 * MIB, 4 * MIB, 0]);
        pool.cycle(&other, 12 * MIB);
        check_and_free(*pool, &stream, [kept]);
    }
}

#[test]
fn a_paused_pool_refuses_every_allocation_and_answers_the_other_calls() {
    let _gpu = gpu();
    for pool in [pool!(), pool!(max_size: MIB), pool!(release_threshold: 0, idle_timeout: 1000)] {
        let stream = Stream::new();
        pool.warm_up(&stream, KIB);
        let blocks = filled(*pool, &stream, &[KIB]);
        pool.resume().unwrap();
        pool.pause(HOST, 0).unwrap();
        pool.pause(DISCARD, 0).unwrap();
        pool.set_max_size(GIB);
        for bytes in [KIB, 100 * MIB, 2 * GIB] {
            refused_as_paused(pool.try_allocate(&stream, bytes, 0));
            refused_as_paused(pool.try_allocate(&Stream::new(), bytes, 0));
            refused_as_paused(pool.try_allocate_sync(bytes, 0));
        }
        let capture = stream.capture(CaptureMode::Global);
        refused_as_paused(pool.try_allocate(&stream, KIB, 0));
        drop(capture.end());
        assert_eq!(pool.trim(0), 0);
        assert_eq!(pool.find_block(blocks[0].address + 1).unwrap(), blocks[0].range());
        let json = snapshot(*pool);
        assert!(json["paused"] == true && json["pages"] == Value::Array(Vec::new()), "{json}");
        assert_eq!(json["blocks"][0]["bytes"], KIB);
        pool.resume().unwrap();
        pool.resume().unwrap();
        assert!(snapshot(*pool).get("paused").is_none());
        pool.cycle(&stream, 100 * MIB);
        check_and_free(*pool, &stream, blocks);
    }
}

#[test]
fn a_limit_below_one_page_holds_again_after_a_resume() {
    let _gpu = gpu();
    let pool = pool!(max_size: 4 * KIB);
    let block = pool.allocate_sync(3 * KIB);
    pool.pause(HOST, 0).unwrap();
    pool.resume().unwrap();
    refused(pool.try_allocate_sync(2 * KIB, 0), WEIR_ERROR_OUT_OF_MEMORY, "limit");
    pool.free_sync(block);
}

#[test]
fn an_empty_pool_can_be_paused() {
    let _gpu = gpu();
    for (pool, to) in [(pool!(), HOST), (pool!(), DISK), (pool!(initial_size: 16 * MIB), HOST)] {
        pool.pause(to, 0).unwrap();
        refused_as_paused(pool.try_allocate_sync(KIB, 0));
        pool.resume().unwrap();
        assert_eq!(pool.statistics().held_bytes, 0);
        pool.cycle(&Stream::new(), MIB);
    }
}

#[test]
fn the_last_release_of_a_paused_pool_gives_everything_back() {
    let Some((_gpu, sim)) = simulator() else { return };
    let objects = || ["pages", "reservations", "pinned_bytes"].map(|kind| sim.get(kind));
    for (to, leaks) in [(HOST, false), (HOST, true), (DISK, false), (DISCARD, false)] {
        let (before, pool, stream) = (objects(), pool!(), Stream::new());
        let block = filled(*pool, &stream, &[4 * MIB])[0];
        pool.pause(to, WEIR_PAUSE_KEEP).unwrap();
        if !leaks {
            pool.free(&stream, block);
        }
        drop(pool);
        assert!(objects().iter().zip(before).all(|(&now, before)| now <= before));
        // A new pool may get the same addresses.
        let buffer = Owned::new(*pool!(), &stream, 4 * MIB);
        call!(weir_buffer_fill(buffer.0, c"x".as_ptr().cast(), 1)).unwrap();
        drop(buffer);
    }
}

#[test]
fn pinned_memory_follows_the_live_pages_and_stays_only_if_kept() {
    let Some((_gpu, sim)) = simulator() else { return };
    let (pool, stream, others) = (pool!(), Stream::new(), sim.get("pinned_bytes"));
    let pinned = || (sim.get("pinned_bytes") - others) as usize;
    let mut blocks = filled(*pool, &stream, &[16 * MIB, 8 * MIB, 24 * MIB]);
    pool.cycle(&stream, 32 * MIB);
    let round = |to, flags| {
        pool.pause(to, flags).unwrap();
        let paused = pinned();
        pool.resume().unwrap();
        [paused / MIB, pinned() / MIB]
    };
    assert_eq!(round(HOST, 0), [48, 0]);
    assert_eq!(round(HOST, WEIR_PAUSE_KEEP), [48, 48]);
    let pinnings = sim.calls("cuMemHostRegister");
    assert_eq!(round(HOST, WEIR_PAUSE_KEEP), [48, 48]);
    assert_eq!(sim.calls("cuMemHostRegister"), pinnings);
    check_and_free(*pool, &stream, blocks.pop());
    assert_eq!(round(HOST, WEIR_PAUSE_KEEP), [24, 24]);
    blocks.extend(filled(*pool, &stream, &[8 * MIB]));
    assert_eq!(round(HOST, WEIR_PAUSE_KEEP), [32, 32]);
    assert_eq!(round(DISK, WEIR_PAUSE_KEEP)[1], 32);
    assert_eq!(round(HOST, 0), [32, 0]);
    assert_eq!(round(HOST, WEIR_PAUSE_KEEP), [32, 32]);
    check_and_free(*pool, &stream, blocks);
    assert_eq!(round(DISCARD, 0), [0, 0]);
}

#[test]
fn a_device_that_registers_no_memory_is_paused_to_the_drivers_own() {
    let Some((_gpu, sim)) = simulator() else { return };
    sim.set("host_register", 0);
    let (pool, stream, others) = (pool!(), Stream::new(), sim.get("pinned_bytes"));
    let blocks = filled(*pool, &stream, &[18 * MIB]);
    for (to, pinned) in [(HOST, 18 * MIB as u64), (DISK, 0)] {
        pool.pause(to, 0).unwrap();
        assert_eq!(sim.get("pinned_bytes") - others, pinned);
        pool.resume().unwrap();
        assert_eq!(sim.get("pinned_bytes"), others);
    }
    check_and_free(*pool, &stream, blocks);
}

#[test]
fn a_forked_child_does_not_get_the_saved_contents() {
    isolated(&[], || {
        let withheld = || {
            let maps = std::fs::read_to_string("/proc/self/smaps").unwrap();
            let (mut size, mut total) = (0, 0);
            for words in maps.lines().map(|line| line.split_whitespace().collect::<Vec<_>>()) {
                match words[0] {
                    "Rss:" => size = words[1].parse::<usize>().unwrap() * KIB,
                    "VmFlags:" if words.contains(&"dc") => total += size,
                    _ => {}
                }
            }
            total
        };
        let _gpu = gpu();
        let (pool, stream) = (pool!(), Stream::new());
        let (blocks, others) = (filled(*pool, &stream, &[40 * MIB]), withheld());
        pool.pause(HOST, 0).unwrap();
        let paused = withheld();
        pool.resume().unwrap();
        assert!(paused >= others + 40 * MIB && paused >= withheld() + 40 * MIB);
        check_and_free(*pool, &stream, blocks);
    });
}

#[test]
fn a_pause_is_refused_with_the_cause_and_changes_nothing() {
    let _gpu = gpu();
    let (pool, stream) = (pool!(), Stream::new());
    let blocks = filled(*pool, &stream, &[KIB]);
    for slabs in [pool!(backing: WEIR_BACKING_SLABS), properties!().pinned_pool().unwrap()] {
        refused(slabs.pause(HOST, 0), WEIR_ERROR_UNSUPPORTED, "slabs");
        slabs.resume().unwrap();
        assert!(!slabs.is_paused());
    }
    let bad = |result, words| refused(result, WEIR_ERROR_INVALID_ARGUMENT, words);
    bad(device(0).pause(HOST, 0), "not a Weir pool");
    bad(pool.pause(3, 0), "WEIR_PAUSE_TO_HOST");
    bad(pool.pause(HOST, 2), "flags");
    bad(call!(weir_pool_pause(pool.0, DISK, 0, null())), "needs a directory");
    bad(call!(weir_pool_pause(pool.0, DISK, 0, c"".as_ptr())), "needs a directory");
    bad(call!(weir_pool_pause(pool.0, HOST, 0, c".".as_ptr())), "takes a directory");
    let absent = call!(weir_pool_pause(pool.0, DISK, 0, c"no/such/folder".as_ptr()));
    refused(absent, WEIR_ERROR_IO, "no/such/folder");

    let (other, blocking) = (pool!(), Stream::blocking());
    let seen = stream.capture(CaptureMode::Relaxed);
    other.cycle(&stream, KIB);
    refused(pool.pause(HOST, 0), WEIR_ERROR_INVALID_STATE, "capture");
    drop(seen.end());
    let barring = blocking.capture(CaptureMode::Global);
    refused(pool.pause(DISCARD, 0), WEIR_ERROR_INVALID_STATE, "capture");
    drop(barring.end());
    assert!(!pool.is_paused());
    pool.cycle(&stream, KIB);
    check_and_free(*pool, &stream, blocks);
}

#[test]
fn a_resume_leaves_an_open_capture_intact() {
    let _gpu = gpu();
    for to in [HOST, DISK] {
        let (pool, stream) = (pool!(), Stream::new());
        let block = filled(*pool, &stream, &[4 * MIB])[0];
        pool.pause(to, 0).unwrap();
        let capture = stream.capture(CaptureMode::Global);
        pool.resume().unwrap();
        check_and_free(*pool, &stream, [block]);
        capture.end().launch(&stream);
        stream.synchronize();
    }
}

#[test]
fn peers_are_waited_for_and_keep_their_access() {
    let Some((_gpu, _)) = simulator() else { return };
    for is_enabled_first in [true, false] {
        use_device(1);
        let (pool, far) = (pool!(device: 0), Stream::new());
        let (block, enable) =
            (pool.allocate_sync(4 * MIB), || call!(weir_pool_enable_peer_access(pool.0, 1)));
        if is_enabled_first {
            enable().unwrap();
            far.slow_fill(block.address, block.bytes, 1, SLOW);
        }
        pool.pause(HOST, 0).unwrap();
        enable().unwrap();
        pool.resume().unwrap();
        if is_enabled_first {
            block.check(&far, 1)
        } else {
            block.exercise(&far, 2)
        }
        far.synchronize();
        pool.free_sync(block);
        assert_eq!(weir_kit::current_device(), Some(1));
    }
}

#[test]
fn a_buffers_copies_and_fills_are_refused_behind_any_stack() {
    let _gpu = gpu();
    let (pool, stream) = (pool!(), Stream::new());
    let user = crate::mock::Mock::over(pool.clone()).own(&crate::mock::BOTH);
    let stacks = [pool.clone(), properties!().slab_pool(*pool).unwrap(), user];
    let buffers = stacks.each_ref().map(|stack| Owned::new(**stack, &stream, KIB));
    let (outside, mut bytes) = (Owned::new(*device(0), &stream, KIB), [0u8; 4]);
    let host: *mut c_void = bytes.as_mut_ptr().cast();
    buffers.iter().for_each(|buffer| buffer.block().fill(&stream, 1));
    pool.pause(HOST, 0).unwrap();
    for buffer in &buffers {
        refused_as_paused(call!(weir_buffer_fill(buffer.0, host, 4)));
        refused_as_paused(call!(weir_buffer_write(buffer.0, 0, host, 4)));
        refused_as_paused(call!(weir_buffer_read(buffer.0, 0, host, 4)));
        refused_as_paused(call!(weir_buffer_write(outside.0, 0, buffer.block().ptr(), 4)));
        refused_as_paused(call!(weir_buffer_resize(buffer.0, raw(&stream), 2 * KIB)));
        refused_as_paused(buffer.copy_from(&outside));
        refused_as_paused(outside.copy_from(buffer));
    }
    call!(weir_buffer_fill(outside.0, host, 4)).unwrap();
    pool.resume().unwrap();
    for buffer in &buffers {
        outside.copy_from(buffer).unwrap();
        outside.block().check(&stream, 1);
    }
}

#[test]
fn spilling_skips_a_paused_pool() {
    let _gpu = gpu();
    let (pool, stream) = (pool!(), Stream::new());
    let budget = Budget::over(*pool);
    let [spilled, resident] = [(); 2].map(|()| budget.spillable(&stream, MIB));
    call!(weir_spillable_spill(spilled)).unwrap();
    pool.pause(HOST, 0).unwrap();
    assert_eq!(get!(weir_buffer_resource_spill(budget.0, MIB)).unwrap(), 0);
    refused_as_paused(call!(weir_spillable_spill(resident)));
    refused_as_paused(get!(weir_spillable_acquire(spilled, raw(&stream))));
    pool.resume().unwrap();
    assert_eq!(get!(weir_buffer_resource_spill(budget.0, MIB)).unwrap(), MIB);
    for spillable in [spilled, resident] {
        let data = get!(weir_spillable_acquire(spillable, raw(&stream))).unwrap();
        stream.check(data as usize, MIB, 1);
        call!(weir_spillable_give_back(spillable, raw(&stream))).unwrap();
        unsafe { weir_spillable_destroy(spillable) };
    }
}

#[test]
fn poisoning_skips_a_paused_pool() {
    isolated(&[("WEIR_DEBUG", "poison")], || {
        let _gpu = gpu();
        let (pool, stream) = (pool!(), Stream::new());
        let [first, second, third, kept] = filled(*pool, &stream, &[KIB; 4]).try_into().unwrap();
        pool.pause(HOST, 0).unwrap();
        pool.free(&stream, first);
        pool.free_sync(second);
        pool.resume().unwrap();
        pool.free(&stream, third);
        assert_eq!(stream.read(third.address, 4), [0xff; 4]);
        check_and_free(*pool, &stream, [kept]);
    });
}

#[test]
fn other_calls_go_on_while_a_pause_waits_for_the_device() {
    let _gpu = gpu();
    let (pool, other, stream, busy) = (pool!(), pool!(), Stream::new(), Stream::new());
    let [kept, freed] = filled(*pool, &stream, &[8 * MIB; 2]).try_into().unwrap();
    other.cycle(&stream, KIB);
    let gate = busy.gate();
    std::thread::scope(|scope| {
        let pausing = scope.spawn(|| pool.pause(HOST, 0));
        let allocate = || pool.try_allocate(&stream, KIB, 0).map(|block| pool.free(&stream, block));
        eventually("the pool closed", || allocate().is_err());
        pool.free(&stream, freed);
        assert_eq!(pool.statistics().live_bytes, kept.bytes);
        other.free(&stream, other.allocate(&stream, KIB));
        assert!(!pool.is_paused() && !pausing.is_finished());
        gate.open();
        pausing.join().unwrap().unwrap();
    });
    pool.resume().unwrap();
    check_and_free(*pool, &stream, [kept]);
}

#[test]
fn a_trim_in_the_middle_of_a_pause_or_a_resume_takes_no_page_from_under_a_copy() {
    let Some((_gpu, sim)) = simulator() else { return };
    let (pool, stream) = (pool!(), Stream::new());
    let [first, second, kept] = filled(*pool, &stream, &[8 * MIB; 3]).try_into().unwrap();
    let free_and_trim = |block| {
        pool.free_sync(block);
        assert_eq!(pool.trim(0), 0);
    };
    sim.interrupting("cuMemcpyAsync", &mut || free_and_trim(first), || {
        pool.pause(HOST, 0).unwrap()
    });
    sim.interrupting("cuMemcpyAsync", &mut || free_and_trim(second), || pool.resume().unwrap());
    assert_eq!(pool.trim(0), 8 * MIB);
    check_and_free(*pool, &stream, [kept]);
}

#[test]
fn what_a_buffer_call_wrote_beside_pauses_is_never_lost() {
    /// Repeats a call for as long as the pool is paused.
    fn patiently<T>(call: impl Fn() -> Outcome<T>) -> T {
        loop {
            match call() {
                Ok(value) => return value,
                refusal => refused_as_paused(refusal),
            }
            std::thread::yield_now();
        }
    }
    let _gpu = gpu();
    let (pool, done) = (pool!(release_threshold: 0), AtomicBool::new(false));
    let work = |seed| {
        use_device(0);
        let (stream, mut random) = (Stream::new(), fastrand::Rng::with_seed(seed));
        for _ in 0..60 {
            let (bytes, word) = (4 << random.usize(0..20), random.u32(..));
            let create = || get!(weir_buffer_create(pool.0, raw(&stream), bytes, 0));
            let (buffer, mut back) = (Owned(patiently(create)), 0u32);
            let (from, to) = ((&raw const word).cast(), (&raw mut back).cast());
            patiently(|| call!(weir_buffer_fill(buffer.0, from, 4)));
            pool.trim(0);
            patiently(|| call!(weir_buffer_read(buffer.0, bytes - 4, to, 4)));
            stream.synchronize();
            assert_eq!(back, word);
        }
    };
    let alternate = |to| {
        while !done.load(SeqCst) {
            pool.pause(to, 0).unwrap();
            pool.resume().unwrap();
            std::thread::sleep(SLOW / 4);
        }
    };
    std::thread::scope(|scope| {
        let _pausers = [HOST, DISK].map(|to| scope.spawn(move || alternate(to)));
        let ends = [1, 2, 3].map(|seed| scope.spawn(move || work(seed))).map(|each| each.join());
        done.store(true, SeqCst);
        assert!(ends.iter().all(|end| end.is_ok()));
    });
    assert_eq!(pool.statistics().live_bytes, 0);
}

#[test]
fn any_history_of_blocks_survives_its_pauses_on_just_the_pages_that_it_touches() {
    let gpu = gpu();
    for seed in 0..6 {
        let mut random = fastrand::Rng::with_seed(seed);
        let pool =
            pool!(max_size: 64 * MIB, compact: seed % 2 == 1, page_size: (2 * MIB) << (seed % 3));
        let (streams, mut live) = ([(); 3].map(|()| Stream::new()), Vec::new());
        for _ in 0..8 {
            for _ in 0..20 {
                let (stream, bytes) = (&streams[random.usize(..3)], 4 << random.usize(0..21));
                if let Ok(block) =
                    pool.try_allocate(stream, bytes + 4 * random.usize(..bytes / 4), 0)
                {
                    block.fill(stream, seed_of(block));
                    live.push(block);
                }
            }
            pool.pause([HOST, HOST, DISK][random.usize(..3)], random.u32(..2)).unwrap();
            random.shuffle(&mut live);
            let freed = live.split_off(live.len() * 2 / 3);
            freed.into_iter().for_each(|block| pool.free(&streams[random.usize(..3)], block));
            pool.resume().unwrap();
            let pages = live.iter().flat_map(|&block| pool.extents(block));
            let pages: std::collections::HashSet<_> = pages.collect();
            let touched: usize = pages.iter().map(|page| page.len()).sum();
            assert_eq!(pool.statistics().held_bytes, touched, "seed {seed}");
            let freed = live.split_off(live.len() * 2 / 3);
            check_and_free(*pool, &streams[random.usize(..3)], freed);
        }
        check_and_free(*pool, &streams[0], live);
        assert_eq!(gpu.wrong_words(), 0, "seed {seed}");
    }
}
