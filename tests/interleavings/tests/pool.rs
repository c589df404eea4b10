//! Small contests for a pool, each under many schedules. A schedule fails if it deadlocks, if the
//! simulated driver sees a race, if a request that fits is refused, or if the counts end wrong.

use shuttle::scheduler::{PctScheduler, RandomScheduler};
use shuttle::{Config, MaxSteps, Runner, thread};
use std::sync::Arc;
use weir_interleavings::driver::Stream as Handle;
use weir_interleavings::resource::Resource;
use weir_interleavings::resource::pool::{PauseTo, Pool};
use weir_interleavings::resource::pool_properties::{BackingKind, PoolProperties};
use weir_interleavings::size::Layout;
use weir_kit::{KIB, MIB, Simulator, Stream, simulator};

/// For each of the two schedulers.
const SCHEDULES: usize = 125;

struct Contest {
    pool: Pool,
    streams: [Stream; 3],
}

impl Contest {
    fn allocate(&self, stream: usize, bytes: usize) -> usize {
        let (stream, layout) = (&self.streams[stream], Layout::new(bytes, 0).unwrap());
        let address = self.pool.allocate(Handle(stream.handle()), layout).unwrap();
        stream.fill(address, bytes, 1);
        address
    }

    fn free(&self, stream: usize, address: usize, bytes: usize) {
        let (stream, layout) = (&self.streams[stream], Layout::new(bytes, 0).unwrap());
        stream.check(address, bytes, 1);
        self.pool.deallocate(Handle(stream.handle()), address, layout).unwrap();
    }

    fn cycle(&self, stream: usize, sizes: &[usize]) {
        sizes.iter().for_each(|&bytes| self.free(stream, self.allocate(stream, bytes), bytes));
    }
}

fn explore(properties: PoolProperties, contestants: &'static [fn(&Contest)]) {
    let Some((_gpu, sim)) = simulator() else { return };
    sim.set("background", 0);
    sim.set("queries_run_work", 0);
    sim.set("kernel_data", 0);
    let execution = move || {
        let faults = Simulator.get("faults");
        let pool = Pool::device(&properties).unwrap();
        let contest = Arc::new(Contest { pool, streams: [(); 3].map(|()| Stream::new()) });
        let start = |&contestant: &fn(&Contest)| {
            let contest = contest.clone();
            thread::spawn(move || contestant(&contest))
        };
        let threads: Vec<_> = contestants.iter().map(start).collect();
        threads.into_iter().for_each(|thread| thread.join().unwrap());
        contest.pool.trim(0).unwrap();
        let end = contest.pool.usage().unwrap();
        assert_eq!((end.live_bytes, end.pending_bytes), (0, 0));
        assert!(end.peak_held_bytes <= properties.max_size, "{end:?}");
        assert!(Simulator.get("faults") == faults, "{}", Simulator.last_fault());
    };
    let mut config = Config::new();
    (config.stack_size, config.max_steps) = (MIB, MaxSteps::FailAfter(200_000));
    config.silence_warnings = true;
    Runner::new(RandomScheduler::new_from_seed(1, SCHEDULES), config.clone())
        .run(execution.clone());
    Runner::new(PctScheduler::new_from_seed(1, 4, SCHEDULES), config).run(execution);
}

fn limit(max_size: usize) -> PoolProperties {
    PoolProperties { max_size, ..PoolProperties::default() }
}

#[test]
fn streams_take_pages_from_each_other_at_the_limit() {
    explore(
        limit(10 * MIB),
        &[
            |c| c.cycle(0, &[4 * MIB, KIB]),
            |c| c.cycle(1, &[2 * MIB, 4 * MIB]),
            |c| c.cycle(2, &[KIB, 2 * MIB]),
        ],
    );
}

#[test]
fn threads_share_one_stream_while_another_takes_its_frees() {
    explore(
        limit(8 * MIB),
        &[
            |c| c.cycle(0, &[2 * MIB, KIB]),
            |c| c.cycle(0, &[4 * MIB, 2 * MIB]),
            |c| c.cycle(1, &[2 * MIB; 2]),
        ],
    );
}

#[test]
fn two_streams_free_into_each_others_arenas() {
    fn hand_over(contest: &Contest, from: usize, to: usize) {
        for bytes in [KIB, 2 * MIB] {
            let address = contest.allocate(from, bytes);
            contest.streams[to].wait_for(&contest.streams[from]);
            contest.free(to, address, bytes);
        }
    }
    explore(
        limit(6 * MIB),
        &[|c| hand_over(c, 0, 1), |c| hand_over(c, 1, 0), |c| c.cycle(2, &[2 * MIB])],
    );
}

#[test]
fn trims_and_the_background_thread_run_beside_allocations() {
    explore(
        PoolProperties { release_threshold: 0, ..limit(4 * MIB) },
        &[
            |c| c.cycle(0, &[2 * MIB, KIB]),
            |c| c.cycle(1, &[KIB, 2 * MIB]),
            |c| _ = c.pool.trim(0).unwrap(),
        ],
    );
}

#[test]
fn synchronous_callers_wait_beside_streams() {
    fn synchronous(contest: &Contest) {
        let layout = Layout::new(2 * MIB, 0).unwrap();
        let address = contest.pool.allocate_sync(layout).unwrap();
        contest.streams[2].fill(address, 2 * MIB, 2);
        contest.streams[2].synchronize();
        contest.pool.deallocate_sync(address, layout).unwrap();
    }
    explore(
        limit(6 * MIB),
        &[|c| c.cycle(0, &[2 * MIB; 3]), |c| c.cycle(1, &[2 * MIB; 2]), synchronous],
    );
}

#[test]
fn slabs_come_and_go_with_the_supply_unlocked() {
    explore(
        PoolProperties { backing: Some(BackingKind::Slabs), ..limit(8 * MIB) },
        &[
            |c| c.cycle(0, &[2 * MIB, 4 * MIB]),
            |c| c.cycle(1, &[4 * MIB, 2 * MIB]),
            |c| _ = c.pool.trim(0).unwrap(),
        ],
    );
}

#[test]
fn pauses_and_resumes_run_beside_allocations_frees_and_trims() {
    /// It queues no work, which a pause forbids.
    fn allocate(contest: &Contest, from: usize, to: usize) {
        let [from, to] = [from, to].map(|stream| Handle(contest.streams[stream].handle()));
        for layout in [KIB, KIB, 2 * MIB].map(|bytes| Layout::new(bytes, 0).unwrap()) {
            match contest.pool.allocate(from, layout) {
                Ok(address) => contest.pool.deallocate(to, address, layout).unwrap(),
                Err(error) => assert!(error.to_string().contains("paused"), "{error}"),
            }
        }
    }
    fn alternate(contest: &Contest) {
        contest.pool.pause(PauseTo::Discard, false).unwrap();
        contest.pool.trim(0).unwrap();
        contest.pool.usage().unwrap();
        contest.pool.resume().unwrap();
    }
    explore(limit(8 * MIB), &[|c| allocate(c, 0, 0), |c| allocate(c, 1, 2), alternate, alternate]);
}

/// No later free follows these, so a fence that wrongly claims to cover one is not masked.
#[test]
fn a_free_that_meets_another_threads_fence_is_covered_by_it_or_the_next() {
    let free: &[fn(&Contest)] = &[|c| c.cycle(0, &[KIB]), |c| c.cycle(0, &[KIB])];
    explore(PoolProperties { initial_size: 2 * MIB, ..limit(2 * MIB) }, free);
}
