//! Blocks that outlive a stream that used them.

use crate::handle::*;

const ALL: usize = 4 * MIB;

fn allocate_weakly(resource: Ref, stream: &Stream) -> Block {
    let block = resource.allocate(stream, ALL);
    call!(weir_record_stream_weak(resource.0, raw(stream), block.ptr())).unwrap();
    block
}

#[test]
fn reuse_follows_the_work_of_a_stream_that_was_destroyed_before_the_free() {
    let _gpu = gpu();
    for resource in [pool!(max_size: ALL), pool!(), device(0)] {
        let gone = Stream::new();
        let block = allocate_weakly(*resource, &gone);
        block.occupy(&gone, 1);
        drop(gone);
        resource.free_sync(block);
        resource.cycle(&Stream::new(), ALL);
    }
}

#[test]
fn a_stream_that_lives_on_reuses_its_blocks_while_it_is_behind() {
    let _gpu = gpu();
    let (pool, stream) = (pool!(), Stream::new());
    let gate = stream.gate();
    for _ in 0..20 {
        pool.free_sync(allocate_weakly(*pool, &stream));
    }
    assert!(pool.statistics().held_bytes <= 2 * ALL);
    gate.open();
}

#[test]
fn the_graph_of_a_capturing_stream_keeps_the_block() {
    let _gpu = gpu();
    let (pool, gone) = (pool!(), Stream::new());
    let block = pool.allocate_sync(ALL);
    let capture = gone.capture(CaptureMode::Global);
    call!(weir_record_stream_weak(pool.0, raw(&gone), block.ptr())).unwrap();
    block.fill(&gone, 1);
    let graph = capture.end();
    drop(gone);
    pool.free_sync(block);
    assert_eq!(pool.statistics().graph_bytes, ALL);
    drop(graph);
    eventually("the block goes back", || (pool.trim(0), pool.statistics().held_bytes).1 == 0);
}
