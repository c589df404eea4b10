//! The real driver's functions, and the macro that puts one of ours in the place of one.

use crate::lookup;
use std::ffi::{CStr, c_void};
use std::sync::atomic::{AtomicPtr, AtomicUsize, Ordering::Relaxed};

/// A `CUresult`.
pub type Code = i32;
pub type Result<T = ()> = std::result::Result<T, Code>;

pub const INVALID_VALUE: Code = 1;
pub const OUT_OF_MEMORY: Code = 2;
pub const NOT_INITIALIZED: Code = 3;
pub const DEINITIALIZED: Code = 4;
pub const INVALID_CONTEXT: Code = 201;
pub const MAP_FAILED: Code = 205;
pub const NOT_FOUND: Code = 500;
pub const NOT_SUPPORTED: Code = 801;

const PER_THREAD_STREAM: usize = 2;

pub fn check(code: Code) -> Result {
    if code == 0 { Ok(()) } else { Err(code) }
}

/// What a stream means to the calls whose names end in `_ptsz`.
pub fn per_thread(stream: usize) -> usize {
    if stream == 0 { PER_THREAD_STREAM } else { stream }
}

/// The driver that the program has loaded, by whatever name or path.
fn library() -> Option<*mut c_void> {
    static LIBRARY: AtomicPtr<c_void> = AtomicPtr::new(std::ptr::null_mut());
    let mut library = LIBRARY.load(Relaxed);
    if library.is_null() {
        let only_if_loaded = libc::RTLD_LAZY | libc::RTLD_NOLOAD;
        // SAFETY: the name is a C string, and nothing is loaded.
        library = unsafe { libc::dlopen(c"libcuda.so.1".as_ptr(), only_if_loaded) };
        LIBRARY.fetch_update(Relaxed, Relaxed, |old| old.is_null().then_some(library)).ok();
    }
    (!library.is_null()).then_some(library)
}

pub struct Symbol {
    pub name: &'static CStr,
    address: AtomicUsize,
}

impl Symbol {
    const UNKNOWN: usize = 0;
    const ABSENT: usize = 1;

    pub const fn new(name_and_nul: &'static str) -> Self {
        let Ok(name) = CStr::from_bytes_with_nul(name_and_nul.as_bytes()) else { panic!() };
        Self { name, address: AtomicUsize::new(Self::UNKNOWN) }
    }

    #[inline(always)]
    pub fn address(&self) -> Result<usize> {
        match self.address.load(Relaxed) {
            Self::UNKNOWN => self.resolve(),
            Self::ABSENT => Err(NOT_SUPPORTED),
            address => Ok(address),
        }
    }

    #[cold]
    fn resolve(&self) -> Result<usize> {
        let found = library().map(|library| lookup::in_library(library, self.name));
        // SAFETY: this only forgets a failure, which the program must not take for its own.
        unsafe { libc::dlerror() };
        self.address.store(found.ok_or(NOT_INITIALIZED)?.max(Self::ABSENT), Relaxed);
        self.address()
    }
}

/// Calls a [`Symbol`] with arguments of the types that the driver's function takes.
macro_rules! call_symbol {
    ($symbol:expr; $($argument:expr => $type:ty),*) => {
        $symbol.address().and_then(|address| {
            type Function = extern "C" fn($($type),*) -> $crate::driver::Code;
            // SAFETY: the driver's function of this name has this signature, and is given either
            // the program's own arguments or references.
            let function = unsafe { std::mem::transmute::<usize, Function>(address) };
            $crate::driver::check(function($($argument),*))
        })
    };
}

/// Exports functions under the driver's names, and lists them in `HOOKS`. A body calls the driver's
/// own with `pass()`, which is all that happens in a process that is not served.
macro_rules! hooks {
    ($(fn $name:ident($($argument:ident: $type:ty),* $(,)?) |$pass:ident| $body:block)*) => {
        $(
            #[allow(non_snake_case)]
            mod $name {
                pub static REAL: $crate::driver::Symbol =
                    $crate::driver::Symbol::new(concat!(stringify!($name), "\0"));
            }

            #[unsafe(no_mangle)]
            extern "C" fn $name($($argument: $type),*) -> $crate::driver::Code {
                let $pass = || call_symbol!($name::REAL; $($argument => $type),*);
                let serve = || -> $crate::driver::Result { $body };
                if $crate::process::is_served() { serve() } else { $pass() }.err().unwrap_or(0)
            }
        )*
        pub static HOOKS: &[$crate::hooks::Hook] = &[$($crate::hooks::Hook {
            real: &$name::REAL,
            ours: || $name as *const () as usize,
        }),*];
    };
}

macro_rules! real {
    ($($name:ident($($argument:ident: $type:ty),*);)*) => {$(
        #[allow(non_snake_case)]
        #[inline]
        pub fn $name($($argument: $type),*) -> Result {
            static REAL: Symbol = Symbol::new(concat!(stringify!($name), "\0"));
            call_symbol!(REAL; $($argument => $type),*)
        }
    )*};
}

real! {
    cuCtxGetCurrent(context: &mut usize);
    cuCtxGetDevice(device: &mut i32);
    cuCtxPopCurrent_v2(context: &mut usize);
    cuCtxPushCurrent_v2(context: usize);
    cuCtxSynchronize();
    cuDeviceGetDefaultMemPool(pool: &mut usize, device: i32);
    cuDeviceGetMemPool(pool: &mut usize, device: i32);
    cuDevicePrimaryCtxGetState(device: i32, flags: &mut u32, active: &mut i32);
    cuDevicePrimaryCtxRelease_v2(device: i32);
    cuDevicePrimaryCtxReset_v2(device: i32);
    cuEventCreate(event: &mut usize, flags: u32);
    cuEventDestroy_v2(event: usize);
    cuEventRecord(event: usize, stream: usize);
    cuMemPoolGetAttribute(pool: usize, attribute: u32, value: &mut usize);
    cuPointerGetAttribute(value: Out<u8>, attribute: u32, address: usize);
    cuPointerGetAttributes(count: u32, attributes: *const u32, values: *const Out<u8>, address: usize);
    cuStreamCreate(stream: &mut usize, flags: u32);
    cuStreamDestroy_v2(stream: usize);
    cuStreamGetCtx(stream: usize, context: &mut usize);
    cuStreamIsCapturing(stream: usize, status: &mut u32);
    cuStreamSynchronize(stream: usize);
    cuStreamWaitEvent(stream: usize, event: usize, flags: u32);
}

/// The result of a call that gives one value.
#[inline]
pub fn ask<T: Default>(call: impl FnOnce(&mut T) -> Result) -> Result<T> {
    let mut value = T::default();
    call(&mut value).map(|()| value)
}

/// Runs `work` with a context current.
#[inline]
pub fn within<T>(context: usize, work: impl FnOnce() -> Result<T>) -> Result<T> {
    if ask(cuCtxGetCurrent)? == context {
        return work();
    }
    cuCtxPushCurrent_v2(context)?;
    let result = work();
    ask(cuCtxPopCurrent_v2).and(result)
}

/// A pointer that the program has passed for a result. Like the driver, this trusts any but null.
#[repr(transparent)]
#[derive(Clone, Copy)]
pub struct Out<T>(*mut T);

impl<T: Copy> Out<T> {
    pub fn is_null(self) -> bool {
        self.0.is_null()
    }

    /// Does nothing if the pointer is null.
    pub fn set(self, value: T) {
        if !self.is_null() {
            // SAFETY: the program has passed room for a `T`.
            unsafe { self.0.write_unaligned(value) };
        }
    }

    /// What the program, or the driver's successful call, has put there.
    pub fn get(self) -> Option<T> {
        // SAFETY: as in `set`.
        (!self.is_null()).then(|| unsafe { self.0.read_unaligned() })
    }

    /// For a value whose type depends on another argument.
    pub fn cast<U>(self) -> Out<U> {
        Out(self.0.cast())
    }
}

/// An array that the program has passed with its length.
pub fn items<T: Copy>(first: *const T, count: usize) -> impl Iterator<Item = T> {
    (0..if first.is_null() { 0 } else { count })
        .filter_map(move |index| Out(first.cast_mut().wrapping_add(index)).get())
}
