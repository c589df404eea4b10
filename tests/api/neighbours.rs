//! What a pool leaves for the rest of the card.

use crate::handle::*;
use crate::mock::{BOTH, Mock};
use std::thread::sleep;
use std::time::Duration;
use weir_kit::{Simulator, free_memory, isolated_simulator};

const CARD: usize = 2 * GIB;
const MILLISECOND: i64 = 1_000_000;
/// Several looks of the background task.
const A_WHILE: Duration = Duration::from_millis(600);

/// None of this may use a context fence.
fn on_a_small_card(test: impl FnOnce(&Stream)) {
    isolated_simulator(&[("WEIR_SIM_MEMORY", "2GiB"), ("WEIR_SIM_KERNEL_DATA", "0")], || {
        let _gpu = gpu();
        test(&Stream::new());
        assert_eq!(Simulator.calls("cuCtxRecordEvent"), 0);
    });
}

#[test]
fn any_resource_that_finds_the_card_full_gets_the_idle_memory_of_other_pools() {
    on_a_small_card(|stream| {
        let over_a_user = properties!(headroom: 0).slab_pool(*Mock::over(device(0)).own(&BOTH));
        let slabs = pool!(headroom: 0, backing: WEIR_BACKING_SLABS);
        for idle in [pool!(headroom: 0), slabs, over_a_user.unwrap()] {
            let takers: [fn() -> Resource; 4] = [
                || pool!(),
                || pool!(backing: WEIR_BACKING_SLABS),
                || pool!(initial_size: GIB),
                || device(0),
            ];
            for taker in takers {
                idle.cycle(stream, CARD);
                stream.synchronize();
                taker().cycle(stream, GIB);
            }
        }
    });
}

#[test]
fn so_does_a_driver_pool() {
    on_a_small_card(|stream| {
        let (idle, taker) = (pool!(headroom: 0), properties!().driver_pool().unwrap());
        idle.cycle(stream, CARD);
        taker.cycle(stream, GIB);
        // Its release takes a context fence of its own.
        std::mem::forget(taker);
    });
}

#[test]
fn a_request_waits_for_a_neighbours_work_rather_than_fail() {
    on_a_small_card(|stream| {
        let (busy, other) = (pool!(headroom: 0), Stream::new());
        let block = busy.allocate(stream, CARD);
        block.occupy(stream, 1);
        busy.free(stream, block);
        pool!().cycle(&other, GIB);
    });
}

#[test]
fn nothing_but_a_trim_takes_a_pool_below_its_initial_size_or_release_threshold() {
    on_a_small_card(|stream| {
        for floored in
            [properties!(initial_size: 1800 * MIB), properties!(release_threshold: 1800 * MIB)]
        {
            let pool = floored.idle_timeout(MILLISECOND).device_pool().unwrap();
            pool.cycle(stream, 1900 * MIB);
            refused(pool!().try_allocate(stream, GIB, 0), WEIR_ERROR_OUT_OF_MEMORY, "the card");
            sleep(A_WHILE);
            let held = pool.statistics().held_bytes;
            assert!((1792 * MIB..1816 * MIB).contains(&held), "{held}");
            assert_eq!(pool.trim(0), held);
        }
    });
}

#[test]
fn idle_pages_move_before_the_headroom_is_taken() {
    on_a_small_card(|stream| {
        let pool = pool!();
        let blocks: Vec<_> = (0..24).map(|_| pool.allocate(stream, 64 * MIB)).collect();
        blocks.iter().step_by(2).for_each(|&block| pool.free(stream, block));
        pool.cycle(stream, 512 * MIB);
        assert_eq!((pool.statistics().peak_held_bytes, free_memory()), (1536 * MIB, 512 * MIB));
        blocks.iter().skip(1).step_by(2).for_each(|&block| pool.free(stream, block));
    });
}

#[test]
fn the_headroom_goes_to_live_blocks_and_comes_back_when_they_are_idle() {
    on_a_small_card(|stream| {
        for (pool, headroom) in [(pool!(), 512 * MIB), (pool!(headroom: GIB), GIB)] {
            let blocks: Vec<_> = (0..64).map(|_| pool.allocate(stream, CARD / 64)).collect();
            sleep(A_WHILE);
            assert_eq!(free_memory(), 0);
            blocks.into_iter().for_each(|block| pool.free(stream, block));
            eventually("the headroom came back", || free_memory() >= headroom);
            sleep(A_WHILE);
            assert_eq!(pool.statistics().held_bytes, CARD - headroom);
        }
    });
}

#[test]
fn a_steady_job_on_a_full_card_does_not_regrow_on_every_step() {
    on_a_small_card(|stream| {
        let pool = pool!();
        let step = |pause| {
            let before = Simulator.calls("cuMemCreate");
            pool.cycle(stream, CARD - 64 * MIB);
            stream.synchronize();
            sleep(pause);
            Simulator.calls("cuMemCreate") > before
        };
        for pause in [Duration::from_millis(5), A_WHILE] {
            let regrowths = (0..6).filter(|_| step(pause)).count();
            assert!(regrowths <= 2, "{regrowths} with steps of {pause:?}");
        }
    });
}

#[test]
fn the_idle_timeout_returns_the_pages_that_a_busy_pool_does_not_use() {
    let _gpu = gpu();
    let stream = Stream::new();
    let timed = || properties!(idle_timeout: 100 * MILLISECOND);
    for pool in [timed().page_size(2 * MIB).device_pool(), timed().pinned_pool()] {
        let pool = pool.unwrap();
        let blocks = [(); 3].map(|()| pool.allocate(&stream, 16 * MIB));
        blocks.into_iter().for_each(|block| pool.free(&stream, block));
        stream.synchronize();
        let work = || (pool.free(&stream, pool.allocate(&stream, 16 * MIB)), stream.synchronize());
        eventually("the unused pages went", || {
            (work(), pool.statistics().held_bytes).1 <= 16 * MIB
        });
        assert_eq!(pool.statistics().held_bytes, 16 * MIB);
    }
}

#[test]
fn without_a_timeout_idle_pages_stay_and_with_one_they_stay_until_it_passes() {
    let _gpu = gpu();
    let stream = Stream::new();
    let pools = [pool!(), pool!(idle_timeout: 3_600_000 * MILLISECOND), pool!(idle_timeout: 0)];
    pools.iter().for_each(|pool| _ = pool.cycle(&stream, 64 * MIB));
    eventually("the last pool was empty", || pools[2].statistics().held_bytes == 0);
    assert!(pools[..2].iter().all(|pool| pool.statistics().held_bytes == 64 * MIB));
    refused(
        properties!(idle_timeout: 0).driver_pool(),
        WEIR_ERROR_INVALID_ARGUMENT,
        "idle timeout",
    );
}

#[test]
fn idle_memory_of_a_pool_over_a_pool_reaches_the_card() {
    on_a_small_card(|_| {
        let lower = pool!(headroom: 0);
        let upper = properties!().slab_pool(*lower).unwrap();
        let blocks = [(); 32].map(|()| upper.allocate_sync(64 * MIB));
        blocks.into_iter().for_each(|block| upper.free_sync(block));
        let taker = pool!();
        taker.free_sync(taker.allocate_sync(256 * MIB));
    });
}
