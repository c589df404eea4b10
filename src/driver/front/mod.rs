//! The library that `weir run` puts before the driver, in a process that has it.

pub(crate) mod interface;

use interface::{ATTACH, Attach, Front, Services};
use once_cell::race::OnceRef;
use std::cell::Cell;
use std::ffi::c_void;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

static FRONT: OnceRef<'static, Front> = OnceRef::new();
static USED_DIRECTLY: AtomicBool = AtomicBool::new(false);
thread_local!(static IS_FOR_THE_FRONT: Cell<bool> = const { Cell::new(false) });

pub(crate) fn attach(services: &'static Services) {
    // SAFETY: the name is a C string, and the function of that name has this type.
    unsafe {
        let symbol = libc::dlsym(libc::RTLD_DEFAULT, ATTACH.as_ptr());
        match std::mem::transmute::<*mut c_void, Option<Attach>>(symbol) {
            Some(attach) => _ = FRONT.set(attach(services)),
            // The program must not find this failure in its own call of dlerror.
            None => _ = libc::dlerror(),
        }
    }
}

/// The driver's own function, for what `dlsym` gave.
pub(super) fn unhook(symbol: *mut c_void) -> *mut c_void {
    FRONT.get().map_or(symbol, |front| (front.unhook)(symbol))
}

/// The front sees every capture of the process.
pub(crate) fn any_capture_open() -> bool {
    FRONT.get().is_some_and(|front| (front.any_capture_open)())
}

/// While this lives, the front lets no capture begin.
pub(crate) struct CapturesHeld(Option<&'static Front>);

/// `None` if the front knows of an open capture.
pub(crate) fn hold_captures() -> Option<CapturesHeld> {
    let front = FRONT.get();
    front.is_none_or(|front| (front.hold_captures)()).then(|| CapturesHeld(front))
}

impl Drop for CapturesHeld {
    fn drop(&mut self) {
        self.0.inspect(|front| (front.allow_captures)());
    }
}

/// Call for each resource that is made.
pub(crate) fn note_resource() {
    if !is_on_its_behalf() {
        USED_DIRECTLY.store(true, Relaxed);
    }
}

/// Makes resources that do not count for [`is_used_directly`].
pub(crate) fn on_its_behalf<T>(make: impl FnOnce() -> T) -> T {
    IS_FOR_THE_FRONT.set(true);
    let made = make();
    IS_FOR_THE_FRONT.set(false);
    made
}

pub(crate) fn is_on_its_behalf() -> bool {
    IS_FOR_THE_FRONT.get()
}

pub(crate) fn is_used_directly() -> bool {
    USED_DIRECTLY.load(Relaxed)
}
