//! Pauses and resumes that cannot be done lose nothing, and work when they are tried again.

use crate::handle::*;
use crate::pausing::{DISCARD, DISK, HOST, check_and_free, filled, refused_as_paused, seed_of};
use std::os::unix::fs::FileExt;
use weir_kit::{Graph, Simulator, isolated, use_device};

const OUT_OF_MEMORY: i32 = 2;
const CONTEXT_LOST: i32 = 709;
const UNHEARD_OF: i32 = 31337;
const FAILURES: [(u64, i32); 3] = [(1, UNHEARD_OF), (1, OUT_OF_MEMORY), (u64::MAX, CONTEXT_LOST)];

/// A pool with live, cached, graph-held and moved pages, and a peer.
struct Scene {
    graph: Graph,
    blocks: Vec<Block>,
    stream: Stream,
    pool: Resource,
}

impl Scene {
    fn new() -> Self {
        let (pool, stream) = (pool!(max_size: 14 * MIB), Stream::new());
        call!(weir_pool_enable_peer_access(pool.0, 1)).unwrap();
        let mut blocks = filled(*pool, &stream, &[KIB, KIB]);
        let [low, middle, high, last] =
            [2, 2, 2, 6].map(|mebibytes| pool.allocate(&stream, mebibytes * MIB));
        let gate = stream.gate();
        [low, high].into_iter().for_each(|block| pool.free(&stream, block));
        let moved = pool.allocate(&stream, 4 * MIB);
        gate.open();
        pool.free(&stream, last);
        // Only their ends are written, which keeps hundreds of scenes quick.
        blocks.extend([middle, moved]);
        blocks.iter().flat_map(ends).for_each(|end| end.fill(&stream, seed_of(end)));
        let (input, capture) = (blocks.remove(0), stream.capture(CaptureMode::Relaxed));
        ends(&input).for_each(|end| end.check(&stream, seed_of(end)));
        pool.free(&stream, input);
        let graph = capture.end();
        pool.free(&Stream::new(), pool.allocate(&stream, KIB));
        Self { graph, blocks, stream, pool }
    }

    fn verify(&self, gpu: &Gpu) {
        self.graph.launch(&self.stream);
        gpu.synchronize();
        use_device(1);
        let far = Stream::new();
        self.blocks.iter().flat_map(ends).for_each(|end| end.check(&far, seed_of(end)));
        assert_eq!(gpu.wrong_words(), 0);
        use_device(0);
        assert_eq!(gpu.wrong_words(), 0);
    }

    fn counts(&self) -> [usize; 3] {
        let now = self.pool.statistics();
        [now.live_bytes, now.graph_bytes, now.held_bytes]
    }
}

fn ends(block: &Block) -> impl Iterator<Item = Block> + use<> {
    let end = |address| Block { address, bytes: 256, alignment: 0 };
    [end(block.address), end(block.range().end - 256)].into_iter()
}

/// Runs one call while the driver fails. `None`: it made too few calls to meet the failure.
fn under(sim: Simulator, arm: impl Fn(), call: impl Fn() -> Outcome) -> Option<Outcome> {
    let injected = sim.get("injected");
    arm();
    let result = call();
    sim.stop_failing();
    // The calls that restore this thread's context and capture mode may have failed too.
    while cu!(cuCtxPopCurrent_v2(0usize)) == 0 {}
    use_device(0);
    cu_ok!(cuThreadExchangeStreamCaptureMode([0u32].as_mut_ptr()));
    if sim.get("injected") == injected {
        result.unwrap();
        return None;
    }
    if let Err(failure) = &result {
        // A capture that cannot be asked whether it has ended counts as open.
        let statuses = [WEIR_ERROR_CUDA, WEIR_ERROR_OUT_OF_MEMORY];
        assert!(
            statuses.contains(&failure.status) || failure.message.contains("capture is open"),
            "{failure:?}"
        );
    }
    Some(result)
}

/// Fails each call of a pause and of a resume in turn. `arm` is given how many are to pass, and
/// then the count and the code.
fn sweep(gpu: &Gpu, sim: Simulator, to: u32, arm: impl Fn(u64, u64, i32)) -> u64 {
    let objects = || ["pages", "mappings", "reservations"].map(|kind| sim.get(kind));
    let (at_first, mut trials) = (objects(), 0);
    for (count, code) in FAILURES {
        for skip in 0.. {
            println!("call {skip} gives {code}");
            let (scene, arm) = (Scene::new(), || arm(skip, count, code));
            let (pool, before, pinned) = (*scene.pool, scene.counts(), sim.get("pinned_bytes"));
            let paused = under(sim, arm, || pool.pause(to, 0));
            if let Some(Err(failure)) = &paused {
                assert!(
                    !pool.is_paused() || (count > 1 && failure.message.contains("stays paused"))
                );
                eventually("the pause was undone", || !pool.is_paused());
                assert_eq!(scene.counts(), before);
                scene.verify(gpu);
                pool.free_sync(pool.allocate_sync(KIB));
                pool.pause(to, 0).unwrap();
            }
            eventually("the pages went back", || sim.get("pages") <= at_first[0]);

            let resumed = under(sim, arm, || pool.resume());
            if let Some(Err(_)) = resumed {
                assert!(pool.is_paused());
                assert_eq!(scene.counts(), [before[0], before[1], 0]);
                refused_as_paused(pool.try_allocate_sync(KIB, 0));
                pool.resume().unwrap();
            }
            if to != DISCARD {
                scene.verify(gpu);
            }
            // The disk tier keeps a staging slot for good if it cannot unpin it.
            eventually("all was unpinned", || to == DISK || sim.get("pinned_bytes") <= pinned);
            scene.blocks.iter().for_each(|&block| pool.free_sync(block));
            drop(scene);
            let is_back = || objects().iter().zip(at_first).all(|(&now, before)| now <= before);
            eventually("all went back", is_back);
            if paused.is_none() && resumed.is_none() {
                break;
            }
            trials += 1;
        }
    }
    trials
}

fn sweep_every_call(to: u32) {
    let Some((gpu, sim)) = simulator() else { return };
    sim.set("background", 0);
    let trials = sweep(&gpu, sim, to, |skip, count, code| sim.fail_any(skip, count, code));
    println!("{trials} failures injected");
    assert!(trials > 100);
}

#[test]
fn each_driver_call_of_a_pause_to_the_host_and_its_resume_can_fail() {
    sweep_every_call(HOST);
}

#[test]
fn each_driver_call_of_a_discard_and_its_resume_can_fail() {
    sweep_every_call(DISCARD);
}

/// The other calls are those of a discard. These are made by the file's threads too.
#[test]
fn each_driver_call_that_moves_a_file_can_fail() {
    let Some((gpu, sim)) = simulator() else { return };
    for function in ["cuMemcpyAsync", "cuStreamSynchronize", "cuMemHostRegister", "cuMemUnmap"] {
        assert!(
            sweep(&gpu, sim, DISK, |skip, count, code| sim.fail(function, skip, count, code)) > 0
        );
    }
}

#[test]
fn a_release_that_fails_does_not_fail_the_pause_and_is_retried() {
    let Some((_gpu, sim)) = simulator() else { return };
    let (pages, pool, stream) = (sim.get("pages"), pool!(), Stream::new());
    let blocks = filled(*pool, &stream, &[16 * MIB]);
    sim.fail("cuMemRelease", 0, u64::MAX, UNHEARD_OF);
    pool.pause(HOST, 0).unwrap();
    assert!(pool.is_paused() && sim.get("pages") > pages);
    sim.stop_failing();
    eventually("the pages went back", || sim.get("pages") <= pages);
    pool.resume().unwrap();
    check_and_free(*pool, &stream, blocks);
}

#[test]
fn a_pause_that_cannot_be_undone_at_once_keeps_the_pages_until_it_can() {
    let Some((_gpu, sim)) = simulator() else { return };
    let (pool, stream) = (pool!(page_size: 8 * MIB), Stream::new());
    let blocks = filled(*pool, &stream, &[24 * MIB]);
    sim.fail("cuMemUnmap", 2, 1, UNHEARD_OF);
    sim.fail("cuMemMap", 0, u64::MAX, UNHEARD_OF);
    refused(pool.pause(DISCARD, 0), WEIR_ERROR_CUDA, "stays paused");
    assert!(pool.is_paused());
    refused_as_paused(pool.try_allocate_sync(KIB, 0));
    refused(pool.resume(), WEIR_ERROR_CUDA, "cuMemMap");
    sim.stop_failing();
    pool.resume().unwrap();
    check_and_free(*pool, &stream, blocks);
}

#[test]
fn refused_pinning_leaves_the_pool_as_it_was() {
    let Some((_gpu, sim)) = simulator() else { return };
    let (pool, stream, pinned) = (pool!(), Stream::new(), sim.get("pinned_bytes"));
    let blocks = filled(*pool, &stream, &[40 * MIB]);
    let (held, unmaps) = (pool.statistics().held_bytes, sim.calls("cuMemUnmap"));
    sim.set("pinned_memory", pinned + 35 * MIB as u64);
    refused(pool.pause(HOST, WEIR_PAUSE_KEEP), WEIR_ERROR_OUT_OF_MEMORY, "pinning 40");
    assert_eq!((sim.get("pinned_bytes"), sim.calls("cuMemUnmap")), (pinned, unmaps));
    assert!(!pool.is_paused() && pool.statistics().held_bytes == held);
    pool.pause(DISK, 0).unwrap();
    pool.resume().unwrap();
    check_and_free(*pool, &stream, blocks);
}

#[test]
fn a_resume_above_the_limit_is_refused_until_blocks_are_freed() {
    let _gpu = gpu();
    let (pool, stream) = (pool!(), Stream::new());
    let mut blocks = filled(*pool, &stream, &[16 * MIB; 2]);
    pool.pause(HOST, 0).unwrap();
    pool.set_max_size(16 * MIB);
    refused(pool.resume(), WEIR_ERROR_OUT_OF_MEMORY, "its limit is 16");
    assert!(pool.is_paused());
    pool.free(&stream, blocks.remove(0));
    pool.resume().unwrap();
    check_and_free(*pool, &stream, blocks);
}

#[test]
fn a_resume_takes_other_pools_idle_memory_and_is_refused_their_live_memory() {
    let Some((_gpu, sim)) = simulator() else { return };
    sim.set("memory", sim.get("device_bytes") + 48 * MIB as u64);
    let (first, second, stream) = (pool!(), pool!(), Stream::new());
    let blocks = filled(*first, &stream, &[32 * MIB]);
    first.pause(HOST, 0).unwrap();
    let rival = filled(*second, &stream, &[32 * MIB]);
    refused(first.resume(), WEIR_ERROR_OUT_OF_MEMORY, "the card has");
    check_and_free(*second, &stream, rival);
    first.resume().unwrap();
    check_and_free(*first, &stream, blocks);
}

#[test]
fn a_card_that_fills_up_during_a_resume_gets_back_what_was_taken() {
    let Some((_gpu, sim)) = simulator() else { return };
    let (pool, stream, memory) = (pool!(page_size: 8 * MIB), Stream::new(), sim.get("memory"));
    let blocks = filled(*pool, &stream, &[32 * MIB]);
    pool.pause(HOST, 0).unwrap();
    let used = sim.get("device_bytes");
    let mut fill_up = || sim.set("memory", used + 20 * MIB as u64);
    sim.interrupting("cuMemMap", &mut fill_up, || {
        refused(pool.resume(), WEIR_ERROR_OUT_OF_MEMORY, "to resume");
    });
    assert_eq!(sim.get("device_bytes"), used);
    sim.set("memory", memory);
    pool.resume().unwrap();
    check_and_free(*pool, &stream, blocks);
}

#[test]
fn a_file_that_cannot_grow_leaves_the_pool_as_it_was() {
    isolated(&[], || {
        let _gpu = gpu();
        let (pool, stream) = (pool!(), Stream::new());
        let blocks = filled(*pool, &stream, &[16 * MIB]);
        let limit_files = |bytes| {
            let limit = libc::rlimit { rlim_cur: bytes, rlim_max: libc::RLIM_INFINITY };
            assert_eq!(unsafe { libc::setrlimit(libc::RLIMIT_FSIZE, &limit) }, 0);
        };
        limit_files(10 * MIB as u64);
        refused(pool.pause(DISK, 0), WEIR_ERROR_IO, "cannot be written");
        limit_files(libc::RLIM_INFINITY);
        assert!(!pool.is_paused());
        pool.pause(DISK, 0).unwrap();
        pool.resume().unwrap();
        check_and_free(*pool, &stream, blocks);
    });
}

#[test]
fn the_file_has_no_name_goes_at_the_resume_and_is_not_restored_if_damaged() {
    let _gpu = gpu();
    let (pool, stream, folder) = (pool!(), Stream::new(), tempfile::tempdir().unwrap());
    let path = std::ffi::CString::new(folder.path().to_str().unwrap()).unwrap();
    let open_file = || {
        let links = std::fs::read_dir("/proc/self/fd").unwrap().map(|link| link.unwrap().path());
        links
            .into_iter()
            .find(|link| link.read_link().is_ok_and(|to| to.starts_with(folder.path())))
    };
    let blocks = filled(*pool, &stream, &[4 * MIB]);
    call!(weir_pool_pause(pool.0, DISK, 0, path.as_ptr())).unwrap();
    assert_eq!(folder.path().read_dir().unwrap().count(), 0);
    let file = std::fs::File::options().read(true).write(true).open(open_file().unwrap()).unwrap();
    let flip_a_byte = || {
        let mut byte = [0];
        file.read_exact_at(&mut byte, MIB as u64).unwrap();
        file.write_all_at(&[!byte[0]], MIB as u64).and_then(|()| file.sync_all()).unwrap();
    };
    flip_a_byte();
    refused(pool.resume(), WEIR_ERROR_IO, "does not hold what was written");
    assert!(pool.is_paused());
    flip_a_byte();
    drop(file);
    pool.resume().unwrap();
    eventually("the file was closed", || open_file().is_none());
    check_and_free(*pool, &stream, blocks);
}
