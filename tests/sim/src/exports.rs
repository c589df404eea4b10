//! Pages as file descriptors.
//!
//! A page's descriptor is a new opening of its owner's file of device memory. Its position says
//! which page it is, and it has a lock on the page's bytes. The kernel drops that lock with the last
//! descriptor or mapping made from it, in any process, and so tells the owner when the page is free.

use crate::memory::{FILE, GRANULARITY, Page};
use crate::options::MAX_DEVICES;
use crate::status::{self, Result, require};
use std::fs::{File, read_link};
use std::io::{Seek, SeekFrom};
use std::ops::Range;
use std::os::fd::{AsRawFd, BorrowedFd};

/// Where an imported page lies. It is kept until the page is released.
pub struct Origin {
    pub file: File,
    pub offset: usize,
}

fn lock(file: i32, command: i32, kind: i32, bytes: Range<usize>) -> Option<i32> {
    let mut lock: libc::flock = unsafe { std::mem::zeroed() };
    (lock.l_type, lock.l_start, lock.l_len) = (kind as _, bytes.start as _, bytes.len() as _);
    (unsafe { libc::fcntl(file, command, &raw mut lock) } == 0).then_some(lock.l_type.into())
}

pub fn export(handle: usize, page: &Page) -> Result<File> {
    let failed = status::OPERATING_SYSTEM;
    let path = format!("/proc/self/fd/{}", *FILE);
    let mut file = File::options().read(true).write(true).open(path).or(Err(failed))?;
    // A page starts on a granule, which leaves the low bits of the position for its size and device.
    let position = handle + page.bytes / GRANULARITY * MAX_DEVICES + page.device;
    file.seek(SeekFrom::Start(position as u64)).or(Err(failed))?;
    let bytes = handle..handle + page.bytes;
    lock(file.as_raw_fd(), libc::F_OFD_SETLK, libc::F_RDLCK, bytes).ok_or(failed)?;
    Ok(file)
}

pub fn import(file: i32) -> Result<Page> {
    let target = read_link(format!("/proc/self/fd/{file}"));
    let is_ours = target.is_ok_and(|path| path.to_string_lossy().contains("weir-sim"));
    require(is_ours, status::INVALID_VALUE)?;
    let copy = unsafe { BorrowedFd::borrow_raw(file) }.try_clone_to_owned();
    let mut file = File::from(copy.or(Err(status::OPERATING_SYSTEM))?);
    let position = file.stream_position().or(Err(status::INVALID_VALUE))? as usize;
    let low = position % GRANULARITY;
    require(low >= MAX_DEVICES, status::INVALID_VALUE)?;
    let page = Page::new(low / MAX_DEVICES * GRANULARITY, low % MAX_DEVICES);
    Ok(Page { imported: true, origin: Some(Origin { file, offset: position - low }), ..page })
}

/// Whether a descriptor or an importer still has one of this process's pages.
pub fn is_held(bytes: Range<usize>) -> bool {
    lock(*FILE, libc::F_OFD_GETLK, libc::F_WRLCK, bytes) != Some(libc::F_UNLCK)
}
