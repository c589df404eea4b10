//! Registered streams.

use crate::handle::*;
use weir_kit::Simulator;

const NEVER: u32 = WEIR_STREAM_NEVER_CAPTURED;

fn register(stream: &Stream, flags: u32) -> Outcome {
    call!(weir_stream_register(raw(stream), flags))
}

fn unregister(stream: &Stream) -> Outcome {
    call!(weir_stream_unregister(raw(stream)))
}

/// How often one allocation and its free ask whether the stream is capturing, and for its id.
fn questions(sim: Simulator, pool: Ref, stream: &Stream) -> [u64; 2] {
    let asked = || ["cuStreamIsCapturing", "cuStreamGetId"].map(|name| sim.calls(name));
    let before = asked();
    pool.free(stream, pool.allocate(stream, KIB));
    [0, 1].map(|which| asked()[which] - before[which])
}

#[test]
fn each_promise_saves_its_driver_call_while_every_registration_makes_it() {
    let Some((_gpu, sim)) = simulator() else { return };
    let (pool, stream) = (pool!(), Stream::new());
    pool.warm_up(&stream, KIB);
    let after = |change: Outcome| (change.unwrap(), questions(sim, *pool, &stream)).1;
    assert_eq!(after(register(&stream, NEVER)), [0, 0]);
    assert_eq!(after(register(&stream, 0)), [2, 0]);
    assert_eq!(after(unregister(&stream)), [2, 0]);
    assert_eq!(after(unregister(&stream)), [2, 2]);
    assert_eq!(after(register(&stream, NEVER)), [0, 0]);
    unregister(&stream).unwrap();
}

#[test]
fn default_handles_captures_unknown_flags_and_strangers_are_refused() {
    let _gpu = gpu();
    for handle in 0..3 {
        let registration = call!(weir_stream_register(weir::ffi::Stream(handle), 0));
        refused(registration, WEIR_ERROR_INVALID_ARGUMENT, "default stream");
    }
    let stream = Stream::new();
    refused(register(&stream, 2), WEIR_ERROR_INVALID_ARGUMENT, "flags");
    let capture = stream.capture(CaptureMode::Global);
    refused(register(&stream, 0), WEIR_ERROR_INVALID_STATE, "capturing");
    capture.end();
    refused(unregister(&stream), WEIR_ERROR_INVALID_ARGUMENT, "not registered");
}

#[test]
fn a_registered_stream_can_be_captured_and_unregistered_meanwhile() {
    let _gpu = gpu();
    let (pool, stream) = (pool!(), Stream::new());
    register(&stream, 0).unwrap();
    pool.warm_up(&stream, KIB);
    let capture = stream.capture(CaptureMode::Global);
    let temporary = pool.cycle(&stream, KIB);
    unregister(&stream).unwrap();
    let graph = capture.end();
    assert!(!pool.cycle(&stream, KIB).overlaps(temporary));
    graph.launch(&stream);
}

#[test]
fn the_last_unregister_fences_every_pool_and_a_recycled_handle_is_a_stranger() {
    let gpu = gpu();
    let context_fences = || gpu.simulator().map(|sim| sim.calls("cuCtxRecordEvent"));
    let (pools, before) = ([(); 2].map(|()| pool!(max_size: 2 * MIB)), context_fences());
    for _ in 0..3 {
        let stream = Stream::new();
        register(&stream, NEVER).unwrap();
        for pool in &pools {
            pool.cycle(&stream, 2 * MIB);
            pool.warm_up(&stream, KIB);
            let block = pool.allocate(&stream, KIB);
            block.occupy(&stream, 1);
            pool.free(&stream, block);
            assert!(pool.statistics().unfenced_claimed_bytes > 0);
        }
        unregister(&stream).unwrap();
        assert!(pools.iter().all(|pool| pool.statistics().unfenced_claimed_bytes == 0));
    }
    assert_eq!(context_fences(), before);
}

#[test]
fn more_registered_streams_than_are_copied_for_speed_stay_apart() {
    let Some((gpu, sim)) = simulator() else { return };
    sim.set("background", 0);
    let (pool, streams) = (pool!(), Vec::from_iter((0..5000).map(|_| Stream::new())));
    streams.iter().for_each(|stream| register(stream, NEVER).unwrap());
    streams.iter().step_by(10).for_each(|stream| _ = pool.cycle(stream, KIB));
    streams.iter().for_each(|stream| unregister(stream).unwrap());
    assert_eq!(gpu.wrong_words(), 0);
}

fn free_in_a_capture(pool: Ref, stream: &Stream) {
    let block = pool.allocate(stream, 32 * MIB);
    let capture = stream.capture(CaptureMode::Relaxed);
    pool.free(stream, block);
    drop(capture.end());
    stream.synchronize();
}

#[test]
fn frees_in_captures_on_a_living_per_thread_stream_come_back() {
    let _gpu = gpu();
    let (pool, stream) = (pool!(), Stream::per_thread());
    (0..100).for_each(|_| free_in_a_capture(*pool, &stream));
    assert!(pool.statistics().held_bytes <= 256 * MIB, "{:?}", pool.statistics());
}

#[test]
fn the_last_unregister_fences_a_free_made_in_a_capture() {
    let _gpu = gpu();
    let pool = pool!();
    for _ in 0..100 {
        let stream = Stream::new();
        call!(weir_stream_register(raw(&stream), 0)).unwrap();
        free_in_a_capture(*pool, &stream);
        call!(weir_stream_unregister(raw(&stream))).unwrap();
        stream.synchronize();
    }
    assert!(pool.statistics().held_bytes <= 256 * MIB, "{:?}", pool.statistics());
}

#[test]
fn a_trim_spares_a_capture_on_a_registered_stream_that_has_made_no_call() {
    let _gpu = gpu();
    let (pool, silent, captured) = (pool!(), Stream::new(), Stream::new());
    pool.warm_up(&silent, KIB);
    register(&captured, 0).unwrap();
    let capture = captured.capture(CaptureMode::Global);
    pool.trim(0);
    assert!(capture.is_intact() && pool.statistics().held_bytes > 0);
    capture.end();
    pool.trim(0);
    assert_eq!(pool.statistics().held_bytes, 0);
    unregister(&captured).unwrap();
}
