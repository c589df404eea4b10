//! The one budget for all the frees that a pool's streams, living or dead, have left unfenced.
//!
//! An unfenced free keeps its page from every other use. A stream's share has two parts, and each
//! has half of the budget. Its *home* is one 2 MiB stretch in which its frees cost nothing more;
//! all the streams with that home pay for it once. Its *bytes* pay for frees anywhere else.

use crate::size::{GIB, MIB};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

const STRETCH_SHIFT: u32 = 21;
const STRETCH: usize = 1 << STRETCH_SHIFT;
const NO_HOME: usize = usize::MAX;
const HOMES: usize = 512;
const PLACES_TRIED: usize = 8;
/// Each stream with a share keeps its place in the table, so their number is bounded too.
const MOST_SHARES: usize = 8192;
const COUNT_BITS: u32 = 16;

/// The budget is this plus twice the live bytes,
const LEAST: usize = 128 * MIB;
/// up to this or a share of the live bytes, whichever is more,
const USUAL_MOST: usize = GIB;
const SHARE_OF_LIVE: usize = 32;
/// and up to this share of the limit.
const SHARE_OF_LIMIT: usize = 16;

/// What one stream may leave unfenced.
pub struct Share {
    home: usize,
    /// Where the budget counts that home.
    place: usize,
    bytes: usize,
}

impl Default for Share {
    fn default() -> Self {
        Self { home: NO_HOME, place: 0, bytes: 0 }
    }
}

impl Share {
    #[inline(always)]
    pub fn is_home(&self, address: usize, length: usize) -> bool {
        (address >> STRETCH_SHIFT == self.home)
            & ((address + length - 1) >> STRETCH_SHIFT == self.home)
    }

    pub fn is_empty(&self) -> bool {
        self.home == NO_HOME && self.bytes == 0
    }

    /// The count at which the stream must fence. Frees at home count for nothing.
    pub fn threshold(&self) -> usize {
        self.bytes.max(usize::from(self.home != NO_HOME))
    }
}

/// What a stream has earned, and where it is freeing.
pub struct Claim {
    pub bytes: usize,
    /// The start and length of its latest free.
    pub near: Option<(usize, usize)>,
    /// Others may have only half of the bytes between them, so that dead ones cannot starve these.
    pub long_lived: bool,
}

pub struct Budget {
    most: AtomicUsize,
    bytes: AtomicUsize,
    home_bytes: AtomicUsize,
    shares: AtomicUsize,
    /// A stretch's number, and below it the count of streams whose home it is.
    homes: [AtomicUsize; HOMES],
    forced_fences: AtomicUsize,
}

impl Default for Budget {
    fn default() -> Self {
        let [most, bytes, home_bytes, shares, forced_fences] = Default::default();
        let homes = [const { AtomicUsize::new(0) }; HOMES];
        Self { most, bytes, home_bytes, shares, homes, forced_fences }
    }
}

impl Budget {
    /// Without this call nothing may be left unfenced.
    pub fn fit_to(&self, limit: usize) {
        self.most.store((limit / SHARE_OF_LIMIT).max(2 * STRETCH), Relaxed);
    }

    pub fn total(&self, live: usize) -> usize {
        (LEAST + 2 * live).min(USUAL_MOST.max(live / SHARE_OF_LIVE)).min(self.most.load(Relaxed))
    }

    pub fn claimed(&self) -> usize {
        self.bytes.load(Relaxed) + self.home_bytes.load(Relaxed)
    }

    pub fn forced_fences(&self) -> usize {
        self.forced_fences.load(Relaxed)
    }

    /// Replaces the share of a stream that is about to fence. It gets at most half of the bytes
    /// that the others leave, so busy streams come to equal shares.
    pub fn renew(&self, share: &mut Share, claim: &Claim, live: usize) {
        let half = self.total(live) / 2;
        let home = claim.near.filter(|&(address, length)| (address % STRETCH) + length <= STRETCH);
        let home = home.map_or(share.home, |(address, _)| address >> STRETCH_SHIFT);
        self.give_back(share);
        if half == 0 || claim.bytes == 0 {
            return;
        }
        if let Some(place) = (home != NO_HOME).then(|| self.move_in(home, half)).flatten() {
            (share.home, share.place) = (home, place);
        }
        let open = if claim.long_lived { half } else { half / 2 };
        let grant = |taken: usize| claim.bytes.min(open.saturating_sub(taken) / 2) & !4095;
        let add = |taken| Some(taken + grant(taken)).filter(|&sum| sum > taken);
        share.bytes = self.bytes.fetch_update(Relaxed, Relaxed, add).map_or(0, grant);
        if !share.is_empty() && self.shares.fetch_add(1, Relaxed) >= MOST_SHARES {
            self.give_back(share);
        }
        if share.is_empty() && (home != NO_HOME || claim.bytes >= STRETCH) {
            self.forced_fences.fetch_add(1, Relaxed);
        }
    }

    fn move_in(&self, home: usize, most: usize) -> Option<usize> {
        let first = home.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> (usize::BITS - HOMES.ilog2());
        let places = (first..first + PLACES_TRIED).map(|place| place % HOMES);
        let change = |place: usize, to: &dyn Fn(usize) -> Option<usize>| {
            self.homes[place].fetch_update(Relaxed, Relaxed, to).is_ok()
        };
        let join = |word: usize| (word >> COUNT_BITS == home).then_some(word + 1);
        places.clone().find(|&place| change(place, &join)).or_else(|| {
            let add = |taken| Some(taken + STRETCH).filter(|&sum| sum <= most);
            self.home_bytes.fetch_update(Relaxed, Relaxed, add).ok()?;
            let open = |word| (word == 0).then_some(home << COUNT_BITS | 1);
            let opened = places.clone().find(|&place| change(place, &open));
            if opened.is_none() {
                self.home_bytes.fetch_sub(STRETCH, Relaxed);
            }
            opened
        })
    }

    /// The stream's frees must all be fenced, or be about to be.
    pub fn give_back(&self, share: &mut Share) {
        if share.is_empty() {
            return;
        }
        let Share { home, place, bytes } = std::mem::take(share);
        self.shares.fetch_sub(1, Relaxed);
        self.bytes.fetch_sub(bytes, Relaxed);
        let last = home << COUNT_BITS | 1;
        let leave = |word| Some(if word == last { 0 } else { word - 1 });
        if home != NO_HOME && self.homes[place].fetch_update(Relaxed, Relaxed, leave) == Ok(last) {
            self.home_bytes.fetch_sub(STRETCH, Relaxed);
        }
    }

    /// Panics unless these are all the shares that are out.
    pub fn check<'a>(&self, shares: impl Iterator<Item = &'a Share>) {
        let shares: Vec<_> = shares.filter(|share| !share.is_empty()).collect();
        let homes = shares.iter().filter(|share| share.home != NO_HOME).map(|share| share.place);
        let homes = homes.collect::<std::collections::BTreeSet<_>>().len();
        let bytes: usize = shares.iter().map(|share| share.bytes).sum();
        assert_eq!(self.claimed(), bytes + homes * STRETCH);
        assert_eq!(self.shares.load(Relaxed), shares.len());
    }
}
