//! What every driver call does first: it is counted, and may be made to fail.

use crate::status::{self, Code, Result};
use crate::{options, process, thread};
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};

/// Exports driver functions whose bodies return a `Result`, and lists them in `CALLS`.
macro_rules! driver_calls {
    ($(fn $name:ident($($argument:ident: $type:ty),* $(,)?) $body:block)*) => {
        $(
            #[allow(non_snake_case)]
            mod $name {
                pub static CALL: $crate::calls::Call = $crate::calls::Call::new(stringify!($name), || super::$name as *const () as usize);
            }

            #[unsafe(no_mangle)]
            unsafe extern "C" fn $name($($argument: $type),*) -> $crate::status::Code {
                $name::CALL.run(|| $body)
            }
        )*
        pub static CALLS: &[&$crate::calls::Call] = &[$(&$name::CALL),*];
    };
}

/// A caller's pointer to a result.
#[repr(transparent)]
pub struct Out<T>(*mut T);

impl<T> Out<T> {
    pub fn set(&self, value: T) -> Result {
        status::require(!self.0.is_null(), status::INVALID_VALUE)?;
        self.set_if_wanted(value);
        Ok(())
    }

    pub fn set_if_wanted(&self, value: T) {
        if !self.0.is_null() {
            unsafe { self.0.write_unaligned(value) };
        }
    }

    /// For results whose type depends on another argument.
    pub fn cast<U>(&self) -> Out<U> {
        Out(self.0.cast())
    }
}

impl<T> From<*mut T> for Out<T> {
    fn from(pointer: *mut T) -> Self {
        Self(pointer)
    }
}

/// A caller's pointer to an argument.
#[repr(transparent)]
pub struct In<T>(*const T);

impl<T: Copy> In<T> {
    pub fn get(&self) -> Result<T> {
        status::require(!self.0.is_null(), status::INVALID_VALUE)?;
        Ok(unsafe { self.0.read_unaligned() })
    }

    pub fn array(&self, count: usize) -> Result<&[T]> {
        if count == 0 {
            return Ok(&[]);
        }
        status::require(!self.0.is_null(), status::INVALID_VALUE)?;
        Ok(unsafe { std::slice::from_raw_parts(self.0, count) })
    }
}

/// Threads count on different cache lines, so that counting does not distort a profile.
#[repr(align(64))]
struct Stripe(AtomicU64);

pub struct Call {
    pub name: &'static str,
    pub address: fn() -> usize,
    counts: [Stripe; 8],
}

pub struct Injection {
    /// `None` matches every call made by `thread`.
    pub call: Option<&'static str>,
    pub thread: u64,
    pub skip: u64,
    pub count: u64,
    pub code: Code,
}

static INJECTIONS: Mutex<Vec<Injection>> = Mutex::new(Vec::new());
static INJECTING: AtomicBool = AtomicBool::new(false);
pub static INJECTED: AtomicU64 = AtomicU64::new(0);
/// The injected failures that kept the caller from giving something back.
pub static INJECTED_RELEASES: AtomicU64 = AtomicU64::new(0);
pub static INITIALIZED: AtomicBool = AtomicBool::new(false);

pub fn inject(injection: Injection) {
    INJECTIONS.lock().unwrap().push(injection);
    INJECTING.store(true, Relaxed);
}

pub fn stop_injecting() {
    INJECTIONS.lock().unwrap().clear();
    INJECTING.store(false, Relaxed);
}

impl Call {
    pub const fn new(name: &'static str, address: fn() -> usize) -> Self {
        let counts = [const { Stripe(AtomicU64::new(0)) }; 8];
        Self { name, address, counts }
    }

    pub fn count(&self) -> u64 {
        self.counts.iter().map(|s| s.0.load(Relaxed)).sum()
    }

    #[inline]
    pub fn run(&self, body: impl FnOnce() -> Result) -> Code {
        let code = self.admit().and_then(|()| body()).err().unwrap_or(0);
        if options::TRACE.on() {
            eprintln!("weir-sim: thread {}: {} = {code}", thread::id(), self.name);
        }
        code
    }

    #[inline]
    fn admit(&self) -> Result {
        let (caller, in_callback, interruption) =
            thread::with(|t| (t.id(), t.in_callback.get(), t.interruption.get()));
        if let Some((_, callback)) = interruption.filter(|&(call, _)| call == self.name) {
            thread::with(|thread| thread.interruption.set(None));
            unsafe { (callback.function)(callback.data) };
        }
        let stripe = &self.counts[caller as usize % self.counts.len()];
        stripe.0.fetch_add(1, Relaxed);
        status::require(!options::STUB.on(), status::STUB_LIBRARY)?;
        if matches!(self.name, "cuGetErrorName" | "cuGetErrorString") {
            return Ok(());
        }
        process::require_alive(self.name)?;
        if in_callback {
            process::fault(format!("{} was called from a driver callback", self.name));
            return Err(status::NOT_PERMITTED);
        }
        if INJECTING.load(Relaxed) {
            self.injected(caller)?;
        }
        if options::STICKY_ERROR.on() {
            return Err(options::STICKY_ERROR.get() as Code);
        }
        let ready = INITIALIZED.load(Relaxed)
            || matches!(self.name, "cuInit" | "cuDriverGetVersion" | "cuGetProcAddress_v2");
        status::require(ready, status::NOT_INITIALIZED)
    }

    #[cold]
    fn injected(&self, caller: u64) -> Result {
        for injection in INJECTIONS.lock().unwrap().iter_mut() {
            let matches = match injection.call {
                Some(name) => name == self.name,
                None => injection.thread == caller,
            };
            if matches && injection.skip > 0 {
                injection.skip -= 1;
            } else if matches && injection.count > 0 {
                injection.count -= 1;
                INJECTED.fetch_add(1, Relaxed);
                let releases = ["Destroy", "Free", "Release", "Unmap", "Unregister", "Close"];
                if releases.iter().any(|word| self.name.contains(word)) {
                    INJECTED_RELEASES.fetch_add(1, Relaxed);
                }
                return Err(injection.code);
            }
        }
        Ok(())
    }
}
