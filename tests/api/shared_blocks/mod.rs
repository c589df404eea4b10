//! Blocks that `weir_pool_share` names and other processes open.

mod failures;
mod lifetimes;
mod opening;
mod pausing;
mod peer;
mod processes;

use crate::handle::*;
use peer::{Order, Peer};
use std::ffi::c_void;

const BLANK: ShareHandle =
    ShareHandle { struct_size: size_of::<ShareHandle>(), bytes: 0, opaque: [0; 48] };
const BACKINGS: [BackingCode; 2] = [WEIR_BACKING_MAPPED, WEIR_BACKING_SLABS];
const FREED: &str = "has been freed";

/// Starts a test that has peers. In a peer's process it obeys orders instead, and gives `None`.
fn start() -> Option<Gpu> {
    let gpu = gpu();
    (!peer::obey(&gpu)).then_some(gpu)
}

fn try_share(pool: Ref, address: usize, bytes: usize) -> Outcome<ShareHandle> {
    get!(weir_pool_share(pool.0, address as *const c_void, bytes), BLANK)
}

/// A block that holds the pattern 1, and its handle.
fn shared_block(pool: Ref, bytes: usize) -> (Block, ShareHandle) {
    let (block, stream) = (pool.allocate_sync(bytes), Stream::new());
    block.fill(&stream, 1);
    stream.synchronize();
    (block, try_share(pool, block.address, WEIR_UNLIMITED).unwrap())
}

fn open_on(device: i32, handle: &ShareHandle) -> Outcome<usize> {
    get!(weir_shared_open(device, handle)).map(|ptr| ptr as usize)
}

fn open(handle: &ShareHandle) -> Outcome<usize> {
    open_on(0, handle)
}

fn close(address: usize) -> Outcome {
    call!(weir_shared_close(address as *mut c_void))
}

/// What each of this process's descriptors refers to.
fn descriptors() -> Vec<String> {
    let targets = std::fs::read_dir("/proc/self/fd").unwrap().flatten();
    let targets = targets.filter_map(|entry| std::fs::read_link(entry.path()).ok());
    targets.map(|target| target.to_string_lossy().into_owned()).collect()
}

/// Sets the soft limit, and gives the former.
fn limit_descriptors(most: u64) -> u64 {
    let mut limit = libc::rlimit { rlim_cur: 0, rlim_max: 0 };
    assert_eq!(unsafe { libc::getrlimit(libc::RLIMIT_NOFILE, &mut limit) }, 0);
    let former = std::mem::replace(&mut limit.rlim_cur, most);
    assert_eq!(unsafe { libc::setrlimit(libc::RLIMIT_NOFILE, &limit) }, 0);
    former
}
