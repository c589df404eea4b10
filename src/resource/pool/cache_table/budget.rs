//! The one budget for all the frees that a pool's streams, living or dead, have left unfenced.
//!
//! An unfenced free keeps its page from every other use. A stream's share has two parts, each
//! from its own part of the budget. Its *home* is one 2 MiB stretch in which its frees cost nothing more;
//! all the streams with that home pay for it once. Its *bytes* pay for frees anywhere else.

use crate::size::{KIB, MIB};
use std::ops::Range;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

const STRETCH: usize = 2 * MIB;
/// Beyond every address.
const NO_HOME: usize = 1 << 62;
const NEEDS_NO_HOME: usize = 4 * STRETCH;
const HOMES: usize = 512;
const PLACES_TRIED: usize = 8;
/// Each stream with a share keeps its place in the table, so their number is bounded too.
const MOST_SHARES: usize = 8192;

/// Each part of the budget is this, plus the live bytes for homes and four times them for bytes,
const LEAST: usize = 64 * MIB;
/// counting no more of them than this,
const MOST_LIVE: usize = 448 * MIB;
/// and at most this share of the limit.
const SHARE_OF_LIMIT: usize = 32;

/// A deferred block is of no use to anyone until it is fenced, so it counts for several times its
/// size: twice for each stream with a share, within these bounds.
const DEFERRED_WEIGHT: [usize; 2] = [8, 32];

/// What one stream may leave unfenced.
pub struct Share {
    /// The start of a stretch.
    home: usize,
    /// Where the budget counts that home.
    place: usize,
    bytes: usize,
    /// `bytes` if they were granted to a stream that was not yet long-lived, or else 0.
    young_bytes: usize,
    deferred_weight: usize,
}

impl Default for Share {
    fn default() -> Self {
        Self {
            home: NO_HOME,
            place: 0,
            bytes: 0,
            young_bytes: 0,
            deferred_weight: DEFERRED_WEIGHT[0],
        }
    }
}

impl Share {
    #[inline(always)]
    pub fn is_home(&self, address: usize, length: usize) -> bool {
        (address ^ self.home) + length <= STRETCH
    }

    /// What the free of a block that will be deferred counts for.
    #[inline(always)]
    pub fn cost_of_deferring(&self, length: usize) -> usize {
        length * self.deferred_weight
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
    /// Its latest free, or an empty range.
    pub near: Range<usize>,
    /// Others may have only a quarter of the bytes between them, so that dead ones cannot starve these.
    pub long_lived: bool,
}

pub struct Budget {
    most: AtomicUsize,
    bytes: AtomicUsize,
    young_bytes: AtomicUsize,
    home_bytes: AtomicUsize,
    shares: AtomicUsize,
    /// A stretch's start plus the count of streams whose home it is.
    homes: [AtomicUsize; HOMES],
    forced_fences: AtomicUsize,
}

impl Default for Budget {
    fn default() -> Self {
        let [most, bytes, young_bytes, home_bytes, shares, forced_fences] = Default::default();
        let homes = [const { AtomicUsize::new(0) }; HOMES];
        Self { most, bytes, young_bytes, home_bytes, shares, homes, forced_fences }
    }
}

impl Budget {
    /// Without this call nothing may be left unfenced.
    pub fn fit_to(&self, limit: usize) {
        self.most.store((limit / SHARE_OF_LIMIT).max(STRETCH), Relaxed);
    }

    /// The parts for homes and for bytes.
    fn parts(&self, live: usize) -> [usize; 2] {
        let live = live.min(MOST_LIVE);
        [live, 4 * live].map(|more| (LEAST + more).min(self.most.load(Relaxed)))
    }

    pub fn total(&self, live: usize) -> usize {
        self.parts(live).iter().sum()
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
        let ([for_homes, for_bytes], near, had_none) =
            (self.parts(live), &claim.near, share.is_empty());
        if for_bytes == 0 || claim.bytes == 0 {
            return self.give_back(share);
        }
        let young_others = self.young_bytes.load(Relaxed) - share.young_bytes;
        let open = match claim.long_lived {
            true => for_bytes,
            false => (for_bytes / 4).saturating_sub(young_others),
        };
        let regrant = |taken: usize| {
            let others = taken - share.bytes;
            let grant =
                claim.bytes.min(open.min(for_bytes.saturating_sub(others)) / 2) & !(KIB * 4 - 1);
            // Most renewals change too little to be worth a write that every thread would see.
            (grant < share.bytes || grant > share.bytes + share.bytes / 8)
                .then_some((others, grant))
        };
        let update = |taken| regrant(taken).map(|(others, grant)| others + grant);
        if let Some((_, grant)) =
            self.bytes.fetch_update(Relaxed, Relaxed, update).ok().and_then(regrant)
        {
            share.bytes = grant;
        }
        self.set_young_bytes(share, if claim.long_lived { 0 } else { share.bytes });
        let is_small = !near.is_empty() && near.start % STRETCH + near.len() <= STRETCH;
        let home = match is_small {
            _ if share.bytes >= NEEDS_NO_HOME => NO_HOME,
            true => near.start / STRETCH * STRETCH,
            false => share.home,
        };
        if home != share.home {
            self.move_out(share);
            if let Some(place) = (home != NO_HOME).then(|| self.move_in(home, for_homes)).flatten()
            {
                (share.home, share.place) = (home, place);
            }
        }
        match (had_none, share.is_empty()) {
            (true, false) if self.shares.fetch_add(1, Relaxed) >= MOST_SHARES => {
                self.give_back(share)
            }
            (false, true) => _ = self.shares.fetch_sub(1, Relaxed),
            _ => {}
        }
        share.deferred_weight =
            (2 * self.shares.load(Relaxed)).clamp(DEFERRED_WEIGHT[0], DEFERRED_WEIGHT[1]);
        let is_covered =
            share.bytes > near.len().max(STRETCH) || share.is_home(near.start, near.len());
        if !is_covered && (is_small || claim.bytes > near.len().max(STRETCH)) {
            self.forced_fences.fetch_add(1, Relaxed);
        }
    }

    fn set_young_bytes(&self, share: &mut Share, bytes: usize) {
        let change = bytes.wrapping_sub(std::mem::replace(&mut share.young_bytes, bytes));
        if change != 0 {
            self.young_bytes.fetch_add(change, Relaxed);
        }
    }

    fn move_in(&self, home: usize, most: usize) -> Option<usize> {
        let first =
            (home / STRETCH).wrapping_mul(0x9e37_79b9_7f4a_7c15) >> (usize::BITS - HOMES.ilog2());
        let places = (first..first + PLACES_TRIED).map(|place| place % HOMES);
        let change = |place: usize, to: &dyn Fn(usize) -> Option<usize>| {
            self.homes[place].fetch_update(Relaxed, Relaxed, to).is_ok()
        };
        let join = |word: usize| (word / STRETCH * STRETCH == home).then_some(word + 1);
        places.clone().find(|&place| change(place, &join)).or_else(|| {
            let add = |taken| Some(taken + STRETCH).filter(|&sum| sum <= most);
            self.home_bytes.fetch_update(Relaxed, Relaxed, add).ok()?;
            let open = |word| (word == 0).then_some(home + 1);
            let opened = places.clone().find(|&place| change(place, &open));
            if opened.is_none() {
                self.home_bytes.fetch_sub(STRETCH, Relaxed);
            }
            opened
        })
    }

    fn move_out(&self, share: &mut Share) {
        let home = std::mem::replace(&mut share.home, NO_HOME);
        let last = home + 1;
        let leave = |word| Some(if word == last { 0 } else { word - 1 });
        if home != NO_HOME
            && self.homes[share.place].fetch_update(Relaxed, Relaxed, leave) == Ok(last)
        {
            self.home_bytes.fetch_sub(STRETCH, Relaxed);
        }
    }

    /// The stream's frees must all be fenced, or be about to be.
    pub fn give_back(&self, share: &mut Share) {
        if !share.is_empty() {
            self.move_out(share);
            self.set_young_bytes(share, 0);
            self.bytes.fetch_sub(std::mem::take(&mut share.bytes), Relaxed);
            self.shares.fetch_sub(1, Relaxed);
        }
    }

    /// Panics unless these are all the shares that are out.
    pub fn check<'a>(&self, shares: impl Iterator<Item = &'a Share>) {
        let shares: Vec<_> = shares.filter(|share| !share.is_empty()).collect();
        let homes = shares.iter().filter(|share| share.home != NO_HOME).map(|share| share.place);
        let homes = homes.collect::<std::collections::BTreeSet<_>>().len();
        let bytes: usize = shares.iter().map(|share| share.bytes).sum();
        assert_eq!(self.claimed(), bytes + homes * STRETCH);
        let young: usize = shares.iter().map(|share| share.young_bytes).sum();
        assert_eq!(self.young_bytes.load(Relaxed), young);
        assert_eq!(self.shares.load(Relaxed), shares.len());
    }
}
