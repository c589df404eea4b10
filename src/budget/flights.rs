//! Memory that a move has freed and that its copy may still be reading.

use super::uses::Uses;
use crate::driver::StreamId;
use crate::order::{Progress, Ticket};
use std::collections::{BTreeMap, VecDeque};

/// Beyond twice the count after the last poll, this many flights bring on another.
const UNPOLLED: usize = 16;

/// One type of memory's moves, in the order of each stream. A fence ends each, whoever looks.
#[derive(Default)]
pub struct Flights {
    streams: BTreeMap<StreamId, VecDeque<(Ticket, usize)>>,
    bytes: usize,
    count: usize,
    polled_count: usize,
}

impl Flights {
    pub fn add(&mut self, copy: &Uses, bytes: usize) {
        if self.count > 2 * self.polled_count + UNPOLLED {
            self.poll();
        }
        if let Some((stream, ticket)) = copy.fences().next() {
            self.streams.entry(stream).or_default().push_back((ticket.clone(), bytes));
            self.bytes += bytes;
            self.count += 1;
        }
    }

    /// Ends the flights whose copies are done, and gives the bytes of the rest.
    pub fn poll(&mut self) -> usize {
        self.streams.retain(|_, flights| {
            while let Some((ticket, bytes)) = flights.front() {
                ticket.timeline.retire();
                if ticket.progress() != Progress::Complete {
                    return true;
                }
                self.bytes -= bytes;
                self.count -= 1;
                flights.pop_front();
            }
            false
        });
        self.polled_count = self.count;
        self.bytes
    }

    /// The fence of one that is still under way.
    pub fn next(&self) -> Option<Ticket> {
        self.streams.values().find_map(VecDeque::front).map(|(ticket, _)| ticket.clone())
    }
}
