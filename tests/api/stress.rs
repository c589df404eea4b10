//! Threads that write and verify every block while they pass blocks around and replace their streams,
//! and are themselves replaced.

use crate::handle::*;
use std::sync::{Mutex, RwLock};
use std::thread;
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
    /// Each thread is replaced after this many requests, for at least this long.
    requests: usize,
    time: Duration,
    /// The largest request is 256 bytes doubled this often.
    doublings: u8,
    /// One request in this many is followed by a trim, or by a new limit.
    trims: Option<u32>,
    captures: bool,
    /// A thread waits for its stream after this many blocks.
    lead: usize,
}

const BRIEF: Load = Load {
    threads: 4,
    requests: 250,
    time: Duration::ZERO,
    doublings: 15,
    trims: Some(256),
    captures: false,
    lead: usize::MAX,
};

/// A context fence breaks a capture that Weir has not seen, so a capture holds this alone until then.
static UNSEEN: RwLock<()> = RwLock::new(());

/// Captures a graph with two temporaries, and replays it. False if there was no memory for it.
fn replay_a_graph(pool: Ref, random: &mut fastrand::Rng, anchor: Block) -> bool {
    let stream = Stream::new();
    let alone = UNSEEN.write().unwrap();
    let capture = stream.capture(CaptureMode::Relaxed);
    pool.record_stream(anchor, &stream).unwrap();
    drop(alone);
    let served = (0..2).all(|_| {
        let Ok(block) = pool.try_allocate(&stream, random.usize(1..MIB), 0) else { return false };
        block.exercise(&stream, random.u32(..));
        pool.free(&stream, block);
        true
    });
    let graph = capture.end();
    (0..2).for_each(|_| graph.launch(&stream));
    pool.free(&stream, anchor);
    served
}

/// Gives the counts of verified blocks, refused requests, trims, replaced streams and graphs.
fn work(
    pool: Ref,
    post: &Mutex<Vec<Parcel>>,
    seed: u64,
    (load, limit): (Load, usize),
) -> [usize; 5] {
    let [mut blocks, mut refusals, mut trims, mut streams, mut graphs] = [0; 5];
    use_device(0);
    let (mut random, mut own) = (fastrand::Rng::with_seed(seed), Vec::new());
    let mut stream = if random.bool() { Stream::per_thread() } else { Stream::new() };
    while blocks + refusals < load.requests {
        let (most, seed) = (256 << random.u8(..=load.doublings), random.u32(..));
        let delay = Duration::from_micros(if random.u8(..8) == 0 { random.u64(..500) } else { 0 });
        let beside_captures = UNSEEN.read().unwrap();
        match pool.try_allocate(&stream, random.usize(1..=most), 0) {
            Ok(block) => {
                block.fill(&stream, seed);
                own.push((block, seed));
                blocks += 1;
                if blocks % load.lead == 0 {
                    stream.synchronize();
                }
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
        if load.trims.is_some_and(|rarity| random.u32(..rarity) == 0) {
            if limit != WEIR_UNLIMITED && random.bool() {
                [limit / 4 * 3, limit].into_iter().for_each(|bytes| pool.set_max_size(bytes));
            } else {
                pool.trim(0);
            }
            trims += 1;
        }
        let anchor = (load.captures && random.u8(..) == 0).then(|| pool.try_allocate_sync(1, 0));
        drop(beside_captures);
        if let Some(Ok(anchor)) = anchor {
            graphs += usize::from(replay_a_graph(pool, &mut random, anchor));
        }
        if random.u8(..) < 3 {
            let next = Stream::new();
            next.wait_for(&stream);
            stream = next;
            streams += 1;
        }
    }
    for (block, seed) in own {
        block.check(&stream, seed);
        pool.free(&stream, block);
    }
    [blocks, refusals, trims, streams, graphs]
}

fn stress(gpu: &Gpu, pool: Resource) {
    run(gpu, pool, Load { threads: if gpu.simulator().is_some() { 4 } else { 8 }, ..BRIEF });
}

/// Gives the statistics from before the last trim.
fn run(gpu: &Gpu, pool: Resource, load: Load) -> PoolStatistics {
    let (post, start, limit) = (Mutex::new(Vec::new()), Instant::now(), pool.statistics().max_size);
    let counts: Vec<_> = thread::scope(|scope| {
        let (pool, post) = (*pool, &post);
        let in_turn = move |place: u64| {
            let turns = (0..).take_while(|&turn| turn < 2 || start.elapsed() < load.time);
            let turn =
                |turn: u64| scope.spawn(move || work(pool, post, turn << 8 | place, (load, limit)));
            Vec::from_iter(turns.map(|number| turn(number).join().unwrap()))
        };
        let places: Vec<_> =
            (0..load.threads).map(|place| scope.spawn(move || in_turn(place))).collect();
        places.into_iter().flat_map(|place| place.join().unwrap()).collect()
    });
    let [blocks, refusals, trims, streams, graphs] =
        [0, 1, 2, 3, 4].map(|i| counts.iter().map(|c| c[i]).sum::<usize>());
    let (last, threads) = (pool.statistics(), counts.len());
    let [moved, live, held] =
        [last.remapped_bytes, last.peak_live_bytes, last.peak_held_bytes].map(|bytes| bytes / MIB);
    println!(
        "{blocks} blocks, {refusals} refusals, {trims} trims or limits, {threads} threads, {streams} streams, \
         {graphs} graphs; MiB: {moved} remapped, at most {live} live and {held} held"
    );
    assert!(gpu.wrong_words() == 0 && (graphs > 0) == load.captures);
    let stream = Stream::new();
    for Parcel { block, seed, .. } in post.into_inner().unwrap() {
        block.check(&stream, seed);
        pool.free(&stream, block);
    }
    eventually("all went back", || (pool.trim(0), pool.statistics().held_bytes).1 == 0);
    assert!(pool.statistics().live_bytes == 0 && last.peak_held_bytes <= limit, "{last:?}");
    last
}

#[test]
fn no_word_is_wrong_with_room_to_spare() {
    stress(&gpu(), pool!());
}

#[test]
fn no_word_is_wrong_under_a_tight_limit_beside_captures() {
    let last = run(&gpu(), pool!(max_size: 32 * MIB), Load { captures: true, ..BRIEF });
    assert!(last.remapped_bytes > 0);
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
fn with_no_limit_and_no_trim_held_bytes_follow_the_live_ones() {
    // Freed blocks that queued work still uses are held too, and a busy GPU lets that queue grow.
    let load = Load { requests: 1000, trims: None, captures: true, lead: 16, ..BRIEF };
    let last = run(&gpu(), pool!(), load);
    assert!(last.peak_held_bytes <= 8 * last.peak_live_bytes + 128 * MIB, "{last:?}");
}

#[test]
#[ignore = "it takes five minutes, and is meant for a GPU"]
fn soak() {
    let time = Duration::from_secs(300);
    let load = Load {
        threads: 32,
        requests: 2000,
        time,
        doublings: 18,
        trims: Some(2048),
        captures: true,
        lead: usize::MAX,
    };
    run(&gpu(), pool!(max_size: 1280 * MIB), load);
}
