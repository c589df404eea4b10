//! The limit, the live bytes and the reserved bytes of one type of memory.

use super::record::Scopes;
use super::worker::Bell;
use super::{MemoryRecord, MemoryType};
use crate::error::Result;
use crate::sync::{SpinGuard, SpinLock};
use std::sync::Arc;

#[derive(Clone, Copy, Default)]
pub struct Balance {
    /// The lower of the limit that was set and the cap of the pool.
    pub limit: i64,
    pub reserved: i64,
    pub record: MemoryRecord,
}

impl Balance {
    pub fn available(&self) -> i64 {
        self.limit.saturating_sub(self.record.live_bytes)
    }

    pub fn reservable(&self) -> i64 {
        self.available().saturating_sub(self.reserved)
    }

    /// What must be freed before `bytes` more would fit.
    pub fn shortfall(&self, bytes: i64) -> usize {
        bytes.saturating_sub(self.reservable()).max(0) as usize
    }

    pub(super) fn used(&self) -> i64 {
        self.record.live_bytes.saturating_add(self.reserved)
    }
}

struct Books {
    balance: Balance,
    limit: i64,
    cap: i64,
    /// What callers are making room for, which a plain reservation must leave to them.
    awaited: i64,
    /// The bell rings, once, when live and reserved bytes rise above this.
    alarm: i64,
}

pub struct Account {
    pub kind: MemoryType,
    pub scopes: Scopes,
    books: SpinLock<Books>,
    bell: Arc<Bell>,
}

/// A count of bytes as the accounts keep it.
pub fn signed(bytes: usize) -> i64 {
    bytes.try_into().unwrap_or(i64::MAX)
}

impl Account {
    pub(super) fn new(kind: MemoryType, limit: i64, bell: Arc<Bell>) -> Self {
        let balance = Balance { limit, ..Balance::default() };
        let books = Books { balance, limit, cap: i64::MAX, awaited: 0, alarm: i64::MAX };
        Self { kind, scopes: Scopes::default(), books: SpinLock::new(books), bell }
    }

    pub fn balance(&self) -> Balance {
        self.books.lock().balance
    }

    pub fn set_limit(&self, limit: i64) {
        let mut books = self.books.lock();
        (books.limit, books.balance.limit) = (limit, limit.min(books.cap));
        drop(books);
        self.bell.ring();
    }

    pub(super) fn set_cap(&self, cap: i64) {
        let mut books = self.books.lock();
        let changed = std::mem::replace(&mut books.cap, cap) != cap;
        books.balance.limit = books.limit.min(cap);
        drop(books);
        if changed {
            self.bell.ring();
        }
    }

    pub(super) fn is_capped(&self) -> bool {
        self.books.lock().cap != i64::MAX
    }

    pub(super) fn set_awaited(&self, bytes: usize) {
        self.books.lock().awaited = signed(bytes);
    }

    pub(super) fn set_alarm(&self, level: i64) {
        let mut books = self.books.lock();
        books.alarm = level;
        self.sound_alarm(books);
    }

    #[inline]
    fn sound_alarm(&self, mut books: SpinGuard<'_, Books>) {
        if books.balance.used() > books.alarm {
            books.alarm = i64::MAX;
            drop(books);
            self.bell.ring();
        }
    }

    /// Gives whether the bytes were reserved, and by how much they overbook.
    pub fn reserve(&self, bytes: i64, allow_overbooking: bool) -> (bool, usize) {
        self.reserve_beside(bytes, None, allow_overbooking)
    }

    /// `beside` must fit too. By default it is what callers are making room for.
    fn reserve_beside(&self, bytes: i64, beside: Option<i64>, overbook: bool) -> (bool, usize) {
        let mut books = self.books.lock();
        let wanted = bytes.saturating_add(beside.unwrap_or(books.awaited));
        let overbooking = books.balance.shortfall(wanted);
        let total = books.balance.reserved.checked_add(bytes);
        let granted = total.filter(|_| overbook || overbooking == 0);
        books.balance.reserved = granted.unwrap_or(books.balance.reserved);
        self.sound_alarm(books);
        (granted.is_some(), overbooking)
    }

    pub fn release(&self, bytes: usize) {
        self.books.lock().balance.reserved -= bytes as i64;
    }

    /// Counts a block. Its `reserved` bytes become live in one step, so nobody sees them twice.
    #[inline]
    pub fn charge(&self, address: usize, bytes: usize, reserved: usize) {
        let mut books = self.books.lock();
        books.balance.record.add(bytes as i64);
        books.balance.reserved -= reserved as i64;
        self.sound_alarm(books);
        self.scopes.add(address, bytes as i64);
    }

    /// Runs a free, and counts it unless it is refused.
    #[inline]
    pub fn credit(
        &self,
        address: usize,
        bytes: usize,
        free: impl FnOnce() -> Result<()>,
    ) -> Result<()> {
        self.scopes.remove(address, bytes as i64, free)?;
        self.books.lock().balance.record.remove(bytes as i64);
        Ok(())
    }
}

/// Reserved bytes, which are released on drop.
pub struct Room {
    pub account: Arc<Account>,
    pub bytes: usize,
}

impl Room {
    /// `None` unless `beside` more bytes would fit as well.
    pub fn take(account: &Arc<Account>, bytes: usize, beside: usize) -> Option<Self> {
        let (granted, _) = account.reserve_beside(signed(bytes), Some(signed(beside)), false);
        granted.then(|| Self { account: account.clone(), bytes })
    }

    /// Held to the limit that was set, but not to the pool's cap.
    pub fn take_beyond_cap(account: &Arc<Account>, bytes: usize) -> Option<Self> {
        let mut books = account.books.lock();
        let used = books.balance.used().saturating_add(books.awaited);
        (used.checked_add(signed(bytes))? <= books.limit).then(|| {
            books.balance.reserved += bytes as i64;
            Self { account: account.clone(), bytes }
        })
    }

    /// Whatever the limit. `None` if the sum of all reservations would overflow.
    pub fn overbook(account: &Arc<Account>, bytes: usize) -> Option<Self> {
        account.reserve(signed(bytes), true).0.then(|| Self { account: account.clone(), bytes })
    }
}

impl Drop for Room {
    fn drop(&mut self) {
        self.account.release(self.bytes);
    }
}
