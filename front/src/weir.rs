//! libweir, and the pools that it makes for this library.

use crate::interface::{
    ATTACH, Attach, DONE, Front, NO_ROOM, PoolFacts, PoolId, PoolRequest, RecordingId, Services,
    Shape, Shared, Usage,
};
use crate::process::{lock, say};
use crate::settings::SETTINGS;
use crate::{captures, hooks};
use std::ffi::{CStr, CString, OsStr, c_void};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Mutex, OnceLock};

/// From this library's folder: in an installation, and in cargo's output.
const PLACES: [&str; 2] =
    [concat!("../libweir.so.", env!("CARGO_PKG_VERSION_MAJOR")), "libweir.so"];

/// The copy that serves: the program's own, if it had loaded one.
static FIRST: OnceLock<&'static Services> = OnceLock::new();
/// A Rust program, for one, has a copy inside it.
static COPIES: Mutex<Vec<&'static Services>> = Mutex::new(Vec::new());

const _: Attach = weir_run_attach_2;
const _: () = assert!(matches!(ATTACH.to_bytes(), b"weir_run_attach_2"));

#[unsafe(no_mangle)]
extern "C" fn weir_run_attach_2(services: &'static Services) -> &'static Front {
    static FRONT: Front = Front {
        unhook: hooks::unhook,
        any_capture_open: captures::any_open,
        hold_captures: captures::hold,
        allow_captures: captures::allow,
    };
    stay_loaded(services);
    lock(&COPIES).push(services);
    FIRST.get_or_init(|| services);
    &FRONT
}

fn file_with<T>(item: &'static T) -> Option<&'static CStr> {
    // SAFETY: the result goes to a local, and names a loaded file if the call succeeds.
    unsafe {
        let mut found: libc::Dl_info = std::mem::zeroed();
        let known = libc::dladdr(std::ptr::from_ref(item).cast(), &mut found) != 0;
        known.then(|| CStr::from_ptr(found.dli_fname))
    }
}

/// The program may close a plug-in that has a copy inside it.
fn stay_loaded(services: &'static Services) {
    if let Some(file) = file_with(services) {
        // SAFETY: this loads nothing. It fails for the program itself, which stays anyway.
        unsafe {
            libc::dlopen(file.as_ptr(), libc::RTLD_LAZY | libc::RTLD_NOLOAD);
            libc::dlerror();
        }
    }
}

/// Loads libweir if need be. Hold no lock: another thread may be in a library's constructor, and so
/// have the loader's.
pub fn load() -> Option<&'static Services> {
    static GIVEN_UP: AtomicBool = AtomicBool::new(false);
    if FIRST.get().is_none() && !GIVEN_UP.load(Relaxed) {
        let own = Path::new(OsStr::from_bytes(file_with(&GIVEN_UP)?.to_bytes()));
        let places = PLACES.map(|place| own.with_file_name(place));
        let path = places.iter().find(|path| path.exists()).unwrap_or(&places[0]);
        let name = CString::new(path.as_os_str().as_bytes()).ok()?;
        // SAFETY: the name is a C string, and a failure leaves one in `dlerror`.
        let cause = match unsafe { libc::dlopen(name.as_ptr(), libc::RTLD_NOW) }.is_null() {
            // SAFETY: as above.
            true => unsafe { CStr::from_ptr(libc::dlerror()) }.to_string_lossy(),
            false => format!("{} is from another release", path.display()).into(),
        };
        if FIRST.get().is_none() && !GIVEN_UP.swap(true, Relaxed) {
            say(&format!("the program runs without Weir: {cause}"));
        }
    }
    loaded()
}

pub fn loaded() -> Option<&'static Services> {
    FIRST.get().copied()
}

pub fn copies() -> Vec<&'static Services> {
    lock(&COPIES).clone()
}

/// Runs the call that resets or destroys a context, and has every copy forget what it had there.
pub fn forgetting(context: usize, call: &dyn Fn() -> i32) -> i32 {
    fn nest(copies: &[&Services], context: usize, call: &dyn Fn() -> i32) -> i32 {
        extern "C" fn run(data: *mut c_void) -> i32 {
            // SAFETY: this is the reference made below, which outlives the call.
            unsafe { (*data.cast::<&dyn Fn() -> i32>())() }
        }
        let Some((first, rest)) = copies.split_first() else { return call() };
        let mut inner: &dyn Fn() -> i32 = &|| nest(rest, context, call);
        (first.reset)(context, run, (&raw mut inner).cast())
    }
    nest(&copies(), context, call)
}

/// A `weir_status` that is not success.
pub struct Failure(i32);

type Result<T = ()> = std::result::Result<T, Failure>;

impl Failure {
    pub fn is_out_of_memory(&self) -> bool {
        self.0 == NO_ROOM
    }

    /// Valid until this thread's next call to Weir.
    pub fn message(&self) -> String {
        // SAFETY: Weir's message is always a C string.
        let text = loaded().map(|weir| unsafe { CStr::from_ptr((weir.last_error)()) });
        text.unwrap_or_default().to_string_lossy().into_owned()
    }
}

#[inline]
fn answer<T>(mut value: T, call: impl FnOnce(&mut T) -> i32) -> Result<T> {
    match call(&mut value) {
        DONE => Ok(value),
        status => Err(Failure(status)),
    }
}

/// A stream of `None` makes a call synchronous.
#[derive(Clone, Copy)]
pub struct Pool {
    weir: &'static Services,
    facts: PoolFacts,
}

impl Pool {
    pub fn new(
        weir: &'static Services,
        device: i32,
        pinned: bool,
        recording: Option<RecordingId>,
    ) -> Result<Self> {
        let pointer = |text: Option<&CStr>| text.map_or(std::ptr::null(), CStr::as_ptr);
        let (max_size, log) =
            if pinned { (None, None) } else { (SETTINGS.max_size.as_deref(), SETTINGS.log()) };
        let request = PoolRequest {
            device,
            pinned,
            max_size: pointer(max_size),
            log: pointer(log),
            recording,
        };
        let blank = PoolFacts { id: PoolId(0), cap: 0, mapped: false };
        // SAFETY: the request's texts are null or C strings.
        let facts = answer(blank, |facts| unsafe { (weir.create)(&request, facts) })?;
        Ok(Self { weir, facts })
    }

    /// `usize::MAX` without `--max-size`.
    pub fn cap(&self) -> usize {
        self.facts.cap
    }

    pub fn outlives_a_reset(&self) -> bool {
        self.facts.mapped
    }

    #[inline]
    pub fn allocate(&self, stream: Option<usize>, shape: Shape) -> Result<usize> {
        answer(0, |address| (self.weir.allocate)(self.facts.id, stream.as_ref(), shape, address))
    }

    /// Weir takes a live block back whatever the driver says, so this cannot fail.
    #[inline]
    pub fn free(&self, stream: Option<usize>, address: usize, shape: Shape) {
        (self.weir.free)(self.facts.id, stream.as_ref(), address, shape);
    }

    pub fn usage(&self) -> Usage {
        answer(Usage::default(), |usage| (self.weir.usage)(self.facts.id, usage))
            .unwrap_or_default()
    }

    /// Gives the bytes that went back.
    pub fn trim(&self, keep: usize) -> usize {
        answer(0, |released| (self.weir.trim)(self.facts.id, keep, released)).unwrap_or(0)
    }

    /// A trim that waits for no work.
    pub fn shed(&self, keep: usize) {
        (self.weir.shed)(self.facts.id, keep);
    }

    pub fn keep_when_idle(&self, bytes: usize) {
        (self.weir.keep)(self.facts.id, bytes);
    }

    pub fn covers(&self, address: usize) -> bool {
        answer(false, |out| (self.weir.covers)(self.facts.id, address, out)).unwrap_or(false)
    }

    pub fn add_peer(&self, peer: i32) -> Result {
        answer((), |()| (self.weir.add_peer)(self.facts.id, peer))
    }

    pub fn share(&self, address: usize) -> Result<Shared> {
        let blank = Shared { bytes: 0, opaque: [0; 48] };
        answer(blank, |shared| (self.weir.share)(self.facts.id, address, shared))
    }
}

pub fn open(weir: &Services, device: i32, shared: &Shared) -> Result<usize> {
    answer(0, |address| (weir.open)(device, shared, address))
}

/// It waits for the device, and refuses while a capture is open.
pub fn close(address: usize) -> Result {
    answer((), |()| loaded().map_or(DONE, |weir| (weir.close)(address)))
}
