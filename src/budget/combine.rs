//! Adding up statistics, such as those of several processes. Scopes stay where they were recorded.

use super::report_entry::ReportEntry;
use super::{Statistic, Statistics};
use crate::error::{Error, Result};
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;

#[derive(Serialize, Deserialize)]
struct Serialized {
    enabled: bool,
    /// The count, and the bits of the sum and of the maximum, so that those come back exactly.
    values: BTreeMap<String, [u64; 3]>,
    entries: BTreeMap<String, ReportEntry>,
}

impl Statistics {
    /// Adds the other's figures and report entries, whether or not either is enabled.
    pub fn merge(&self, other: &Self) -> Result<()> {
        let (theirs, mut ours) = (other.figures(), self.lock());
        for (name, entry) in &theirs.entries {
            if ours.entries.get(name).is_some_and(|own| own != entry) {
                let cause = format!("the two report entries named {name:?} differ");
                return Err(Error::InvalidArgument(cause));
            }
        }
        ours.entries.extend(theirs.entries);
        for (name, more) in theirs.values {
            let first = Statistic { max: more.max, ..Statistic::default() };
            let total = ours.values.entry(name).or_insert(first);
            total.count = total.count.saturating_add(more.count);
            total.sum += more.sum;
            total.max = total.max.max(more.max);
        }
        Ok(())
    }

    pub fn serialize(&self) -> Result<String> {
        let figures = self.figures();
        let words = |value: Statistic| [value.count, value.sum.to_bits(), value.max.to_bits()];
        let values = figures.values.into_iter().map(|(name, value)| (name, words(value))).collect();
        let all = Serialized { enabled: self.is_enabled(), values, entries: figures.entries };
        serde_json::to_string(&all).map_err(|cause| Error::Internal(cause.to_string()))
    }

    pub fn deserialize(text: &[u8]) -> Result<Self> {
        let all: Serialized = serde_json::from_slice(text).map_err(|cause| {
            Error::InvalidArgument(format!("these are not serialized statistics: {cause}"))
        })?;
        let statistics = Self::new(all.enabled);
        for (name, [count, sum, max]) in all.values {
            let (sum, max) = (f64::from_bits(sum), f64::from_bits(max));
            statistics.lock().values.insert(name, Statistic { struct_size: 0, count, sum, max });
        }
        for (name, entry) in all.entries {
            statistics.lock().entries.insert(name, entry.checked()?);
        }
        Ok(statistics)
    }
}
