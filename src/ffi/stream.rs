//! Registered streams.

use crate::driver::{Stream, life};
use crate::error::{Error, Status, guard};
use crate::order::{Bound, Standing, registered};
use crate::resource::pool;

/// For `weir_stream_register`: no graph capture includes the stream while it is registered.
pub const WEIR_STREAM_NEVER_CAPTURED: u32 = 1;

/// Promises that `stream` lives until it is unregistered, so that Weir need not ask the driver for
/// its id in each call. `flags` is 0 or `WEIR_STREAM_NEVER_CAPTURED`, which saves the other driver
/// call too. Breaking either promise can corrupt memory. Without the flag, Weir also sees every
/// capture on the stream, and so never breaks one with a context-wide event.
///
/// Registrations are counted, for the whole process. Once one lacks the flag, the stream is checked
/// for captures until the last has ended. The default handles 0, 1 and 2 are
/// `WEIR_ERROR_INVALID_ARGUMENT`, and a capturing stream is `WEIR_ERROR_INVALID_STATE`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn weir_stream_register(stream: Stream, flags: u32) -> Status {
    guard(|| {
        if flags & !WEIR_STREAM_NEVER_CAPTURED != 0 {
            return Err(Error::InvalidArgument(format!(
                "{flags} is not a set of WEIR_STREAM_ flags"
            )));
        }
        registered::register(stream, flags != 0)
    })
}

/// Ends one registration. The last also records an event on the stream for each pool in which it has
/// unfenced frees, so that destroying it leaves nothing out of reach; a capturing stream gets none.
/// It does not block, and fails only for a stream that is not registered.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn weir_stream_unregister(stream: Stream) -> Status {
    guard(|| {
        if life::is_running()
            && let Some(id) = registered::unregister(stream)?
        {
            let bound = Bound::explicit(stream);
            let is_ready = matches!(bound.standing(), Ok(Standing::Ready(now)) if now == id);
            pool::forget_stream(id, is_ready.then_some(&bound));
        }
        Ok(())
    })
}
