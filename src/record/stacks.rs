//! The distinct call stacks of this process, and the modules that they pass through.

use super::modules::{self, Loaded};
use super::walk::{ThreadStack, Walker};
use crate::driver::process;
use rustc_hash::FxHashMap;
use std::cell::Cell;
use std::mem::ManuallyDrop;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex, MutexGuard, Once, PoisonError};

/// Beyond this the table starts again, so that endless recursion takes bounded memory.
const MOST_KEPT_FRAMES: usize = 2 << 20;

pub struct Stack {
    pub id: u64,
    /// As in [`super::format::Kind::Stack`].
    pub frames: Box<[u64]>,
    pub modules: Vec<Arc<Module>>,
}

/// What finds a module's file later, and tells whether it is still the same.
pub struct Module {
    pub id: u64,
    pub path: PathBuf,
    pub build_id: Vec<u8>,
    pub file_size: u64,
    pub modified: u64,
}

/// Stacks and modules draw on one count.
fn next_id() -> u64 {
    static NEXT: AtomicU64 = AtomicU64::new(1);
    NEXT.fetch_add(1, Relaxed)
}

impl Module {
    fn of(loaded: &Loaded) -> Arc<Self> {
        let (path, build_id) = (loaded.path(), loaded.build_id.clone());
        let (file_size, modified) =
            path.metadata().map_or((0, 0), |file| (file.size(), file.mtime().cast_unsigned()));
        Arc::new(Self { id: next_id(), path, build_id, file_size, modified })
    }
}

/// It holds until a module is loaded or unloaded, after which an address may mean other code.
struct Table {
    changes: u64,
    loaded: Vec<Loaded>,
    /// By place in `loaded`, for those that a stack has passed through.
    modules: FxHashMap<usize, Arc<Module>>,
    walker: Walker,
    calls: Vec<u64>,
    stacks: FxHashMap<Box<[u64]>, Arc<Stack>>,
    kept_frames: usize,
}

impl Table {
    #[cold]
    fn new(changes: u64) -> Box<Self> {
        let loaded = modules::all();
        let (modules, calls, stacks, kept_frames) = Default::default();
        let walker = Walker::new(&loaded);
        Box::new(Self { changes, loaded, modules, walker, calls, stacks, kept_frames })
    }

    /// Adds the stack that was walked last.
    #[cold]
    fn add(&mut self) -> Arc<Stack> {
        let (mut frames, mut modules) = (Vec::new(), Vec::<Arc<Module>>::new());
        for &call in &self.calls {
            let place = self.loaded.partition_point(|module| module.addresses.end <= call);
            let Some(loaded) = self.loaded.get(place).filter(|it| it.addresses.contains(&call))
            else {
                frames.extend([0, call]);
                continue;
            };
            let module = self.modules.entry(place).or_insert_with(|| Module::of(loaded));
            frames.extend([module.id, call.wrapping_sub(loaded.bias)]);
            if modules.iter().all(|known| known.id != module.id) {
                modules.push(module.clone());
            }
        }
        self.kept_frames += self.calls.len();
        if self.kept_frames > MOST_KEPT_FRAMES {
            (self.stacks, self.kept_frames) = Default::default();
        }
        let stack = Arc::new(Stack { id: next_id(), frames: frames.into(), modules });
        self.stacks.insert(self.calls.as_slice().into(), stack.clone());
        stack
    }
}

/// The calling thread's stack.
#[inline]
pub fn current() -> Arc<Stack> {
    let thread = ThreadStack::current();
    let mut table = lock();
    let changes = modules::changes();
    table.take_if(|table| table.changes != changes);
    let table = table.get_or_insert_with(|| Table::new(changes));
    table.walker.walk(thread, &mut table.calls);
    table.stacks.get(table.calls.as_slice()).cloned().unwrap_or_else(|| table.add())
}

/// The standard mutex is a bare futex, which a child can unlock.
type Locked = MutexGuard<'static, Option<Box<Table>>>;

fn lock() -> Locked {
    static TABLE: Mutex<Option<Box<Table>>> = Mutex::new(None);
    TABLE.lock().unwrap_or_else(PoisonError::into_inner)
}

/// A number that is different in each forked child.
///
/// From the first call on, a fork waits for the table. Otherwise a child could inherit that lock or
/// the loader's, which a walk also takes, with nobody to release it.
#[inline]
pub fn forks() -> usize {
    static FORKS: AtomicUsize = AtomicUsize::new(0);
    thread_local!(static HELD: Cell<Option<ManuallyDrop<Locked>>> = const { Cell::new(None) });
    extern "C" fn before() {
        HELD.with(|held| held.set(Some(ManuallyDrop::new(lock()))));
    }
    extern "C" fn in_parent() {
        drop(HELD.take().map(ManuallyDrop::into_inner));
    }
    extern "C" fn in_child() {
        FORKS.fetch_add(1, Relaxed);
        in_parent();
    }
    static WATCHING: Once = Once::new();
    WATCHING.call_once(|| process::at_fork(before, in_parent, in_child));
    FORKS.load(Relaxed)
}
