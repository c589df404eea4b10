//! One thread's stalled or badly timed call, and locks of the user's, hold up and harm no other.

use crate::handle::*;
use crate::mock::{BOTH, Mock};
use std::ffi::c_void;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::thread;
use weir_kit::{Simulator, free_memory, isolated_simulator, use_device};

/// Runs `meanwhile` on another thread, at the start of the first driver call of this name in `call`.
/// It fails if that other thread cannot finish until the call goes on.
fn during(function: &str, call: impl FnOnce(), meanwhile: impl FnOnce() + Send) {
    let (stalled, finished) = (AtomicBool::new(false), AtomicBool::new(false));
    let mut in_time = false;
    thread::scope(|scope| {
        scope.spawn(|| {
            eventually("the call stalled", || stalled.load(SeqCst));
            use_device(0);
            meanwhile();
            finished.store(true, SeqCst);
        });
        let mut stall = || {
            stalled.store(true, SeqCst);
            in_time = (0..10_000).any(|_| (thread::sleep(SLOW / 20), finished.load(SeqCst)).1);
        };
        Simulator.interrupting(function, &mut stall, call);
    });
    assert!(in_time, "the other thread waited for {function}");
}

#[test]
fn a_stalled_driver_call_on_one_stream_holds_up_no_other() {
    let Some((_gpu, _)) = simulator() else { return };
    for function in ["cuEventRecord", "cuStreamWaitEvent"] {
        let (pool, [stalling, busy, growing, freeing]) =
            (pool!(max_size: 128 * MIB), [(); 4].map(|()| Stream::new()));
        let (small, gate) = (pool.allocate(&stalling, KIB), busy.gate());
        let kept = pool.allocate(&growing, 62 * MIB);
        pool.cycle(&busy, 64 * MIB);
        during(
            function,
            || _ = pool.cycle(&stalling, 32 * MIB),
            || {
                pool.free(&freeing, small);
                pool.free(&growing, pool.allocate(&growing, 16 * MIB));
                pool.statistics();
            },
        );
        gate.open();
        pool.free(&growing, kept);
    }
}

#[test]
fn an_eager_pool_waits_for_a_fence_in_progress_and_spares_an_unseen_capture() {
    let Some((_gpu, sim)) = simulator() else { return };
    let (pool, [freeing, captured]) = (pool!(eager_fences: true), [(); 2].map(|()| Stream::new()));
    let (block, before) = (pool.allocate(&freeing, 4 * MIB), sim.calls("cuCtxRecordEvent"));
    let capture = captured.capture(CaptureMode::Relaxed);
    thread::scope(|scope| {
        let mut trim = None;
        let mut start_trim = || {
            trim = Some(scope.spawn(|| pool.trim(0)));
            thread::sleep(5 * SLOW);
        };
        sim.interrupting("cuEventRecord", &mut start_trim, || pool.free(&freeing, block));
        assert!(trim.unwrap().join().unwrap() >= 4 * MIB);
    });
    assert!(capture.is_intact() && sim.calls("cuCtxRecordEvent") == before);
}

#[test]
fn a_capture_that_begins_on_a_declared_stream_during_a_free_harms_no_allocation() {
    let Some((_gpu, _)) = simulator() else { return };
    let (pool, [declared, own, other]) =
        (pool!(max_size: 128 * MIB), [(); 3].map(|()| Stream::new()));
    let block = pool.allocate(&own, 64 * MIB);
    pool.record_stream(block, &declared).unwrap();
    let (gate, capture) = (declared.gate(), Mutex::new(None));
    block.fill(&declared, 1);
    let begin = || *capture.lock().unwrap() = Some(declared.capture(CaptureMode::Relaxed));
    during("cuEventRecord", || pool.free(&own, block), begin);
    let second = pool.allocate(&other, 64 * MIB);
    refused(pool.try_allocate(&other, 64 * MIB, 0), WEIR_ERROR_OUT_OF_MEMORY, "capture");
    other.synchronize();
    capture.into_inner().unwrap().unwrap().end();
    gate.open();
    pool.cycle(&other, 64 * MIB);
    pool.free(&other, second);
}

#[test]
fn a_pool_can_be_released_under_a_lock_that_its_background_free_is_waiting_for() {
    static LOCK: Mutex<()> = Mutex::new(());
    static WAITING: AtomicBool = AtomicBool::new(false);
    unsafe extern "C-unwind" fn locked(
        object: *mut c_void,
        ptr: *mut c_void,
        bytes: usize,
        alignment: usize,
    ) -> Status {
        WAITING.store(true, SeqCst);
        let _turn = LOCK.lock().unwrap();
        unsafe { BOTH.deallocate_sync.unwrap()(object, ptr, bytes, alignment) }
    }
    let _gpu = gpu();
    let mock = Mock::over(device(0));
    let upstream = mock.own(&Vtable { deallocate_sync: Some(locked), ..BOTH });
    let (pool, turn) =
        (properties!(release_threshold: 0).slab_pool(*upstream).unwrap(), LOCK.lock());
    pool.free_sync(pool.allocate_sync(8 * MIB));
    eventually("the slab was on its way back", || WAITING.load(SeqCst));
    drop((pool, upstream));
    drop(turn);
    eventually("the pool let its upstream go", || std::sync::Arc::strong_count(&mock) == 1);
}

#[test]
fn a_tiny_pool_on_a_full_card_may_be_called_by_the_upstream_that_makes_room_for_it() {
    static TINY: std::sync::OnceLock<Resource> = std::sync::OnceLock::new();
    unsafe extern "C-unwind" fn with_scratch(
        object: *mut c_void,
        ptr: *mut c_void,
        bytes: usize,
        alignment: usize,
    ) -> Status {
        let (status, tiny) = (
            unsafe { BOTH.deallocate_sync.unwrap()(object, ptr, bytes, alignment) },
            TINY.get().unwrap(),
        );
        tiny.free_sync(tiny.allocate_sync(256));
        status
    }
    isolated_simulator(&[("WEIR_SIM_MEMORY", "1GiB")], || {
        let _gpu = gpu();
        let tiny = TINY.get_or_init(|| pool!(max_size: MIB));
        let upstream =
            Mock::over(device(0)).own(&Vtable { deallocate_sync: Some(with_scratch), ..BOTH });
        let big = properties!(release_threshold: 0).slab_pool(*upstream).unwrap();
        let all = big.allocate_sync(free_memory());
        thread::sleep(10 * SLOW);
        big.free_sync(all);
        tiny.free_sync(tiny.allocate_sync(256));
    });
}

#[test]
fn threads_never_take_a_tiny_pool_past_its_limit_and_are_never_refused_within_it() {
    let _gpu = gpu();
    let pool = pool!(max_size: 4 * KIB);
    thread::scope(|scope| {
        for _ in 0..4 {
            scope.spawn(|| (0..500).for_each(|_| pool.free_sync(pool.allocate_sync(KIB))));
        }
    });
    let blocks = [(); 4].map(|()| pool.allocate_sync(KIB));
    refused(pool.try_allocate_sync(1, 0), WEIR_ERROR_OUT_OF_MEMORY, "limit");
    blocks.into_iter().for_each(|block| pool.free_sync(block));
}

#[test]
fn a_call_on_one_pool_does_not_run_another_pools_upstream() {
    thread_local!(static HOLDS_ITS_LOCK: std::cell::Cell<bool> = const { std::cell::Cell::new(false) });
    static DEADLOCKS: AtomicUsize = AtomicUsize::new(0);
    unsafe extern "C-unwind" fn locked(
        o: *mut c_void,
        p: *mut c_void,
        b: usize,
        a: usize,
    ) -> Status {
        DEADLOCKS.fetch_add(HOLDS_ITS_LOCK.get().into(), SeqCst);
        unsafe { BOTH.deallocate_sync.unwrap()(o, p, b, a) }
    }
    isolated_simulator(&[("WEIR_SIM_MEMORY", "2GiB")], || {
        let _gpu = gpu();
        let upstream = Mock::over(host()).own(&Vtable { deallocate_sync: Some(locked), ..BOTH });
        let cache = properties!(release_threshold: 0).slab_pool(*upstream).unwrap();
        let other = pool!();
        let all = other.allocate_sync(2 * GIB);
        let calls: [&dyn Fn(); 3] =
            [&|| _ = other.try_allocate_sync(MIB, 0), &|| _ = other.trim(0), &|| drop(pool!())];
        let found = calls.map(|call| {
            let block = cache.allocate_sync(8 * MIB);
            thread::sleep(15 * SLOW);
            cache.free_sync(block);
            HOLDS_ITS_LOCK.set(true);
            call();
            HOLDS_ITS_LOCK.set(false);
            DEADLOCKS.swap(0, SeqCst)
        });
        other.free_sync(all);
        assert_eq!(found, [0; 3], "on a full card, in a trim, in a release");
    });
}

#[test]
fn two_sheds_at_once_keep_to_the_release_threshold() {
    static STALLED: AtomicBool = AtomicBool::new(false);
    unsafe extern "C-unwind" fn slow(o: *mut c_void, p: *mut c_void, b: usize, a: usize) -> Status {
        if !STALLED.swap(true, SeqCst) {
            thread::sleep(10 * SLOW);
        }
        unsafe { BOTH.deallocate_sync.unwrap()(o, p, b, a) }
    }
    let _gpu = gpu();
    let upstream = Mock::over(device(0)).own(&Vtable { deallocate_sync: Some(slow), ..BOTH });
    let pool = properties!(release_threshold: 32 * MIB).slab_pool(*upstream).unwrap();
    let blocks = [(); 8].map(|()| pool.allocate_sync(8 * MIB));
    thread::sleep(15 * SLOW);
    blocks.into_iter().for_each(|block| pool.free_sync(block));
    eventually("a slab was on its way back", || STALLED.load(SeqCst));
    pool.statistics();
    thread::sleep(20 * SLOW);
    assert_eq!(pool.statistics().held_bytes, 32 * MIB);
}

#[test]
fn evicting_a_stream_holds_up_no_free() {
    let Some((_gpu, sim)) = simulator() else { return };
    let (pool, [own, declared]) = (pool!(), [(); 2].map(|()| Stream::new()));
    let block = pool.allocate(&own, KIB);
    pool.record_stream(block, &declared).unwrap();
    let streams: Vec<_> = (0..300).map(|_| Stream::new()).collect();
    let (stalled, finished, mut in_time) = (AtomicBool::new(false), AtomicBool::new(false), false);
    thread::scope(|scope| {
        scope.spawn(|| {
            eventually("the call stalled", || stalled.load(SeqCst));
            use_device(0);
            pool.free(&own, block);
            finished.store(true, SeqCst);
        });
        let mut stall = || {
            stalled.store(true, SeqCst);
            in_time = (0..100).any(|_| (thread::sleep(SLOW), finished.load(SeqCst)).1);
        };
        let churn = || streams.iter().for_each(|on| pool.free(on, pool.allocate(on, KIB)));
        sim.interrupting("cuEventDestroy_v2", &mut stall, churn);
    });
    assert!(in_time, "the free waited for another stream's cuEventDestroy");
}
