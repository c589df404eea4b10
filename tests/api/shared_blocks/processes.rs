//! Processes that die, stall, fork, run out of descriptors or have no right to a block.

use super::*;
use serde_json::{Value, json};
use std::fs::File;
use std::io::{Read, Write};
use std::os::fd::{AsRawFd, FromRawFd};
use weir_kit::{isolated, skip};

const BYTES: usize = 8 * MIB;
const NOBODY: u32 = 65534;

/// Speaks to the exporter of one of the test's own handles, without an importer's checks.
struct Caller(File);

impl Caller {
    fn to(handle: &ShareHandle) -> Self {
        let process = u32::from_le_bytes(handle.opaque[4..8].try_into().unwrap());
        let digits: Vec<_> = handle.opaque[8..20].iter().map(|it| format!("{it:02x}")).collect();
        let name = format!("\0weir-share-{process}-{}", digits.concat());
        let mut address = libc::sockaddr_un { sun_family: libc::AF_UNIX as _, sun_path: [0; 108] };
        address.sun_path.iter_mut().zip(name.bytes()).for_each(|(to, from)| *to = from as _);
        unsafe {
            let socket = libc::socket(libc::AF_UNIX, libc::SOCK_SEQPACKET | libc::SOCK_CLOEXEC, 0);
            assert_eq!(
                libc::connect(socket, (&raw const address).cast(), name.len() as u32 + 2),
                0
            );
            Self(File::from_raw_fd(socket))
        }
    }

    fn send(&mut self, number: u64, body: &Value) -> std::io::Result<()> {
        self.0.write_all(json!({"number": number, "body": body}).to_string().as_bytes())
    }

    /// `None` if the exporter has hung up.
    fn ask(&mut self, number: u64, body: &Value) -> Option<Value> {
        let mut reply = [0; 4096];
        let length = self.send(number, body).and_then(|()| self.0.read(&mut reply)).ok()?;
        Some(serde_json::from_slice::<Value>(&reply[..length]).ok()?["body"].take())
    }
}

fn claim(token: &[u8], offset: usize, bytes: usize) -> Value {
    json!({"Open": {"token": token, "offset": offset, "bytes": bytes}})
}

fn token(handle: &ShareHandle) -> &[u8] {
    &handle.opaque[20..36]
}

fn pages(opening: u64, after: usize) -> Value {
    json!({"Pages": {"opening": opening, "after": after}})
}

fn sockets() -> usize {
    descriptors().iter().filter(|target| target.starts_with("socket:")).count()
}

#[test]
fn a_killed_importers_block_comes_back_once_its_work_has_stopped() {
    let Some(_gpu) = start() else { return };
    let stream = Stream::new();
    for backing in BACKINGS {
        let (pool, mut importer) = (pool!(backing: backing, max_size: BYTES), Peer::new());
        let (block, handle) = shared_block(*pool, BYTES);
        let address = importer.open(&handle).unwrap();
        pool.free_sync(block);
        importer.tell(Order::KeepFilling(address, BYTES, 2));
        let mut again = None;
        std::thread::scope(|threads| {
            threads.spawn(|| importer.kill());
            eventually("the block came back", || {
                again = pool.try_allocate(&stream, BYTES, 0).ok();
                again.is_some()
            });
            (0..5).for_each(|_| again.unwrap().occupy(&stream, 3));
        });
        pool.free(&stream, again.unwrap());
    }
}

#[test]
fn a_block_can_be_reused_as_soon_as_its_importer_is_seen_to_end_though_its_child_lives() {
    let Some(_gpu) = start() else { return };
    let (pool, mut importer) = (pool!(max_size: BYTES), Peer::new());
    let (block, handle) = shared_block(*pool, BYTES);
    importer.open(&handle).unwrap();
    pool.free_sync(block);
    importer.tell(Order::Fork);
    importer.kill();
    pool.free_sync(pool.allocate_sync(BYTES));
}

#[test]
fn a_dead_exporter_is_an_error_though_its_child_lives_and_its_open_pages_stay() {
    let Some(_gpu) = start() else { return };
    let mut exporter = Peer::new();
    let handle = exporter.share(WEIR_BACKING_MAPPED, BYTES);
    let address = open(&handle).unwrap();
    exporter.tell(Order::Fork);
    exporter.kill();
    refused(open(&handle), WEIR_ERROR_INVALID_STATE, "has ended");
    Stream::new().check(address, BYTES, 1);
    close(address).unwrap();
    refused(open(&handle), WEIR_ERROR_INVALID_STATE, "has ended");
}

#[test]
fn a_stopped_exporter_is_an_error_and_is_in_step_when_it_goes_on() {
    isolated(&[], || {
        let Some(_gpu) = start() else { return };
        let mut exporter = Peer::new();
        let handle = exporter.share(WEIR_BACKING_MAPPED, BYTES);
        let [kept, closed] = [(); 2].map(|()| open(&handle).unwrap());
        exporter.stop();
        refused(open(&handle), WEIR_ERROR_IO, "does not answer");
        close(closed).unwrap();
        exporter.resume();
        for address in [open(&handle).unwrap(), kept] {
            Stream::new().check(address, BYTES, 1);
            close(address).unwrap();
        }
        exporter.tell(Order::Reuse);
    });
}

#[test]
fn importers_that_stall_hold_up_neither_the_exporter_nor_another_importer() {
    let _gpu = gpu();
    let (pool, stream) = (pool!(), Stream::new());
    let (block, handle) = shared_block(*pool, BYTES);
    let (_silent, mut deaf) = (Caller::to(&handle), Caller::to(&handle));
    deaf.ask(1, &claim(token(&handle), 0, BYTES)).unwrap();
    deaf.send(2, &pages(1, 0)).unwrap();
    // It reads no reply, so the exporter's sends block, and then its own would.
    let mut room = libc::pollfd { fd: deaf.0.as_raw_fd(), events: libc::POLLOUT, revents: 0 };
    while unsafe { libc::poll(&mut room, 1, 200) } > 0 {
        deaf.send(3, &pages(1, BYTES)).unwrap();
    }
    let (other, fresh) = shared_block(*pool, 64 * MIB);
    for handle in [handle, fresh] {
        let address = open(&handle).unwrap();
        stream.check(address, handle.bytes, 1);
        close(address).unwrap();
    }
    pool.free_sync(other);
    assert!(pool.trim(0) > 0);

    std::thread::scope(|threads| {
        let mut replies = deaf.0.try_clone().unwrap();
        threads.spawn(move || {
            let mut reply = [0; 4096];
            while !replies.read(&mut reply).map(|n| &reply[..n]).unwrap().ends_with(b"\"Closed\"}")
            {
            }
        });
        deaf.send(4, &json!({"Close": {"opening": 1}})).unwrap();
    });
    pool.free_sync(block);
}

#[test]
fn a_token_gives_only_its_own_blocks_pages() {
    let _gpu = gpu();
    let pool = pool!(page_size: 2 * MIB);
    let [(block, handle), (neighbour, _)] = [(); 2].map(|()| shared_block(*pool, 4 * MIB));
    let mut caller = Caller::to(&handle);
    let mut wrong = token(&handle).to_vec();
    wrong[15] ^= 1;
    let beyond = [(0, 4 * MIB + 1), (4 * MIB, 1), (usize::MAX, 2), (0, 0)];
    let beyond = beyond.map(|(offset, bytes)| claim(token(&handle), offset, bytes));
    for request in beyond.iter().chain([&claim(&wrong, 0, 1), &pages(1, 0)]) {
        assert!(caller.ask(1, request).unwrap()["Refused"].is_object(), "{request}");
    }
    caller.0.write_all(b"not a request").unwrap();
    caller.ask(2, &claim(token(&handle), 0, 4 * MIB)).unwrap();
    for (after, count) in [(0, 2), (2 * MIB, 1), (4 * MIB, 0), (usize::MAX, 0)] {
        assert_eq!(caller.ask(3, &pages(2, after)), Some(json!({"Pages": vec![2 * MIB; count]})));
    }
    caller.ask(4, &json!({"Close": {"opening": 2}})).unwrap();
    [block, neighbour].into_iter().for_each(|block| pool.free_sync(block));
}

#[test]
fn neither_side_deals_with_another_user() {
    let Some(_gpu) = start() else { return };
    if unsafe { libc::geteuid() } != 0 {
        return skip("only root can change its user");
    }
    let (pool, mut other) = (pool!(), Peer::new());
    let (block, ours) = shared_block(*pool, KIB);
    let theirs = other.share(WEIR_BACKING_MAPPED, BYTES);
    other.tell(Order::BecomeUser(NOBODY));
    refused(other.open(&ours), WEIR_ERROR_INVALID_STATE, "another user");
    assert_eq!(Caller::to(&theirs).ask(1, &claim(token(&theirs), 0, BYTES)), None);
    other.tell(Order::BecomeUser(0));
    close(open(&theirs).unwrap()).unwrap();
    pool.free_sync(block);
}

#[test]
fn nothing_starts_before_the_first_share_and_a_forked_child_has_none_of_it() {
    isolated(&[], || {
        let _gpu = gpu();
        let has_thread = |name: &str| {
            let threads = std::fs::read_dir("/proc/self/task").unwrap().flatten();
            let mut names = threads.flat_map(|it| std::fs::read_to_string(it.path().join("comm")));
            names.any(|found| found.trim() == name)
        };
        let (before, pool) = (sockets(), pool!());
        pool.free_sync(pool.allocate_sync(BYTES));
        assert!(sockets() == before && !has_thread("weir-exporter"));
        let (block, handle) = shared_block(*pool, BYTES);
        let address = open(&handle).unwrap();
        assert!(sockets() == before + 3 && has_thread("weir-exporter"));
        let (child, mut status) = (unsafe { libc::fork() }, -1);
        if child == 0 {
            let is_clean = sockets() == before && close(address).is_ok() && open(&handle).is_err();
            unsafe { libc::_exit(i32::from(!is_clean)) };
        }
        assert_eq!((unsafe { libc::waitpid(child, &mut status, 0) }, status), (child, 0));
        Stream::new().check(address, BYTES, 1);
        close(address).unwrap();
        eventually("the connection ended", || {
            sockets() == before + 1 && !has_thread("weir-importer")
        });
        pool.free_sync(block);
    });
}

#[test]
fn a_block_of_64_gib_and_many_small_ones_open_within_the_usual_limit_on_descriptors() {
    isolated(&[], || {
        let Some(_gpu) = start() else { return };
        if weir_kit::free_memory() < 70 * GIB {
            return skip("it needs 70 GiB of free device memory");
        }
        let (pool, stream, mut importer) = (pool!(page_size: 8 * MIB), Stream::new(), Peer::new());
        limit_descriptors(1024);
        importer.tell(Order::LimitDescriptors(1024));
        let huge = pool.allocate_sync(64 * GIB);
        let places = (0..64).map(|index| (index, index as usize * (GIB + 8 * MIB)));
        places.clone().for_each(|(seed, offset)| stream.fill(huge.address + offset, KIB, seed));
        stream.synchronize();
        let address = importer.open(&try_share(*pool, huge.address, 64 * GIB).unwrap()).unwrap();
        places.for_each(|(seed, offset)| importer.check(address + offset, KIB, seed));
        importer.tell(Order::Close(address));
        pool.free_sync(huge);

        let small: Vec<_> = (0..1100).map(|_| shared_block(*pool, 256)).collect();
        let opened: Vec<_> = small.iter().map(|(_, it)| importer.open(it).unwrap()).collect();
        for ((block, _), address) in small.into_iter().zip(opened) {
            importer.check(address, 256, 1);
            importer.tell(Order::Close(address));
            pool.free_sync(block);
        }
    });
}

#[test]
fn a_lack_of_descriptors_is_an_error_that_leaves_nothing_open() {
    isolated(&[], || {
        let Some(_gpu) = start() else { return };
        let mut exporter = Peer::new();
        let handle = exporter.share(WEIR_BACKING_MAPPED, 32 * MIB);
        close(open(&handle).unwrap()).unwrap();
        let (before, former) = (descriptors().len(), limit_descriptors(1024));
        let mut taken: Vec<_> = std::iter::from_fn(|| File::open("/dev/null").ok()).collect();
        refused(open(&handle), WEIR_ERROR_IO, "Too many open files");
        taken.truncate(taken.len() - 4);
        refused(open(&handle), WEIR_ERROR_IO, "too few free file descriptors");
        drop(taken);
        limit_descriptors(former);
        assert_eq!(descriptors().len(), before);
        exporter.tell(Order::Reuse);
    });
}
