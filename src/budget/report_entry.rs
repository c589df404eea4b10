//! Lines of the report that a user lays out.

use super::Statistic;
use crate::error::{Error, Result};
use crate::size::Bytes;
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;
use std::time::Duration;

/// One of the `WEIR_FORMAT_` values, which say how a report entry shows its figures.
pub type FormatterCode = i32;
/// One figure's sum.
pub const WEIR_FORMAT_DEFAULT: FormatterCode = 0;
/// One figure's sum and mean, as sizes.
pub const WEIR_FORMAT_BYTES: FormatterCode = 1;
/// One figure's sum and mean, as seconds.
pub const WEIR_FORMAT_DURATION: FormatterCode = 2;
/// One figure, to which each hit adds 1 and each miss 0.
pub const WEIR_FORMAT_HIT_RATE: FormatterCode = 3;
/// Three figures: bytes, their seconds, and the seconds that they waited for their stream.
pub const WEIR_FORMAT_MEMORY_THROUGHPUT: FormatterCode = 4;

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct ReportEntry {
    figures: Vec<String>,
    formatter: FormatterCode,
}

impl ReportEntry {
    pub fn new(figures: Vec<String>, formatter: FormatterCode) -> Result<Self> {
        Self { figures, formatter }.checked()
    }

    pub(super) fn checked(self) -> Result<Self> {
        let (given, formatter) = (self.figures.len(), self.formatter);
        let needed = if formatter == WEIR_FORMAT_MEMORY_THROUGHPUT { 3 } else { 1 };
        let cause = if !(WEIR_FORMAT_DEFAULT..=WEIR_FORMAT_MEMORY_THROUGHPUT).contains(&formatter) {
            format!("there is no formatter {formatter}")
        } else if given != needed {
            format!("this formatter shows {needed} figure(s), not {given}")
        } else {
            return Ok(self);
        };
        Err(Error::InvalidArgument(cause))
    }

    /// Its figures, once all of them have a value.
    fn find<'a>(&self, all: &'a BTreeMap<String, Statistic>) -> Option<Vec<&'a Statistic>> {
        self.figures.iter().map(|name| all.get(name)).collect()
    }

    pub(super) fn shows(&self, name: &str, all: &BTreeMap<String, Statistic>) -> bool {
        self.figures.iter().any(|own| own == name) && self.find(all).is_some()
    }

    pub(super) fn text(&self, all: &BTreeMap<String, Statistic>) -> String {
        let Some(figures) = self.find(all) else { return "no data".into() };
        let (sum, count) = (figures[0].sum, figures[0].count);
        let with_mean = |unit: fn(f64) -> String| match count {
            1 => unit(sum),
            _ => format!("{}, {} on average", unit(sum), unit(sum / count as f64)),
        };
        match self.formatter {
            WEIR_FORMAT_BYTES => with_mean(size),
            WEIR_FORMAT_DURATION => with_mean(seconds),
            WEIR_FORMAT_HIT_RATE => format!("{sum} hits in {count}"),
            WEIR_FORMAT_MEMORY_THROUGHPUT => {
                let (time, delay) = (figures[1].sum, figures[2].sum / figures[2].count as f64);
                let rate =
                    if time > 0.0 { format!(" ({}/s)", size(sum / time)) } else { "".into() };
                let (bytes, time, delay) = (size(sum), seconds(time), seconds(delay));
                format!("{bytes} in {time}{rate}, each after a wait of {delay}")
            }
            _ => with_mean(|value| value.to_string()),
        }
    }
}

fn size(bytes: f64) -> String {
    let sign = if bytes < 0.0 { "-" } else { "" };
    format!("{sign}{}", Bytes(bytes.abs() as usize)).replace(".0 ", " ")
}

fn seconds(value: f64) -> String {
    Duration::try_from_secs_f64(value).map_or_else(|_| format!("{value}s"), |t| format!("{t:.2?}"))
}
