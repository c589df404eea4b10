//! What can be shared, and what an importer sees.

use super::*;

#[test]
fn another_process_reads_and_writes_blocks_of_every_kind_of_device_pool() {
    let Some(_gpu) = start() else { return };
    let (stream, mut importer) = (Stream::new(), Peer::new());
    let slabs = || pool!(backing: WEIR_BACKING_SLABS);
    let over = |upstream: Resource| properties!().slab_pool(*upstream).unwrap();
    let (small, large) = (slabs(), pool!());
    let routed = create!(weir_routing_adaptor_create(small.0, large.0, MIB)).unwrap();
    let tracked = create!(weir_tracking_adaptor_create(large.0, false)).unwrap();
    let narrow = pool!(page_size: 2 * MIB);
    for pool in [pool!(), narrow, slabs(), over(pool!()), over(slabs()), routed, tracked] {
        assert!(pool.has(WEIR_PROPERTY_SHAREABLE));
        let (before, _) = shared_block(*pool, KIB);
        let shared = [4 * KIB, 35 * MIB + 4].map(|bytes| shared_block(*pool, bytes));
        for (block, handle) in shared {
            assert_eq!(handle.bytes, block.bytes);
            let address = importer.open(&handle).unwrap();
            importer.check(address, block.bytes, 1);
            // The close waits for this.
            importer.tell(Order::Fill(address, block.bytes, 2));
            importer.tell(Order::Close(address));
            block.check(&stream, 2);
            pool.free(&stream, block);
        }
        before.check(&stream, 1);
        pool.free(&stream, before);
    }
}

#[test]
fn part_of_a_block_can_be_shared_and_nothing_beyond_it() {
    let Some(_gpu) = start() else { return };
    let (stream, mut importer) = (Stream::new(), Peer::new());
    for backing in BACKINGS {
        let pool = pool!(backing: backing);
        let (block, _) = shared_block(*pool, 24 * MIB);
        let (inside, rest) = (block.address + 15 * MIB + 8, 9 * MIB - 8);
        stream.fill(inside, 2 * MIB, 3);
        stream.synchronize();
        let address = importer.open(&try_share(*pool, inside, 2 * MIB).unwrap()).unwrap();
        importer.check(address, 2 * MIB, 3);
        importer.tell(Order::Close(address));
        assert_eq!(try_share(*pool, inside, WEIR_UNLIMITED).unwrap().bytes, rest);
        refused(try_share(*pool, inside, 0), WEIR_ERROR_INVALID_ARGUMENT, "nothing to share");
        for bytes in [rest + 1, usize::MAX - 1] {
            let cause = format!("the block has {rest}");
            refused(try_share(*pool, inside, bytes), WEIR_ERROR_INVALID_ARGUMENT, &cause);
        }
        pool.free_sync(block);
        refused(try_share(*pool, inside, 1), WEIR_ERROR_INVALID_ARGUMENT, "not a live block");
    }
}

#[test]
fn each_open_of_a_handle_is_closed_by_itself_also_in_the_exporter() {
    let Some(_gpu) = start() else { return };
    let (stream, mut importer) = (Stream::new(), Peer::new());
    for backing in BACKINGS {
        let pool = pool!(backing: backing);
        let (block, handle) = shared_block(*pool, KIB);
        assert_eq!(try_share(*pool, block.address, KIB).unwrap().opaque, handle.opaque);
        let [first, second] = [(); 2].map(|()| importer.open(&handle).unwrap());
        let own = open(&handle).unwrap();
        importer.tell(Order::Close(first));
        stream.fill(own, KIB, 2);
        close(own).unwrap();
        importer.check(second, KIB, 2);
        importer.tell(Order::Close(second));
        refused(close(own), WEIR_ERROR_INVALID_ARGUMENT, "has been closed");
        pool.free_sync(block);
        assert!(pool.trim(0) > 0);
    }
}

#[test]
fn every_damaged_bit_of_a_handle_is_noticed() {
    let _gpu = gpu();
    let pool = pool!();
    let (block, handle) = shared_block(*pool, KIB);
    assert_eq!(size_of_val(&handle), 64);
    let sizes = (0..usize::BITS).map(|bit| ShareHandle { bytes: KIB ^ (1 << bit), ..handle });
    let others = (0..8 * handle.opaque.len()).map(|bit| {
        let mut damaged = handle;
        damaged.opaque[bit / 8] ^= 1 << (bit % 8);
        damaged
    });
    for damaged in sizes.chain(others).chain([BLANK]) {
        refused(open(&damaged), WEIR_ERROR_INVALID_ARGUMENT, "damaged");
    }
    pool.free_sync(block);
}

#[test]
fn memory_that_cannot_be_shared_says_why() {
    let _gpu = gpu();
    let over = |upstream: Resource| properties!().slab_pool(*upstream).unwrap();
    let (full, plain) = (pool!(max_size: KIB), device(0));
    let cases = [
        (properties!().pinned_pool().unwrap(), "only device memory"),
        (over(managed()), "only device memory"),
        (over(properties!().driver_pool().unwrap()), "no CUDA IPC"),
        (create!(weir_fallback_adaptor_create(full.0, plain.0)).unwrap(), "no pool served it"),
    ];
    for (resource, cause) in cases {
        let block = resource.allocate_sync(MIB);
        assert!(!resource.has(WEIR_PROPERTY_SHAREABLE));
        refused(try_share(*resource, block.address, MIB), WEIR_ERROR_UNSUPPORTED, cause);
        resource.free_sync(block);
    }
    assert!(!plain.has(WEIR_PROPERTY_SHAREABLE));
    refused(try_share(*plain, 256, 1), WEIR_ERROR_INVALID_ARGUMENT, "not a Weir pool");
}

#[test]
fn a_device_that_cannot_export_pages_has_a_pool_that_cannot_share() {
    let Some((_gpu, sim)) = simulator() else { return };
    sim.set("page_export", 0);
    let pool = pool!();
    let block = pool.allocate_sync(MIB);
    assert!(pool.backing() == WEIR_BACKING_MAPPED && !pool.has(WEIR_PROPERTY_SHAREABLE));
    refused(try_share(*pool, block.address, MIB), WEIR_ERROR_UNSUPPORTED, "cannot export");
    pool.free_sync(block);
}

#[test]
fn another_gpu_opens_a_block_if_it_is_a_peer() {
    let Some((_gpu, sim)) = simulator() else { return };
    for backing in BACKINGS {
        weir_kit::use_device(0);
        let pool = pool!(backing: backing);
        let (block, handle) = shared_block(*pool, MIB);
        sim.set("peer_access", 0);
        refused(open_on(1, &handle), WEIR_ERROR_UNSUPPORTED, "device 1 cannot reach");
        sim.set("peer_access", 1);
        weir_kit::use_device(1);
        let address = open_on(-1, &handle).unwrap();
        Stream::new().slow_check(address, MIB, 1, SLOW);
        close(address).unwrap();
        pool.free_sync(block);
        assert!(pool.trim(0) > 0);
    }
}

#[test]
fn a_capture_survives_a_share_and_an_open_and_refuses_a_close() {
    let Some(_gpu) = start() else { return };
    let (stream, mut exporter) = (Stream::new(), Peer::new());
    for backing in BACKINGS {
        let (pool, theirs) = (pool!(backing: backing), exporter.share(backing, 2 * MIB));
        let capture = stream.capture(CaptureMode::Global);
        let block = pool.allocate(&stream, MIB);
        try_share(*pool, block.address, MIB).unwrap();
        let address = open(&theirs).unwrap();
        stream.check(address, 2 * MIB, 1);
        refused(close(address), WEIR_ERROR_INVALID_STATE, "during a graph capture");
        pool.free(&stream, block);
        capture.end().launch(&stream);
        close(address).unwrap();
        exporter.tell(Order::Reuse);
    }
}
