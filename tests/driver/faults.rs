//! What the simulator reports, and what it rightly does not.

use crate::raw::{Aliased, Allocation, PAGE, unmap};
use weir_kit::*;

#[track_caller]
fn assert_faults(gpu: &Gpu, kind: &str, body: impl FnOnce()) {
    let fault = gpu.fault_of(body).expect("a fault");
    assert!(fault.contains(kind), "{fault}");
}

#[test]
fn a_race_is_reported_even_if_the_earlier_work_happens_to_have_run() {
    let Some((gpu, sim)) = simulator() else { return };
    let (first, second, data) = (Stream::new(), Stream::new(), Allocation::new(KIB));
    first.fill(data.0, KIB, 1);
    sim.run();
    assert_faults(&gpu, "unordered access", || second.check(data.0, KIB, 1));
    assert_faults(&gpu, "unordered access", || first.memset(data.0 + KIB - 1, 0, 1));
    assert_faults(&gpu, "unordered access", || sim.host_write(data.0, 1));
    gpu.wrong_words();
}

#[test]
fn neighbours_readers_and_work_that_the_host_saw_finish_do_not_race() {
    let Some((_gpu, _)) = simulator() else { return };
    let (first, second, data) = (Stream::new(), Stream::new(), Allocation::new(KIB));
    first.fill(data.0, 256, 1);
    second.fill(data.0 + 256, 256, 2);
    let written = first.record();
    eventually("the event completed", || written.is_done());
    first.check(data.0, 256, 1);
    second.check(data.0, 256, 1);
}

#[test]
fn races_and_unmaps_are_judged_by_the_physical_page() {
    let Some((gpu, _)) = simulator() else { return };
    let (page, first, second) = (Aliased::new(), Stream::new(), Stream::new());
    first.fill(page.old, PAGE, 1);
    assert_faults(&gpu, "unordered access", || second.fill(page.new + KIB, KIB, 2));
    assert_faults(&gpu, "unmap under pending work", || unmap(page.old));
    assert_faults(&gpu, "illegal address", || first.fill(page.old, KIB, 1));
    gpu.synchronize();
    unmap(page.new);
}

#[test]
fn the_branches_of_a_graph_are_unordered() {
    let Some((gpu, _)) = simulator() else { return };
    let (origin, fork, data) = (Stream::new(), Stream::new(), Allocation::new(KIB));
    let capture = origin.capture(CaptureMode::Global);
    origin.fill(data.0, KIB, 1);
    fork.wait_for(&origin);
    origin.fill(data.0, KIB, 2);
    fork.fill(data.0, KIB, 3);
    origin.wait_for(&fork);
    let graph = capture.end();
    assert_faults(&gpu, "unordered access", || graph.launch(&origin));
}

#[test]
fn dead_handles_bad_frees_and_calls_from_callbacks_are_reported() {
    let Some((gpu, _)) = simulator() else { return };
    let stream = Stream::new();
    let (dead_stream, dead_event, freed) =
        (Stream::new().handle(), stream.record().handle(), Allocation::new(KIB).0);
    assert_faults(&gpu, "dead handle", || _ = cu!(cuStreamQuery(dead_stream)));
    assert_faults(&gpu, "dead handle", || _ = cu!(cuEventQuery(dead_event)));
    assert_faults(&gpu, "bad free", || _ = cu!(cuMemFree_v2(freed)));
    assert_faults(&gpu, "callback", || {
        stream.call(|| _ = cu!(cuCtxSynchronize()));
        stream.synchronize();
    });
}

#[test]
fn an_unexpected_fault_fails_the_process() {
    if driver::is_real() {
        return skip("it needs the simulated driver");
    }
    if role().is_some() {
        use_device(0);
        cu!(cuMemFree_v2(0x1000usize));
        return;
    }
    let output = rerun("faulty").env_remove("WEIR_SIM_FAULT_LOG").output().unwrap();
    assert_eq!(output.status.code(), Some(70));
    assert!(String::from_utf8_lossy(&output.stderr).contains("bad free"));
}

#[test]
fn an_injected_failure_hits_the_chosen_calls_only() {
    let Some((_gpu, sim)) = simulator() else { return };
    let (calls, waits) = (sim.calls("cuCtxSynchronize"), sim.get("host_waits"));
    sim.fail("cuCtxSynchronize", 1, 2, 12345);
    assert_eq!([(); 4].map(|()| cu!(cuCtxSynchronize())), [0, 12345, 12345, 0]);
    assert_eq!((sim.calls("cuCtxSynchronize") - calls, sim.get("host_waits") - waits), (4, 2));
}

#[test]
fn an_old_driver_lacks_the_newer_calls() {
    isolated_simulator(&[("WEIR_SIM_DRIVER_VERSION", "12000")], || {
        assert!(driver::symbol("cuCtxRecordEvent").is_none());
        assert!(driver::symbol("cuEventRecord").is_some());
    });
}
