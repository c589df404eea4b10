//! The file and its free space.
//!
//! Giving disk space back can take as long as reading it, and stops all other use of the file. So
//! freed ranges are kept for the next writes, and a thread returns them once the file is quiet.

use super::file::{BLOCK, DataFile};
use super::ranges::Ranges;
use crate::error::{Error, Result};
use crate::size::{Bytes, MIB};
use crate::sync::atomic::{AtomicBool, Ordering::Relaxed};
use crate::sync::{Mutex, thread};
use std::ops::Range;
use std::sync::{Arc, Weak};
use std::time::Duration;

const QUIET: Duration = Duration::from_millis(500);
/// A read or a write waits for at most this much to be returned.
const SWEEP_STEP: usize = 32 * MIB;

#[derive(Default)]
struct State {
    ranges: Ranges,
    used: usize,
    has_sweeper: bool,
}

pub struct Space {
    pub file: DataFile,
    pub limit: usize,
    state: Mutex<State>,
    is_busy: AtomicBool,
}

impl Space {
    pub fn new(file: DataFile, limit: usize) -> Arc<Self> {
        Arc::new(Self { file, limit, state: Mutex::default(), is_busy: AtomicBool::new(false) })
    }

    pub fn used(&self) -> usize {
        self.state.lock().used
    }

    pub fn note_use(&self) {
        self.is_busy.store(true, Relaxed);
    }

    /// Whole blocks for this many bytes, which must be given back.
    pub fn take(&self, bytes: usize) -> Result<Range<usize>> {
        let (mut state, length) = (self.state.lock(), bytes.next_multiple_of(BLOCK));
        if length > self.limit - state.used {
            let [bytes, used, limit] = [bytes, state.used, self.limit].map(Bytes);
            return Err(Error::OutOfMemory(format!(
                "{bytes} cannot go to the disk, which holds {used} under a limit of {limit}"
            )));
        }
        state.used += length;
        Ok(state.ranges.take(length))
    }

    /// A file that is longer than the limit stays within it only if its gaps take no space.
    fn is_overlong(&self) -> bool {
        self.state.lock().ranges.end() > self.limit
    }

    /// Sets disk space aside for a range that was taken.
    pub fn reserve(&self, range: &Range<usize>) -> Result<()> {
        if !self.is_overlong() && self.file.reserve(range.clone()).is_ok() {
            return Ok(());
        }
        while self.sweep() {}
        self.file.reserve(range.clone())
    }

    pub fn give_back(self: &Arc<Self>, range: Range<usize>) {
        let is_kept = !self.is_overlong();
        if !is_kept {
            self.file.discard(range.clone());
        }
        let mut state = self.state.lock();
        state.used -= range.len();
        state.ranges.give_back(range, is_kept);
        if is_kept && !state.has_sweeper {
            // Without a thread the space is returned at the latest with the file.
            let (space, builder) = (Arc::downgrade(self), thread::Builder::new());
            state.has_sweeper = builder.name("weir-sweep".into()).spawn(|| sweep(space)).is_ok();
        }
    }

    /// Returns some kept space to the file system. False if there was none.
    fn sweep(&self) -> bool {
        let Some(range) = self.state.lock().ranges.take_kept(SWEEP_STEP) else { return false };
        self.file.discard(range.clone());
        self.state.lock().ranges.give_back(range, false);
        true
    }
}

fn sweep(space: Weak<Space>) {
    loop {
        thread::sleep(QUIET);
        loop {
            let Some(space) = space.upgrade() else { return };
            if space.is_busy.swap(false, Relaxed) {
                break;
            }
            if !space.sweep() {
                let mut state = space.state.lock();
                state.has_sweeper = state.ranges.has_kept();
                if !state.has_sweeper {
                    return;
                }
            }
        }
    }
}
