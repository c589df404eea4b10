//! Which operations last touched each range of physical bytes.

use crate::clock::Tick;
use std::collections::BTreeMap;
use std::ops::Range;

#[derive(Clone, Copy)]
pub struct Access {
    pub tick: Tick,
    pub write: bool,
    pub what: &'static str,
    /// The virtual address less the physical one. It tells two mappings of one page apart.
    pub mapping: usize,
}

#[derive(Clone)]
struct Segment {
    end: usize,
    accesses: Vec<Access>,
}

#[derive(Default)]
pub struct Accesses(BTreeMap<usize, Segment>);

impl Accesses {
    pub fn find(&self, range: Range<usize>, wanted: impl Fn(&Access) -> bool) -> Option<Access> {
        let overlapping = self.0.range(..range.end).rev();
        overlapping
            .take_while(|(_, segment)| segment.end > range.start)
            .find_map(|(_, segment)| segment.accesses.iter().copied().find(&wanted))
    }

    /// Adds an access, and drops those for which `superseded` holds.
    pub fn record(
        &mut self,
        range: Range<usize>,
        access: Access,
        superseded: impl Fn(&Access) -> bool,
    ) {
        let mut covered = range.start;
        for (start, mut segment) in self.take(range.clone()) {
            self.append(covered..start, vec![access]);
            segment.accesses.retain(|old| !superseded(old));
            segment.accesses.push(access);
            covered = segment.end;
            self.append(start..covered, segment.accesses);
        }
        self.append(covered..range.end, vec![access]);
    }

    pub fn forget(&mut self, range: Range<usize>) {
        self.take(range);
    }

    pub fn clear(&mut self) {
        self.0.clear();
    }

    /// Inserts a segment, merging it with the one before when one access is all that both hold.
    fn append(&mut self, range: Range<usize>, accesses: Vec<Access>) {
        if range.is_empty() {
            return;
        }
        if let Some((_, before)) = self.0.range_mut(..range.start).next_back()
            && before.end == range.start
            && let ([a], [b]) = (&before.accesses[..], &accesses[..])
            && (a.tick.number, a.write, a.mapping) == (b.tick.number, b.write, b.mapping)
        {
            before.end = range.end;
        } else {
            self.0.insert(range.start, Segment { end: range.end, accesses });
        }
    }

    fn take(&mut self, range: Range<usize>) -> Vec<(usize, Segment)> {
        self.split(range.start);
        self.split(range.end);
        let starts: Vec<usize> = self.0.range(range).map(|(&start, _)| start).collect();
        starts.iter().filter_map(|start| self.0.remove_entry(start)).collect()
    }

    fn split(&mut self, at: usize) {
        if let Some((_, segment)) = self.0.range_mut(..at).next_back()
            && segment.end > at
        {
            let tail = segment.clone();
            segment.end = at;
            self.0.insert(at, tail);
        }
    }
}
