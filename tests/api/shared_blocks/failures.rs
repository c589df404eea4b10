//! Each driver call of sharing fails in turn, in the importer and in the exporter.

use super::*;
use weir_kit::{Simulator, use_device};

const UNHEARD_OF: i32 = 31337;
const FAILURES: [(u64, i32); 3] = [(1, UNHEARD_OF), (1, 2), (u64::MAX, 709)];
/// On mapped pages of 2 MiB it takes two messages.
const BYTES: usize = 36 * MIB;

/// Fails each of an operation's calls in turn, and gives every result to `settle`.
fn sweep<T>(sim: Simulator, operation: impl Fn() -> Outcome<T>, settle: impl Fn(Outcome<T>)) {
    for (count, code) in FAILURES {
        for skip in 0.. {
            let objects =
                || ["allocations", "pages", "mappings", "reservations"].map(|it| sim.get(it));
            let (before, files) = (objects(), descriptors().len());
            let (injected, releases) = (sim.get("injected"), sim.get("injected_releases"));
            sim.fail_any(skip, count, code);
            let result = operation();
            sim.stop_failing();
            // The calls that restore this thread's context and capture mode may have failed too.
            while cu!(cuCtxPopCurrent_v2(0usize)) == 0 {}
            use_device(0);
            cu_ok!(cuThreadExchangeStreamCaptureMode([0u32].as_mut_ptr()));
            if let Err(failure) = &result {
                let is_named = failure.message.contains(&format!("({code})"));
                assert!(is_named, "call {skip}: {failure:?}");
            }
            settle(result);
            if sim.get("injected_releases") == releases {
                assert_eq!((objects(), descriptors().len()), (before, files), "call {skip}");
            }
            if sim.get("injected") == injected {
                assert!(skip > 0);
                break;
            }
        }
    }
}

#[test]
fn an_importer_survives_each_failure_of_an_open_and_a_close() {
    weir_kit::isolated_simulator(&[], || {
        let Some(_gpu) = start() else { return };
        let (mut exporter, stream) = (Peer::new(), Stream::new());
        let use_and_close = |address| {
            stream.check(address, KIB, 1);
            close(address).unwrap();
        };
        for backing in BACKINGS {
            let handle = exporter.share(backing, BYTES);
            sweep(
                Simulator,
                || open(&handle),
                |opened| {
                    use_and_close(opened.or_else(|_| open(&handle)).unwrap());
                },
            );
            let address = std::cell::Cell::new(open(&handle).unwrap());
            sweep(
                Simulator,
                || close(address.get()),
                |closed| {
                    closed.unwrap_or_else(|_| use_and_close(address.get()));
                    address.set(open(&handle).unwrap());
                },
            );
            use_and_close(address.get());
            exporter.tell(Order::Reuse);
        }
    });
}

#[test]
fn an_exporter_survives_each_failure_of_a_share_and_of_serving_it() {
    weir_kit::isolated_simulator(&[], || {
        let Some(_gpu) = start() else { return };
        let (sim, mut importer) = (Simulator, Peer::new());
        let slabs = pool!(backing: WEIR_BACKING_SLABS);
        let (block, first) = shared_block(*slabs, MIB);
        sweep(
            sim,
            || try_share(*slabs, block.address, MIB),
            |handle| {
                assert!(handle.is_err() || handle.unwrap().opaque == first.opaque);
            },
        );
        slabs.free_sync(block);

        let pool = pool!(max_size: BYTES);
        let (block, handle) = shared_block(*pool, BYTES);
        let mut open_and_close = || {
            let address = importer.open(&handle)?;
            importer.check(address, KIB, 1);
            importer.try_to::<()>(Order::Close(address))
        };
        // They are made on the exporter's own thread, so each function is failed by name.
        let functions = [
            "cuCtxGetCurrent",
            "cuCtxPushCurrent",
            "cuThreadExchangeStreamCaptureMode",
            "cuMemExportToShareableHandle",
            "cuCtxPopCurrent",
        ];
        let (files, all, earlier) =
            (descriptors().len(), sim.all_calls(), functions.map(|it| sim.calls(it)));
        open_and_close().unwrap();
        let calls: Vec<_> =
            functions.iter().zip(earlier).map(|(it, n)| sim.calls(it) - n).collect();
        assert_eq!(calls.iter().sum::<u64>(), sim.all_calls() - all);
        for (function, calls) in functions.into_iter().zip(calls) {
            for skip in 0..calls {
                sim.fail(function, skip, 1, UNHEARD_OF);
                let result = open_and_close();
                sim.stop_failing();
                if result.is_err() || function.contains("Export") {
                    let message = refused(result, WEIR_ERROR_CUDA, function);
                    assert!(message.contains("in the exporting process"), "{message}");
                }
                open_and_close().unwrap();
            }
        }
        eventually("the descriptors closed", || descriptors().len() == files);
        pool.free_sync(block);
        assert_eq!(pool.trim(0), BYTES);
    });
}
