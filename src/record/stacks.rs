//! The distinct call stacks of this process, and the modules that they pass through.

use super::forks::Walk;
use super::modules::{self, Loaded};
use super::walk::{Start, Walker};
use rustc_hash::FxHashMap;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex, PoisonError};

/// Beyond this the table starts again, so that endless recursion takes bounded memory.
const MOST_KEPT_FRAMES: usize = 2 << 20;

#[derive(Default)]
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
            let Some(place) = modules::place_of(call, &self.loaded) else {
                frames.extend([0, call]);
                continue;
            };
            let loaded = &self.loaded[place];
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

/// The calling thread's stack. It has no frames if it could not be walked now.
#[inline(never)]
pub fn current() -> Arc<Stack> {
    static TABLE: Mutex<Option<Box<Table>>> = Mutex::new(None);
    let start = Start::here();
    let Some(_walk) = Walk::begin() else { return Arc::default() };
    let mut table = TABLE.lock().unwrap_or_else(PoisonError::into_inner);
    let table = &mut *table;
    let table = modules::while_unchanged(move |changes| {
        table.take_if(|table| table.changes != changes);
        let table = table.get_or_insert_with(|| Table::new(changes));
        table.walker.walk(start, &table.loaded, &mut table.calls);
        table
    });
    table.stacks.get(table.calls.as_slice()).cloned().unwrap_or_else(|| table.add())
}
