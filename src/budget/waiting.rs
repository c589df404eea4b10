//! Waiting for room, in the order of arrival.
//!
//! A caller is served once there is room for it and for all who came before it. So nobody loses
//! the room that it made, and nobody waits for another caller to run.

use super::account::{Room, signed};
use super::descent::Pace;
use super::shelf::{Locked, State};
use super::worker::Backoff;
use super::{BufferResource, MemoryType, Reservation};
use crate::error::{Error, Result};
use crate::sync::MutexGuard;
use std::time::Duration;

/// Spill functions may free memory that others then take, any number of times.
const MOST_PASSES: u32 = 1000;
/// Frees tell nobody, so that they stay cheap. A waiting reservation looks again within these.
const SHORTEST_STEP: Duration = Duration::from_millis(1);
const LONGEST_STEP: Duration = Duration::from_millis(16);

/// One caller in the line for device memory.
struct Waiter<'a> {
    whole: &'a BufferResource,
    number: u64,
    bytes: usize,
    is_firm: bool,
    passes: u32,
    /// The count of openings before a pass that fell short. Another can help only after it changes.
    tried_at: Option<u64>,
    /// Whether spill functions have said that they freed all that was missing.
    is_vouched_for: bool,
    failure: Option<Error>,
}

impl Waiter<'_> {
    fn uncovered(&self, state: &State) -> usize {
        self.whole.uncovered(state, state.line.bytes_before(self.number).saturating_add(self.bytes))
    }

    fn spill(&mut self, state: &mut Locked<'_>, wanted: usize) {
        let openings = state.openings;
        let pass = MutexGuard::unlocked(state, || {
            self.whole.pass(wanted, Pace::Caller, |state, _| self.uncovered(state))
        });
        self.passes += 1;
        self.is_vouched_for = self.is_firm && pass.by_functions > 0 && pass.freed() >= wanted;
        self.tried_at = pass.buffers.is_exhausted.then_some(openings);
        self.failure = pass.buffers.failure;
    }

    fn wait(&mut self, state: &mut Locked<'_>) -> Result<Room> {
        let (whole, backoff) = (self.whole, Backoff::start());
        let account = &whole.tier(MemoryType::Device)?.account;
        loop {
            let in_flight = state.in_flight(MemoryType::Device);
            let beside = state.line.bytes_before(self.number).saturating_add(in_flight);
            if let Some(room) = Room::take(account, self.bytes, beside) {
                return Ok(room);
            }
            // Read first: a free that this sees as done is then in the account too.
            let is_room_coming = in_flight > 0 || state.errands.promise_room();
            let uncovered = self.uncovered(state);
            let may_spill = self.tried_at != Some(state.openings) && self.passes < MOST_PASSES;
            if uncovered > 0 && may_spill && !self.is_vouched_for {
                self.spill(state, uncovered);
            } else if is_room_coming {
                whole.shelf.pause(state, MemoryType::Device, &backoff)?;
            } else {
                // No more can be had, so earlier callers who do not fit will fail too.
                let share = state.line.share_before(self.number, account.balance().reservable());
                let room = match self.is_vouched_for {
                    true => Room::overbook(account, self.bytes),
                    false => Room::take(account, self.bytes, share),
                };
                return room.ok_or_else(|| self.refusal());
            }
        }
    }

    fn refusal(&self) -> Error {
        match (self.whole.no_room(&[MemoryType::Device], self.bytes), &self.failure) {
            (Error::OutOfMemory(text), Some(cause)) => {
                Error::OutOfMemory(format!("{text}; a buffer could not be spilled: {cause}"))
            }
            (error, _) => error,
        }
    }
}

impl BufferResource {
    /// What must still be spilled for `bytes` more to fit, once the moves under way have ended.
    pub(super) fn uncovered(&self, state: &State, bytes: usize) -> usize {
        self.shortfall(signed(bytes)).saturating_sub(state.errands.vacating())
    }

    /// Reserves device memory, spilling for it and waiting for the copies.
    fn make_room(&self, bytes: usize, is_firm: bool) -> Result<Room> {
        let (account, clock) = (&self.tier(MemoryType::Device)?.account, Backoff::start());
        let mut state = self.shelf.lock();
        let number = state.line.join(bytes, is_firm);
        account.set_awaited(state.line.firm_bytes());
        let mut waiter = Waiter {
            whole: self,
            number,
            bytes,
            is_firm,
            passes: 0,
            tried_at: None,
            is_vouched_for: false,
            failure: None,
        };
        let room = waiter.wait(&mut state);
        state.line.leave(number);
        account.set_awaited(state.line.firm_bytes());
        if room.is_err() {
            self.announce(&state);
        }
        drop(state);
        self.statistics.add("room-wait-time", clock.waited().as_secs_f64());
        room
    }

    fn exceeds_limit(&self, kind: MemoryType, bytes: usize) -> bool {
        signed(bytes) > self.known_balance(kind).limit
    }

    /// As [`Self::make_room`], but nothing is spilled for a request that can never fit.
    pub(super) fn device_room(&self, bytes: usize, is_firm: bool) -> Result<Room> {
        match self.exceeds_limit(MemoryType::Device, bytes) {
            true => Err(self.no_room(&[MemoryType::Device], bytes)),
            false => self.make_room(bytes, is_firm),
        }
    }

    pub fn reserve_and_spill(&self, bytes: usize, allow_overbooking: bool) -> Result<Reservation> {
        let owner = self.prepare_reservation(MemoryType::Device, bytes)?;
        if !allow_overbooking {
            return Ok(Reservation::of(self.device_room(bytes, true)?, owner));
        }
        match self.make_room(bytes, true) {
            Ok(room) => Ok(Reservation::of(room, owner)),
            Err(_) => Ok(self.reserve(MemoryType::Device, bytes, true)?.0),
        }
    }

    /// Waits for room, spilling for it meanwhile. At the timeout it is as [`Self::reserve`].
    pub fn reserve_within(
        &self,
        kind: MemoryType,
        bytes: usize,
        timeout: Duration,
        allow_overbooking: bool,
    ) -> Result<(Reservation, usize)> {
        let (owner, tier) = (self.prepare_reservation(kind, bytes)?, self.tier(kind)?);
        let (mut state, backoff) = (self.shelf.lock(), Backoff::start());
        let number = state.patient[kind as usize].join(bytes, false);
        let attempt = || match kind {
            MemoryType::Device => self.device_room(bytes, false).ok(),
            _ => Room::take(&tier.account, bytes, 0),
        };
        let room = loop {
            // One who asks for more than the limit holds up nobody.
            let limit = self.known_balance(kind).limit;
            let is_first = state.patient[kind as usize].share_before(number, limit) == 0;
            let room = MutexGuard::unlocked(&mut state, || {
                tier.reread_known_cap();
                is_first.then(attempt).flatten()
            });
            let left = timeout.saturating_sub(backoff.waited());
            if room.is_some() || left.is_zero() {
                break room;
            }
            let step = backoff.pause().clamp(SHORTEST_STEP, LONGEST_STEP);
            self.shelf.changed.wait_for(&mut state, left.min(step));
        };
        state.patient[kind as usize].leave(number);
        drop(state);
        self.shelf.changed.notify_all();
        match room {
            Some(room) => Ok((Reservation::of(room, owner), 0)),
            None => self.reserve(kind, bytes, allow_overbooking),
        }
    }
}
