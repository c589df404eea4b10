//! The addresses that a pool holds, and the count that says when they have changed.

use crate::handle::*;
use std::ops::Range;

fn ranges(pool: Ref) -> Vec<Range<usize>> {
    let next = |from: usize| {
        let (mut base, mut bytes) = (std::ptr::null_mut(), 0);
        call!(weir_pool_next_held_range(pool.0, from as _, &mut base, &mut bytes)).unwrap();
        (bytes > 0).then(|| base as usize..base as usize + bytes)
    };
    std::iter::successors(next(0), |last| next(last.end)).collect()
}

fn is_inside(block: Block, ranges: &[Range<usize>]) -> bool {
    ranges.iter().any(|range| range.start <= block.address && block.range().end <= range.end)
}

/// Runs a step, which must change the ranges and be counted. They must then be what is held.
fn changed<T>(pool: Ref, step: impl FnOnce() -> T) -> T {
    let (count, before) = (weir_held_changes(), ranges(pool));
    let (result, after) = (step(), ranges(pool));
    assert!(weir_held_changes() > count && after != before);
    assert!(after.is_sorted_by(|lower, upper| lower.end < upper.start));
    assert_eq!(after.iter().map(Range::len).sum::<usize>(), pool.statistics().held_bytes);
    result
}

#[test]
fn growing_and_trimming_are_counted_on_pages_and_on_slabs() {
    let _gpu = gpu();
    for pool in [pool!(), properties!().slab_pool(*device(0)).unwrap()] {
        let [first, middle, last] =
            [(); 3].map(|()| changed(*pool, || pool.allocate_sync(16 * MIB)));
        pool.free_sync(middle);
        changed(*pool, || pool.trim(0));
        assert!(!is_inside(middle, &ranges(*pool)));
        for block in [first, last] {
            assert!(is_inside(block, &ranges(*pool)));
            pool.free_sync(block);
        }
    }
}

#[test]
fn moving_pages_pausing_and_resuming_are_counted() {
    let _gpu = gpu();
    let (pool, stream) = (pool!(max_size: 12 * MIB), Stream::new());
    let [first, middle, last] = [(); 3].map(|()| pool.allocate(&stream, 4 * MIB));
    pool.free(&stream, first);
    pool.free(&stream, last);
    let moved = changed(*pool, || pool.allocate(&stream, 8 * MIB));
    assert!(is_inside(moved, &ranges(*pool)));
    changed(*pool, || pool.pause(WEIR_PAUSE_DISCARD, 0).unwrap());
    changed(*pool, || pool.resume().unwrap());
    pool.free(&stream, moved);
    pool.free(&stream, middle);
}

#[test]
fn both_sides_of_an_adaptor_are_listed() {
    let _gpu = gpu();
    let pair = create!(weir_routing_adaptor_create(pool!().0, pool!().0, MIB)).unwrap();
    for block in [KIB, 4 * MIB].map(|bytes| pair.allocate_sync(bytes)) {
        assert!(is_inside(block, &ranges(*pair)));
        pair.free_sync(block);
    }
}
