//! Vector clocks. A timeline is a stream or one branch of a graph launch.

use std::collections::BTreeMap;

/// One operation: its timeline, and a number that grows across all timelines.
#[derive(Clone, Copy)]
pub struct Tick {
    pub timeline: u64,
    pub number: u64,
}

/// A set of operations that holds all their predecessors: the latest of each timeline.
#[derive(Clone, Default)]
pub struct Clock(BTreeMap<u64, u64>);

impl Clock {
    pub fn add(&mut self, tick: Tick) {
        let latest = self.0.entry(tick.timeline).or_default();
        *latest = tick.number.max(*latest);
    }

    pub fn join(&mut self, other: &Clock) {
        other.ticks().for_each(|tick| self.add(tick));
    }

    pub fn covers(&self, tick: Tick) -> bool {
        self.0.get(&tick.timeline).is_some_and(|&latest| latest >= tick.number)
    }

    pub fn ticks(&self) -> impl Iterator<Item = Tick> {
        self.0.iter().map(|(&timeline, &number)| Tick { timeline, number })
    }

    pub fn retain(&mut self, keep: impl Fn(Tick) -> bool) {
        self.0.retain(|&timeline, &mut number| keep(Tick { timeline, number }));
    }
}
