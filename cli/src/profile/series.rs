//! Bytes over a run of any length, in a bounded number of points.

use super::When;

const MOST_POINTS: usize = 2048;

/// The highest value in each stretch of an axis. A value lasts until the next is set.
#[derive(Default)]
pub struct Curve {
    /// Where the first value was set.
    start: u64,
    /// A stretch is two to this power long.
    shift: u32,
    highest: Vec<u64>,
    value: u64,
}

impl Curve {
    fn set(&mut self, at: u64, value: u64) {
        if self.highest.is_empty() {
            self.start = at;
        }
        let at = at.saturating_sub(self.start);
        while at >> self.shift >= MOST_POINTS as u64 {
            self.shift += 1;
            self.highest =
                self.highest.chunks(2).map(|pair| pair[0].max(pair[pair.len() - 1])).collect();
        }
        let point = (at >> self.shift) as usize;
        if point >= self.highest.len() {
            self.highest.resize(point, self.value);
            let starts_the_stretch = at == (point as u64) << self.shift;
            self.highest.push(if starts_the_stretch { 0 } else { self.value });
        }
        let last = self.highest.last_mut().expect("a point was just added");
        *last = value.max(*last);
        self.value = value;
    }

    pub fn start(&self) -> Option<u64> {
        (!self.highest.is_empty()).then_some(self.start)
    }

    /// The highest value from `first` to `last`, and in the rest of the stretches that they lie in.
    pub fn highest_in(&self, first: u64, last: u64) -> u64 {
        if last < self.start {
            return 0;
        }
        let point = |at: u64| {
            (at.saturating_sub(self.start) >> self.shift).min(MOST_POINTS as u64) as usize
        };
        let value = |point| self.highest.get(point).copied().unwrap_or(self.value);
        (point(first)..=point(last)).map(value).max().unwrap_or(0)
    }
}

/// Kept against both axes, since only the end of a file tells whether its times can be used.
#[derive(Default)]
pub struct Series {
    pub by_time: Curve,
    pub by_position: Curve,
    pub peak: u64,
}

impl Series {
    pub fn set(&mut self, when: When, bytes: u64) {
        self.by_time.set(when.nanoseconds, bytes);
        self.by_position.set(when.position, bytes);
        self.peak = self.peak.max(bytes);
    }

    pub fn latest(&self) -> u64 {
        self.by_time.value
    }
}
