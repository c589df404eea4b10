//! One process's use of one device.

use std::ops::AddAssign;

use indexmap::IndexSet;
use rustc_hash::{FxBuildHasher, FxHashMap};

use super::stacks::place_in;
use super::{Series, StackId};
use crate::log::ALIGNMENT;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct When {
    /// Since the recording began.
    pub nanoseconds: u64,
    /// The event's line or entry in its file. The chart falls back on it if no time passes.
    pub position: u64,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Stream(u32);

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Block {
    pub bytes: u64,
    pub stream: Stream,
    pub stack: StackId,
    /// None if it is older than the recording.
    pub allocated: Option<When>,
}

impl Block {
    /// What it adds to the live bytes.
    pub fn rounded(&self) -> u64 {
        self.bytes.div_ceil(ALIGNMENT).saturating_mul(ALIGNMENT)
    }
}

/// A request that was refused for lack of memory.
#[derive(Clone, Debug, PartialEq)]
pub struct Failure {
    pub bytes: u64,
    pub stack: StackId,
    /// The allocator's own account. It may be empty.
    pub message: String,
}

/// A number of blocks, and their bytes together.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Tally {
    pub blocks: u64,
    pub bytes: u64,
}

impl AddAssign for Tally {
    fn add_assign(&mut self, other: Self) {
        self.blocks += other.blocks;
        self.bytes = self.bytes.saturating_add(other.bytes);
    }
}

/// A moment whose blocks can be listed afterwards.
#[derive(Default)]
pub struct Moment {
    pub when: When,
    pub live_bytes: u64,
    pub held_bytes: Option<u64>,
    /// The blocks with a lower serial number had been allocated.
    serial: u64,
    freed_since: Vec<(u64, Block, When)>,
}

/// What was read, which decides the page's wording.
#[derive(Clone, Copy, Default, PartialEq)]
pub enum Origin {
    /// Weir's own recording of a program.
    #[default]
    Run,
    Log {
        timed: bool,
    },
    PyTorch,
}

#[derive(Default)]
pub struct Part {
    pub origin: Origin,
    /// Such as `train (process 4182), device 0`.
    pub name: String,
    /// Sentences about this part alone, such as what the recording lacks.
    pub notes: Vec<String>,
    streams: IndexSet<Box<str>, FxBuildHasher>,
    /// With their serial numbers.
    blocks: FxHashMap<u64, (u64, Block)>,
    next_serial: u64,
    traffic: FxHashMap<StackId, Tally>,
    allocations: u64,
    frees: u64,
    now: When,
    live: Series,
    held: Option<Series>,
    peak: Moment,
    /// The first and the latest.
    failures: Vec<(Failure, Moment)>,
    failure_count: u64,
}

/// Events are given in order. One that is dated before its predecessor takes that one's time.
impl Part {
    pub fn new(name: String) -> Self {
        Self { name, ..Self::default() }
    }

    pub fn stream(&mut self, name: &str) -> Stream {
        Stream(place_in(&mut self.streams, name) as u32)
    }

    /// `key` names the block until it is freed, as its address does. A block that still has the key
    /// is freed first.
    pub fn allocate(&mut self, key: u64, mut block: Block) {
        block.allocated = block.allocated.map(|when| self.advance(when));
        if self.blocks.contains_key(&key) {
            self.free(key, self.now);
        }
        if block.allocated.is_some() {
            *self.traffic.entry(block.stack).or_default() +=
                Tally { blocks: 1, bytes: block.rounded() };
            self.allocations += 1;
        }
        self.blocks.insert(key, (self.next_serial, block));
        self.next_serial += 1;
        self.live.set(self.now, self.live.latest().saturating_add(block.rounded()));
        if self.live.latest() > self.peak.live_bytes {
            self.peak = self.moment();
        }
    }

    /// False if no live block has the key.
    pub fn free(&mut self, key: u64, when: When) -> bool {
        let now = self.advance(when);
        let Some((serial, block)) = self.blocks.remove(&key) else { return false };
        self.frees += 1;
        self.live.set(now, self.live.latest().saturating_sub(block.rounded()));
        let moments = self.failures.iter_mut().map(|(_, moment)| moment).chain([&mut self.peak]);
        for moment in moments.filter(|moment| serial < moment.serial) {
            moment.freed_since.push((serial, block, now));
        }
        true
    }

    /// From now on the allocator holds this much, live blocks included.
    pub fn hold(&mut self, bytes: u64, when: When) {
        let now = self.advance(when);
        self.held.get_or_insert_default().set(now, bytes);
    }

    pub fn fail(&mut self, failure: Failure, when: When) {
        self.advance(when);
        self.failure_count += 1;
        self.failures.truncate(1);
        self.failures.push((failure, self.moment()));
    }

    /// Lets time pass with no event, as it does before a program ends.
    pub fn advance(&mut self, when: When) -> When {
        self.now.nanoseconds = self.now.nanoseconds.max(when.nanoseconds);
        self.now.position = self.now.position.max(when.position);
        self.now
    }

    /// The present.
    pub fn moment(&self) -> Moment {
        Moment {
            when: self.now,
            live_bytes: self.live.latest(),
            held_bytes: self.held.as_ref().map(Series::latest),
            serial: self.next_serial,
            freed_since: Vec::new(),
        }
    }

    /// When the live bytes first reached their highest.
    pub fn peak(&self) -> &Moment {
        &self.peak
    }

    /// The first and the last, and how many there were.
    pub fn failures(&self) -> (&[(Failure, Moment)], u64) {
        (&self.failures, self.failure_count)
    }

    /// The blocks that were live then, oldest first, each with when it was freed.
    pub fn blocks_at(&self, moment: &Moment) -> Vec<(Block, Option<When>)> {
        let live = self.blocks.values().filter(|(serial, _)| *serial < moment.serial);
        let live = live.map(|(serial, block)| (*serial, block, None));
        let freed = moment.freed_since.iter().map(|(serial, block, at)| (*serial, block, Some(at)));
        let mut blocks = Vec::from_iter(live.chain(freed));
        blocks.sort_unstable_by_key(|&(serial, ..)| serial);
        blocks.into_iter().map(|(_, block, freed)| (*block, freed.copied())).collect()
    }

    /// What each stack allocated over the whole run.
    pub fn traffic(&self) -> impl Iterator<Item = (StackId, Tally)> {
        self.traffic.iter().map(|(&stack, &traffic)| (stack, traffic))
    }

    /// Without the blocks that are older than the recording.
    pub fn allocations(&self) -> u64 {
        self.allocations
    }

    pub fn live_blocks(&self) -> usize {
        self.blocks.len()
    }

    pub fn streams(&self) -> usize {
        self.streams.len()
    }

    pub fn frees(&self) -> u64 {
        self.frees
    }

    pub fn live(&self) -> &Series {
        &self.live
    }

    pub fn held(&self) -> Option<&Series> {
        self.held.as_ref()
    }

    pub fn stream_name(&self, stream: Stream) -> &str {
        self.streams.get_index(stream.0 as usize).map_or("", |name| name)
    }
}
