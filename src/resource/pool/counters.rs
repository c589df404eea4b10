//! A pool's counts of live and pending bytes, and their peaks.

use crate::size::MIB;
use crate::sync::atomic::Ordering::Relaxed;
use crate::sync::atomic::{AtomicBool, AtomicUsize};

/// The most credit that a cache keeps, once several have had some.
const MOST_CREDIT: usize = 2 * MIB;

/// Each has a cache line to itself.
#[derive(Default)]
#[repr(align(128))]
pub struct Gauge {
    now: AtomicUsize,
    peak: AtomicUsize,
}

impl Gauge {
    pub fn add(&self, bytes: usize) {
        self.raise_peak(self.now.fetch_add(bytes, Relaxed) + bytes);
    }

    pub fn subtract(&self, bytes: usize) {
        self.now.fetch_sub(bytes, Relaxed);
    }

    pub fn raise_peak(&self, bytes: usize) {
        if bytes > self.peak() {
            self.peak.fetch_max(bytes, Relaxed);
        }
    }

    pub fn reset_peak(&self) {
        self.peak.store(self.now(), Relaxed);
    }

    pub fn now(&self) -> usize {
        self.now.load(Relaxed)
    }

    pub fn peak(&self) -> usize {
        self.peak.load(Relaxed)
    }
}

#[derive(Default)]
pub struct Counters {
    /// Live bytes plus every cache's [`Credit`]. Its peak is that of live bytes alone.
    pub charged: Gauge,
    pub pending: Gauge,
    /// Set when one cache first calls in another's credit. Until then credit has no bound.
    shared: AtomicBool,
}

impl Counters {
    pub fn bound_credit(&self) {
        if !self.shared.load(Relaxed) {
            self.shared.store(true, Relaxed);
        }
    }
}

/// Bytes that one cache has counted as live and that are not. Most calls change only this, so
/// threads do not contend for one counter. While live bytes and credit together stay within the
/// peak, no new peak can have been missed. It is written only under its cache's lock.
#[derive(Default)]
pub struct Credit(AtomicUsize);

impl Credit {
    pub fn get(&self) -> usize {
        self.0.load(Relaxed)
    }

    /// Counts an allocation. True if it may be a new peak: the caller must then settle all credit.
    #[inline(always)]
    #[must_use]
    pub fn spend(&self, bytes: usize, counters: &Counters) -> bool {
        let (credit, charged) = (self.get(), &counters.charged);
        if bytes <= credit {
            self.0.store(credit - bytes, Relaxed);
            return false;
        }
        let (lacking, peak) = (bytes - credit, charged.peak());
        let extra = peak.saturating_sub(charged.now() + lacking).min(MOST_CREDIT / 2);
        let total = charged.now.fetch_add(lacking + extra, Relaxed) + lacking + extra;
        self.0.store(extra, Relaxed);
        total > peak
    }

    /// Counts a free.
    #[inline(always)]
    pub fn earn(&self, bytes: usize, counters: &Counters) {
        let credit = self.get() + bytes;
        if !counters.shared.load(Relaxed) || credit <= MOST_CREDIT {
            self.0.store(credit, Relaxed);
        } else {
            self.0.store(MOST_CREDIT / 2, Relaxed);
            counters.charged.subtract(credit - MOST_CREDIT / 2);
        }
    }

    pub fn give_up(&self, counters: &Counters) {
        counters.charged.subtract(self.0.swap(0, Relaxed));
    }
}
