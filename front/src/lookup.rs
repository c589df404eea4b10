//! Stands in for `dlsym`, through which the CUDA runtime and most libraries find the driver.
//!
//! Sanitizers and allocators call `dlsym` while they start, so for any name that is not the driver's
//! nothing here allocates or calls a function that they could have replaced.

use crate::{hooks, process};
use std::ffi::{CStr, c_char, c_void};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

type Dlsym = unsafe extern "C" fn(*mut c_void, *const c_char) -> usize;

/// Both come back in registers.
#[repr(C)]
struct Choice {
    answer: usize,
    /// If there is one, it is jumped to, and gives the answer.
    next: Option<Dlsym>,
}

/// `RTLD_NEXT` and `RTLD_DEFAULT` depend on who calls, which glibc reads from the return address.
/// So the real function is jumped to, never called.
#[unsafe(no_mangle)]
#[unsafe(naked)]
unsafe extern "C" fn dlsym(library: *mut c_void, name: *const c_char) -> *mut c_void {
    #[cfg(target_arch = "x86_64")]
    std::arch::naked_asm!(
        "endbr64",
        "push rdi",
        "push rsi",
        "push rax",
        "call {choose}",
        "pop rsi",
        "pop rsi",
        "pop rdi",
        "test rdx, rdx",
        "jz 2f",
        "jmp rdx",
        "2: ret",
        choose = sym choose,
    );
    #[cfg(target_arch = "aarch64")]
    std::arch::naked_asm!(
        "hint #34",
        "stp x29, x30, [sp, #-32]!",
        "stp x0, x1, [sp, #16]",
        "bl {choose}",
        "mov x16, x1",
        "cbz x16, 2f",
        "ldp x0, x1, [sp, #16]",
        "ldp x29, x30, [sp], #32",
        "br x16",
        "2: ldp x29, x30, [sp], #32",
        "ret",
        choose = sym choose,
    );
}

unsafe extern "C" fn choose(library: *mut c_void, name: *const c_char) -> Choice {
    // SAFETY: the name is a C string, so a letter has another byte after it.
    let may_be_ours = unsafe { *name == b'c' as c_char && *name.add(1) == b'u' as c_char };
    let is_looked_at = may_be_ours && library != libc::RTLD_NEXT;
    // SAFETY: as above.
    match is_looked_at.then(|| replacement(library, unsafe { CStr::from_ptr(name) })).flatten() {
        Some(answer) => Choice { answer, next: None },
        None => Choice { answer: 0, next: Some(real_dlsym()) },
    }
}

/// The last lookup that this makes leaves `dlerror` as the program expects it.
fn replacement(library: *mut c_void, name: &CStr) -> Option<usize> {
    let hook = hooks::all().find(|hook| hook.real.name == name)?;
    match (hook.real.address(), in_library(library, name)) {
        (Ok(real), found) if found == real && process::is_served() => Some((hook.ours)()),
        // What the driver lacks must not seem to be there because this library has the name.
        (Err(_), found) if found == (hook.ours)() => Some(in_library(libc::RTLD_NEXT, name)),
        _ => None,
    }
}

/// What `dlsym` would give without this library's help.
pub fn in_library(library: *mut c_void, name: &CStr) -> usize {
    // SAFETY: the handle is one that `dlsym` takes. `black_box` keeps the call from becoming a jump.
    std::hint::black_box(unsafe { real_dlsym()(library, name.as_ptr()) })
}

fn real_dlsym() -> Dlsym {
    static REAL: AtomicUsize = AtomicUsize::new(0);
    /// Every later glibc still has it.
    const FIRST_VERSION: &CStr =
        if cfg!(target_arch = "x86_64") { c"GLIBC_2.2.5" } else { c"GLIBC_2.17" };
    if REAL.load(Relaxed) == 0 {
        // SAFETY: both are C strings.
        let found =
            unsafe { libc::dlvsym(libc::RTLD_NEXT, c"dlsym".as_ptr(), FIRST_VERSION.as_ptr()) };
        assert!(!found.is_null(), "weir run needs glibc's dlsym");
        REAL.store(found.expose_provenance(), Relaxed);
    }
    // SAFETY: that is the address of glibc's function.
    unsafe { std::mem::transmute::<usize, Dlsym>(REAL.load(Relaxed)) }
}
