//! Idle pages move under new blocks, with no copy and no wait on the host.

use crate::handle::*;

/// Fills the pool with blocks of one size, the even ones first in the result and the odd ones second.
fn checkerboard(pool: Ref, stream: &Stream, bytes: usize, count: usize) -> [Vec<Block>; 2] {
    let blocks: Vec<_> = (0..count).map(|_| pool.allocate(stream, bytes)).collect();
    [0, 1].map(|parity| blocks.iter().copied().skip(parity).step_by(2).collect())
}

#[test]
fn scattered_pages_join_under_running_kernels_and_no_data_is_harmed() {
    let _gpu = gpu();
    let (first, second) = (Stream::new(), Stream::new());
    for taker in [&first, &second] {
        let pool = pool!(max_size: 64 * MIB);
        let [freed, kept] = checkerboard(*pool, &first, 4 * MIB, 16);
        kept.iter().for_each(|block| block.fill(&first, 1));
        freed.iter().for_each(|block| block.fill(&first, 2));
        let gate = first.gate();
        for block in freed {
            block.check(&first, 2);
            pool.free(&first, block);
        }
        let joined = pool.allocate(taker, 32 * MIB);
        joined.fill(taker, 3);
        gate.open();
        joined.check(taker, 3);
        let now = pool.statistics();
        assert!(now.peak_held_bytes == 64 * MIB && now.remapped_bytes >= 28 * MIB, "{now:?}");
        pool.free(taker, joined);
        for block in kept {
            block.check(&first, 1);
            pool.free(&first, block);
        }
    }
}

#[test]
fn the_new_owner_waits_for_every_stream_that_freed_its_pages() {
    let _gpu = gpu();
    let (pool, taker) = (pool!(max_size: 16 * MIB), Stream::new());
    let streams = [(); 4].map(|()| Stream::new());
    let blocks = streams.each_ref().map(|stream| pool.allocate(stream, 4 * MIB));
    let mut gates = Vec::new();
    for (stream, block) in streams.iter().zip(blocks) {
        block.fill(stream, 1);
        gates.push(stream.gate());
        block.check(stream, 1);
        pool.free(stream, block);
    }
    pool.cycle(&taker, 16 * MIB);
    for gate in gates {
        std::thread::sleep(SLOW);
        assert!(!taker.is_idle());
        gate.open();
    }
}

#[test]
fn half_of_a_64_gib_checkerboard_makes_room_for_40_gib_with_no_wait() {
    let Some((_gpu, sim)) = simulator() else { return };
    let (pool, stream) = (pool!(max_size: 76 * GIB), Stream::new());
    let [freed, kept] = checkerboard(*pool, &stream, 64 * MIB, 1024);
    let (gate, waits) = (stream.gate(), sim.get("host_waits"));
    freed.into_iter().for_each(|block| pool.free(&stream, block));
    let joined = pool.allocate(&stream, 40 * GIB);
    stream.fill(joined.range().end - KIB, KIB, 1);
    assert_eq!(sim.get("host_waits"), waits);
    gate.open();
    kept.into_iter().chain([joined]).for_each(|block| pool.free(&stream, block));
}

#[test]
fn a_page_is_wide_only_where_no_neighbour_will_share_it() {
    let Some((_gpu, _sim)) = simulator() else { return };
    let stream = Stream::new();
    let pages = |pool: Resource, bytes| {
        let block = pool.allocate(&stream, bytes);
        let pages: Vec<_> = pool.extents(block).iter().map(|page| page.len() / MIB).collect();
        pool.free(&stream, block);
        pages
    };
    assert_eq!(pages(pool!(), 128 * MIB), [64, 64]);
    assert_eq!(pages(pool!(), 128 * MIB - KIB), [64, 56, 8]);
    assert_eq!(pages(pool!(), 124 * MIB), [64, 56, 8]);
    assert_eq!(pages(pool!(max_size: 31 * GIB), 128 * MIB), [8; 16]);
    assert_eq!(pages(pool!(compact: true), 128 * MIB), [8; 16]);
}

#[test]
fn addresses_are_reused_so_that_remapping_can_go_on_for_ever() {
    let _gpu = gpu();
    let (pool, stream) = (pool!(max_size: 32 * MIB), Stream::new());
    let reserved = pool.statistics().reserved_address_bytes;
    while pool.statistics().remapped_bytes < 2 * reserved {
        let before = pool.statistics().remapped_bytes;
        let [freed, kept] = checkerboard(*pool, &stream, 4 * MIB, 8);
        freed.into_iter().for_each(|block| pool.free(&stream, block));
        let joined = pool.allocate(&stream, 16 * MIB);
        kept.into_iter().chain([joined]).for_each(|block| pool.free(&stream, block));
        assert!(pool.statistics().remapped_bytes > before);
    }
    assert_eq!(pool.statistics().reserved_address_bytes, reserved);
}

#[test]
fn a_compact_pool_moves_pages_where_another_would_grow() {
    let _gpu = gpu();
    let stream = Stream::new();
    let held = [false, true].map(|compact| {
        let pool = pool!(compact: compact);
        let [freed, kept] = checkerboard(*pool, &stream, 8 * MIB, 8);
        freed.into_iter().for_each(|block| pool.free(&stream, block));
        pool.cycle(&stream, 32 * MIB);
        kept.into_iter().for_each(|block| pool.free(&stream, block));
        pool.statistics().peak_held_bytes
    });
    assert!(held[0] > 64 * MIB && held[1] == 64 * MIB, "{held:?}");
}

#[test]
fn a_slab_pool_returns_its_empty_slabs_before_it_fails() {
    let _gpu = gpu();
    let (pool, stream) = (pool!(max_size: 32 * MIB, backing: WEIR_BACKING_SLABS), Stream::new());
    let [freed, kept] = checkerboard(*pool, &stream, 4 * MIB, 8);
    freed[0].occupy(&stream, 1);
    freed.into_iter().for_each(|block| pool.free(&stream, block));
    pool.cycle(&stream, 16 * MIB);
    kept.into_iter().for_each(|block| pool.free(&stream, block));
}

#[test]
fn remapping_under_a_stream_that_is_far_behind_does_not_get_dearer() {
    let Some((_gpu, sim)) = simulator() else { return };
    let (pool, stream) = (pool!(max_size: 256 * MIB), Stream::new());
    let gate = stream.gate();
    let blocks: Vec<_> = (0..128).map(|_| pool.allocate(&stream, 2 * MIB)).collect();
    blocks.iter().step_by(2).for_each(|&block| pool.free(&stream, block));
    let remap = |_| {
        let before = sim.calls("cuEventQuery");
        (pool.allocate(&stream, 4 * MIB), sim.calls("cuEventQuery") - before)
    };
    let remaps: Vec<_> = (0..30).map(remap).collect();
    gate.open();
    assert!(remaps[29].1 <= 2 * remaps[2].1, "{remaps:?}");
    remaps.into_iter().for_each(|(block, _)| pool.free(&stream, block));
    blocks.iter().skip(1).step_by(2).for_each(|&block| pool.free(&stream, block));
}

#[test]
fn hundreds_of_holes_serve_larger_blocks_at_the_limit() {
    let _gpu = gpu();
    let (pool, stream) = (pool!(max_size: 2 * GIB), Stream::new());
    let [freed, kept] = checkerboard(*pool, &stream, 2 * MIB, 1024);
    freed.into_iter().for_each(|block| pool.free(&stream, block));
    let larger: Vec<_> = (0..256).map(|_| pool.allocate(&stream, 4 * MIB)).collect();
    assert_eq!(pool.statistics().live_bytes, 2 * GIB);
    kept.into_iter().chain(larger).for_each(|block| pool.free(&stream, block));
}
