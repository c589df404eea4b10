//! Whether a stream should have pages of its own for small blocks.
//!
//! Pages of its own make a stream fastest, and keep it clear of other threads. One without them is
//! a *guest*: it places small blocks in the shared cache, and costs no page.

use crate::size::MIB;
use std::time::{Duration, Instant};

/// While fewer caches than this have memory, a stream that has made so many frees may have pages.
const SEVERAL: usize = 18;
const BUSY_FREES: u64 = 64;
/// One that has lost its pages must make three times its frees so far again, up to this many.
const MOST_FREES_TO_RETURN: u64 = 4096;
/// So may a guest with this many bytes, or that has so often found the shared cache locked.
pub const HEAVY: usize = MIB;
const COLLISIONS: u32 = 16;

/// A stream gains nothing from pages if the last so many frees of others' blocks were among so few.
const FOREIGN_FREES: u32 = 12;
const AMONG: u64 = 16;
/// It takes more to end that, since each change of mind costs a page.
const STILL_AMONG: u64 = 64;

/// How long a stream must be silent to lose its cache again, once it has come back from that.
const SECOND_SILENCE: Duration = Duration::from_millis(100);

#[derive(Default)]
pub struct Habits {
    /// Bytes placed as a guest, less those that the stream has freed itself.
    guest_bytes: usize,
    /// The footprint of the block that it freed last, if that was its own.
    last_own: usize,
    collisions: u32,
    foreign_frees: u32,
    /// The stream's count of frees when `foreign_frees` was last 0.
    counted_from: u64,
    frees_for_others: bool,
    /// When the stream was last found to be in use, if its cache has ever been adopted.
    came_back: Option<Instant>,
    /// The frees that do not count towards being busy.
    discounted_frees: u64,
}

impl Habits {
    pub fn new(may_have_pages: bool) -> Self {
        Self { guest_bytes: if may_have_pages { usize::MAX / 2 } else { 0 }, ..Self::default() }
    }

    #[inline(always)]
    pub fn just_freed(&self, footprint: usize) -> bool {
        self.last_own == footprint
    }

    #[inline(always)]
    pub fn placed_as_guest(&mut self, bytes: usize) {
        self.guest_bytes += bytes;
    }

    pub fn collided(&mut self) {
        self.collisions = self.collisions.saturating_add(1);
    }

    /// Notes the free of a small block in another cache. `frees` counts all of the stream's.
    #[inline(always)]
    pub fn freed_elsewhere(&mut self, bytes: usize, its_own: bool, frees: u64) {
        self.last_own = usize::from(its_own) * bytes;
        if its_own {
            self.guest_bytes = self.guest_bytes.saturating_sub(bytes);
            return;
        }
        self.foreign_frees += 1;
        if self.foreign_frees == FOREIGN_FREES {
            self.frees_for_others = frees - self.counted_from
                <= if self.frees_for_others { STILL_AMONG } else { AMONG };
            (self.foreign_frees, self.counted_from) = (0, frees);
        }
    }

    /// Whether few of the stream's frees could be reused by it, and no other thread is in its way.
    #[inline(always)]
    pub fn is_better_as_guest(&self, frees: u64) -> bool {
        self.frees_for_others
            && frees - self.counted_from <= STILL_AMONG
            && self.collisions < COLLISIONS
    }

    #[inline(always)]
    pub fn earns_pages(&self, frees: u64, caches_with_memory: usize) -> bool {
        self.guest_bytes >= HEAVY
            || self.collisions >= COLLISIONS
            || (frees >= BUSY_FREES + self.discounted_frees && caches_with_memory < SEVERAL)
    }

    pub fn seen_in_use(&mut self) {
        self.came_back = self.came_back.map(|_| Instant::now());
    }

    /// Streams that take turns must not pass one cache back and forth.
    pub fn may_be_adopted(&self) -> bool {
        self.came_back.is_none_or(|seen| seen.elapsed() >= SECOND_SILENCE)
    }

    pub fn adopted(&mut self, frees: u64) {
        self.discounted_frees = frees + MOST_FREES_TO_RETURN.min(3 * frees);
        self.came_back = Some(Instant::now());
    }
}
