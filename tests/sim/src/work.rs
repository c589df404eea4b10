//! What an operation does to memory: checked when it is queued, carried out when it runs.

use crate::clock::{Clock, Tick};
use crate::memory::{Kind, Region};
use crate::process::fault;
use crate::races::Access;
use crate::signal::Signal;
use crate::state::Sim;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::SeqCst};
use std::time::Duration;

/// How long a hold may last before it is taken for a deadlock.
const HOLD_LIMIT: Duration = Duration::from_secs(60);

#[derive(Clone, Copy)]
pub struct Callback {
    pub function: unsafe extern "C" fn(usize),
    pub data: usize,
}

#[derive(Clone)]
pub enum Action {
    Nothing,
    Set {
        to: usize,
        bytes: usize,
        value: u32,
    },
    Copy {
        to: usize,
        from: usize,
        bytes: usize,
    },
    /// A copy from pageable memory, whose bytes were read during the call.
    Staged {
        to: usize,
        data: Arc<[u8]>,
    },
    Fill {
        to: usize,
        words: usize,
        seed: u32,
    },
    /// A kernel that writes eight bytes over and over.
    Repeat {
        to: usize,
        bytes: usize,
        value: usize,
    },
    Check {
        from: usize,
        words: usize,
        seed: u32,
        wrong: usize,
    },
    /// Waits for the host to set the first word, and sets the second if it gives up.
    Gate {
        flags: usize,
        limit: Duration,
    },
    Hold(u64),
    Call(Callback),
    /// A numbered record of an interprocess event, and a wait for one.
    Reach(Signal, u64),
    Await(Signal, u64),
    /// Stream-ordered allocation and free. Each counts as a write of the whole block.
    Allocate(Range<usize>),
    Free(Range<usize>),
}

#[derive(Clone)]
pub struct Work {
    pub action: Action,
    pub delay: Duration,
}

impl From<Action> for Work {
    fn from(action: Action) -> Self {
        Self { action, delay: Duration::ZERO }
    }
}

impl Action {
    fn is_kernel(&self) -> bool {
        matches!(self, Self::Fill { .. } | Self::Repeat { .. } | Self::Check { .. })
    }

    /// Its name, the addresses that it reads and those that it writes.
    fn footprint(&self) -> (&'static str, Range<usize>, Range<usize>) {
        match *self {
            Self::Set { to, bytes, .. } => ("memset", 0..0, to..to + bytes),
            Self::Copy { to, from, bytes } => ("copy", from..from + bytes, to..to + bytes),
            Self::Staged { to, ref data } => ("copy", 0..0, to..to + data.len()),
            Self::Fill { to, words, .. } => ("fill kernel", 0..0, to..to + words * 4),
            Self::Repeat { to, bytes, .. } => ("fill kernel", 0..0, to..to + bytes),
            Self::Check { from, words, .. } => ("check kernel", from..from + words * 4, 0..0),
            Self::Allocate(ref block) => ("stream-ordered allocation", 0..0, block.clone()),
            Self::Free(ref block) => ("stream-ordered free", 0..0, block.clone()),
            Self::Nothing
            | Self::Gate { .. }
            | Self::Hold(_)
            | Self::Call(_)
            | Self::Reach(..)
            | Self::Await(..) => ("", 0..0, 0..0),
        }
    }
}

fn pattern(seed: u32, index: usize) -> u32 {
    (index as u32).wrapping_mul(0x9e37_79b1).wrapping_add(seed)
}

fn physical(region: &Region, range: &Range<usize>) -> Range<usize> {
    let translate = |address: usize| address.wrapping_sub(region.mapping());
    translate(range.start.max(region.start))..translate(range.end.min(region.end()))
}

impl Sim {
    /// The regions that cover a range. Only mapped pages may be spanned.
    pub fn regions_of(&self, range: Range<usize>) -> Option<Vec<Region>> {
        let mut regions = Vec::new();
        let mut at = range.start;
        while at < range.end {
            let region = self.memory.region(at)?;
            at = region.end();
            regions.push(region);
        }
        (regions.len() < 2 || regions.iter().all(|r| r.kind == Kind::Mapped)).then_some(regions)
    }

    /// A copy in a graph may also use pageable memory, which is not tracked.
    fn regions_used(&self, action: &Action, range: Range<usize>) -> Option<Vec<Region>> {
        let pageable =
            || matches!(action, Action::Copy { .. }) && self.memory.is_pageable(range.clone());
        self.regions_of(range.clone()).or_else(|| pageable().then(Vec::new))
    }

    fn may_use(&self, region: &Region, device: usize, action: &Action) -> bool {
        match region.kind {
            _ if region.freed => matches!(action, Action::Free(_)),
            _ if action.is_kernel() => self.is_open_to(region, device),
            Kind::Mapped => region.access != 0,
            _ => true,
        }
    }

    /// Whether the device's kernels can reach the region.
    pub fn is_open_to(&self, region: &Region, device: usize) -> bool {
        match region.kind {
            Kind::Mapped => region.access & (1 << device) != 0,
            Kind::Registered if !crate::options::HOST_POINTERS.on() => false,
            _ if region.device == device => true,
            Kind::Device => self.devices[device].peers & (1 << region.device) != 0,
            Kind::Pooled(pool) => {
                self.pools.peek(pool).is_some_and(|p| p.access & (1 << device) != 0)
            }
            Kind::Imported | Kind::Managed | Kind::Pinned | Kind::Registered => true,
        }
    }

    /// An earlier access to the range that clashes with this one and that nothing orders before it.
    fn clash(
        &self,
        region: &Region,
        range: &Range<usize>,
        write: bool,
        after: &Clock,
    ) -> Option<Access> {
        self.accesses.find(physical(region, range), |old| {
            (write || old.write) && !after.covers(old.tick) && !self.schedule.is_observed(old.tick)
        })
    }

    /// Records the work's accesses and reports its races. False if it uses memory that it may not.
    pub fn track(&mut self, work: &Work, device: Option<usize>, after: &Clock, tick: Tick) -> bool {
        let Some(device) = device else { return true };
        let (what, read, written) = work.action.footprint();
        let stream = tick.timeline;
        let mut clash = None;
        for (range, write) in [(read, false), (written, true)] {
            let regions = self.regions_used(&work.action, range.clone());
            let usable =
                |all: &Vec<Region>| all.iter().all(|r| self.may_use(r, device, &work.action));
            let Some(regions) = regions.filter(usable) else {
                fault(format!(
                    "illegal address: a {what} on device {device} may not use {range:x?}"
                ));
                return false;
            };
            let mut ordered = after.clone();
            ordered.add(tick);
            for region in regions {
                clash = clash.or(self
                    .clash(&region, &range, write, &ordered)
                    .map(|old| (old, range.clone())));
                let access = Access { tick, write, what, mapping: region.mapping() };
                self.accesses.record(physical(&region, &range), access, |old| {
                    let implied = old.mapping == access.mapping && (write || !old.write);
                    self.schedule.is_observed(old.tick) || (implied && ordered.covers(old.tick))
                });
            }
        }
        if let Some((old, range)) = clash {
            fault(format!(
                "unordered access: a {what} of {range:x?} on stream {stream} races with a {} on stream {}",
                old.what, old.tick.timeline
            ));
        }
        true
    }

    pub fn check_host_access(&self, range: Range<usize>, write: bool) {
        let regions = self.regions_of(range.clone()).unwrap_or_default();
        if let Some(old) =
            regions.iter().find_map(|r| self.clash(r, &range, write, &Clock::default()))
        {
            fault(format!(
                "unordered access: the host's use of {range:x?} races with a {} on stream {}",
                old.what, old.tick.timeline
            ));
        }
    }

    /// Removes a region, which no unobserved work may be using through these addresses.
    pub fn remove_idle(&mut self, region: Region) {
        let range = region.start..region.end();
        let pending =
            |old: &Access| old.mapping == region.mapping() && !self.schedule.is_observed(old.tick);
        if let Some(old) = self.accesses.find(physical(&region, &range), pending) {
            fault(format!(
                "unmap under pending work: a {} on stream {} may still use {range:x?}",
                old.what, old.tick.timeline
            ));
        }
        self.memory.remove(region);
    }

    /// Carries out work that began `elapsed` ago. False if it cannot finish yet.
    pub fn execute(&mut self, work: &Work, elapsed: Duration) -> bool {
        if elapsed < work.delay {
            return false;
        }
        let (_, read, written) = work.action.footprint();
        if [read, written].into_iter().any(|range| self.regions_used(&work.action, range).is_none())
        {
            // The unmap that took the memory away has been reported.
            return true;
        }
        let word = |address: usize| unsafe { AtomicU32::from_ptr(address as *mut u32) };
        match work.action {
            _ if work.action.is_kernel() && !crate::options::KERNEL_DATA.on() => {}
            Action::Set { to, bytes, value } => unsafe {
                if value == value.rotate_left(8) {
                    (to as *mut u8).write_bytes(value as u8, bytes);
                } else {
                    std::slice::from_raw_parts_mut(to as *mut u32, bytes / 4).fill(value);
                }
            },
            Action::Copy { to, from, bytes } => unsafe {
                (to as *mut u8).copy_from(from as *const u8, bytes)
            },
            Action::Staged { to, ref data } => unsafe {
                (to as *mut u8).copy_from(data.as_ptr(), data.len())
            },
            Action::Fill { to, words, seed } => {
                (0..words).for_each(|i| unsafe {
                    (to as *mut u32).add(i).write_unaligned(pattern(seed, i))
                });
            }
            Action::Repeat { to, bytes, value } => {
                let pattern = value.to_ne_bytes().repeat(512);
                let target = unsafe { std::slice::from_raw_parts_mut(to as *mut u8, bytes) };
                for part in target.chunks_mut(pattern.len()) {
                    part.copy_from_slice(&pattern[..part.len()]);
                }
            }
            Action::Check { from, words, seed, wrong } => {
                let differs = |&i: &usize| unsafe { (from as *const u32).add(i).read_unaligned() } != pattern(seed, i);
                word(wrong).fetch_add((0..words).filter(differs).count() as u32, SeqCst);
            }
            Action::Gate { flags, limit } if word(flags).load(SeqCst) == 0 => {
                if elapsed < limit {
                    return false;
                }
                word(flags + 4).store(1, SeqCst);
            }
            Action::Hold(hold) if self.holds.contains(&hold) => {
                if elapsed < HOLD_LIMIT {
                    return false;
                }
                fault(format!("deadlock: hold {hold} was not released in {HOLD_LIMIT:?}"));
            }
            Action::Reach(ref signal, number) => signal.reach(number),
            Action::Await(ref signal, number) if !signal.has_reached(number) => {
                if elapsed < HOLD_LIMIT {
                    return false;
                }
                fault(format!("deadlock: another process's event took over {HOLD_LIMIT:?}"));
            }
            Action::Free(ref block) => {
                self.accesses.forget(block.clone());
                self.memory.remove(self.memory.regions[&block.start]);
            }
            _ => {}
        }
        true
    }
}
