//! The adaptors that watch requests: statistics, tracking and logging.

use super::convert::{
    RawRef, answer, create_resource, fill, fill_if_wanted, null_argument, place, string,
};
use super::text::answer_text;
use crate::driver::Stream;
use crate::error::{Status, call_user, guard};
use crate::resource::AnyResource;
use crate::resource::adaptor::{AllocationCounters, Logging, Statistics, Tracking};
use std::ffi::{CString, OsStr, c_char, c_void};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

const STATISTICS: &str = "a statistics adaptor";
const TRACKING: &str = "a tracking adaptor";

/// Makes an adaptor that counts bytes and blocks. Allocating and freeing take no lock.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn weir_statistics_adaptor_create(
    upstream: RawRef,
    out: *mut *mut AnyResource,
) -> Status {
    create_resource(out, || Ok(Statistics::new(upstream.get()?.promote()?)))
}

/// The counters of the innermost scope: the latest that this thread opened or, if it has none open,
/// that any thread did. With none at all, those since the adaptor was made.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn weir_statistics_adaptor_get_counters(
    adaptor: RawRef,
    out: *mut AllocationCounters,
) -> Status {
    fill(out, || Ok(adaptor.find::<Statistics>(STATISTICS)?.counters()))
}

/// Opens a scope whose counters start at zero, and gives those of the scope around it unless `out`
/// is NULL. A scope counts every thread's calls, and may overlap other threads' scopes.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn weir_statistics_adaptor_push_scope(
    adaptor: RawRef,
    out: *mut AllocationCounters,
) -> Status {
    fill_if_wanted(out, || Ok(adaptor.find::<Statistics>(STATISTICS)?.push()))
}

/// Closes the innermost scope, gives its counters unless `out` is NULL, and folds them into the
/// scope around it. `WEIR_ERROR_INVALID_STATE` if none is open.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn weir_statistics_adaptor_pop_scope(
    adaptor: RawRef,
    out: *mut AllocationCounters,
) -> Status {
    fill_if_wanted(out, || adaptor.find::<Statistics>(STATISTICS)?.pop())
}

/// Opens a scope and gives its id, for tasks that overlap on one thread or move between threads.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn weir_statistics_adaptor_open_scope(
    adaptor: RawRef,
    out: *mut u64,
) -> Status {
    answer(out, || Ok(adaptor.find::<Statistics>(STATISTICS)?.open().0))
}

/// Closes the scope with this id, on any thread and in any order, and gives its counters unless
/// `out` is NULL. `WEIR_ERROR_INVALID_ARGUMENT` if it is not open.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn weir_statistics_adaptor_close_scope(
    adaptor: RawRef,
    scope: u64,
    out: *mut AllocationCounters,
) -> Status {
    fill_if_wanted(out, || adaptor.find::<Statistics>(STATISTICS)?.close(scope))
}

/// Makes an adaptor that remembers each outstanding block, with the call stack that allocated it if
/// `capture_stacks` is set. It refuses the free of an unknown pointer or with a wrong size, and
/// reports on standard error the blocks that are left when it is destroyed.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn weir_tracking_adaptor_create(
    upstream: RawRef,
    capture_stacks: bool,
    out: *mut *mut AnyResource,
) -> Status {
    create_resource(out, || Ok(Tracking::new(upstream.get()?.promote()?, capture_stacks)))
}

/// The number of outstanding blocks and the sum of their sizes. It takes time for each block.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn weir_tracking_adaptor_get_outstanding(
    adaptor: RawRef,
    out_blocks: *mut usize,
    out_bytes: *mut usize,
) -> Status {
    guard(|| {
        let totals = adaptor.find::<Tracking>(TRACKING)?.totals();
        place(out_bytes, "out_bytes")?;
        place(out_blocks, "out_blocks")?.write(totals.0);
        place(out_bytes, "out_bytes")?.write(totals.1);
        Ok(())
    })
}

/// An outstanding block. It is valid during the visitor's call.
#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct TrackedBlock {
    /// Set by Weir; later releases may add fields.
    pub struct_size: usize,
    pub ptr: *mut c_void,
    pub bytes: usize,
    pub alignment: usize,
    /// The allocation's stream, which may since have been destroyed; null for a synchronous one.
    pub stream: Stream,
    /// The allocation's call stack as text, or NULL if stacks are not captured.
    pub stack: *const c_char,
    /// The allocating thread's label, or NULL.
    pub label: *const c_char,
}

/// A status other than `WEIR_OK` ends the visit and becomes its status.
pub type BlockVisitor = Option<
    unsafe extern "C-unwind" fn(user_data: *mut c_void, block: *const TrackedBlock) -> Status,
>;

/// Calls `visitor` for each block that is outstanding now, oldest first. It may free the block.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn weir_tracking_adaptor_visit(
    adaptor: RawRef,
    visitor: BlockVisitor,
    user_data: *mut c_void,
) -> Status {
    guard(|| {
        let visitor = visitor.ok_or_else(|| null_argument("visitor"))?;
        adaptor.find::<Tracking>(TRACKING)?.outstanding().into_iter().try_for_each(|block| {
            let stack = block.stack().and_then(|stack| CString::new(stack).ok());
            let block = TrackedBlock {
                struct_size: size_of::<TrackedBlock>(),
                ptr: std::ptr::with_exposed_provenance_mut(block.address),
                bytes: block.layout.bytes(),
                alignment: block.layout.alignment(),
                stream: block.stream,
                stack: stack.as_ref().map_or(std::ptr::null(), |stack| stack.as_ptr()),
                label: block.label.as_ref().map_or(std::ptr::null(), |label| label.as_ptr()),
            };
            // SAFETY: the user's function, given a block that outlives the call.
            call_user("a block visitor", || unsafe { visitor(user_data, &block) })
        })
    })
}

/// Describes the outstanding blocks, oldest first: a line `0x...: N B "label"` each, then its
/// stack. Pass the text to `weir_string_free`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn weir_tracking_adaptor_report(
    adaptor: RawRef,
    out: *mut *mut c_char,
) -> Status {
    answer_text(out, || Ok(adaptor.find::<Tracking>(TRACKING)?.report()))
}

/// Makes an adaptor that logs each allocation, failure and free to `path`, in RMM's CSV format,
/// which `weir replay` reads. A NULL path means the variable `RMM_LOG_FILE`. The file is emptied,
/// unless another adaptor has it open: then they share it. `WEIR_ERROR_IO` if it cannot be written.
///
/// The log is complete once the adaptor is destroyed or the process exits normally. With
/// `auto_flush` each row is written at once, and so survives a crash. A forked child logs nothing.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn weir_logging_adaptor_create(
    upstream: RawRef,
    path: *const c_char,
    auto_flush: bool,
    out: *mut *mut AnyResource,
) -> Status {
    create_resource(out, || {
        let path = (!path.is_null()).then(|| string(path, "path")).transpose()?;
        let path = path.map(|path| Path::new(OsStr::from_bytes(path.to_bytes())));
        Logging::new(upstream.get()?.promote()?, path, auto_flush)
    })
}

/// Writes the rows so far to the file. A failed write ends the log without failing any allocation;
/// it is reported once on standard error, and here as `WEIR_ERROR_IO`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn weir_logging_adaptor_flush(adaptor: RawRef) -> Status {
    guard(|| adaptor.find::<Logging>("a logging adaptor")?.flush())
}
