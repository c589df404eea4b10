//! Threads that write and verify every block while they pass blocks around and replace their streams.

use crate::handle::*;
use std::sync::Mutex;
use std::time::Duration;
use weir_kit::{Event, use_device};

/// A written block on its way to another thread.
struct Parcel {
    block: Block,
    seed: u32,
    written: Event,
}

fn work(pool: Ref, post: &Mutex<Vec<Parcel>>, seed: u64, steps: usize) {
    use_device(0);
    let (mut random, mut stream, mut own) =
        (fastrand::Rng::with_seed(seed), Stream::new(), Vec::new());
    for _ in 0..steps {
        let (most, seed) = (256 << random.u8(..14), random.u32(..));
        let delay = Duration::from_micros(if random.u8(..8) == 0 { random.u64(..500) } else { 0 });
        match pool.try_allocate(&stream, random.usize(1..=most), 0) {
            Ok(block) => {
                block.fill(&stream, seed);
                own.push((block, seed));
            }
            Err(failure) => assert_eq!(failure.status, WEIR_ERROR_OUT_OF_MEMORY, "{failure:?}"),
        }
        if own.len() > 8 {
            let (mut block, mut seed) = own.swap_remove(random.usize(..own.len()));
            if random.bool() {
                let mut post = post.lock().unwrap();
                post.push(Parcel { block, seed, written: stream.record() });
                if post.len() < 8 {
                    continue;
                }
                let parcel = post.remove(0);
                stream.wait(&parcel.written);
                (block, seed) = (parcel.block, parcel.seed);
            }
            stream.slow_check(block.address, block.bytes, seed, delay);
            pool.free(&stream, block);
        }
        match random.u8(..) {
            0 => _ = pool.trim(0),
            1 => {
                let next = Stream::new();
                next.wait_for(&stream);
                stream = next;
            }
            _ => {}
        }
    }
    for (block, seed) in own {
        block.check(&stream, seed);
        pool.free(&stream, block);
    }
}

fn stress(gpu: &Gpu, pool: Resource) {
    let (threads, steps) = if gpu.simulator().is_some() { (4, 800) } else { (8, 1000) };
    let post = Mutex::new(Vec::new());
    std::thread::scope(|scope| {
        for seed in 0..threads {
            let (pool, post) = (*pool, &post);
            scope.spawn(move || work(pool, post, seed, steps));
        }
    });
    assert_eq!(gpu.wrong_words(), 0);
    post.into_inner().unwrap().into_iter().for_each(|parcel| pool.free_sync(parcel.block));
    pool.trim(0);
    let end = pool.statistics();
    assert!(
        end.held_bytes == 0 && end.live_bytes == 0 && end.peak_held_bytes <= end.max_size,
        "{end:?}"
    );
}

#[test]
fn no_word_is_wrong_with_room_to_spare() {
    stress(&gpu(), pool!());
}

#[test]
fn no_word_is_wrong_under_a_tight_limit() {
    stress(&gpu(), pool!(max_size: 16 * MIB));
}

#[test]
fn no_word_is_wrong_in_a_compact_pool_with_a_release_threshold() {
    stress(&gpu(), pool!(compact: true, release_threshold: 16 * MIB));
}

#[test]
fn no_word_is_wrong_on_slabs() {
    stress(&gpu(), pool!(max_size: 24 * MIB, backing: WEIR_BACKING_SLABS));
}

#[test]
fn no_word_is_wrong_in_pinned_memory() {
    stress(&gpu(), properties!(max_size: 24 * MIB).pinned_pool().unwrap());
}
