//! Named figures and named memory scopes.

use super::{MemoryRecord, MemoryType, ReportEntry};
use crate::error::{Error, Result};
use crate::sync::{Mutex, MutexGuard};
use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

/// The values added under one name. Times are in seconds.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default)]
pub struct Statistic {
    pub struct_size: usize,
    pub count: u64,
    pub sum: f64,
    pub max: f64,
}

/// Every scope that ended under one name.
#[derive(Clone, Default)]
pub struct Profile {
    pub calls: u64,
    pub record: MemoryRecord,
    /// The resource's own peak when the last of them ended.
    pub global_peak: i64,
}

#[derive(Clone, Default)]
pub struct Figures {
    pub values: BTreeMap<String, Statistic>,
    pub profiles: BTreeMap<String, Profile>,
    pub entries: BTreeMap<String, ReportEntry>,
}

struct Shared {
    enabled: AtomicBool,
    figures: Mutex<Figures>,
}

/// An owner of a set of statistics. Clones share it, and any number of threads may use it at once.
#[derive(Clone)]
pub struct Statistics(Arc<Shared>);

impl Statistics {
    pub fn new(enabled: bool) -> Self {
        Self(Arc::new(Shared { enabled: enabled.into(), figures: Mutex::default() }))
    }

    #[inline]
    pub fn is_enabled(&self) -> bool {
        self.0.enabled.load(Ordering::Relaxed)
    }

    pub fn set_enabled(&self, enabled: bool) {
        self.0.enabled.store(enabled, Ordering::Relaxed);
    }

    pub fn add(&self, name: &str, value: f64) {
        if self.is_enabled() {
            let mut figures = self.0.figures.lock();
            let first = Statistic { max: value, ..Statistic::default() };
            let statistic = figures.values.entry(name.to_owned()).or_insert(first);
            statistic.count += 1;
            statistic.sum += value;
            statistic.max = statistic.max.max(value);
        }
    }

    pub(super) fn add_allocation(&self, kind: MemoryType, bytes: usize, time: Duration) {
        self.add(&format!("alloc-{}-bytes", kind.name()), bytes as f64);
        self.add(&format!("alloc-{}-time", kind.name()), time.as_secs_f64());
    }

    pub fn add_scope(&self, name: &str, scope: &MemoryRecord, global_peak: i64) {
        if self.is_enabled() {
            let mut figures = self.0.figures.lock();
            let profile = figures.profiles.entry(name.to_owned()).or_default();
            profile.calls += 1;
            profile.record.add_sibling(scope);
            profile.global_peak = profile.global_peak.max(global_peak);
        }
    }

    pub fn get(&self, name: &str) -> Result<Statistic> {
        let unknown = || Error::InvalidArgument(format!("there is no statistic named {name:?}"));
        self.0.figures.lock().values.get(name).copied().ok_or_else(unknown)
    }

    /// The sum of the scopes that ended under a name.
    pub fn scope(&self, name: &str) -> Result<MemoryRecord> {
        let unknown = || Error::InvalidArgument(format!("no scope has ended as {name:?}"));
        self.lock().profiles.get(name).map(|profile| profile.record).ok_or_else(unknown)
    }

    /// The first entry under a name stays.
    pub fn add_report_entry(&self, name: &str, entry: ReportEntry) {
        if self.is_enabled() {
            self.lock().entries.entry(name.to_owned()).or_insert(entry);
        }
    }

    /// Report entries stay.
    pub fn clear(&self) {
        let mut figures = self.lock();
        figures.values.clear();
        figures.profiles.clear();
    }

    pub(super) fn lock(&self) -> MutexGuard<'_, Figures> {
        self.0.figures.lock()
    }

    pub(super) fn figures(&self) -> Figures {
        self.0.figures.lock().clone()
    }
}
