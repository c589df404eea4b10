//! Loads the driver once and fills one table of its functions.
//!
//! Results are plain integers: cudarc's `CUresult` is a closed enum, and newer drivers have codes
//! that it lacks.

use super::life;
use crate::error::{Error, Result};
use cudarc::driver::sys::{CUmemAccessDesc, CUmemAllocationProp, CUmemPoolProps};
use once_cell::race::OnceBox;
use once_cell::sync::OnceCell;
use std::ffi::{CStr, c_char, c_int, c_uint, c_void};
use std::ptr::NonNull;

pub const INVALID_VALUE: i32 = 1;
pub const OUT_OF_MEMORY: i32 = 2;
const STUB_LIBRARY: i32 = 34;
const INVALID_DEVICE: i32 = 101;
const PEER_ACCESS_UNSUPPORTED: i32 = 217;
pub const NOT_READY: i32 = 600;
pub const PEER_ACCESS_ALREADY_ENABLED: i32 = 704;
pub const NOT_SUPPORTED: i32 = 801;
pub const STREAM_CAPTURE_IMPLICIT: i32 = 906;

const OLDEST_VERSION: i32 = 12000;

/// A context, stream, event, graph or pool handle.
pub type Handle = usize;

/// The 64 opaque bytes that name an allocation to another process.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct Token(pub [u8; 64]);

macro_rules! table {
    ($($name:ident($($argument:ty),*);)*) => {
        #[allow(non_snake_case)]
        pub struct Api {
            $(pub $name: Option<unsafe extern "C" fn($($argument),*) -> i32>,)*
        }

        impl Api {
            fn resolve(find: impl Fn(&[u8]) -> Option<*mut c_void>) -> Self {
                Self {$(
                    $name: find(concat!(stringify!($name), "\0").as_bytes()).map(|symbol| {
                        // SAFETY: the driver's symbol of this name has this signature.
                        unsafe {
                            std::mem::transmute::<*mut c_void, unsafe extern "C" fn($($argument),*) -> i32>(super::front::unhook(symbol))
                        }
                    }),
                )*}
            }
        }
    };
}

table! {
    cuInit(c_uint);
    cuDriverGetVersion(*mut c_int);
    cuGetErrorName(i32, *mut *const c_char);
    cuDeviceGetCount(*mut c_int);
    cuDeviceGetName(*mut c_char, c_int, c_int);
    cuDeviceGetAttribute(*mut c_int, c_uint, c_int);
    cuDeviceTotalMem_v2(*mut usize, c_int);
    cuDeviceCanAccessPeer(*mut c_int, c_int, c_int);
    cuDevicePrimaryCtxRetain(*mut Handle, c_int);
    cuDevicePrimaryCtxGetState(c_int, *mut c_uint, *mut c_int);
    cuCtxGetCurrent(*mut Handle);
    cuCtxPushCurrent_v2(Handle);
    cuCtxPopCurrent_v2(*mut Handle);
    cuCtxGetDevice(*mut c_int);
    cuCtxSynchronize();
    cuCtxRecordEvent(Handle, Handle);
    cuCtxEnablePeerAccess(Handle, c_uint);
    cuStreamCreate(*mut Handle, c_uint);
    cuStreamDestroy_v2(Handle);
    cuStreamGetId(Handle, *mut u64);
    cuStreamGetCtx(Handle, *mut Handle);
    cuStreamGetCtx_v2(Handle, *mut Handle, *mut Handle);
    cuCtxFromGreenCtx(*mut Handle, Handle);
    cuStreamIsCapturing(Handle, *mut c_uint);
    cuStreamGetCaptureInfo_v2(Handle, *mut c_uint, *mut u64, *mut Handle, *mut *const Handle, *mut usize);
    cuStreamGetCaptureInfo_v3(Handle, *mut c_uint, *mut u64, *mut Handle, *mut *const Handle, *mut *const u64, *mut usize);
    cuStreamQuery(Handle);
    cuStreamSynchronize(Handle);
    cuStreamWaitEvent(Handle, Handle, c_uint);
    cuStreamUpdateCaptureDependencies(Handle, *mut Handle, usize, c_uint);
    cuThreadExchangeStreamCaptureMode(*mut c_uint);
    cuEventCreate(*mut Handle, c_uint);
    cuEventDestroy_v2(Handle);
    cuEventRecord(Handle, Handle);
    cuEventQuery(Handle);
    cuEventSynchronize(Handle);
    cuUserObjectCreate(*mut Handle, *mut c_void, unsafe extern "C" fn(*mut c_void), c_uint, c_uint);
    cuUserObjectRelease(Handle, c_uint);
    cuGraphRetainUserObject(Handle, Handle, c_uint, c_uint);
    cuGraphNodeGetDependencies(Handle, *mut Handle, *mut usize);
    cuGraphNodeGetDependencies_v2(Handle, *mut Handle, *mut u64, *mut usize);
    cuLaunchHostFunc(Handle, unsafe extern "C" fn(*mut c_void), *mut c_void);
    cuMemcpyAsync(usize, usize, usize, Handle);
    cuMemcpyPeerAsync(usize, Handle, usize, Handle, usize, Handle);
    cuPointerGetAttributes(c_uint, *mut c_uint, *mut *mut c_void, usize);
    cuMemsetD8Async(usize, u8, usize, Handle);
    cuMemsetD32Async(usize, u32, usize, Handle);
    cuMemGetInfo_v2(*mut usize, *mut usize);
    cuMemAlloc_v2(*mut usize, usize);
    cuMemFree_v2(usize);
    cuMemGetAddressRange_v2(*mut usize, *mut usize, usize);
    cuMemAllocManaged(*mut usize, usize, c_uint);
    cuMemPrefetchAsync(usize, usize, c_int, Handle);
    cuMemHostAlloc(*mut usize, usize, c_uint);
    cuMemFreeHost(usize);
    cuMemHostRegister_v2(usize, usize, c_uint);
    cuMemHostUnregister(usize);
    cuMemGetAllocationGranularity(*mut usize, *const CUmemAllocationProp, c_uint);
    cuMemAddressReserve(*mut usize, usize, usize, usize, u64);
    cuMemAddressFree(usize, usize);
    cuMemCreate(*mut u64, usize, *const CUmemAllocationProp, u64);
    cuMemRelease(u64);
    cuMemMap(usize, usize, usize, u64, u64);
    cuMemUnmap(usize, usize);
    cuMemSetAccess(usize, usize, *const CUmemAccessDesc, usize);
    cuMemExportToShareableHandle(*mut c_int, u64, c_uint, u64);
    cuMemImportFromShareableHandle(*mut u64, usize, c_uint);
    cuMemPoolCreate(*mut Handle, *const CUmemPoolProps);
    cuMemPoolDestroy(Handle);
    cuMemPoolSetAttribute(Handle, c_uint, *mut c_void);
    cuMemPoolGetAttribute(Handle, c_uint, *mut c_void);
    cuMemAllocFromPoolAsync(*mut usize, usize, Handle, Handle);
    cuMemFreeAsync(usize, Handle);
    cuMemPoolExportToShareableHandle(*mut c_void, Handle, c_uint, u64);
    cuMemPoolImportFromShareableHandle(*mut Handle, *mut c_void, c_uint, u64);
    cuMemPoolExportPointer(*mut Token, usize);
    cuMemPoolImportPointer(*mut usize, Handle, *mut Token);
    cuIpcGetMemHandle(*mut Token, usize);
    cuIpcOpenMemHandle_v2(*mut usize, Token, c_uint);
    cuIpcCloseMemHandle(usize);
}

/// Calls a driver function and gives its result code. Use inside `unsafe`.
macro_rules! code {
    ($name:ident($($argument:expr),* $(,)?)) => {
        $crate::driver::api::api().and_then(|api| match api.$name {
            Some(function) => Ok(function($($argument),*)),
            None => Err($crate::driver::api::absent(stringify!($name))),
        })
    };
}

/// Calls a driver function and turns a failure into an error that names it. Use inside `unsafe`.
macro_rules! call {
    ($name:ident($($argument:expr),* $(,)?)) => {
        $crate::driver::api::code!($name($($argument),*))
            .and_then(|code| $crate::driver::api::check(stringify!($name), code))
    };
}

pub(super) use {call, code};

static API: OnceCell<Api> = OnceCell::new();

#[inline(always)]
pub fn api() -> Result<&'static Api> {
    debug_assert!(!crate::sync::holds_spin_lock(), "a driver call under a spin lock");
    life::check()?;
    match API.get() {
        Some(api) => Ok(api),
        None => first_use(),
    }
}

/// As [`api`], without saying why not.
#[inline(always)]
pub fn ready_api() -> Option<&'static Api> {
    debug_assert!(!crate::sync::holds_spin_lock(), "a driver call under a spin lock");
    if life::is_running() { API.get().or_else(load_quietly) } else { None }
}

#[cold]
fn load_quietly() -> Option<&'static Api> {
    first_use().ok()
}

#[cold]
fn first_use() -> Result<&'static Api> {
    let api = API.get_or_try_init(load)?;
    if let Some(queries) = api.cuStreamIsCapturing.zip(api.cuStreamGetId) {
        STREAM_QUERIES.get_or_init(|| Box::new(queries));
    }
    Ok(api)
}

type Query<T> = unsafe extern "C" fn(Handle, *mut T) -> i32;

static STREAM_QUERIES: OnceBox<(Query<c_uint>, Query<u64>)> = OnceBox::new();

/// `cuStreamIsCapturing` and `cuStreamGetId`, for the paths that make no other call.
#[inline(always)]
pub fn stream_queries() -> Option<&'static (Query<c_uint>, Query<u64>)> {
    debug_assert!(!crate::sync::holds_spin_lock(), "a driver call under a spin lock");
    STREAM_QUERIES.get().filter(|_| life::is_running())
}

fn load() -> Result<Api> {
    let api = resolve_in(open_by_soname(0).ok_or_else(not_loaded)?);
    match initialise(&api) {
        0 => {}
        STUB_LIBRARY => {
            return Err(Error::NoDriver("only a toolkit's stub library was found".into()));
        }
        code => return Err(Error::NoDriver(describe(&api, "cuInit", code))),
    }
    let mut version = 0;
    // SAFETY: the result goes to a local.
    let known = api.cuDriverGetVersion.is_some_and(|get| unsafe { get(&mut version) } == 0);
    if known && version < OLDEST_VERSION {
        let (major, minor) = (version / 1000, version % 1000 / 10);
        return Err(Error::NoDriver(format!(
            "it is for CUDA {major}.{minor}; 12.0 or later is needed"
        )));
    }
    life::watch();
    Ok(api)
}

fn initialise(api: &Api) -> i32 {
    // SAFETY: cuInit takes no pointers.
    api.cuInit.map_or(STUB_LIBRARY, |init| unsafe { init(0) })
}

fn not_loaded() -> Error {
    // SAFETY: the text is null, or a C string that is valid until this thread's next such call.
    let cause = unsafe { NonNull::new(libc::dlerror()).map(|text| CStr::from_ptr(text.as_ptr())) };
    let cause = cause.unwrap_or_default().to_string_lossy();
    Error::NoDriver(format!("libcuda.so.1 was not found, or could not be loaded ({cause})"))
}

/// The name that the CUDA runtime loads. `libcuda.so` may be a toolkit's stub, which once loaded
/// would answer to this name too, for the whole process.
fn open_by_soname(flags: c_int) -> Option<*mut c_void> {
    // SAFETY: the name is a C string. The library is never closed.
    let library = unsafe { libc::dlopen(c"libcuda.so.1".as_ptr(), libc::RTLD_LAZY | flags) };
    (!library.is_null()).then_some(library)
}

fn resolve_in(library: *mut c_void) -> Api {
    Api::resolve(|name| {
        // SAFETY: the library is open and the name ends in NUL.
        let symbol = unsafe { libc::dlsym(library, name.as_ptr().cast()) };
        (!symbol.is_null()).then_some(symbol)
    })
}

/// Whether this process has started the driver, through Weir or otherwise. Starts nothing.
pub fn is_loaded() -> bool {
    static PROBE: OnceCell<Api> = OnceCell::new();
    API.get().is_some()
        || PROBE
            .get_or_try_init(|| open_by_soname(libc::RTLD_NOLOAD).map(resolve_in).ok_or(()))
            .is_ok_and(|api| {
                // SAFETY: the result goes to a local. The call fails until someone has called cuInit.
                api.cuDeviceGetCount.is_some_and(|count| unsafe { count(&mut 0) } == 0)
            })
}

/// The driver's CUDA version, as 1000 * major + 10 * minor.
pub fn version() -> Result<i32> {
    let mut version = 0;
    // SAFETY: the result goes to a local.
    unsafe { call!(cuDriverGetVersion(&mut version)) }?;
    Ok(version)
}

#[inline(always)]
pub fn check(name: &'static str, code: i32) -> Result<()> {
    if code == 0 { Ok(()) } else { Err(failure(name, code)) }
}

#[cold]
pub fn failure(name: &str, code: i32) -> Error {
    let message = API.get().map(|api| describe(api, name, code)).unwrap_or_default();
    match code {
        OUT_OF_MEMORY => Error::OutOfMemory(message),
        NOT_SUPPORTED => Error::Unsupported(message),
        _ => Error::Cuda { code, message },
    }
}

/// Whether the driver refused an argument, as it does the free of an address that it does not know.
pub fn is_invalid_value(error: &Error) -> bool {
    matches!(error, Error::Cuda { code: INVALID_VALUE, .. })
}

/// Whether the driver refused to let a device reach another's memory.
pub fn is_out_of_reach(error: &Error) -> bool {
    matches!(error, Error::Cuda { code: INVALID_DEVICE | PEER_ACCESS_UNSUPPORTED, .. })
}

#[cold]
pub fn absent(name: &str) -> Error {
    Error::Unsupported(format!("this CUDA driver lacks {name}"))
}

fn describe(api: &Api, name: &str, code: i32) -> String {
    let mut text = std::ptr::null();
    // SAFETY: on success the driver gives a static C string.
    let text = unsafe {
        match api.cuGetErrorName.is_some_and(|get| get(code, &mut text) == 0) && !text.is_null() {
            true => CStr::from_ptr(text).to_string_lossy(),
            false => "an unknown error".into(),
        }
    };
    format!("{name} failed with {text} ({code})")
}
