//! The allocations that are passed on to the driver. They are followed only for a report.

use crate::driver::{self, OUT_OF_MEMORY, Out, Result, ask};
use crate::process::lock;
use crate::record::{Memory, Recording};
use crate::settings::SETTINGS;
use crate::{release, summary};
use std::collections::BTreeMap;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

/// Its free is recorded when it drops.
pub struct Allocation {
    recording: Recording,
    key: usize,
    held: isize,
    /// The context that takes it along when it ends, or 0.
    context: usize,
    is_lost: bool,
}

impl Drop for Allocation {
    fn drop(&mut self) {
        if self.is_lost {
            self.recording.lost(self.key)
        } else {
            self.recording.freed(self.key)
        }
        self.recording.change_held(-self.held);
    }
}

/// By address.
static BLOCKS: Mutex<BTreeMap<usize, Allocation>> = Mutex::new(BTreeMap::new());
/// The memory of `cuMemCreate` lasts while it has a handle, which is counted, or a mapping.
static HANDLES: Mutex<BTreeMap<u64, Vec<Arc<Allocation>>>> = Mutex::new(BTreeMap::new());
static MAPPINGS: Mutex<BTreeMap<usize, Arc<Allocation>>> = Mutex::new(BTreeMap::new());

/// Makes the driver's call. `request` gives the memory and the bytes, and is asked only for a report.
/// `refusal` is why a pool did not serve it, if one tried.
pub fn allocate(
    pass: impl Fn() -> Result,
    request: impl FnOnce() -> Option<(Memory, usize)>,
    stream: Option<usize>,
    refusal: Option<&str>,
) -> Result<Option<Allocation>> {
    /// No address has this bit, so a free that is recorded late cannot name a newer block.
    static NEXT_KEY: AtomicUsize = AtomicUsize::new(1 << 63);
    let result = release::retried(pass).map(|()| summary::note_passed_on());
    let is_wanted = SETTINGS.report && matches!(result, Ok(()) | Err(OUT_OF_MEMORY));
    let request = is_wanted.then(request).flatten().filter(|&(_, bytes)| bytes > 0);
    let Some((recording, bytes)) = request.and_then(|(it, bytes)| Some((it.recording()?, bytes)))
    else {
        return result.map(|()| None);
    };
    result.inspect_err(|_| recording.ran_out(bytes, refusal.unwrap_or("the driver refused it")))?;
    let (key, held) = (NEXT_KEY.fetch_add(1, Relaxed), bytes.next_multiple_of(256).cast_signed());
    recording.change_held(held);
    recording.allocated(key, bytes, stream);
    let context = if stream.is_some() { 0 } else { ask(driver::cuCtxGetCurrent).unwrap_or(0) };
    Ok(Some(Allocation { recording, key, held, context, is_lost: false }))
}

pub fn keep_block(address: Out<usize>, allocation: Option<Allocation>) {
    if let Some((allocation, address)) = allocation.and_then(|it| Some((it, address.get()?))) {
        lock(&BLOCKS).insert(address, allocation);
    }
}

/// Each block leaves its table before the driver's call, after which its address may be another's.
pub fn free(address: usize, pass: impl FnOnce() -> Result) -> Result {
    let block = SETTINGS.report.then(|| lock(&BLOCKS).remove(&address)).flatten();
    let result = pass();
    // A static destructor's free gets the driver's error, but its block is no leak.
    if let Some(block) = block.filter(|_| !is_done(result)) {
        lock(&BLOCKS).insert(address, block);
    }
    result
}

fn is_done(result: Result) -> bool {
    matches!(result, Ok(()) | Err(driver::DEINITIALIZED))
}

pub fn forget_context(context: usize) {
    lock(&BLOCKS).retain(|_, block| {
        block.is_lost = context != 0 && block.context == context;
        !block.is_lost
    });
}

pub fn keep_handle(handle: Out<u64>, memory: Option<Arc<Allocation>>) {
    if let Some((memory, handle)) = memory.and_then(|it| Some((it, handle.get()?))) {
        lock(&HANDLES).entry(handle).or_default().push(memory);
    }
}

/// The address may lie anywhere in a mapping.
pub fn retained(handle: Out<u64>, address: usize) {
    let mapped = lock(&MAPPINGS).range(..=address).next_back().map(|(&at, it)| (at, it.clone()));
    let mapped = mapped.filter(|(start, memory)| address - start < memory.held.cast_unsigned());
    keep_handle(handle, mapped.map(|(_, memory)| memory));
}

pub fn release_handle(handle: u64, pass: impl FnOnce() -> Result) -> Result {
    let mut handles = lock(&HANDLES);
    let memory = handles.get_mut(&handle).and_then(Vec::pop);
    if handles.get(&handle).is_some_and(Vec::is_empty) {
        handles.remove(&handle);
    }
    drop(handles);
    let result = pass();
    if let Some(memory) = memory.filter(|_| !is_done(result)) {
        lock(&HANDLES).entry(handle).or_default().push(memory);
    }
    result
}

pub fn mapped(address: usize, handle: u64) {
    let memory = lock(&HANDLES).get(&handle).and_then(|counted| counted.last().cloned());
    lock(&MAPPINGS).extend(memory.map(|memory| (address, memory)));
}

/// One call may cover several mappings.
pub fn unmap(address: usize, bytes: usize, pass: impl FnOnce() -> Result) -> Result {
    let mut mappings = lock(&MAPPINGS);
    let starts =
        Vec::from_iter(mappings.range(address..address.saturating_add(bytes)).map(|it| *it.0));
    let covered = Vec::from_iter(starts.iter().filter_map(|start| mappings.remove_entry(start)));
    drop(mappings);
    let result = pass();
    if !is_done(result) {
        lock(&MAPPINGS).extend(covered);
    }
    result
}
