//! One stream's frees since its last fence, and when the next fence is due.

use super::{Ticket, Timeline};
use crate::size::MIB;
use std::ops::Range;
use std::sync::Arc;

/// A stream's first frees are each fenced, so that a short-lived stream leaves nothing behind.
const EAGER_FREES: u64 = 32;
/// Until it has made this many, only frees that count for no bytes may stay unfenced.
const CAUTIOUS_FREES: u64 = 512;
/// After that it earns this much times the square of their count, so 64 MiB with 2,048 frees, up to
/// this share of all that it has freed.
const EARNING: usize = 16;
const SHARE_OF_TRAFFIC: usize = 32;
const MOST_UNFENCED_FREES: u32 = 1024;
/// The smallest page. The first free in each stretch of this size counts for all of it.
const STRETCH: usize = 2 * MIB;
const STRETCHES_REMEMBERED: usize = 64;

#[repr(C)]
pub struct Ledger {
    timeline: Arc<Timeline>,
    /// The ranges freed on the stream and not known to be fenced, and the latest of their numbers.
    unfenced: Vec<Range<usize>>,
    unfenced_number: u64,
    /// Two counts, either of which can make a fence due: the caller's, and that of the pages touched.
    bytes: usize,
    touched: usize,
    frees: u32,
    budget: usize,
    earlier_frees: u64,
    traffic: usize,
    quiet: Option<Box<Quiet>>,
    /// The upper bits of some of the stretches that `touched` has, each at a place that its lower ones give.
    stretches: [u16; STRETCHES_REMEMBERED],
}

/// Sorted ranges whose every free is covered by the fence with this number, or is still listed as
/// unfenced. Their free blocks' stamps keep rising for as long as the stream frees beside them.
struct Quiet {
    ranges: Vec<Range<usize>>,
    number: u64,
}

/// Takes the freed ranges out of the sorted ones, and drops what is too short to be a page.
fn exclude(ranges: &mut Vec<Range<usize>>, freed: &[Range<usize>]) {
    for freed in freed {
        let first = ranges.partition_point(|range| range.end <= freed.start);
        let end = ranges.partition_point(|range| range.start < freed.end);
        if first < end {
            let rest = [ranges[first].start..freed.start, freed.end..ranges[end - 1].end];
            ranges.splice(first..end, rest.into_iter().filter(|range| range.len() >= STRETCH));
        }
    }
}

impl Ledger {
    pub fn new(timeline: Arc<Timeline>) -> Self {
        let unfenced = Vec::new();
        Self {
            timeline,
            unfenced,
            unfenced_number: 0,
            bytes: 0,
            frees: 0,
            touched: 0,
            stretches: [0; STRETCHES_REMEMBERED],
            budget: 0,
            earlier_frees: 0,
            traffic: 0,
            quiet: None,
        }
    }

    #[inline(always)]
    pub fn timeline(&self) -> &Arc<Timeline> {
        &self.timeline
    }

    /// The bytes that the stream may leave unfenced at present.
    pub fn budget(&self) -> usize {
        self.budget
    }

    /// Counts a free. True if the call must now fence.
    #[inline(always)]
    pub fn count(&mut self, bytes: usize) -> bool {
        self.bytes += bytes;
        self.frees += 1;
        (self.bytes.max(self.touched) >= self.budget) | (self.frees >= MOST_UNFENCED_FREES)
    }

    /// A tiny unfenced free can keep a whole idle page from other streams, so it counts for the page.
    /// Later ones inside that page are free.
    #[inline(always)]
    pub(crate) fn count_touched(&mut self, address: usize, length: usize) {
        let stretch = address / STRETCH;
        let upper = stretch / STRETCHES_REMEMBERED;
        // Spans begin at round addresses, which must not all have one place.
        let place =
            stretch.wrapping_add(upper.wrapping_mul(0x9e37_79b9) >> 16) % STRETCHES_REMEMBERED;
        let name = upper as u16 | 1 << 15;
        let last = std::mem::replace(&mut self.stretches[place], name);
        let is_inside = address % STRETCH + length <= STRETCH;
        self.touched += (usize::from(!is_inside) * length).max(usize::from(last != name) * STRETCH);
    }

    /// Counts the page of a free that has joined a free run of this length, if that can be a page.
    pub fn count_emptied(&mut self, address: usize, free_run: usize) {
        if free_run >= STRETCH {
            self.count_touched(address, 0);
        }
    }

    /// Notes a range that the stream may reuse at once, under the fence with this number.
    #[inline(always)]
    pub fn note(&mut self, range: Range<usize>, number: u64) {
        if number != self.unfenced_number {
            self.turn(number);
        }
        self.unfenced.push(range);
    }

    #[cold]
    fn turn(&mut self, number: u64) {
        if self.unfenced_number <= self.timeline.recorded() {
            if let Some(quiet) = &mut self.quiet {
                exclude(&mut quiet.ranges, &self.unfenced);
            }
            self.unfenced.clear();
        } else if self.unfenced.len() > 2 * MOST_UNFENCED_FREES as usize {
            // Fences keep failing: one range around them all bounds the list.
            let hull =
                self.unfenced.drain(..).reduce(|a, b| a.start.min(b.start)..a.end.max(b.end));
            self.unfenced.extend(hull);
        }
        self.unfenced_number = number;
    }

    pub fn has_uncovered_frees(&self) -> bool {
        self.frees > 0
    }

    /// How many frees have been counted in all.
    #[inline(always)]
    pub fn frees(&self) -> u64 {
        self.earlier_frees + u64::from(self.frees)
    }

    fn traffic(&self) -> usize {
        self.traffic.saturating_add(self.bytes.max(self.touched))
    }

    /// The most that the stream's past entitles it to leave unfenced.
    pub fn earned(&self) -> usize {
        let by_traffic = self.traffic() / SHARE_OF_TRAFFIC;
        match self.frees() {
            ..EAGER_FREES => 0,
            EAGER_FREES..CAUTIOUS_FREES => 1,
            frees => by_traffic.clamp(1, (frees.min(1 << 20) as usize).pow(2) * EARNING),
        }
    }

    /// Starts a new count. The caller then fences, after releasing its lock.
    pub fn restart(&mut self, cap: usize) {
        self.budget = cap.min(self.earned());
        self.traffic = self.traffic();
        self.earlier_frees = self.frees();
        (self.bytes, self.touched, self.frees) = (0, 0, 0);
        self.stretches.fill(0);
    }

    /// Whether the ranges given to [`Self::watch`] still wait for their fence, as of the last poll.
    pub fn is_watching(&self) -> bool {
        self.quiet.as_ref().is_some_and(|quiet| quiet.number > self.timeline.completed())
    }

    /// Follows which parts of these ranges see no free after the latest fence.
    pub fn watch(&mut self, mut ranges: Vec<Range<usize>>) {
        let number = self.timeline.recorded();
        if self.unfenced_number <= number {
            self.unfenced.clear();
        }
        ranges.sort_unstable_by_key(|range| range.start);
        self.quiet = (!ranges.is_empty()).then(|| Box::new(Quiet { ranges, number }));
    }

    /// Notes that a range has been used, though not freed on this stream.
    #[inline(always)]
    pub fn disturb(&mut self, range: Range<usize>) {
        if let Some(quiet) = &mut self.quiet {
            exclude(&mut quiet.ranges, &[range]);
        }
    }

    /// The watched parts of a free range whose frees are all complete, with their fence's number.
    pub fn quiet_parts(&self, range: Range<usize>) -> Vec<(Range<usize>, u64)> {
        let complete = |quiet: &&Quiet| quiet.number <= self.timeline.completed();
        let Some(quiet) = self.quiet.as_deref().filter(complete) else { return Vec::new() };
        let first = quiet.ranges.partition_point(|part| part.end <= range.start);
        let inside = quiet.ranges[first..].iter().take_while(|part| part.start < range.end);
        let mut parts: Vec<_> =
            inside.map(|part| part.start.max(range.start)..part.end.min(range.end)).collect();
        if !parts.is_empty() {
            exclude(&mut parts, &self.unfenced);
        }
        parts.into_iter().map(|part| (part, quiet.number)).collect()
    }

    /// A ticket for every range noted so far.
    pub fn latest(&self) -> Ticket {
        self.timeline.ticket(self.unfenced_number)
    }

    /// Splits a free range by the fence that covers each part. `stamp` is the highest number of any
    /// free that it contains; without this, one unfenced byte would taint all that it merged with.
    pub fn parts(&self, range: Range<usize>, stamp: u64) -> Vec<(Range<usize>, u64)> {
        let recorded = self.timeline.recorded();
        if stamp <= recorded {
            return vec![(range, stamp)];
        }
        let overlaps = |noted: &&Range<usize>| noted.start < range.end && range.start < noted.end;
        let mut noted: Vec<_> = self.unfenced.iter().filter(overlaps).collect();
        noted.sort_unstable_by_key(|noted| noted.start);
        let (mut parts, mut next) = (Vec::<(Range<usize>, u64)>::new(), range.start);
        for noted in noted {
            if noted.start > next {
                parts.push((next..noted.start, recorded));
            }
            let start = next.max(noted.start);
            next = next.max(noted.end.min(range.end));
            match parts.last_mut() {
                Some((last, number)) if *number == stamp => last.end = next,
                _ => parts.push((start..next, stamp)),
            }
        }
        if next < range.end {
            parts.push((next..range.end, recorded));
        }
        parts
    }
}
