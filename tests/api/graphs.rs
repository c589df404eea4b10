//! Allocating and freeing in and around graph captures.

use crate::handle::*;
use std::thread;
use weir_kit::{Graph, isolated_simulator, use_device};

/// A graph that uses a temporary of this size.
fn graph_with_temporary(
    pool: Ref,
    stream: &Stream,
    mode: CaptureMode,
    bytes: usize,
) -> (Graph, Block) {
    let capture = stream.capture(mode);
    let block = pool.allocate(stream, bytes);
    block.occupy(stream, 1);
    pool.free(stream, block);
    (capture.end(), block)
}

fn graph_bytes_return(pool: Ref) {
    eventually("the graph's memory returned", || pool.statistics().graph_bytes == 0);
}

#[test]
fn replays_never_collide_with_later_blocks_in_any_mode() {
    let gpu = gpu();
    for mode in CaptureMode::ALL {
        for stream in [Stream::new(), Stream::blocking(), Stream::per_thread()] {
            let (pool, other) = (pool!(), Stream::new());
            let (graph, temporary) = graph_with_temporary(*pool, &stream, mode, 3 * MIB);
            let later = pool.allocate(&stream, 3 * MIB);
            assert!(!later.overlaps(temporary));
            later.fill(&stream, 2);
            graph.launch(&other);
            later.check(&stream, 2);
            pool.free(&stream, later);
            gpu.synchronize();
        }
    }
}

#[test]
fn trim_leaves_a_graphs_memory_until_the_graph_is_gone() {
    let _gpu = gpu();
    for backing in [WEIR_BACKING_MAPPED, WEIR_BACKING_SLABS] {
        let (pool, stream) = (pool!(max_size: 16 * MIB, backing: backing), Stream::new());
        let (graph, _) = graph_with_temporary(*pool, &stream, CaptureMode::Global, 8 * MIB);
        pool.trim(0);
        assert_eq!(
            (pool.statistics().held_bytes, pool.statistics().graph_bytes),
            (8 * MIB, 8 * MIB)
        );
        refused(pool.try_allocate(&stream, 16 * MIB, 0), WEIR_ERROR_OUT_OF_MEMORY, "cause: graph");
        graph.launch(&stream);
        drop(graph);
        pool.trim(0);
        graph_bytes_return(*pool);
        pool.cycle(&Stream::new(), 16 * MIB);
    }
}

#[test]
fn an_abandoned_capture_releases_everything() {
    let _gpu = gpu();
    let (pool, stream) = (pool!(), Stream::new());
    let capture = stream.capture(CaptureMode::Global);
    pool.cycle(&stream, 8 * MIB);
    let [unwound, afterwards] = [KIB, 4 * MIB].map(|bytes| pool.allocate(&stream, bytes));
    assert_ne!(cu!(cuStreamQuery(stream.handle())), 0);
    pool.free(&stream, unwound);
    assert!(capture.try_end().is_err());
    pool.free(&stream, afterwards);
    graph_bytes_return(*pool);
    pool.trim(0);
    assert_eq!(pool.statistics().held_bytes, 0);
}

#[test]
fn a_capture_reuses_its_own_earlier_frees() {
    let _gpu = gpu();
    let (pool, stream) = (pool!(max_size: 8 * MIB), Stream::new());
    let capture = stream.capture(CaptureMode::Global);
    for bytes in [8 * MIB, 2 * MIB, KIB, 8 * MIB] {
        pool.cycle(&stream, bytes);
    }
    let graph = capture.end();
    graph.launch(&stream);
    graph.launch(&stream);
}

#[test]
fn forked_branches_share_a_block_only_after_they_join() {
    let _gpu = gpu();
    for mode in CaptureMode::ALL {
        let (pool, origin, branch) = (pool!(max_size: 8 * MIB), Stream::new(), Stream::new());
        let capture = origin.capture(mode);
        branch.wait_for(&origin);
        let left = pool.allocate(&origin, 4 * MIB);
        left.occupy(&origin, 1);
        pool.free(&origin, left);
        assert!(!pool.cycle(&branch, 4 * MIB).overlaps(left));
        origin.wait_for(&branch);
        let both = [(); 2].map(|()| pool.allocate(&origin, 4 * MIB));
        for block in both {
            block.exercise(&origin, 2);
            pool.free(&origin, block);
        }
        let graph = capture.end();
        graph.launch(&origin);
        graph.launch(&branch);
    }
}

#[test]
fn an_unused_block_freed_on_another_branch_still_follows_its_earlier_life() {
    let _gpu = gpu();
    let (pool, origin, branch) = (pool!(), Stream::new(), Stream::new());
    let capture = origin.capture(CaptureMode::Global);
    branch.wait_for(&origin);
    let first = pool.cycle(&origin, MIB);
    pool.free(&branch, pool.allocate(&origin, MIB));
    assert!(!pool.cycle(&branch, MIB).overlaps(first));
    origin.wait_for(&branch);
    capture.end().launch(&origin);
}

#[test]
fn a_stream_declared_in_a_capture_holds_the_block_until_it_joins() {
    let _gpu = gpu();
    let (pool, origin, branch) = (pool!(), Stream::new(), Stream::new());
    let capture = origin.capture(CaptureMode::Global);
    let shared = pool.allocate(&origin, MIB);
    shared.fill(&origin, 1);
    branch.wait_for(&origin);
    pool.record_stream(shared, &branch).unwrap();
    branch.slow_check(shared.address, MIB, 1, SLOW);
    pool.free(&origin, shared);
    assert!(!pool.cycle(&origin, MIB).overlaps(shared));
    origin.wait_for(&branch);
    capture.end().launch(&origin);
}

#[test]
fn a_block_from_before_the_capture_stays_an_input_to_every_replay() {
    let _gpu = gpu();
    let (pool, stream) = (pool!(), Stream::new());
    let input = pool.allocate(&stream, MIB);
    input.fill(&stream, 1);
    let capture = stream.capture(CaptureMode::Global);
    input.check(&stream, 1);
    pool.free(&stream, input);
    assert!(!pool.cycle(&stream, MIB).overlaps(input));
    let graph = capture.end();
    for _ in 0..2 {
        graph.launch(&stream);
        pool.cycle(&stream, MIB);
    }
}

#[test]
fn a_block_freed_in_a_capture_also_waits_for_the_work_before_it() {
    let _gpu = gpu();
    let (pool, stream, other) = (pool!(max_size: 2 * MIB), Stream::new(), Stream::new());
    let block = pool.allocate(&stream, 2 * MIB);
    block.occupy(&stream, 1);
    let capture = stream.capture(CaptureMode::Global);
    pool.free(&stream, block);
    drop(capture);
    graph_bytes_return(*pool);
    pool.cycle(&other, 2 * MIB);
}

#[test]
fn an_output_freed_after_the_capture_stays_with_the_graph() {
    let _gpu = gpu();
    let (pool, stream, other) = (pool!(), Stream::new(), Stream::new());
    let capture = stream.capture(CaptureMode::Global);
    let output = pool.allocate(&stream, MIB);
    output.occupy(&stream, 1);
    let graph = capture.end();
    pool.free(&stream, output);
    graph.launch(&other);
    assert!(!pool.cycle(&stream, MIB).overlaps(output));
    assert_eq!(pool.statistics().graph_bytes, MIB);
    drop(graph);
    graph_bytes_return(*pool);
}

#[test]
fn a_capture_gets_only_memory_whose_earlier_work_is_over() {
    let _gpu = gpu();
    let (pool, stream, other) = (pool!(max_size: 2 * MIB), Stream::new(), Stream::new());
    let old = pool.allocate(&stream, 2 * MIB);
    old.occupy(&stream, 1);
    pool.free(&stream, old);
    let capture = stream.capture(CaptureMode::Global);
    pool.cycle(&stream, 2 * MIB);
    capture.end().launch(&other);
}

#[test]
fn a_graph_keeps_its_memory_after_the_pools_last_release() {
    let gpu = gpu();
    let pages = || gpu.simulator().map(|sim| sim.get("pages"));
    let (before, pool, stream) = (pages(), pool!(), Stream::new());
    let (graph, _) = graph_with_temporary(*pool, &stream, CaptureMode::Global, 4 * MIB);
    drop(pool);
    graph.launch(&stream);
    drop(graph);
    eventually("the pages were released", || pages() <= before);
}

/// Another thread reaches the limit and trims while a silent stream has unfenced frees.
fn press_during_a_capture(pool: Ref, seen_by_the_pool: bool) {
    let (silent, captured) = (Stream::new(), Stream::new());
    pool.warm_up(&silent, 512 * KIB);
    pool.cycle(&silent, KIB);
    let capture = captured.capture(CaptureMode::Global);
    if seen_by_the_pool {
        pool.cycle(&captured, KIB);
    }
    thread::scope(|scope| {
        scope.spawn(|| {
            use_device(0);
            let stream = Stream::new();
            match pool.try_allocate(&stream, 64 * MIB, 0) {
                Ok(block) => pool.free(&stream, block),
                Err(failure) => assert!(seen_by_the_pool, "{failure:?}"),
            }
            pool.cycle(&stream, 32 * MIB);
            pool.trim(0);
        });
    });
    capture.end().launch(&captured);
}

#[test]
fn pressure_from_another_thread_spares_a_capture_that_the_pool_has_seen() {
    let _gpu = gpu();
    press_during_a_capture(*pool!(max_size: 64 * MIB), true);
}

#[test]
fn eager_fences_spare_even_an_unseen_capture_and_leave_nothing_out_of_reach() {
    let _gpu = gpu();
    press_during_a_capture(*pool!(max_size: 64 * MIB, eager_fences: true), false);
}

#[test]
fn a_cuda_12_0_driver_gets_eager_fences() {
    isolated_simulator(&[("WEIR_SIM_DRIVER_VERSION", "12000")], || {
        let _gpu = gpu();
        press_during_a_capture(*pool!(max_size: 64 * MIB), false);
    });
}

#[test]
fn the_null_stream_can_be_passed_while_a_blocking_stream_captures() {
    let _gpu = gpu();
    let (captured, legacy) = (Stream::blocking(), Stream::legacy());
    for resource in [pool!(), properties!().pinned_pool().unwrap(), device(0), host()] {
        let block = resource.allocate(&legacy, KIB);
        let capture = captured.capture(CaptureMode::Global);
        resource.free(&legacy, block);
        resource.free(&legacy, resource.allocate(&legacy, KIB));
        capture.end();
    }
    pool!().trim(0);
}

#[test]
fn a_pool_released_in_the_background_records_no_context_wide_event() {
    let Some((_gpu, sim)) = simulator() else { return };
    let (inner, stream, silent) = (pool!(), Stream::new(), Stream::new());
    let outer = properties!().slab_pool(*inner).unwrap();
    inner.warm_up(&silent, 512 * KIB);
    inner.cycle(&silent, KIB);
    let (graph, _) = graph_with_temporary(*outer, &stream, CaptureMode::Global, 16 * MIB);
    drop((inner, outer));
    let (events, bytes) = (sim.calls("cuCtxRecordEvent"), sim.get("device_bytes"));
    drop(graph);
    eventually("the inner pool was released", || sim.get("device_bytes") < bytes);
    thread::sleep(SLOW);
    assert_eq!(sim.calls("cuCtxRecordEvent"), events);
    pool!().trim(0);
}

#[test]
fn device_memory_freed_in_a_capture_is_reclaimed_before_a_request_fails() {
    isolated_simulator(&[("WEIR_SIM_MEMORY", "64MiB")], || {
        let _gpu = gpu();
        let (device, stream) = (device(0), Stream::new());
        let block = device.allocate(&stream, 40 * MIB);
        Block { bytes: KIB, ..block }.occupy(&stream, 1);
        let capture = stream.capture(CaptureMode::Global);
        device.free(&stream, block);
        drop(capture);
        eventually("the block was reclaimed", || {
            let block = device.try_allocate(&stream, 40 * MIB, 0);
            block.map(|block| device.free(&stream, block)).is_ok()
        });
    });
}

#[test]
fn one_last_resort_covers_all_the_frees_of_a_stream_first_seen_in_a_capture() {
    let Some((_gpu, sim)) = simulator() else { return };
    for resource in [pool!(), device(0)] {
        let (stream, captured) = (Stream::new(), Stream::new());
        let blocks: Vec<_> = (0..100).map(|_| resource.allocate(&stream, KIB)).collect();
        pool!().trim(0);
        let capture = captured.capture(CaptureMode::Global);
        blocks.into_iter().for_each(|block| resource.free(&captured, block));
        drop(capture);
        thread::sleep(SLOW);
        let before = sim.calls("cuCtxRecordEvent");
        drop(resource);
        pool!().trim(0);
        assert!(sim.calls("cuCtxRecordEvent") - before <= 1);
    }
}

#[test]
fn a_stream_that_was_capturing_at_a_declared_blocks_free_fences_in_its_next_call() {
    let _gpu = gpu();
    let (pool, own, declared) = (pool!(), Stream::new(), Stream::new());
    let block = pool.allocate(&own, KIB);
    pool.record_stream(block, &declared).unwrap();
    let capture = declared.capture(CaptureMode::Global);
    pool.free(&own, block);
    drop(capture);
    let next = pool.allocate(&declared, KIB);
    eventually("the block returned", || pool.statistics().pending_bytes == 0);
    pool.free(&declared, next);
}

#[test]
fn the_rest_of_a_much_reused_run_is_kept_from_a_branch_that_forked_earlier() {
    let _gpu = gpu();
    let (pool, origin, branch) = (pool!(), Stream::new(), Stream::new());
    let capture = origin.capture(CaptureMode::Global);
    let run = pool.cycle(&origin, MIB);
    branch.wait_for(&origin);
    for _ in 0..40 {
        assert!(pool.cycle(&origin, KIB).overlaps(run));
    }
    let kept = pool.allocate(&origin, 256);
    assert!(!pool.cycle(&branch, 256).overlaps(run));
    origin.wait_for(&branch);
    pool.free(&origin, kept);
    assert_eq!(pool.cycle(&origin, MIB).address, run.address);
    capture.end().launch(&origin);
}

const PROGRAMMATIC: u64 = 0x1_0001;

#[test]
fn a_stream_that_has_just_waited_on_a_programmatic_edge_allocates_and_frees() {
    let Some((_gpu, sim)) = simulator() else { return };
    for frontier_data in [0, PROGRAMMATIC] {
        let (pool, origin, branch) = (pool!(), Stream::new(), Stream::new());
        let capture = origin.capture(CaptureMode::ALL[0]);
        let freed = pool.allocate(&origin, 4 * MIB);
        freed.fill(&origin, 1);
        pool.free(&origin, freed);
        branch.wait_for(&origin);
        sim.set("frontier_data", frontier_data);
        let block = pool.allocate(&branch, 4 * MIB);
        assert_eq!(block.overlaps(freed), frontier_data == 0);
        pool.free(&branch, block);
        sim.set("frontier_data", 0);
        origin.wait_for(&branch);
        capture.end().launch(&origin);
        origin.synchronize();
        eventually("the graph let go", || pool.statistics().graph_bytes == 0);
    }
}

#[test]
fn a_programmatic_edge_does_not_show_that_a_freed_block_is_idle() {
    let Some((_gpu, sim)) = simulator() else { return };
    for edge_data in [0, PROGRAMMATIC] {
        sim.set("edge_data", edge_data);
        let (pool, origin, branch) = (pool!(), Stream::new(), Stream::new());
        let capture = origin.capture(CaptureMode::ALL[0]);
        let (other, freed) = (pool.allocate(&origin, KIB), pool.allocate(&origin, 4 * MIB));
        freed.fill(&origin, 1);
        pool.free(&origin, freed);
        branch.wait_for(&origin);
        other.fill(&branch, 2);
        assert_eq!(pool.cycle(&branch, 4 * MIB).overlaps(freed), edge_data == 0);
        pool.free(&branch, other);
        origin.wait_for(&branch);
        capture.end().launch(&origin);
    }
}

#[test]
fn a_capture_in_a_green_context_is_spared_the_primary_contexts_last_resort() {
    let _gpu = gpu();
    if weir_kit::driver::symbol("cuGreenCtxStreamCreate").is_none() {
        return weir_kit::skip("it needs CUDA 12.5");
    }
    let (pool, silent, green) = (pool!(), pool!(), weir_kit::GreenContext::new());
    silent.warm_up(&Stream::new(), KIB);
    let stream = green.stream();
    let capture = stream.capture(CaptureMode::Global);
    let block = pool.allocate(&stream, KIB);
    stream.memset(block.address, 1, KIB);
    silent.trim(0);
    pool.free(&stream, block);
    drop(capture.end());
    graph_bytes_return(*pool);
    drop((pool, stream));
    drop(green);
    silent.trim(0);
    assert_eq!(silent.statistics().held_bytes, 0);
}

#[test]
fn a_long_capture_joins_its_frees_in_any_order_and_across_branches() {
    let _gpu = gpu();
    let (pool, origin, branch) = (pool!(max_size: 2 * MIB), Stream::new(), Stream::new());
    let capture = origin.capture(CaptureMode::Global);
    let mut blocks: Vec<_> = (0..2048).map(|_| pool.allocate(&origin, KIB)).collect();
    fastrand::Rng::with_seed(1).shuffle(&mut blocks);
    blocks[0].fill(&origin, 1);
    branch.wait_for(&origin);
    for (stream, half) in [&origin, &branch].into_iter().zip(blocks.chunks(1024)) {
        half[0].exercise(stream, 2);
        half.iter().for_each(|&block| pool.free(stream, block));
        pool.cycle(stream, KIB);
    }
    origin.wait_for(&branch);
    pool.cycle(&origin, 2 * MIB);
    capture.end().launch(&origin);
}
