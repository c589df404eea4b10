//! Buffers on two devices, on devices that read pageable memory late, and under racing readers.
//! `tests/buffers` has the rest.

use crate::handle::*;
use crate::mock::{BOTH, Mock};
use std::cell::OnceCell;
use std::ffi::c_void;
use std::sync::Arc;
use weir_kit::use_device;

pub struct Owned(pub *mut Buffer);

impl Owned {
    pub fn new(resource: Ref, stream: &Stream, bytes: usize) -> Self {
        Self(get!(weir_buffer_create(resource.0, raw(stream), bytes, 0)).unwrap())
    }

    pub fn block(&self) -> Block {
        let (data, bytes) = unsafe { (weir_buffer_data(self.0), weir_buffer_size(self.0)) };
        Block { address: data as usize, bytes, alignment: 0 }
    }

    pub fn copy_from(&self, source: &Self) -> Outcome {
        call!(weir_buffer_copy(self.0, 0, source.0, 0, source.block().bytes))
    }
}

impl Drop for Owned {
    fn drop(&mut self) {
        unsafe { weir_buffer_destroy(self.0) };
    }
}

/// A stream of each device. Device 0 is left current.
fn two_streams() -> [Stream; 2] {
    use_device(1);
    let far = Stream::new();
    use_device(0);
    [Stream::new(), far]
}

#[test]
fn every_kind_of_copy_passes_between_devices_without_peer_access() {
    let Some((_gpu, sim)) = simulator() else { return };
    sim.set("peer_access", 0);
    let [near, far] = two_streams();
    let kinds: [fn(i32) -> Resource; 3] =
        [|on| pool!(device: on), |on| properties!(device: on).driver_pool().unwrap(), device];
    for (here, there) in kinds.iter().flat_map(|here| kinds.map(|there| (here(0), there(1)))) {
        let (from, to) = (Owned::new(*here, &near, MIB), Owned::new(*there, &far, MIB));
        from.block().fill(&near, 1);
        to.copy_from(&from).unwrap();
        to.block().check(&far, 1);

        from.block().fill(&near, 2);
        far.wait_for(&near);
        call!(weir_buffer_write(to.0, 0, from.block().ptr(), MIB)).unwrap();
        to.block().check(&far, 2);

        to.block().fill(&far, 3);
        call!(weir_buffer_read(to.0, 0, from.block().ptr(), MIB)).unwrap();
        call!(weir_buffer_wait(to.0)).unwrap();
        from.block().check(&near, 3);
    }
}

#[test]
fn a_captured_copy_between_devices_needs_peer_access_and_spares_the_capture() {
    let Some((_gpu, _)) = simulator() else { return };
    let ([near, far], here) = (two_streams(), pool!());
    let (from, to) = (Owned::new(*here, &near, MIB), Owned::new(*pool!(device: 1), &far, MIB));
    from.block().fill(&near, 1);
    let capture = far.capture(CaptureMode::Global);
    refused(to.copy_from(&from), WEIR_ERROR_CUDA, "cuMemcpyAsync");
    call!(weir_pool_enable_peer_access(here.0, 1)).unwrap();
    to.copy_from(&from).unwrap();
    capture.end().launch(&far);
    to.block().check(&far, 1);
    far.synchronize();
}

#[test]
fn a_copy_does_not_hide_a_later_read_by_another_thread() {
    struct Reader<'a> {
        source: &'a Owned,
        stream: &'a Stream,
        into: Block,
        gate: OnceCell<weir_kit::Gate>,
    }
    extern "C" fn read_behind_a_gate(reader: &Reader<'_>) {
        reader.gate.get_or_init(|| reader.stream.gate());
        call!(weir_buffer_read(reader.source.0, 0, reader.into.ptr(), KIB)).unwrap();
    }
    let Some((_gpu, sim)) = simulator() else { return };
    let (pool, stream) = (pool!(), Stream::new());
    let earlier = Stream::new();
    let [source, first, second] = [&stream, &earlier, &stream].map(|on| Owned::new(*pool, on, KIB));
    call!(weir_buffer_record_write(source.0)).unwrap();
    call!(weir_buffer_record_write(first.0)).unwrap();
    call!(weir_buffer_set_stream(first.0, raw(&stream))).unwrap();
    let reader =
        Reader { source: &source, stream: &stream, into: second.block(), gate: OnceCell::new() };
    // The copy destroys its destination's mark on the earlier stream just after it records the new.
    let callback: extern "C" fn(_) = read_behind_a_gate;
    cu!(weir_sim_interrupt(c"cuEventDestroy".as_ptr(), callback, &reader) -> ());
    first.copy_from(&source).unwrap();
    assert!(reader.gate.get().is_some());
    sim.run();
    refused(get!(weir_buffer_lock(source.0)), WEIR_ERROR_INVALID_STATE, "a copy out of it");
}

#[test]
fn a_pattern_and_pageable_data_may_be_reused_at_once_where_the_driver_stages_nothing() {
    let gpu = gpu();
    if let Some(sim) = gpu.simulator() {
        sim.set("host_page_tables", 1);
    }
    let stream = Stream::new();
    let [filled, refilled, written] = [(); 3].map(|()| Owned::new(*device(0), &stream, 3 * KIB));
    stream.delay(SLOW);
    for (buffer, pattern) in [(&filled, b"abc"), (&refilled, b"xyz")] {
        call!(weir_buffer_fill(buffer.0, pattern.as_ptr().cast(), 3)).unwrap();
    }
    let mut data = b"def".repeat(KIB);
    call!(weir_buffer_write(written.0, 0, data.as_ptr().cast(), data.len())).unwrap();
    std::hint::black_box(&mut data).fill(0);
    for (buffer, pattern) in [(&filled, b"abc"), (&refilled, b"xyz"), (&written, b"def")] {
        assert!(stream.read(buffer.block().address, 3 * KIB) == pattern.repeat(KIB));
    }
}

#[test]
fn buffers_on_one_stream_ask_for_its_context_once() {
    let Some((_gpu, sim)) = simulator() else { return };
    let (pool, stream) = (pool!(), Stream::new());
    drop(Owned::new(*pool, &stream, KIB));
    let before = sim.calls("cuStreamGetCtx");
    (0..10).for_each(|_| drop(Owned::new(*pool, &stream, KIB)));
    assert_eq!(sim.calls("cuStreamGetCtx"), before);

    let handle = stream.handle();
    drop(stream);
    use_device(1);
    let recycled = Stream::new();
    assert_eq!(recycled.handle(), handle);
    let buffer = Owned::new(*pool!(), &recycled, KIB);
    let recorded = sim.calls("cuStreamQuery");
    call!(weir_buffer_record_write(buffer.0)).unwrap();
    get!(weir_buffer_is_write_done(buffer.0)).unwrap();
    assert_eq!(sim.calls("cuStreamQuery"), recorded, "no event was made in the stream's context");
}

#[test]
fn a_graph_keeps_the_block_of_a_resource_that_is_owned_by_copying() {
    unsafe extern "C-unwind" fn copy(object: *mut c_void, owned: *mut *mut c_void) -> Status {
        unsafe {
            let copy = Mock::over((*object.cast::<Mock>()).upstream.clone());
            owned.write(Arc::into_raw(copy).cast_mut().cast());
        }
        WEIR_OK
    }
    let _gpu = gpu();
    let (pool, stream, table) = (pool!(), Stream::new(), Vtable { retain: Some(copy), ..BOTH });
    let buffer = Owned::new(Mock::over(pool.clone()).borrow(&table), &stream, MIB);
    let capture = stream.capture(CaptureMode::Global);
    call!(weir_buffer_fill(buffer.0, b"x".as_ptr().cast(), 1)).unwrap();
    let graph = capture.end();
    drop(buffer);
    let next = pool.allocate(&stream, MIB);
    next.fill(&stream, 1);
    graph.launch(&stream);
    next.check(&stream, 1);
    pool.free(&stream, next);
    stream.synchronize();
    drop(graph);
    eventually("the block was freed", || pool.statistics().live_bytes == 0);
}

#[test]
fn repeated_copies_reuse_their_events_and_each_write_is_reported_exactly() {
    let Some((_gpu, sim)) = simulator() else { return };
    let (pool, stream) = (pool!(), Stream::new());
    let [to, from] = [(); 2].map(|()| Owned::new(*pool, &stream, KIB));
    let created = sim.calls("cuEventCreate");
    (0..200).for_each(|_| to.copy_from(&from).unwrap());
    assert!(sim.calls("cuEventCreate") - created <= 32);

    let is_written = || get!(weir_buffer_is_write_done(to.0)).unwrap();
    stream.synchronize();
    let gate = stream.gate();
    (0..40).for_each(|_| from.copy_from(&to).unwrap());
    assert!(is_written());
    to.copy_from(&from).unwrap();
    assert!(!is_written());
    gate.open();
    eventually("the write was done", is_written);
}

#[test]
fn polling_a_write_reports_a_lost_context() {
    let Some((_gpu, sim)) = simulator() else { return };
    let (pool, stream) = (pool!(), Stream::new());
    let [to, from] = [(); 2].map(|()| Owned::new(*pool, &stream, KIB));
    to.copy_from(&from).unwrap();
    sim.fail("cuEventQuery", 0, u64::MAX, 700);
    let polled: Outcome<bool> = get!(weir_buffer_is_write_done(to.0));
    sim.stop_failing();
    refused(polled, WEIR_ERROR_CUDA, "cuEventQuery");
}
