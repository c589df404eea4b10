//! The pool of pinned host memory.

use crate::handle::*;

fn is_pinned(address: usize) -> bool {
    let mut memory_type = 0u32;
    cu!(cuPointerGetAttribute(&raw mut memory_type, 2u32, address)) == 0 && memory_type == 1
}

#[test]
fn an_odd_size_wastes_at_most_one_page_and_trim_unpins_it() {
    let _gpu = gpu();
    let pool = properties!().pinned_pool().unwrap();
    let block = pool.allocate_sync(129 * MIB + MIB / 2);
    let now = pool.statistics();
    assert!(now.held_bytes - block.bytes <= now.page_size && now.page_size <= 2 * MIB);
    assert!(is_pinned(block.address) && is_pinned(block.range().end - 1));
    pool.free_sync(block);
    assert_eq!(pool.trim(0), now.held_bytes);
    assert!(!is_pinned(block.address));
}

#[test]
fn no_block_spans_two_registrations_so_every_copy_works() {
    let _gpu = gpu();
    let (pool, on_card, stream) = (properties!().pinned_pool().unwrap(), pool!(), Stream::new());
    let pieces: Vec<_> = (0..6).map(|_| pool.allocate_sync(2 * MIB)).collect();
    pieces.into_iter().for_each(|block| pool.free_sync(block));
    let (source, block) = (on_card.allocate(&stream, 6 * MIB), pool.allocate(&stream, 6 * MIB));
    source.fill(&stream, 4);
    stream.copy(block.address, source.address, block.bytes);
    stream.synchronize();
    let last = block.bytes / 4 - 1;
    assert_eq!(unsafe { block.ptr().cast::<u32>().add(last).read() }, weir_kit::pattern(4, last));
    pool.free(&stream, block);
    on_card.free(&stream, source);
}

#[test]
fn even_the_freeing_stream_gets_other_memory_while_its_work_runs() {
    let _gpu = gpu();
    let (pool, stream) = (properties!(initial_size: 8 * MIB).pinned_pool().unwrap(), Stream::new());
    let _gate = stream.gate();
    let busy = pool.cycle(&stream, MIB);
    let next = pool.allocate(&stream, MIB);
    assert!(!next.overlaps(busy));
    next.touch(1);
    pool.free(&stream, next);
}

#[test]
fn at_its_limit_it_waits_so_that_the_cpu_may_write_at_once() {
    let _gpu = gpu();
    let (pool, stream) = (properties!(max_size: 2 * MIB).pinned_pool().unwrap(), Stream::new());
    for _ in 0..2 {
        let block = pool.allocate(&stream, 2 * MIB);
        block.touch(1);
        block.occupy(&stream, 2);
        pool.free(&stream, block);
    }
}

#[test]
fn an_absent_numa_node_is_an_error() {
    let _gpu = gpu();
    refused(
        properties!(numa_node: 1000).pinned_pool(),
        WEIR_ERROR_INVALID_ARGUMENT,
        "NUMA node 1000",
    );
}

#[test]
fn where_registered_memory_is_of_no_use_the_slabs_are_the_drivers() {
    for lacking in ["host_pointers", "host_register"] {
        let Some((_gpu, sim)) = simulator() else { return };
        sim.set(lacking, 0);
        assert!(get!(weir_buffer_resource_supports_pinned(0)).unwrap());
        let (pool, stream) = (properties!().pinned_pool().unwrap(), Stream::new());
        let before = sim.calls("cuMemHostAlloc");
        for _ in 0..3 {
            assert!(is_pinned(pool.cycle(&stream, KIB).address));
        }
        assert_eq!(sim.calls("cuMemHostAlloc"), before + 1);
        assert_eq!(pool.trim(0), 2 * MIB);
    }
}

#[test]
fn a_device_that_cannot_map_host_memory_has_no_pinned_pool() {
    let Some((_gpu, sim)) = simulator() else { return };
    sim.set("host_mapping", 0);
    refused(properties!().pinned_pool(), WEIR_ERROR_UNSUPPORTED, "host address");
}

#[test]
fn a_refused_pinning_is_an_error_and_never_pageable_memory() {
    let Some((_gpu, sim)) = simulator() else { return };
    let pool = properties!().pinned_pool().unwrap();
    sim.set("pinned_memory", sim.get("pinned_bytes") + 4 * MIB as u64);
    refused(pool.try_allocate_sync(64 * MIB, 0), WEIR_ERROR_OUT_OF_MEMORY, "pinning");
    sim.fail("cuMemHostRegister", 0, 1, 304);
    refused(pool.try_allocate_sync(MIB, 0), WEIR_ERROR_CUDA, "cuMemHostRegister");
    assert_eq!(pool.statistics().held_bytes, 0);
    pool.free_sync(pool.allocate_sync(MIB));
}
