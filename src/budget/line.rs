//! Callers that wait for room, in the order of their arrival.

use std::collections::VecDeque;

struct Waiter {
    number: u64,
    bytes: usize,
    /// Whether plain reservations must leave it its bytes too.
    is_firm: bool,
}

#[derive(Default)]
pub struct Line {
    waiters: VecDeque<Waiter>,
    numbers: u64,
}

fn total<'a>(waiters: impl Iterator<Item = &'a Waiter>) -> usize {
    waiters.fold(0, |sum, waiter| sum.saturating_add(waiter.bytes))
}

impl Line {
    pub fn join(&mut self, bytes: usize, is_firm: bool) -> u64 {
        self.numbers += 1;
        self.waiters.push_back(Waiter { number: self.numbers, bytes, is_firm });
        self.numbers
    }

    pub fn leave(&mut self, number: u64) {
        self.waiters.retain(|waiter| waiter.number != number);
    }

    pub fn is_empty(&self) -> bool {
        self.waiters.is_empty()
    }

    pub fn bytes(&self) -> usize {
        total(self.waiters.iter())
    }

    pub fn firm_bytes(&self) -> usize {
        total(self.waiters.iter().filter(|waiter| waiter.is_firm))
    }

    fn before(&self, number: u64) -> impl Iterator<Item = &Waiter> {
        self.waiters.iter().take_while(move |waiter| waiter.number != number)
    }

    pub fn bytes_before(&self, number: u64) -> usize {
        total(self.before(number))
    }

    /// How much of `room` the earlier waiters take, if those that do not fit are passed over.
    pub fn share_before(&self, number: u64, room: i64) -> usize {
        let room = room.max(0) as usize;
        let take = |taken: usize, waiter: &Waiter| {
            if waiter.bytes <= room - taken { taken + waiter.bytes } else { taken }
        };
        self.before(number).fold(0, take)
    }
}
