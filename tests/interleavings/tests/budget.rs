//! Small contests for a BufferResource, each under many schedules. A schedule fails if it deadlocks
//! or loses a wake-up, if the simulated driver sees a race, if a word comes back wrong, if a request
//! that fits is refused, or if the accounts end wrong.

use shuttle::scheduler::{PctScheduler, RandomScheduler};
use shuttle::{Config, MaxSteps, Runner, thread};
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Mutex};
use std::time::Duration;
use weir_interleavings::budget::{
    BufferResource, DiskSettings, HostSettings, MemoryType, Owner, Settings, Spillable, Statistics,
    WEIR_LOCATION_DEVICE,
};
use weir_interleavings::buffer::Buffer;
use weir_interleavings::driver::Stream as Handle;
use weir_interleavings::resource::AnyResource;
use weir_interleavings::resource::pool::Pool;
use weir_interleavings::resource::pool_properties::PoolProperties;
use weir_interleavings::size::Layout;
use weir_kit::{KIB, MIB, Simulator, Stream, simulator};

/// For each of the two schedulers.
const SCHEDULES: usize = 40;
const BYTES: usize = 4 * KIB;
const BUFFERS: usize = 4;
/// The device holds this many buffers, and no contest holds more at once.
const ROOM: usize = 2;

type Setup = (Settings, HostSettings);

/// Buffers 0 and 1 start spilled.
struct Contest {
    whole: Arc<Owner>,
    buffers: [Mutex<Option<Arc<Spillable>>>; BUFFERS],
    streams: [Stream; 3],
}

impl Contest {
    fn new((settings, host): Setup) -> Self {
        let pool = AnyResource::new(Pool::device(&PoolProperties::default()).unwrap());
        let whole = BufferResource::with_host(pool.as_ref(), settings, host).unwrap();
        let streams = [(); 3].map(|()| Stream::new());
        let buffers = std::array::from_fn(|index| {
            let mut room = whole.reserve_and_spill(BYTES, false).unwrap();
            let layout = Layout::new(BYTES, 0).unwrap();
            let mut buffer = room.make_buffer(Handle(streams[0].handle()), layout).unwrap();
            streams[0].fill(buffer.address(), BYTES, index as u32);
            Mutex::new(Some(Arc::new(Spillable::adopt(&mut buffer).unwrap())))
        });
        Self { whole, buffers, streams }
    }

    fn buffer(&self, index: usize) -> Arc<Spillable> {
        self.buffers[index].lock().unwrap().clone().unwrap()
    }

    fn take(&self, index: usize) -> Option<Arc<Spillable>> {
        self.buffers[index].lock().unwrap().take()
    }

    fn verify(&self, stream: usize, indices: &[usize]) {
        let stream = &self.streams[stream];
        for &index in indices {
            let (buffer, handle) = (self.buffer(index), Handle(stream.handle()));
            stream.check(buffer.acquire(handle).unwrap(), BYTES, index as u32);
            buffer.give_back(handle).unwrap();
        }
    }

    fn device_bytes(&self) -> usize {
        self.whole.balance(MemoryType::Device).record.live_bytes as usize
    }

    fn finish(self) {
        for index in 0..BUFFERS {
            if self.buffers[index].lock().unwrap().is_some() {
                self.verify(0, &[index]);
            }
            self.take(index);
        }
        for kind in [MemoryType::Device, MemoryType::PinnedHost, MemoryType::Host] {
            until(|| self.whole.balance(kind).record.live_bytes == 0);
            assert_eq!(self.whole.balance(kind).reserved, 0);
        }
        until(|| self.whole.disk_balance().record.live_bytes == 0);
    }
}

fn until(condition: impl Fn() -> bool) {
    while !condition() {
        thread::yield_now();
    }
}

fn pageable() -> Setup {
    let settings = Settings {
        device_limit: (ROOM * BYTES) as i64,
        pinned: None,
        spill_check: None,
        stream_count: 1,
        statistics: Statistics::new(false),
    };
    (settings, HostSettings::default())
}

fn pinned() -> Setup {
    (Settings { pinned: Some(PoolProperties::default()), ..pageable().0 }, HostSettings::default())
}

fn checked() -> Setup {
    let spill_check = Some(Duration::from_millis(1));
    (Settings { spill_check, ..pinned().0 }, HostSettings::default())
}

fn with_a_disk() -> Setup {
    let disk = DiskSettings { directory: env!("CARGO_TARGET_TMPDIR").into(), limit: MIB };
    (pinned().0, HostSettings { limit: Some(BYTES as i64), disk: Some(disk) })
}

fn explore(settings: fn() -> Setup, contestants: &'static [fn(&Contest)]) {
    let Some((_gpu, sim)) = simulator() else { return };
    sim.set("background", 0);
    let execution = move || {
        let faults = Simulator.get("faults");
        let contest = Arc::new(Contest::new(settings()));
        let start = |&contestant: &fn(&Contest)| {
            let contest = contest.clone();
            thread::spawn(move || contestant(&contest))
        };
        let threads: Vec<_> = contestants.iter().map(start).collect();
        threads.into_iter().for_each(|thread| thread.join().unwrap());
        Arc::into_inner(contest).unwrap().finish();
        assert!(Simulator.get("faults") == faults, "{}", Simulator.last_fault());
    };
    let mut config = Config::new();
    (config.stack_size, config.max_steps) = (MIB, MaxSteps::FailAfter(200_000));
    config.silence_warnings = true;
    Runner::new(RandomScheduler::new_from_seed(1, SCHEDULES), config.clone()).run(execution);
    Runner::new(PctScheduler::new_from_seed(1, 4, SCHEDULES), config).run(execution);
}

#[test]
fn no_acquisition_that_fits_is_refused_and_the_limit_holds() {
    fn walk(contest: &Contest, stream: usize, indices: &[usize]) {
        contest.verify(stream, indices);
        let peak = contest.whole.balance(MemoryType::Device).record.peak_live_bytes;
        assert_eq!(peak as usize, ROOM * BYTES);
    }
    for settings in [pageable, checked, with_a_disk] {
        explore(settings, &[|c| walk(c, 0, &[0, 1, 2]), |c| walk(c, 1, &[0, 3, 1])]);
    }
}

#[test]
fn prefetches_and_spills_in_the_background_meet_acquisitions() {
    fn wish(contest: &Contest) {
        contest.buffer(0).prefetch().unwrap();
        contest.buffer(3).spill_async().unwrap();
        contest.buffer(1).prefetch().unwrap();
        contest.buffer(3).wait().unwrap();
    }
    for settings in [pinned, with_a_disk] {
        explore(settings, &[wish, |c| c.verify(0, &[0, 2]), |c| c.verify(1, &[1])]);
    }
}

#[test]
fn a_wish_is_never_forgotten() {
    fn there_and_back(contest: &Contest) {
        let buffer = contest.buffer(2);
        buffer.spill_async().unwrap();
        until(|| buffer.location() != WEIR_LOCATION_DEVICE);
        buffer.prefetch().unwrap();
        until(|| buffer.location() == WEIR_LOCATION_DEVICE);
    }
    fn spill_the_other(contest: &Contest) {
        contest.buffer(3).spill().unwrap();
    }
    explore(pinned, &[there_and_back, spill_the_other]);
}

#[test]
fn buffers_are_destroyed_and_taken_back_while_they_move() {
    fn destroy(contest: &Contest) {
        contest.take(0).unwrap().prefetch().unwrap();
        contest.take(2).unwrap().spill_async().unwrap();
    }
    fn take_back(contest: &Contest) {
        let (stream, spillable) = (&contest.streams[1], contest.take(3).unwrap());
        let buffer = spillable.surrender(Handle(stream.handle())).unwrap();
        assert_eq!(buffer.size(), BYTES);
    }
    explore(with_a_disk, &[destroy, take_back, |c| c.verify(0, &[1])]);
}

#[test]
fn the_sleeping_check_hears_of_every_excess() {
    fn overdraw(contest: &Contest) {
        let device = contest.whole.resource(MemoryType::Device).unwrap().promote().unwrap();
        let (stream, layout) = (Handle(contest.streams[2].handle()), Layout::new(BYTES, 0));
        let _excess = Buffer::new(device, stream, layout.unwrap()).unwrap();
        until(|| contest.device_bytes() <= ROOM * BYTES);
    }
    explore(checked, &[overdraw, |c| c.verify(0, &[3])]);
}

#[test]
fn waiting_reservations_take_turns_at_all_of_the_room() {
    fn reserve(contest: &Contest) {
        let (kind, hour) = (MemoryType::Device, Duration::from_secs(3600));
        let (room, _) = contest.whole.reserve_within(kind, ROOM * BYTES, hour, false).unwrap();
        assert_eq!((room.size(), contest.device_bytes()), (ROOM * BYTES, 0));
    }
    explore(pinned, &[reserve, reserve, reserve]);
}

#[test]
fn removing_a_spill_function_waits_for_its_calls() {
    fn add_and_remove(contest: &Contest) {
        let running = Arc::new(AtomicUsize::new(0));
        let count = running.clone();
        let function = move |_| {
            count.fetch_add(1, SeqCst);
            thread::yield_now();
            count.fetch_sub(1, SeqCst);
            0
        };
        let id = contest.whole.add_spill_function(0, || Arc::new(function)).unwrap();
        contest.whole.remove_spill_function(id);
        assert_eq!((running.load(SeqCst), Arc::strong_count(&running)), (0, 1));
    }
    explore(checked, &[add_and_remove, |c| c.verify(0, &[0, 1]), |c| _ = c.whole.spill(1)]);
}
