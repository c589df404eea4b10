//! Loads the driver that the tests will use, and calls it by name.

use std::ffi::{CStr, CString, c_void};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::sync::LazyLock;

/// Calls a driver function and gives its result code: `cu!(cuCtxGetDevice(&raw mut device))`.
/// The arguments' types must be those of the function, and pointers must be valid.
#[macro_export]
macro_rules! cu {
    ($name:ident($($argument:expr),* $(,)?) -> $result:ty) => {{
        static ADDRESS: std::sync::LazyLock<usize> = std::sync::LazyLock::new(|| {
            $crate::driver::symbol(stringify!($name)).expect(concat!("the driver lacks ", stringify!($name)))
        });
        let function: extern "C" fn($($crate::cu!(@type $argument)),*) -> $result;
        #[allow(unsafe_code, clippy::missing_transmute_annotations)]
        {
            // SAFETY: the test names a function of the driver and passes what it takes.
            function = unsafe { std::mem::transmute(*ADDRESS) };
        }
        function($($argument),*)
    }};
    ($name:ident($($argument:expr),* $(,)?)) => { $crate::cu!($name($($argument),*) -> i32) };
    (@type $argument:expr) => { _ };
}

/// Like [`cu!`], for a call that must succeed.
#[macro_export]
macro_rules! cu_ok {
    ($name:ident($($argument:expr),* $(,)?)) => {
        assert_eq!($crate::cu!($name($($argument),*)), 0, concat!(stringify!($name), " failed"))
    };
}

/// Whether the tests were asked to use the installed driver.
pub fn is_real() -> bool {
    std::env::var_os("WEIR_TEST_GPU").is_some_and(|value| !value.is_empty() && value != "0")
}

fn open(path: &Path) -> usize {
    let name = CString::new(path.as_os_str().as_bytes()).unwrap();
    let library = unsafe { libc::dlopen(name.as_ptr(), libc::RTLD_LAZY) };
    assert!(!library.is_null(), "{:?}", unsafe { CStr::from_ptr(libc::dlerror()) });
    library as usize
}

static LIBRARY: LazyLock<usize> = LazyLock::new(|| {
    if is_real() {
        return open(Path::new("libcuda.so.1"));
    }
    // Cargo leaves the simulator beside the test programs; scripts/simulate brings its own.
    let beside = std::env::current_exe().unwrap().with_file_name("libweir_sim.so");
    let simulating = std::env::var_os("WEIR_SIM_FAULT_LOG").is_some();
    open(if simulating { Path::new("libcuda.so.1") } else { &beside })
});

/// Loads the driver without initialising it.
pub fn load() {
    LazyLock::force(&LIBRARY);
}

pub fn symbol(name: &str) -> Option<usize> {
    let name = CString::new(name).unwrap();
    let address = unsafe { libc::dlsym(*LIBRARY as *mut c_void, name.as_ptr()) };
    (!address.is_null()).then_some(address as usize)
}
