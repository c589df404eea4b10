//! Statistics as text for people and as JSON.

use super::statistics::Profile;
use super::{Statistic, Statistics, Tier};
use crate::size::Bytes;
use serde_json::{Map, Value, json};
use std::collections::BTreeMap;
use std::time::Duration;

/// A value in the unit that the end of its name gives.
fn quantity(name: &str, value: f64) -> String {
    let is_time = name.ends_with("-time") || name.ends_with("-delay");
    match Duration::try_from_secs_f64(value) {
        Ok(time) if is_time => format!("{time:.2?}"),
        _ if name.ends_with("-bytes") && value >= 0.0 => Bytes(value as usize).to_string(),
        _ => value.to_string(),
    }
}

fn value_row(name: &str, statistic: &Statistic, all: &BTreeMap<String, Statistic>) -> Vec<String> {
    let time = name.strip_suffix("-bytes").and_then(|stem| all.get(&format!("{stem}-time")));
    let time = time.filter(|time| time.count == statistic.count && time.sum > 0.0);
    let rate = time.map(|time| format!("{}/s", Bytes((statistic.sum / time.sum) as usize)));
    let [total, max] = [statistic.sum, statistic.max].map(|value| quantity(name, value));
    vec![
        name.escape_debug().to_string(),
        statistic.count.to_string(),
        total,
        max,
        rate.unwrap_or_default(),
    ]
}

fn profile_row((name, profile): &(String, Profile)) -> Vec<String> {
    let record = &profile.record;
    let sizes =
        [record.peak_live_bytes, profile.global_peak, record.total_bytes, record.largest_bytes];
    let sizes = sizes.map(|bytes| Bytes(bytes as usize).to_string());
    [name.escape_debug().to_string(), profile.calls.to_string()].into_iter().chain(sizes).collect()
}

/// Names to the left and figures to the right. Without rows it is nothing.
fn table(head: &[&str], rows: impl Iterator<Item = Vec<String>>) -> String {
    let rows: Vec<_> =
        [head.iter().map(ToString::to_string).collect()].into_iter().chain(rows).collect();
    let width =
        |column: usize| rows.iter().map(|row| row[column].chars().count()).max().unwrap_or(0);
    let widths: Vec<_> = (0..head.len()).map(width).collect();
    let line = |row: &Vec<String>| {
        let figures =
            row.iter().zip(&widths).skip(1).map(|(cell, width)| format!("  {cell:>width$}"));
        let line = format!("  {:<1$}{2}", row[0], widths[0], figures.collect::<String>());
        format!("\n{}", line.trim_end())
    };
    if rows.len() == 1 { String::new() } else { rows.iter().map(line).collect() }
}

impl Statistics {
    /// `tiers` add a row each for all that they have ever served.
    pub fn report(&self, tiers: &[&Tier]) -> String {
        if !self.is_enabled() {
            return "Statistics: disabled.".into();
        }
        let figures = self.figures();
        let overall = tiers.iter().map(|tier| {
            let record = tier.account.balance().record;
            let name = format!("main (all {} allocations)", tier.account.kind.name());
            (name, Profile { calls: 1, record, global_peak: record.peak_live_bytes })
        });
        let mut profiles: Vec<_> = overall.chain(figures.profiles).collect();
        profiles.sort_by_key(|(_, profile)| -profile.record.peak_live_bytes);
        let values = &figures.values;
        let is_in_entry = |name| figures.entries.values().any(|entry| entry.shows(name, values));
        let rows = values.iter().filter(|&(name, _)| !is_in_entry(name));
        let rows = rows.map(|(name, statistic)| value_row(name, statistic, values));
        let mut text =
            "Statistics:".to_owned() + &table(&["name", "count", "total", "max", "rate"], rows);
        if values.is_empty() {
            text += " none recorded.";
        }
        for (name, entry) in &figures.entries {
            text += &format!("\n  {}: {}", name.escape_debug(), entry.text(values));
        }
        if !profiles.is_empty() {
            let head = ["name", "ncalls", "peak", "g-peak", "accum", "max"];
            text += &format!("\nMemory:{}", table(&head, profiles.iter().map(profile_row)));
        }
        text
    }

    pub fn to_json(&self) -> String {
        let figures = self.figures();
        let values = figures.values.into_iter().map(|(name, statistic)| {
            (name, json!({"count": statistic.count, "value": statistic.sum, "max": statistic.max}))
        });
        let profiles = figures.profiles.into_iter().map(|(name, profile)| {
            let fields = json!({
                "num_calls": profile.calls,
                "peak_bytes": profile.record.peak_live_bytes,
                "total_bytes": profile.record.total_bytes,
                "global_peak_bytes": profile.global_peak,
            });
            (name, fields)
        });
        let mut root = json!({"statistics": values.collect::<Map<_, _>>()});
        if profiles.len() > 0 {
            root["memory_records"] = Value::Object(profiles.collect());
        }
        root.to_string()
    }
}
