//! Behaviour that the simulator shares with a real driver. Run on a GPU, these keep it honest.

use crate::raw::{Aliased, Allocation, PAGE, unmap};
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::Duration;
use weir_kit::*;

const SLOW: Duration = Duration::from_millis(20);

fn id(stream: &Stream) -> u64 {
    let mut id = 0u64;
    cu_ok!(cuStreamGetId(stream.handle(), &raw mut id));
    id
}

fn capture_status(stream: &Stream) -> (i32, u32) {
    let mut status = 0u32;
    (cu!(cuStreamIsCapturing(stream.handle(), &raw mut status)), status)
}

fn on_another_thread<T: Send>(body: impl FnOnce() -> T + Send) -> T {
    let with_context = || {
        use_device(0);
        body()
    };
    std::thread::scope(|scope| scope.spawn(with_context).join().unwrap())
}

#[test]
fn kernels_tell_the_right_pattern_from_a_wrong_one() {
    let gpu = gpu();
    let (stream, data) = (Stream::new(), Allocation::new(MIB));
    stream.fill(data.0, MIB, 7);
    stream.check(data.0, MIB, 7);
    assert_eq!(gpu.wrong_words(), 0);
    stream.check(data.0, KIB, 8);
    assert_eq!(gpu.wrong_words(), 256);
    assert_eq!(stream.read(data.0 + 20, 4), pattern(7, 5).to_ne_bytes());
}

#[test]
fn a_gate_holds_its_stream_and_those_that_wait_for_it() {
    let _gpu = gpu();
    let [gated, waiting, apart] = [(); 3].map(|()| Stream::new());
    let gate = gated.gate();
    waiting.wait_for(&gated);
    apart.delay(SLOW);
    apart.synchronize();
    assert!(!gated.is_idle() && !waiting.is_idle());
    gate.open();
    eventually("the streams drained", || waiting.is_idle());
}

#[test]
fn the_legacy_stream_is_ordered_with_blocking_and_per_thread_streams() {
    let _gpu = gpu();
    let (legacy, data) = (Stream::legacy(), Allocation::new(KIB));
    for (seed, stream) in [(1, Stream::blocking()), (2, Stream::per_thread())] {
        stream.slow_fill(data.0, KIB, seed, SLOW);
        legacy.slow_check(data.0, KIB, seed, SLOW);
    }
}

#[test]
fn ids_tell_apart_streams_that_share_a_handle() {
    let _gpu = gpu();
    let mut ids: Vec<_> = (0..10).map(|_| id(&Stream::new())).collect();
    ids.extend([id(&Stream::legacy()), id(&Stream::per_thread())]);
    ids.push(on_another_thread(|| id(&Stream::per_thread())));
    assert_eq!(ids.iter().collect::<std::collections::HashSet<_>>().len(), ids.len());
}

#[test]
fn each_contexts_default_streams_have_ids_of_their_own() {
    let gpu = gpu();
    let both = || [id(&Stream::legacy()), id(&Stream::per_thread())];
    let (primary, mut context) = (both(), 0usize);
    match gpu.simulator() {
        Some(_) => use_device(1),
        None => cu_ok!(cuCtxCreate_v2(&raw mut context, 0u32, 0i32)),
    }
    let other = both();
    if context != 0 {
        cu_ok!(cuCtxDestroy_v2(context));
    }
    use_device(0);
    assert!(other.iter().all(|id| !primary.contains(id)), "{primary:?} and {other:?}");
    assert_eq!(both(), primary);
}

#[test]
fn a_context_event_covers_a_destroyed_streams_work() {
    let _gpu = gpu();
    if driver::symbol("cuCtxRecordEvent").is_none() {
        return skip("it needs CUDA 12.5");
    }
    let (reader, data, mut context) = (Stream::new(), Allocation::new(KIB), 0usize);
    let event = reader.record();
    Stream::new().slow_fill(data.0, KIB, 1, SLOW);
    cu_ok!(cuCtxGetCurrent(&raw mut context));
    cu_ok!(cuCtxRecordEvent(context, event.handle()));
    reader.wait(&event);
    reader.check(data.0, KIB, 1);
}

#[test]
fn a_page_passes_between_two_addresses_in_stream_order() {
    let _gpu = gpu();
    let (page, writer, reader) = (Aliased::new(), Stream::new(), Stream::new());
    writer.slow_fill(page.old, PAGE, 1, SLOW);
    reader.wait_for(&writer);
    let gate = reader.gate();
    reader.check(page.new, PAGE, 1);
    writer.synchronize();
    unmap(page.old);
    gate.open();
    reader.synchronize();
    unmap(page.new);
}

#[test]
#[allow(unsafe_code, clippy::undocumented_unsafe_blocks)]
fn only_an_exportable_page_gives_a_descriptor_and_that_keeps_it_alive() {
    let _gpu = gpu();
    let create = |handle_types: u32| {
        let (properties, mut page) = ([1, handle_types, 1, 0, 0, 0, 0, 0], 0u64);
        cu_ok!(cuMemCreate(&raw mut page, PAGE, properties.as_ptr(), 0u64));
        page
    };
    let (stream, mut address, mut file) = (Stream::new(), 0usize, -1i32);
    cu_ok!(cuMemAddressReserve(&raw mut address, PAGE, 0usize, 0usize, 0u64));
    let map_and_release = |page: u64| {
        cu_ok!(cuMemMap(address, PAGE, 0usize, page, 0u64));
        cu_ok!(cuMemSetAccess(address, PAGE, [1u32, 0, 3].as_ptr(), 1usize));
        cu_ok!(cuMemRelease(page));
    };
    let (plain, mut page) = (create(0), create(1));
    assert_ne!(cu!(cuMemExportToShareableHandle(&raw mut file, plain, 1u32, 0u64)), 0);
    cu_ok!(cuMemRelease(plain));
    cu_ok!(cuMemExportToShareableHandle(&raw mut file, page, 1u32, 0u64));
    map_and_release(page);
    stream.fill(address, PAGE, 1);
    stream.synchronize();
    unmap(address);

    cu_ok!(cuMemImportFromShareableHandle(&raw mut page, file as usize, 1u32));
    assert_eq!(unsafe { libc::close(file) }, 0);
    map_and_release(page);
    free_memory();
    stream.check(address, PAGE, 1);
    stream.synchronize();
    unmap(address);
    cu_ok!(cuMemAddressFree(address, PAGE));
}

#[test]
fn a_copy_may_not_span_two_registrations() {
    let _gpu = gpu();
    let (stream, data, mut memory) = (Stream::new(), Allocation::new(MIB), vec![0u8; MIB]);
    let (start, half) = ((memory.as_mut_ptr() as usize).next_multiple_of(64 * KIB), 64 * KIB);
    [start, start + half].into_iter().for_each(|at| cu_ok!(cuMemHostRegister_v2(at, half, 1u32)));
    assert_eq!(cu!(cuMemcpyAsync(data.0, start, 2 * half, stream.handle())), 1);
    [start, start + half].into_iter().for_each(|at| cu_ok!(cuMemHostUnregister(at)));
}

#[test]
fn mapped_and_pooled_memory_name_their_device_and_take_a_peer_copy() {
    let _gpu = gpu();
    let (stream, page, mut pooled, mut context) = (Stream::new(), Aliased::new(), 0usize, 0usize);
    cu_ok!(cuMemAllocAsync(&raw mut pooled, KIB, stream.handle()));
    cu_ok!(cuCtxGetCurrent(&raw mut context));
    let type_managed_and_device = |address: usize| {
        let mut values = [0i32; 3];
        let mut results = values.each_mut().map(std::ptr::from_mut);
        cu_ok!(cuPointerGetAttributes(
            3u32,
            [2u32, 8, 9].as_mut_ptr(),
            results.as_mut_ptr(),
            address
        ));
        values
    };
    assert_eq!([page.old, pooled].map(type_managed_and_device), [[2, 0, 0]; 2]);
    assert_eq!(type_managed_and_device(&raw const context as usize)[..2], [0, 0]);
    stream.fill(page.old, KIB, 1);
    cu_ok!(cuMemcpyPeerAsync(pooled, context, page.old, context, KIB, stream.handle()));
    stream.check(pooled, KIB, 1);
    cu_ok!(cuMemFreeAsync(pooled, stream.handle()));
    stream.synchronize();
    [page.old, page.new].into_iter().for_each(unmap);
}

#[test]
fn a_capture_refuses_the_free_of_an_ordinary_block_and_goes_on() {
    let _gpu = gpu();
    let (stream, mut block) = (Stream::new(), 0usize);
    cu_ok!(cuMemAllocAsync(&raw mut block, KIB, stream.handle()));
    let capture = stream.capture(CaptureMode::Global);
    assert_eq!((cu!(cuMemFreeAsync(block, stream.handle())), capture.is_intact()), (1, true));
    drop(capture);
    cu_ok!(cuMemFreeAsync(block, stream.handle()));
}

/// Each row: a call, then its code and whether it spares a global capture, first from an ordinary
/// thread and then from one in relaxed mode.
#[test]
fn calls_from_another_thread_break_a_capture_as_its_mode_says() {
    let _gpu = gpu();
    let (captured, other, mut pool) = (Stream::new(), Stream::new(), 0usize);
    let (event, spared, broken) = (other.record(), (0, true), (900, false));
    cu_ok!(cuDeviceGetDefaultMemPool(&raw mut pool, 0i32));
    let allocate = || {
        let mut address = 0usize;
        let code = cu!(cuMemAlloc_v2(&raw mut address, KIB));
        if code == 0 { cu!(cuMemFree_v2(address)) } else { code }
    };
    let allocate_async = || {
        let mut address = 0usize;
        let code = cu!(cuMemAllocFromPoolAsync(&raw mut address, KIB, pool, other.handle()));
        if code == 0 { cu!(cuMemFreeAsync(address, other.handle())) } else { code }
    };
    type Row<'a> = (&'a str, &'a (dyn Fn() -> i32 + Sync), [(i32, bool); 2]);
    let rows: [Row; 9] = [
        ("event query", &|| cu!(cuEventQuery(event.handle())), [broken, spared]),
        ("event wait", &|| cu!(cuEventSynchronize(event.handle())), [broken, spared]),
        ("stream query", &|| cu!(cuStreamQuery(other.handle())), [broken, spared]),
        ("stream wait", &|| cu!(cuStreamSynchronize(other.handle())), [broken, spared]),
        ("allocation", &allocate, [broken, spared]),
        ("pool allocation", &allocate_async, [broken, spared]),
        ("event record", &|| cu!(cuEventRecord(event.handle(), other.handle())), [spared, spared]),
        ("context wait", &|| cu!(cuCtxSynchronize()), [broken, broken]),
        (
            "its id",
            &|| cu!(cuStreamGetId(captured.handle(), [0u64].as_mut_ptr())),
            [broken, broken],
        ),
    ];
    let seen = rows.map(|(name, call, _)| {
        let outcomes = [CaptureMode::Global, CaptureMode::Relaxed].map(|mode| {
            other.synchronize();
            let capture = captured.capture(CaptureMode::Global);
            let code = on_another_thread(|| {
                cu_ok!(cuThreadExchangeStreamCaptureMode([mode as u32].as_mut_ptr()));
                call()
            });
            (code, capture.is_intact())
        });
        (name, outcomes)
    });
    assert_eq!(seen, rows.map(|(name, _, expected)| (name, expected)));
}

#[test]
fn a_capture_may_not_wait_for_work_outside_it() {
    let _gpu = gpu();
    let (captured, other) = (Stream::new(), Stream::new());
    other.delay(SLOW);
    let event = other.record();
    let capture = captured.capture(CaptureMode::Relaxed);
    assert_eq!(
        (cu!(cuStreamWaitEvent(captured.handle(), event.handle(), 0u32)), capture.is_intact()),
        (905, false)
    );
}

#[test]
fn a_blocking_capture_bars_the_legacy_stream() {
    let _gpu = gpu();
    let captured = Stream::blocking();
    let capture = captured.capture(CaptureMode::Relaxed);
    assert_eq!((capture_status(&Stream::legacy()).0, capture.is_intact()), (906, true));
    assert_eq!(
        (cu!(cuStreamGetId(0usize, [0u64].as_mut_ptr())), capture.is_intact()),
        (906, false)
    );
}

#[test]
fn a_fork_must_be_joined_only_if_it_added_work() {
    let _gpu = gpu();
    let (origin, fork) = (Stream::new(), Stream::new());
    for (works, expected) in [(false, None), (true, Some(904))] {
        let capture = origin.capture(CaptureMode::Global);
        origin.delay(Duration::ZERO);
        fork.wait_for(&origin);
        assert_eq!(capture_status(&fork), (0, 1));
        if works {
            fork.delay(Duration::ZERO);
        }
        assert_eq!(capture.try_end().err(), expected);
        assert_eq!(capture_status(&fork), (0, 0));
    }
}

#[test]
fn a_user_object_outlives_its_graph_until_the_last_launch_ends() {
    static DESTROYED: AtomicBool = AtomicBool::new(false);
    extern "C" fn destroy(_: usize) {
        DESTROYED.store(true, SeqCst);
    }
    let _gpu = gpu();
    let (stream, none) = (Stream::new(), 0usize);
    let capture = stream.capture(CaptureMode::Global);
    let (mut status, mut graph, mut object) = (0u32, 0usize, 0usize);
    cu_ok!(cuStreamGetCaptureInfo_v2(
        stream.handle(),
        &raw mut status,
        none,
        &raw mut graph,
        none,
        none
    ));
    cu_ok!(cuUserObjectCreate(
        &raw mut object,
        1usize,
        destroy as extern "C" fn(usize),
        1u32,
        1u32
    ));
    cu_ok!(cuGraphRetainUserObject(graph, object, 1u32, 1u32));
    stream.delay(Duration::ZERO);
    let graph = capture.end();
    let gate = stream.gate();
    graph.launch(&stream);
    drop(graph);
    std::thread::sleep(SLOW);
    assert!(!DESTROYED.load(SeqCst));
    gate.open();
    eventually("the destructor ran", || DESTROYED.load(SeqCst));
}

#[test]
fn a_new_blocking_stream_follows_the_legacy_one_while_a_capture_bars_it() {
    let _gpu = gpu();
    let (data, capturing) = (Allocation::new(KIB), Stream::blocking());
    let gate = Stream::legacy().gate();
    Stream::legacy().fill(data.0, KIB, 1);
    let capture = capturing.capture(CaptureMode::Relaxed);
    let end = Stream::blocking().record();
    std::thread::sleep(SLOW);
    assert!(!end.is_done());
    gate.open();
    end.synchronize();
    drop(capture.end());
    Stream::new().check(data.0, KIB, 1);
}

#[test]
fn the_newer_query_leads_to_a_green_streams_context_on_every_driver() {
    let _gpu = gpu();
    if driver::symbol("cuStreamGetCtx_v2").is_none() {
        return skip("it needs CUDA 12.5");
    }
    let green = GreenContext::new();
    let (stream, mut version) = (green.stream(), 0i32);
    let [mut primary, mut handle, mut converted, mut direct] = [0usize; 4];
    cu_ok!(cuStreamGetCtx_v2(stream.handle(), &raw mut primary, &raw mut handle));
    cu_ok!(cuCtxFromGreenCtx(&raw mut converted, handle));
    cu_ok!(cuDriverGetVersion(&raw mut version));
    let older = (cu!(cuStreamGetCtx(stream.handle(), &raw mut direct)), direct);
    assert_eq!(older, if version < 13000 { (801, 0) } else { (0, converted) });
}

#[test]
fn a_streams_priority_is_kept_within_the_range() {
    let _gpu = gpu();
    let (mut least, mut greatest, mut stream, mut priority) = (1i32, 1i32, 0usize, 1i32);
    cu_ok!(cuCtxGetStreamPriorityRange(&raw mut least, &raw mut greatest));
    cu_ok!(cuStreamCreateWithPriority(&raw mut stream, 1u32, -100i32));
    cu_ok!(cuStreamGetPriority(stream, &raw mut priority));
    cu_ok!(cuStreamDestroy_v2(stream));
    assert!(least == 0 && greatest < 0 && priority == greatest);
}

#[test]
fn another_process_sees_an_event_finish_only_after_its_work() {
    use std::io::{BufRead, BufReader, Read, Write};
    use std::process::Stdio;
    const SHARED_AND_UNTIMED: u32 = 6;
    #[repr(C)]
    struct Handle([u8; 64]);

    let _gpu = gpu();
    let (mut event, mut handle) = (0usize, Handle([0; 64]));
    if role().is_some() {
        std::io::stdin().read_exact(&mut handle.0).unwrap();
        cu_ok!(cuIpcOpenEventHandle(&raw mut event, handle));
        let answers = [(); 3].map(|()| cu!(cuEventQuery(event)));
        eprintln!("{answers:?}");
        cu_ok!(cuEventSynchronize(event));
        return cu_ok!(cuEventDestroy_v2(event));
    }
    let stream = Stream::new();
    let gate = stream.gate();
    cu_ok!(cuEventCreate(&raw mut event, SHARED_AND_UNTIMED));
    cu_ok!(cuEventRecord(event, stream.handle()));
    cu_ok!(cuIpcGetEventHandle(&raw mut handle, event));
    let mut command = rerun("waiter");
    let mut child =
        command.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::piped()).spawn().unwrap();
    child.stdin.take().unwrap().write_all(&handle.0).unwrap();
    let answers = BufReader::new(child.stderr.as_mut().unwrap()).lines().next().unwrap().unwrap();
    gate.open();
    stream.synchronize();
    assert!(child.wait().unwrap().success());
    assert_eq!(answers, "[600, 600, 600]");
    cu_ok!(cuEventDestroy_v2(event));
}
