//! The periodic check, which runs only while a limit is exceeded.

use super::descent::Pace;
use super::shelf::State;
use super::worker::Round;
use super::{Balance, BufferResource, MemoryType};
use crate::sync::atomic::Ordering;

const KINDS: [MemoryType; 3] = [MemoryType::Device, MemoryType::PinnedHost, MemoryType::Host];

impl BufferResource {
    /// It ends by setting the alarms that bring on the next check.
    pub(super) fn check_pressure(&self) -> Round {
        let has_progressed = self.relieve_device() | self.relieve_host();
        let balances = KINDS.map(|kind| self.known_balance(kind));
        let (device_room, host_room) = (balances[0].reservable(), self.host_slack(&balances));
        // Pinned and pageable memory can each use half of what they share before that is exceeded.
        let rooms = [device_room, host_room / 2, host_room / 2];
        for ((kind, balance), room) in KINDS.into_iter().zip(balances).zip(rooms) {
            let level = balance.used().saturating_add(room.max(0));
            let _ = self.tier(kind).map(|tier| tier.account.set_alarm(level));
        }
        match device_room.min(host_room) {
            0.. => Round::Idle,
            _ if has_progressed => Round::Progressed,
            _ => Round::Stuck,
        }
    }

    fn relieve_device(&self) -> bool {
        // A caller that is making room spills the excess too.
        let excess = |state: &State, _| match state.line.is_empty() {
            true => self.uncovered(state, 0),
            false => 0,
        };
        let wanted = excess(&self.shelf.lock(), 0);
        wanted > 0
            && self.relieving.load(Ordering::SeqCst) == 0
            && self.pass(wanted, Pace::Background, excess).freed() > 0
    }

    /// The least that any limit on pinned or host memory leaves. Without a disk, none is checked.
    fn host_slack(&self, [_, pinned, host]: &[Balance; 3]) -> i64 {
        let own = pinned.reservable().min(host.reservable());
        let least = self.shared_host_room(pinned, host).map_or(own, |shared| shared.min(own));
        if self.store.is_some() { least } else { i64::MAX }
    }

    fn relieve_host(&self) -> bool {
        let mut has_progressed = false;
        while self.host_slack(&KINDS.map(|kind| self.known_balance(kind))) < 0
            && matches!(self.demote_oldest(Pace::Background), Ok(Some(1..)))
        {
            has_progressed = true;
        }
        has_progressed
    }
}
