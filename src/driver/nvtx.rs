//! Tells a profiler or compute-sanitizer what Weir is doing. Without a tool, nothing happens.

use super::life;
use std::ffi::{CStr, c_char, c_int};
use std::marker::PhantomData;
use std::sync::LazyLock;

const RANGES: c_int = 1;
const MEMORY: c_int = 2;

/// cbindgen:ignore
mod shim {
    use super::{c_char, c_int};

    unsafe extern "C" {
        pub fn nvtx_attach() -> c_int;
        pub fn nvtx_push(name: *const c_char, payload: u64);
        pub fn nvtx_pop();
        pub fn nvtx_register_heap(address: usize, bytes: usize) -> usize;
        pub fn nvtx_unregister_heap(heap: usize);
        pub fn nvtx_register_region(heap: usize, address: usize, bytes: usize);
        pub fn nvtx_unregister_region(address: usize);
    }
}

fn tool_takes(calls: c_int) -> bool {
    // SAFETY: this is the one call, and the others wait for it.
    static TAKEN: LazyLock<c_int> = LazyLock::new(|| unsafe { shim::nvtx_attach() });
    life::is_running() && *TAKEN & calls != 0
}

/// A stretch of this thread's time, which ends on drop.
pub struct Range(PhantomData<*const ()>);

impl Range {
    #[must_use]
    pub fn begin(name: &'static CStr, bytes: usize) -> Option<Self> {
        tool_takes(RANGES).then(|| {
            // SAFETY: the tool has this function, and the name lives for ever.
            unsafe { shim::nvtx_push(name.as_ptr(), bytes as u64) };
            Self(PhantomData)
        })
    }
}

impl Drop for Range {
    fn drop(&mut self) {
        if tool_takes(RANGES) {
            // SAFETY: the tool has this function, and this thread pushed the range.
            unsafe { shim::nvtx_pop() };
        }
    }
}

/// A driver allocation of which only the registered regions may be touched.
#[derive(Clone, Copy)]
pub struct Heap(usize);

impl Heap {
    /// `None` if no tool is listening.
    pub fn register(address: usize, bytes: usize) -> Option<Self> {
        // SAFETY: the tool has this function, and only notes the range.
        tool_takes(MEMORY).then(|| Self(unsafe { shim::nvtx_register_heap(address, bytes) }))
    }

    pub fn unregister(self) {
        if tool_takes(MEMORY) {
            // SAFETY: the handle is the tool's.
            unsafe { shim::nvtx_unregister_heap(self.0) };
        }
    }

    pub fn allow(self, address: usize, bytes: usize) {
        if tool_takes(MEMORY) {
            // SAFETY: the handle is the tool's, which only notes the range.
            unsafe { shim::nvtx_register_region(self.0, address, bytes) };
        }
    }

    pub fn forbid(self, address: usize) {
        if tool_takes(MEMORY) {
            // SAFETY: the tool only looks the address up.
            unsafe { shim::nvtx_unregister_region(address) };
        }
    }
}
