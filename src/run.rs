//! What libweir does for the library of `weir run`. None of it is exported: the table goes to that
//! library when this one is loaded.
#![allow(unsafe_code)]

use crate::driver::front::interface::{
    DONE, NO_ROOM, PoolFacts, PoolId, PoolRequest, RecordingId, Services, Shape, Shared, Usage,
};
use crate::driver::{Device, Stream, front, life, reset};
use crate::error::{Error, Result, Status, WEIR_ERROR_OUT_OF_MEMORY, WEIR_OK, guard, last_message};
use crate::record::Recording;
use crate::resource::adaptor::Logging;
use crate::resource::pool::{Pool, ShareHandle, close_shared, open_shared};
use crate::resource::pool_properties::{
    BackingKind, PoolProperties, WEIR_UNLIMITED, checked_max_size,
};
use crate::resource::{AnyResource, ResourceRef, debug};
use crate::size::Layout;
use crate::value::Size;
use std::ffi::{CStr, OsStr, c_char, c_void};
use std::num::NonZeroUsize;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

/// Pages go back after one to two of these.
const IDLE_TIMEOUT: Duration = Duration::from_millis(700);

const _: () = assert!(DONE == WEIR_OK && NO_ROOM == WEIR_ERROR_OUT_OF_MEMORY);

#[used]
#[unsafe(link_section = ".init_array")]
static ON_LOAD: extern "C" fn() = {
    extern "C" fn on_load() {
        front::attach(&SERVICES);
    }
    on_load
};

static SERVICES: Services = Services {
    last_error,
    is_running,
    is_used_directly,
    create,
    allocate,
    free,
    usage,
    trim,
    shed,
    keep,
    covers,
    add_peer,
    share,
    open,
    close,
    reset,
    record,
    allocated,
    freed,
    lost,
    change_held,
    ran_out,
};

fn stack(id: PoolId) -> ResourceRef<'static> {
    // SAFETY: every id is the address of a resource that `create` has leaked.
    unsafe { &*std::ptr::with_exposed_provenance::<AnyResource>(id.0) }.as_ref()
}

fn pool(id: PoolId) -> &'static Pool {
    stack(id).find().expect("`create` makes only pools")
}

/// Puts a call's result in `out`.
#[inline(always)]
fn answer<T>(out: &mut T, call: impl FnOnce() -> Result<T>) -> Status {
    guard(|| call().map(|result| *out = result))
}

extern "C" fn last_error() -> *const c_char {
    last_message()
}

extern "C" fn is_running() -> bool {
    life::is_running()
}

extern "C" fn is_used_directly() -> bool {
    front::is_used_directly()
}

unsafe extern "C" fn create(request: &PoolRequest, out: &mut PoolFacts) -> Status {
    // SAFETY: the request's texts are null or C strings.
    let text = |text: *const c_char| (!text.is_null()).then(|| unsafe { CStr::from_ptr(text) });
    let log = text(request.log).map(|path| Path::new(OsStr::from_bytes(path.to_bytes())));
    answer(out, || {
        let device = Device::new(request.device)?;
        let properties = PoolProperties {
            device: request.device,
            max_size: text(request.max_size)
                .map_or(Ok(WEIR_UNLIMITED), |size| limit(size, device))?,
            // Unpinning stalls every thread's launches until the running kernels end.
            idle_timeout: (!request.pinned).then_some(IDLE_TIMEOUT),
            // Otherwise the last frees of a stream that falls silent would keep their pages.
            eager_fences: true,
            backing: (!request.pinned && !are_all_peers(device)?).then_some(BackingKind::Slabs),
            ..PoolProperties::default()
        };
        let made = front::on_its_behalf(|| {
            let make = if request.pinned { debug::pinned_pool } else { debug::device_pool };
            match (make(&properties)?, log) {
                (pool, Some(_)) => Logging::new(pool, log, true).map(AnyResource::new),
                (pool, None) => Ok(pool),
            }
        })?;
        let id = PoolId(Box::into_raw(Box::new(made)).expose_provenance());
        request.recording.inspect(|&to| pool(id).record_held(recording(to).clone()));
        Ok(PoolFacts { id, cap: pool(id).cap(), mapped: pool(id).backing() == BackingKind::Mapped })
    })
}

fn limit(text: &CStr, device: Device) -> Result<usize> {
    let (text, card) = (text.to_string_lossy(), device.total_memory()?);
    let refused = |refusal| Error::InvalidArgument(format!("--max-size is {text:?}; {refusal}"));
    let bytes = Size::parse(&text).and_then(|size| size.of(card)).map_err(refused)?;
    checked_max_size(bytes.unwrap_or(WEIR_UNLIMITED))
}

/// Ordinary copies between GPUs that cannot be peers work on slabs, and not on mapped pages.
fn are_all_peers(owner: Device) -> Result<bool> {
    let mut others = (0..Device::count()?).filter(|&other| other != owner.ordinal());
    others.try_fold(true, |all, other| Ok(all && Device::new(other)?.can_access(owner)?))
}

extern "C" fn allocate(
    id: PoolId,
    stream: Option<&usize>,
    shape: Shape,
    out: &mut usize,
) -> Status {
    answer(out, || {
        let layout = Layout::new(shape.bytes, shape.alignment)?;
        match stream {
            Some(&stream) => stack(id).allocate(Stream(stream), layout),
            None => stack(id).allocate_sync(layout),
        }
    })
}

extern "C" fn free(id: PoolId, stream: Option<&usize>, address: usize, shape: Shape) -> Status {
    guard(|| {
        let layout = Layout::new(shape.bytes, shape.alignment)?;
        match stream {
            Some(&stream) => stack(id).deallocate(Stream(stream), address, layout),
            None => stack(id).deallocate_sync(address, layout),
        }
    })
}

extern "C" fn usage(id: PoolId, out: &mut Usage) -> Status {
    answer(out, || pool(id).usage().map(|now| Usage { live: now.live_bytes, held: now.held_bytes }))
}

extern "C" fn trim(id: PoolId, keep: usize, released: &mut usize) -> Status {
    answer(released, || pool(id).trim(keep))
}

extern "C" fn shed(id: PoolId, keep: usize) -> Status {
    guard(|| pool(id).shed(keep).map(drop))
}

extern "C" fn keep(id: PoolId, bytes: usize) -> Status {
    guard(|| {
        pool(id).keep_when_idle(bytes);
        Ok(())
    })
}

extern "C" fn covers(id: PoolId, address: usize, out: &mut bool) -> Status {
    answer(out, || life::check().map(|()| pool(id).covers(address)))
}

extern "C" fn add_peer(id: PoolId, peer: i32) -> Status {
    guard(|| pool(id).enable_peer_access(Device::new(peer)?))
}

extern "C" fn share(id: PoolId, address: usize, out: &mut Shared) -> Status {
    answer(out, || {
        let ShareHandle { bytes, opaque, .. } = Pool::share(stack(id), address, WEIR_UNLIMITED)?;
        Ok(Shared { bytes, opaque })
    })
}

extern "C" fn open(device: i32, &Shared { bytes, opaque }: &Shared, out: &mut usize) -> Status {
    let handle = ShareHandle { struct_size: size_of::<ShareHandle>(), bytes, opaque };
    answer(out, || open_shared(Device::new(device)?, &handle))
}

extern "C" fn close(address: usize) -> Status {
    guard(|| close_shared(address))
}

extern "C" fn reset(
    context: usize,
    call: extern "C" fn(*mut c_void) -> i32,
    data: *mut c_void,
) -> i32 {
    reset::carry_out(context, || call(data))
}

fn recording(id: RecordingId) -> &'static Arc<Recording> {
    // SAFETY: every id is the address of one that `record` has leaked.
    unsafe { &*std::ptr::with_exposed_provenance(id.0.get()) }
}

unsafe extern "C" fn record(subject: *const c_char) -> Option<RecordingId> {
    // SAFETY: the name is a C string.
    let made = Recording::for_the_report(&unsafe { CStr::from_ptr(subject) }.to_string_lossy())?;
    NonZeroUsize::new(Box::into_raw(Box::new(Arc::new(made))).expose_provenance()).map(RecordingId)
}

extern "C" fn allocated(id: RecordingId, key: usize, bytes: usize, stream: usize) {
    recording(id).allocated(key, bytes, stream);
}

extern "C" fn freed(id: RecordingId, key: usize) {
    recording(id).freed(key);
}

extern "C" fn lost(id: RecordingId, key: usize) {
    recording(id).lost(key);
}

extern "C" fn change_held(id: RecordingId, bytes: isize) {
    recording(id).change_held(bytes);
}

unsafe extern "C" fn ran_out(id: RecordingId, bytes: usize, message: *const c_char) {
    // SAFETY: the message is a C string.
    recording(id).ran_out(bytes, &unsafe { CStr::from_ptr(message) }.to_string_lossy());
}
