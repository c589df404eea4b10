//! Loading, fork, exit, and how a fault is reported.

use crate::status::{self, Result};
use crate::{options, state};
use std::ffi::CStr;
use std::io::Write;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, AtomicI32, AtomicU64, Ordering::Relaxed};

/// The status of a process that met a fault it did not expect.
const FAULT_STATUS: i32 = 70;

/// Each call newer than CUDA 12.0, with the version that brought it.
const NEWER_CALLS: [(&CStr, u64); 5] = [
    (c"cuGraphNodeGetDependencies_v2", 12030),
    (c"cuStreamGetCaptureInfo_v3", 12030),
    (c"cuCtxFromGreenCtx", 12040),
    (c"cuCtxRecordEvent", 12050),
    (c"cuStreamGetCtx_v2", 12050),
];

/// What every call returns once the driver is unusable in this process, or 0.
static GONE: AtomicI32 = AtomicI32::new(0);
static FAILED: AtomicBool = AtomicBool::new(false);
pub static FAULTS: AtomicU64 = AtomicU64::new(0);
pub static LAST_FAULT: Mutex<String> = Mutex::new(String::new());

#[used]
#[unsafe(link_section = ".init_array")]
static ON_LOAD: extern "C" fn() = on_load;

#[used]
#[unsafe(link_section = ".fini_array")]
static ON_UNLOAD: extern "C" fn() = on_unload;

extern "C" fn on_load() {
    options::read_environment();
    for (name, since) in NEWER_CALLS {
        if options::DRIVER_VERSION.get() < since {
            hide_symbol(name);
        }
    }
}

/// Makes `dlsym` fail for one of this library's exports, by misspelling it in the loaded string table.
fn hide_symbol(name: &CStr) {
    unsafe {
        let mut info: libc::Dl_info = std::mem::zeroed();
        libc::dladdr(on_load as *const _, &mut info);
        let library = libc::dlopen(info.dli_fname, libc::RTLD_LAZY | libc::RTLD_NOLOAD);
        let found = libc::dladdr(libc::dlsym(library, name.as_ptr()), &mut info);
        assert!(found != 0 && CStr::from_ptr(info.dli_sname) == name);
        let page = (info.dli_sname as usize & !(crate::memory::host_page() - 1)) as *mut _;
        let usual = libc::PROT_READ | libc::PROT_EXEC;
        assert_eq!(libc::mprotect(page, 1, usual | libc::PROT_WRITE), 0);
        *info.dli_sname.cast_mut() = b'_' as _;
        libc::mprotect(page, 1, usual);
    }
}

extern "C" fn on_unload() {
    let under_valgrind = std::env::var("LD_PRELOAD").is_ok_and(|list| list.contains("vgpreload"));
    if under_valgrind && GONE.load(Relaxed) == status::DEINITIALIZED {
        // The leak check would read, and so commit, every mapped byte of the card.
        state::lock().memory.protect_device_memory();
    }
    if FAILED.load(Relaxed) {
        unsafe {
            libc::fflush(std::ptr::null_mut());
            libc::_exit(FAULT_STATUS);
        }
    }
}

/// Like the real driver, shuts down from an exit handler registered by the first `cuInit`.
pub fn watch_exit_and_fork() {
    extern "C" fn exiting() {
        if GONE.compare_exchange(0, status::DEINITIALIZED, Relaxed, Relaxed).is_ok() {
            crate::schedule::stop();
        }
    }
    extern "C" fn forked() {
        GONE.store(status::NOT_INITIALIZED, Relaxed);
        FAILED.store(false, Relaxed);
    }
    unsafe {
        libc::atexit(exiting);
        libc::pthread_atfork(None, None, Some(forked));
    }
}

pub fn is_gone() -> bool {
    GONE.load(Relaxed) != 0
}

#[inline]
pub fn require_alive(call: &str) -> Result {
    let code = GONE.load(Relaxed);
    if code != 0 && options::STRICT_EXIT.on() {
        fault(format!("{call} was called during exit or in a forked child"));
    }
    status::require(code == 0, code)
}

/// Reports something that would corrupt data or crash on a real GPU.
#[cold]
pub fn fault(message: String) {
    if !options::EXPECT_FAULTS.on() {
        FAILED.store(true, Relaxed);
        let line = format!("weir-sim: fault: {message}\n");
        if FAULTS.load(Relaxed) < 100 {
            _ = std::io::stderr().write_all(line.as_bytes());
        }
        if let Some(path) = std::env::var_os("WEIR_SIM_FAULT_LOG") {
            let log = std::fs::File::options().append(true).create(true).open(path);
            _ = log.and_then(|mut log| log.write_all(line.as_bytes()));
        }
    }
    // A forked child may have inherited this lock held.
    if let Ok(mut last) = LAST_FAULT.try_lock() {
        *last = message;
    }
    FAULTS.fetch_add(1, Relaxed);
}

/// Stops a test that controls the simulator wrongly, so that a misspelt name cannot pass as a zero.
pub fn misuse(message: &str) -> ! {
    eprintln!("weir-sim: {message}");
    unsafe { libc::_exit(FAULT_STATUS) }
}
