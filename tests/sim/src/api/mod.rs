//! The exported driver calls, a file for each topic.

mod allocation;
pub mod device;
mod entry_points;
pub mod event;
pub mod graph;
mod green;
mod launch;
mod lifetime;
mod mapping;
pub mod pool;
mod sharing;
mod stream;

use crate::calls::Call;
use crate::status::{self, Result};
use std::ffi::c_char;

pub fn all() -> impl Iterator<Item = &'static Call> {
    let topics = [
        allocation::CALLS,
        device::CALLS,
        entry_points::CALLS,
        event::CALLS,
        graph::CALLS,
        green::CALLS,
        launch::CALLS,
        lifetime::CALLS,
        mapping::CALLS,
        pool::CALLS,
        sharing::CALLS,
        stream::CALLS,
    ];
    topics.into_iter().flatten().copied()
}

/// Writes as much of the text as fits, and a terminator.
pub unsafe fn copy_text(text: &str, buffer: *mut c_char, capacity: usize) {
    unsafe { libc::snprintf(buffer, capacity, c"%.*s".as_ptr(), text.len() as i32, text.as_ptr()) };
}

fn ordinal(device: i32) -> Result<usize> {
    let known = (0..crate::options::device_count() as i32).contains(&device);
    status::require(known, status::INVALID_DEVICE)?;
    Ok(device as usize)
}

/// `CUmemLocation`.
#[derive(Clone, Copy)]
#[repr(C)]
struct Location {
    kind: u32,
    id: i32,
}

impl Location {
    fn device(self) -> Result<usize> {
        status::require(self.kind == 1, status::INVALID_VALUE)?;
        ordinal(self.id)
    }
}

/// `CUmemAccessDesc`.
#[derive(Clone, Copy)]
#[repr(C)]
struct AccessRequest {
    location: Location,
    flags: u32,
}

/// Applies requests to a set of devices that may use memory on `owner`.
fn change_access(mut devices: u8, owner: usize, requests: &[AccessRequest]) -> Result<u8> {
    for request in requests {
        let device = request.location.device()?;
        status::require(
            device == owner || crate::options::PEER_ACCESS.on(),
            status::INVALID_DEVICE,
        )?;
        devices = (devices & !(1 << device)) | (u8::from(request.flags != 0) << device);
    }
    Ok(devices)
}
