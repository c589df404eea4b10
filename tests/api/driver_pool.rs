//! The driver's pool in and around graph captures.

use crate::handle::*;
use std::thread;

fn driver_pool() -> Resource {
    properties!().driver_pool().unwrap()
}

fn invalidate_capture(stream: &Stream) {
    assert_ne!(cu!(cuStreamQuery(stream.handle())), 0);
}

/// Applies the last resort to the frees that were left for later, and lets them happen.
fn settle(gpu: &Gpu) {
    for _ in 0..2 {
        thread::sleep(SLOW);
        pool!().trim(0);
        gpu.synchronize();
    }
}

/// A pool with unfenced frees of a stream that is gone, so that a trim asks for the last resort.
fn silent_pool() -> Resource {
    let pool = pool!();
    pool.warm_up(&Stream::new(), KIB);
    pool
}

#[test]
fn a_capture_that_only_allocates_or_only_frees_is_spared_the_last_resort() {
    let _gpu = gpu();
    let (pool, stream, silent) = (driver_pool(), Stream::new(), silent_pool());
    let capture = stream.capture(CaptureMode::Global);
    let block = pool.allocate(&stream, MIB);
    block.fill(&stream, 1);
    silent.trim(0);
    let allocating = capture.end();

    let capture = stream.capture(CaptureMode::Global);
    block.check(&stream, 1);
    pool.free(&stream, block);
    silent.trim(0);
    let freeing = capture.end();
    allocating.launch(&stream);
    freeing.launch(&stream);
    stream.synchronize();
}

#[test]
fn the_block_of_an_abandoned_capture_is_never_freed_later() {
    let gpu = gpu();
    let (pool, stream) = (driver_pool(), Stream::new());
    let frees = || gpu.simulator().map(|sim| sim.calls("cuMemFreeAsync"));
    settle(&gpu);
    let capture = stream.capture(CaptureMode::Global);
    let [early, late] = [(); 2].map(|()| pool.allocate(&stream, MIB));
    invalidate_capture(&stream);
    pool.free(&stream, early);
    assert!(capture.try_end().is_err());
    pool.free(&stream, late);
    let before = frees();

    let capture = stream.capture(CaptureMode::Global);
    let next = [(); 2].map(|()| pool.allocate(&stream, MIB));
    let graph = capture.end();
    graph.launch(&stream);
    settle(&gpu);
    assert_eq!(frees(), before);
    for block in next {
        block.exercise(&stream, 1);
        pool.free(&stream, block);
    }
    stream.synchronize();
}

#[test]
fn a_later_free_of_an_address_that_the_driver_does_not_know_is_not_repeated() {
    let Some((gpu, sim)) = simulator() else { return };
    let (pool, stream) = (driver_pool(), Stream::new());
    settle(&gpu);
    let capture = stream.capture(CaptureMode::Global);
    let block = pool.allocate(&stream, MIB);
    invalidate_capture(&stream);
    drop(capture);
    let before = sim.calls("cuMemFreeAsync");
    let capture = stream.capture(CaptureMode::Global);
    pool.free(&stream, block);
    drop(capture);
    settle(&gpu);
    settle(&gpu);
    assert_eq!(sim.calls("cuMemFreeAsync"), before + 2);
}

#[test]
fn an_ordinary_block_freed_in_a_capture_lasts_as_long_as_the_graph() {
    let gpu = gpu();
    let (pool, stream) = (driver_pool(), Stream::new());
    let native = get!(weir_driver_pool_get_pool_handle(pool.0)).unwrap();
    let used = || {
        const USED_NOW: u32 = 7;
        let mut bytes = 0usize;
        cu_ok!(cuMemPoolGetAttribute(native, USED_NOW, &raw mut bytes));
        bytes
    };
    let block = pool.allocate(&stream, MIB);
    block.fill(&stream, 1);
    let capture = stream.capture(CaptureMode::Global);
    block.check(&stream, 1);
    pool.free(&stream, block);
    let graph = capture.end();
    settle(&gpu);
    assert_eq!(used(), MIB);
    graph.launch(&stream);
    drop(graph);
    eventually("the block was freed", || {
        settle(&gpu);
        used() == 0
    });
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Freed {
    InTheDeadCapture,
    OnAnotherStreamMeanwhile,
    AfterIt,
    InTheNextCapture,
    AfterTheNextGraphRan,
    Last,
}

#[test]
fn a_free_around_an_invalidated_capture_never_takes_a_later_graphs_block() {
    use Freed::*;
    let gpu = gpu();
    let moments = [InTheDeadCapture, OnAnotherStreamMeanwhile, AfterIt, InTheNextCapture];
    let moments = moments.into_iter().chain([AfterTheNextGraphRan, Last]);
    for (moment, born_inside) in moments.flat_map(|moment| [(moment, false), (moment, true)]) {
        let (pool, stream, other) = (driver_pool(), Stream::new(), Stream::new());
        let before = (!born_inside).then(|| pool.allocate(&stream, 8 * MIB));
        stream.synchronize();
        let capture = stream.capture(CaptureMode::Global);
        let old = before.unwrap_or_else(|| pool.allocate(&stream, 8 * MIB));
        let reach = |now, stream| {
            if now == moment {
                pool.free_unsized(stream, old.address).unwrap();
            }
        };
        invalidate_capture(&stream);
        reach(InTheDeadCapture, &stream);
        reach(OnAnotherStreamMeanwhile, &other);
        assert!(capture.try_end().is_err());
        reach(AfterIt, &stream);

        let capture = stream.capture(CaptureMode::Global);
        reach(InTheNextCapture, &stream);
        let kept = pool.allocate(&stream, 8 * MIB);
        kept.fill(&stream, 2);
        let graph = capture.end();
        graph.launch(&stream);
        stream.synchronize();
        reach(AfterTheNextGraphRan, &stream);
        drop(graph);
        settle(&gpu);

        let capture = stream.capture(CaptureMode::Global);
        let third = pool.cycle(&stream, 8 * MIB);
        assert!(!third.overlaps(kept), "{moment:?}");
        capture.end().launch(&stream);
        kept.check(&stream, 2);
        assert_eq!(pool.find_block(kept.address + MIB).unwrap(), kept.range());
        pool.free(&stream, kept);
        reach(Last, &stream);
        assert_eq!(gpu.wrong_words(), 0, "{moment:?}");
    }
}
