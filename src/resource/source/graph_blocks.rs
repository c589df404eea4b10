//! Which of the driver pools' blocks from captures still exist.
//!
//! A capture that makes no graph takes its blocks with it, and the driver tells nobody. It shows
//! only when their addresses are given out again. From then on such a block is void: passing its
//! free to the driver would free the newer block.

use crate::error::Result;
use crate::order::{Capture, Position, Ties};
use crate::sync::Mutex;
use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

/// The origin of one block that was allocated in a capture.
pub struct Birth {
    capture: Arc<Capture>,
    pub ties: Ties,
    void: AtomicBool,
}

/// The end and the birth of each driver allocation from a capture, by its base, until the driver
/// has taken its free. It is held across the driver's call, so that no free can slip in between an
/// address being given out again and its old block becoming void.
static UNFREED: Mutex<BTreeMap<usize, (usize, Arc<Birth>)>> = Mutex::new(BTreeMap::new());
/// Lets a program that has none of them skip the lock.
static ANY_UNFREED: AtomicBool = AtomicBool::new(false);

impl Birth {
    pub fn at(position: &Position) -> Arc<Self> {
        let (capture, ties) = (position.capture.clone(), Ties::born_at(position));
        Arc::new(Self { capture, ties, void: AtomicBool::new(false) })
    }

    pub fn is_void(&self) -> bool {
        self.void.load(SeqCst)
    }
}

/// Runs the driver's allocation of `bytes`, and voids the blocks that it lands on.
pub fn allocate(
    birth: Option<&Arc<Birth>>,
    bytes: usize,
    allocate: impl FnOnce() -> Result<usize>,
) -> Result<usize> {
    if birth.is_none() && !ANY_UNFREED.load(SeqCst) {
        return allocate();
    }
    let mut unfreed = UNFREED.lock();
    let base = allocate()?;
    while let Some((&start, (end, old))) = unfreed.range(..base + bytes).next_back()
        && *end > base
    {
        old.void.store(true, SeqCst);
        unfreed.remove(&start);
    }
    unfreed.extend(birth.map(|birth| (base, (base + bytes, birth.clone()))));
    ANY_UNFREED.store(!unfreed.is_empty(), SeqCst);
    Ok(base)
}

/// Runs the driver's free of a block, unless that is void or its open capture has been invalidated.
/// `free` gives an error if the block is still to be freed.
pub fn free(birth: Option<&Birth>, base: usize, free: impl FnOnce() -> Result<()>) -> Result<()> {
    let Some(birth) = birth else { return free() };
    let doomed = birth.capture.is_doomed();
    let mut unfreed = UNFREED.lock();
    if !birth.is_void() {
        if !doomed {
            free()?;
        }
        unfreed.remove(&base);
        ANY_UNFREED.store(!unfreed.is_empty(), SeqCst);
    }
    Ok(())
}
