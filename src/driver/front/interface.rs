//! What libweir and the library of `weir run` offer each other. Both compile this file.
//!
//! It is private to the two. Any change needs a new number in [`ATTACH`], so that a mismatched pair
//! does not meet.

use std::ffi::{CStr, c_char, c_void};
use std::num::NonZeroUsize;

/// The front exports this function, and libweir calls it when it is loaded.
pub(crate) const ATTACH: &CStr = c"weir_run_attach_2";
pub(crate) type Attach = extern "C" fn(&'static Services) -> &'static Front;

/// The variable with the folder in which `weir run --report` collects recordings.
pub(crate) const RECORDINGS: &str = "WEIR_RUN_RECORDINGS";

pub(crate) const DONE: i32 = 0;
pub(crate) const NO_ROOM: i32 = 1;

#[repr(C)]
pub(crate) struct Front {
    /// The driver's own function, given one that may be the front's.
    pub unhook: extern "C" fn(*mut c_void) -> *mut c_void,
    pub any_capture_open: extern "C" fn() -> bool,
    /// Unless a capture is open, keeps any from beginning until `allow_captures`.
    pub hold_captures: extern "C" fn() -> bool,
    pub allow_captures: extern "C" fn(),
}

/// A pool that is never released.
#[repr(transparent)]
#[derive(Clone, Copy)]
pub(crate) struct PoolId(pub usize);

/// A recording that never ends.
#[repr(transparent)]
#[derive(Clone, Copy)]
pub(crate) struct RecordingId(pub NonZeroUsize);

#[repr(C)]
pub(crate) struct PoolRequest {
    pub device: i32,
    pub pinned: bool,
    /// As the user wrote it, or null.
    pub max_size: *const c_char,
    /// A path, or null.
    pub log: *const c_char,
    /// It is told what the pool holds.
    pub recording: Option<RecordingId>,
}

#[repr(C)]
#[derive(Clone, Copy)]
pub(crate) struct PoolFacts {
    pub id: PoolId,
    /// The most bytes that may be live.
    pub cap: usize,
    /// Whether it has mapped pages, which outlive a reset of their context.
    pub mapped: bool,
}

#[repr(C)]
#[derive(Clone, Copy, Default)]
pub(crate) struct Usage {
    pub live: usize,
    pub held: usize,
}

#[repr(C)]
#[derive(Clone, Copy)]
pub(crate) struct Shape {
    pub bytes: usize,
    pub alignment: usize,
}

/// A `weir_share_handle` without its size.
#[repr(C)]
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct Shared {
    pub bytes: usize,
    pub opaque: [u8; 48],
}

/// Each `i32` is a `weir_status`. A stream of `None` makes a call synchronous.
#[repr(C)]
pub(crate) struct Services {
    pub last_error: extern "C" fn() -> *const c_char,
    /// False once exit has begun.
    pub is_running: extern "C" fn() -> bool,
    /// Whether the program has made a resource itself, and so relies on Weir's hold on the context.
    pub is_used_directly: extern "C" fn() -> bool,
    pub create: unsafe extern "C" fn(&PoolRequest, &mut PoolFacts) -> i32,
    pub allocate: extern "C" fn(PoolId, Option<&usize>, Shape, &mut usize) -> i32,
    pub free: extern "C" fn(PoolId, Option<&usize>, usize, Shape) -> i32,
    pub usage: extern "C" fn(PoolId, &mut Usage) -> i32,
    pub trim: extern "C" fn(PoolId, usize, &mut usize) -> i32,
    /// A trim that waits for no work.
    pub shed: extern "C" fn(PoolId, usize) -> i32,
    /// The idle timeout leaves the pool this many bytes.
    pub keep: extern "C" fn(PoolId, usize) -> i32,
    /// Whether an address is among the pool's, in a live block or not.
    pub covers: extern "C" fn(PoolId, usize, &mut bool) -> i32,
    pub add_peer: extern "C" fn(PoolId, i32) -> i32,
    pub share: extern "C" fn(PoolId, usize, &mut Shared) -> i32,
    pub open: extern "C" fn(i32, &Shared, &mut usize) -> i32,
    pub close: extern "C" fn(usize) -> i32,
    /// Calls the function, which resets this context, while the background tasks stand still.
    /// Weir's events and streams there are then never touched again.
    pub reset: extern "C" fn(usize, extern "C" fn(*mut c_void) -> i32, *mut c_void) -> i32,
    /// Takes the memory's name. The calls after it are those of `record::Recording`.
    pub record: unsafe extern "C" fn(*const c_char) -> Option<RecordingId>,
    pub allocated: extern "C" fn(RecordingId, usize, usize, usize),
    pub freed: extern "C" fn(RecordingId, usize),
    pub lost: extern "C" fn(RecordingId, usize),
    pub change_held: extern "C" fn(RecordingId, isize),
    pub ran_out: unsafe extern "C" fn(RecordingId, usize, *const c_char),
}
