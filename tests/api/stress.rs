//! Threads that write and verify every block while they pass blocks around and replace their streams.

use crate::handle::*;
use std::sync::Mutex;
use std::time::{Duration, Instant};
use weir_kit::{Event, use_device};

/// A written block on its way to another thread.
struct Parcel {
    block: Block,
    seed: u32,
    written: Event,
}

#[derive(Clone, Copy)]
struct Load {
    threads: u64,
    /// Each thread makes at least this many requests, for at least this long.
    requests: usize,
    time: Duration,
    /// The largest request is 256 bytes doubled this often.
    doublings: u8,
}

/// Gives the counts of verified blocks, refused requests, trims and replaced streams.
fn work(pool: Ref, post: &Mutex<Vec<Parcel>>, seed: u64, load: Load) -> [usize; 4] {
    let (start, [mut blocks, mut refusals, mut trims, mut streams]) = (Instant::now(), [0; 4]);
    use_device(0);
    let (mut random, mut stream, mut own) =
        (fastrand::Rng::with_seed(seed), Stream::new(), Vec::new());
    while blocks + refusals < load.requests || start.elapsed() < load.time {
        let (most, seed) = (256 << random.u8(..=load.doublings), random.u32(..));
        let delay = Duration::from_micros(if random.u8(..8) == 0 { random.u64(..500) } else { 0 });
        match pool.try_allocate(&stream, random.usize(1..=most), 0) {
            Ok(block) => {
                block.fill(&stream, seed);
                own.push((block, seed));
                blocks += 1;
            }
            Err(failure) if failure.status == WEIR_ERROR_OUT_OF_MEMORY => {
                refusals += 1;
                if let Some((block, seed)) = own.pop() {
                    block.check(&stream, seed);
                    pool.free(&stream, block);
                }
            }
            Err(failure) => panic!("{failure:?}"),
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
            0 => {
                pool.trim(0);
                trims += 1;
            }
            1..4 => {
                let next = Stream::new();
                next.wait_for(&stream);
                stream = next;
                streams += 1;
            }
            _ => {}
        }
    }
    for (block, seed) in own {
        block.check(&stream, seed);
        pool.free(&stream, block);
    }
    [blocks, refusals, trims, streams]
}

fn stress(gpu: &Gpu, pool: Resource) {
    let threads = if gpu.simulator().is_some() { 4 } else { 8 };
    run(gpu, pool, Load { threads, requests: 500, time: Duration::ZERO, doublings: 15 });
}

fn run(gpu: &Gpu, pool: Resource, load: Load) {
    let post = Mutex::new(Vec::new());
    let counts: Vec<_> = std::thread::scope(|scope| {
        let (pool, post) = (*pool, &post);
        let threads: Vec<_> = (0..load.threads)
            .map(|seed| scope.spawn(move || work(pool, post, seed, load)))
            .collect();
        threads.into_iter().map(|thread| thread.join().unwrap()).collect()
    });
    let [blocks, refusals, trims, streams] =
        [0, 1, 2, 3].map(|i| counts.iter().map(|c| c[i]).sum::<usize>());
    let moved = pool.statistics().remapped_bytes / MIB;
    println!(
        "{blocks} blocks, {refusals} refusals, {trims} trims, {streams} streams, {moved} MiB remapped"
    );
    assert_eq!(gpu.wrong_words(), 0);
    let stream = Stream::new();
    for Parcel { block, seed, .. } in post.into_inner().unwrap() {
        block.check(&stream, seed);
        pool.free(&stream, block);
    }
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
    let (gpu, pool) = (gpu(), pool!(max_size: 32 * MIB));
    stress(&gpu, pool.clone());
    assert!(pool.statistics().remapped_bytes > 0);
}

#[test]
fn no_word_is_wrong_in_a_compact_pool_with_a_release_threshold() {
    stress(&gpu(), pool!(compact: true, release_threshold: 16 * MIB));
}

#[test]
fn no_word_is_wrong_on_slabs() {
    stress(&gpu(), pool!(max_size: 48 * MIB, backing: WEIR_BACKING_SLABS));
}

#[test]
fn no_word_is_wrong_in_pinned_memory() {
    stress(&gpu(), properties!(max_size: 48 * MIB).pinned_pool().unwrap());
}

#[test]
#[ignore = "it takes three minutes, and is meant for a GPU"]
fn soak() {
    let load = Load { threads: 16, requests: 0, time: Duration::from_secs(185), doublings: 18 };
    run(&gpu(), pool!(max_size: 640 * MIB), load);
}
