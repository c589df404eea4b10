//! The host memory that a pool uses, as this program's allocator sees it.

use crate::handle::*;
use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;

struct Counting;

thread_local! {
    static HELD: Cell<isize> = const { Cell::new(0) };
    static CALLS: Cell<usize> = const { Cell::new(0) };
}

unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        HELD.set(HELD.get() + layout.size() as isize);
        CALLS.set(CALLS.get() + 1);
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, ptr: *mut u8, layout: Layout) {
        HELD.set(HELD.get() - layout.size() as isize);
        unsafe { System.dealloc(ptr, layout) }
    }
}

#[global_allocator]
static ALLOCATOR: Counting = Counting;

#[test]
fn a_live_block_costs_at_most_128_bytes_of_host_memory() {
    let _gpu = gpu();
    let (pool, stream) = (pool!(), Stream::new());
    let (mut blocks, mut random) = (Vec::with_capacity(300_000), fastrand::Rng::with_seed(1));
    let (before, mut worst) = (HELD.get(), 0);
    while blocks.len() < blocks.capacity() {
        blocks.push(pool.allocate(&stream, random.usize(1..4 * KIB)));
        // Frees leave holes, which need bookkeeping too.
        if random.u8(..4) == 0 {
            pool.free(&stream, blocks.swap_remove(random.usize(..blocks.len())));
        }
        if blocks.len() >= 20_000 {
            worst = worst.max((HELD.get() - before) as usize / blocks.len());
        }
    }
    blocks.into_iter().for_each(|block| pool.free(&stream, block));
    assert!((1..=128).contains(&worst), "{worst} bytes for each block");
}

#[test]
fn the_common_path_takes_nothing_from_the_host_heap() {
    let _gpu = gpu();
    let (pool, stream) = (pool!(), Stream::new());
    let run = || {
        for _ in 0..10_000 {
            let blocks = [256, 5000, 3 * MIB].map(|bytes| pool.allocate(&stream, bytes));
            blocks.into_iter().for_each(|block| pool.free(&stream, block));
        }
    };
    run();
    let before = CALLS.get();
    run();
    assert_eq!(CALLS.get() - before, 0);
}
