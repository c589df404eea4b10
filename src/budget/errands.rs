//! Which threads are in the middle of moving or freeing which buffers.

use super::callback::patience;
use crate::sync::this_thread;
use std::time::Instant;

/// Only `Copying` keeps other threads from the buffer, and no user's code runs in it.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Step {
    /// Getting device memory for it.
    Preparing,
    /// Queueing its copy, or making one that cannot be queued.
    Copying,
    /// Freeing the memory that it has left.
    Freeing,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Purpose {
    /// Bringing it to a caller.
    Deliver,
    Prefetch,
    /// Moving or freeing it, which gives back this much device memory.
    Vacate(usize),
}

pub struct Record {
    number: u64,
    thread: u64,
    item: u64,
    pub purpose: Purpose,
    pub step: Step,
    since: Instant,
}

impl Record {
    /// Whether the caller is a callback inside this errand.
    pub fn is_this_thread(&self) -> bool {
        self.thread == this_thread()
    }

    /// Whether waiting for the errand is safe.
    fn will_end(&self) -> bool {
        !self.is_this_thread() && (self.step == Step::Copying || self.since.elapsed() < patience())
    }
}

#[derive(Default)]
pub struct Errands {
    records: Vec<Record>,
    numbers: u64,
}

impl Errands {
    pub fn begin(&mut self, item: u64, purpose: Purpose, step: Step) -> u64 {
        self.numbers += 1;
        let (number, thread, since) = (self.numbers, this_thread(), Instant::now());
        self.records.push(Record { number, thread, item, purpose, step, since });
        number
    }

    pub fn advance(&mut self, number: u64, step: Step) {
        if let Some(record) = self.records.iter_mut().find(|record| record.number == number) {
            (record.step, record.since) = (step, Instant::now());
        }
    }

    /// Gives the step that it had reached.
    pub fn end(&mut self, number: u64) -> Option<Step> {
        let index = self.records.iter().position(|record| record.number == number)?;
        Some(self.records.swap_remove(index).step)
    }

    pub fn of(&self, item: u64) -> impl Iterator<Item = &Record> {
        self.records.iter().filter(move |record| record.item == item)
    }

    pub fn at(&self, item: u64, step: Step) -> impl Iterator<Item = &Record> {
        self.of(item).filter(move |record| record.step == step)
    }

    /// The number of the latest errand.
    pub fn latest(&self) -> u64 {
        self.numbers
    }

    /// The device memory that other threads are about to give back.
    pub fn vacating(&self) -> usize {
        self.vacating_up_to(self.numbers)
    }

    pub fn vacating_up_to(&self, number: u64) -> usize {
        let bytes = |record: &Record| match record.purpose {
            Purpose::Vacate(bytes) if record.number <= number && record.will_end() => bytes,
            _ => 0,
        };
        self.records.iter().map(bytes).sum()
    }

    /// Whether another thread holds device memory that will soon be free, or spillable.
    pub fn promise_room(&self) -> bool {
        self.vacating() > 0
            || self
                .records
                .iter()
                .any(|other| other.purpose == Purpose::Prefetch && other.will_end())
    }
}
