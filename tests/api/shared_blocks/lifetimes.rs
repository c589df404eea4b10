//! What becomes of a block that is freed, moved or released while another process has it.

use super::*;
use crate::buffers::Owned;
use crate::spilling::Budget;
use std::ptr::null;
use weir_kit::isolated;

const BYTES: usize = 8 * MIB;

#[test]
fn a_freed_block_is_not_reused_moved_or_trimmed_until_every_importer_has_closed_it() {
    let Some(_gpu) = start() else { return };
    let (stream, other, mut importers) = (Stream::new(), Stream::new(), [Peer::new(), Peer::new()]);
    for (backing, bytes) in BACKINGS.into_iter().flat_map(|it| [(it, BYTES), (it, 64 * KIB)]) {
        let pool = pool!(backing: backing, max_size: 2 * BYTES, release_threshold: 0);
        let block = pool.allocate(&stream, bytes);
        block.fill(&stream, 1);
        stream.synchronize();
        let handle = try_share(*pool, block.address, bytes).unwrap();
        let addresses = importers.each_mut().map(|importer| importer.open(&handle).unwrap());
        pool.free(&stream, block);
        refused(open(&handle), WEIR_ERROR_INVALID_STATE, FREED);
        for (importer, address) in importers.iter_mut().zip(addresses) {
            for (stream, size) in [(&stream, bytes), (&other, bytes), (&other, BYTES)] {
                assert!(!pool.cycle(stream, size).overlaps(block));
            }
            let all = pool.try_allocate(&stream, 2 * BYTES, 0);
            refused(all, WEIR_ERROR_OUT_OF_MEMORY, "still open in other processes");
            pool.trim(0);
            let now = pool.statistics();
            assert_eq!((now.live_bytes, now.pending_bytes, now.graph_bytes), (0, bytes, 0));
            importer.check(address, bytes, 1);
            importer.tell(Order::Close(address));
        }
        pool.cycle(&other, 2 * BYTES);
    }
}

#[test]
fn a_handle_for_a_freed_block_is_refused_though_its_address_is_shared_again() {
    let _gpu = gpu();
    for backing in BACKINGS {
        let pool = pool!(backing: backing, max_size: BYTES);
        let (first, stale) = shared_block(*pool, BYTES);
        pool.free_sync(first);
        refused(open(&stale), WEIR_ERROR_INVALID_STATE, FREED);
        let (second, fresh) = shared_block(*pool, BYTES);
        assert_eq!(second, first);
        refused(open(&stale), WEIR_ERROR_INVALID_STATE, FREED);
        close(open(&fresh).unwrap()).unwrap();
        pool.free_sync(second);
        drop(pool);
        refused(open(&fresh), WEIR_ERROR_INVALID_STATE, FREED);
    }
}

#[test]
fn an_open_that_races_with_the_free_gets_the_block_or_an_error() {
    let _gpu = gpu();
    let (pool, stream) = (pool!(), Stream::new());
    for round in 0..100 {
        let (block, handle) = shared_block(*pool, 4 * KIB);
        let opener = std::thread::spawn(move || open(&handle));
        std::thread::sleep(std::time::Duration::from_micros(round * 10));
        pool.free_sync(block);
        let next = pool.allocate_sync(4 * KIB);
        next.fill(&stream, 2);
        match opener.join().unwrap() {
            Ok(address) => {
                stream.check(address, 4 * KIB, 1);
                close(address).unwrap();
            }
            failed => _ = refused(failed, WEIR_ERROR_INVALID_STATE, FREED),
        }
        stream.synchronize();
        pool.free_sync(next);
    }
}

#[test]
fn a_capture_does_not_reuse_its_own_block_while_that_is_open() {
    let _gpu = gpu();
    let (pool, stream) = (pool!(), Stream::new());
    let capture = stream.capture(CaptureMode::Global);
    let block = pool.allocate(&stream, BYTES);
    let address = open(&try_share(*pool, block.address, BYTES).unwrap()).unwrap();
    pool.free(&stream, block);
    assert!(!pool.cycle(&stream, BYTES).overlaps(block));
    drop(capture.end());
    eventually("the graph is gone", || pool.statistics().graph_bytes == 0);
    assert_eq!(pool.statistics().pending_bytes, BYTES);
    close(address).unwrap();
    pool.trim(0);
    assert_eq!(pool.statistics().held_bytes, 0);
}

#[test]
fn a_released_pool_keeps_an_open_block_and_then_gives_it_back() {
    let Some(gpu) = start() else { return };
    let mut importer = Peer::new();
    for backing in BACKINGS {
        let used = || gpu.simulator().map(|sim| sim.get("device_bytes"));
        let (before, pool) = (used(), pool!(backing: backing));
        let (block, handle) = shared_block(*pool, BYTES);
        let address = importer.open(&handle).unwrap();
        pool.free_sync(block);
        drop(pool);
        importer.check(address, BYTES, 1);
        importer.tell(Order::Close(address));
        eventually("the memory went back", || used() <= before);
    }
}

#[test]
fn a_spillable_buffer_stays_on_the_device_while_it_is_open() {
    let _gpu = gpu();
    let (pool, stream) = (pool!(), Stream::new());
    let budget = get!(weir_buffer_resource_create(pool.0, null(), -1, 1, null())).unwrap();
    let device = Ref(unsafe { weir_buffer_resource_device_ref(budget) });
    let buffer = get!(weir_buffer_create(device.0, raw(&stream), MIB, 0)).unwrap();
    let data = unsafe { weir_buffer_data(buffer) } as usize;
    let first = try_share(device, data, MIB).unwrap();
    let (address, cause) = (open(&first).unwrap(), "open in another process");
    refused(get!(weir_spillable_create(buffer)), WEIR_ERROR_INVALID_STATE, cause);
    close(address).unwrap();
    let spillable = get!(weir_spillable_create(buffer)).unwrap();
    refused(open(&first), WEIR_ERROR_INVALID_STATE, FREED);

    let data = get!(weir_spillable_acquire(spillable, raw(&stream))).unwrap() as usize;
    let address = open(&try_share(device, data, MIB).unwrap()).unwrap();
    call!(weir_spillable_give_back(spillable, raw(&stream))).unwrap();
    refused(call!(weir_spillable_spill(spillable)), WEIR_ERROR_INVALID_STATE, cause);
    close(address).unwrap();
    call!(weir_spillable_spill(spillable)).unwrap();
    unsafe { (weir_spillable_destroy(spillable), weir_buffer_resource_release(budget)) };
}

#[test]
fn spilling_passes_over_any_number_of_buffers_that_are_open() {
    let _gpu = gpu();
    let (pool, stream) = (pool!(), Stream::new());
    let budget = Budget::over(*pool);
    let opened = [(); 20].map(|()| {
        let spillable = budget.spillable(&stream, KIB);
        let data = get!(weir_spillable_acquire(spillable, raw(&stream))).unwrap() as usize;
        let address = open(&try_share(*pool, data, KIB).unwrap()).unwrap();
        call!(weir_spillable_give_back(spillable, raw(&stream))).unwrap();
        (spillable, address)
    });
    let newest = budget.spillable(&stream, MIB);
    assert_eq!(get!(weir_buffer_resource_spill(budget.0, MIB)).unwrap(), MIB);
    for (spillable, address) in opened {
        stream.check(address, KIB, 1);
        close(address).unwrap();
        unsafe { weir_spillable_destroy(spillable) };
    }
    unsafe { weir_spillable_destroy(newest) };
}

#[test]
fn a_buffer_that_a_graph_keeps_from_being_spillable_keeps_its_handles() {
    let _gpu = gpu();
    let (pool, stream) = (pool!(), Stream::new());
    let budget = get!(weir_buffer_resource_create(pool.0, null(), -1, 1, null())).unwrap();
    let device = Ref(unsafe { weir_buffer_resource_device_ref(budget) });
    let capture = stream.capture(CaptureMode::Global);
    let buffer = Owned::new(device, &stream, MIB);
    let _graph = capture.end();
    let handle = try_share(device, unsafe { weir_buffer_data(buffer.0) } as usize, MIB).unwrap();
    refused(get!(weir_spillable_create(buffer.0)), WEIR_ERROR_INVALID_STATE, "graph");
    close(open(&handle).unwrap()).unwrap();
    drop(buffer);
    unsafe { weir_buffer_resource_release(budget) };
}

#[test]
fn a_destroyed_buffers_handles_stop_working_though_a_graph_holds_its_block() {
    let _gpu = gpu();
    let (pool, stream) = (pool!(max_size: BYTES), Stream::new());
    let buffer = Owned::new(*pool, &stream, BYTES);
    let capture = stream.capture(CaptureMode::Global);
    call!(weir_buffer_fill(buffer.0, c"x".as_ptr().cast(), 1)).unwrap();
    let graph = capture.end();
    let handle = try_share(*pool, unsafe { weir_buffer_data(buffer.0) } as usize, BYTES).unwrap();
    let address = open(&handle).unwrap();
    drop(buffer);
    refused(open(&handle), WEIR_ERROR_INVALID_STATE, FREED);
    drop(graph);
    eventually("the block was freed", || pool.statistics().live_bytes == 0);
    refused(pool.try_allocate_sync(BYTES, 0), WEIR_ERROR_OUT_OF_MEMORY, "still open");
    close(address).unwrap();
    pool.cycle(&stream, BYTES);
}

fn a_freed_block_keeps_its_contents() {
    let Some(_gpu) = start() else { return };
    let (pool, mut importer) = (pool!(max_size: BYTES), Peer::new());
    let (block, handle) = shared_block(*pool, 6 * MIB);
    assert_eq!(handle.bytes, block.bytes);
    let address = importer.open(&handle).unwrap();
    pool.free_sync(block);
    refused(open(&handle), WEIR_ERROR_INVALID_STATE, FREED);
    refused(pool.try_allocate_sync(block.bytes, 0), WEIR_ERROR_OUT_OF_MEMORY, "");
    importer.check(address, block.bytes, 1);
    importer.tell(Order::Close(address));
    pool.free_sync(pool.allocate_sync(block.bytes));
}

#[test]
fn poisoning_spares_a_shared_block() {
    isolated(&[("WEIR_DEBUG", "poison,leaks")], a_freed_block_keeps_its_contents);
}

#[test]
fn the_quarantine_shares_a_block_without_its_red_zone_and_keeps_it() {
    isolated(&[("WEIR_DEBUG", "sanitizer")], a_freed_block_keeps_its_contents);
}
