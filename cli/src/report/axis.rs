//! The chart's two axes, with round ticks.

use crate::profile::{Curve, Origin, Part, Series, When};
use crate::units::count;

/// Each unit's name and nanoseconds, and the length of run from which it is used.
const TIME_UNITS: [(&str, u64, u64); 5] = [
    ("h", 3_600_000_000_000, 5 * 3_600_000_000_000),
    ("min", 60_000_000_000, 5 * 60_000_000_000),
    ("s", 1_000_000_000, 1_000_000_000),
    ("ms", 1_000_000, 1_000_000),
    ("µs", 1_000, 0),
];

/// Runs along a part: by its times or, where it has none, by its lines or entries.
pub struct Axis {
    pub first: u64,
    pub last: u64,
    timed: bool,
    origin: Origin,
}

impl Axis {
    pub fn of(part: &Part) -> Self {
        let (end, origin) = (part.moment().when, part.origin);
        let timed = match origin {
            Origin::Run => true,
            Origin::Log { timed } => timed && end.nanoseconds > 0,
            Origin::PyTorch => end.nanoseconds > 0,
        };
        let mut axis = Self { first: 0, last: 0, timed, origin };
        let starts = part.held().into_iter().chain([part.live()]);
        let starts = starts.filter_map(|series| axis.curve(series).start());
        let failures = part.failures().0.iter().map(|(_, moment)| axis.place(moment.when));
        (axis.first, axis.last) = (starts.chain(failures).min().unwrap_or(0), axis.place(end));
        axis
    }

    pub fn curve<'a>(&self, series: &'a Series) -> &'a Curve {
        if self.timed { &series.by_time } else { &series.by_position }
    }

    pub fn place(&self, when: When) -> u64 {
        if self.timed { when.nanoseconds } else { when.position }
    }

    fn position_unit(&self) -> &'static str {
        if self.origin == Origin::PyTorch { "entry" } else { "line" }
    }

    pub fn title(&self) -> &'static str {
        match (self.timed, self.origin) {
            (_, Origin::Run) => "Time since the recording began",
            (true, Origin::PyTorch) => "Time since the history began",
            (true, _) => "Time since the log began",
            (false, Origin::PyTorch) => "Entry of the history, which has no times",
            (false, _) => "Line of the log, which has no usable times",
        }
    }

    /// A time to within `precision` nanoseconds.
    fn time(&self, nanoseconds: u64, precision: f64) -> String {
        let (name, unit) = self.time_unit();
        let decimals = ((unit as f64 / precision).log10() - 1e-9).ceil().clamp(0.0, 9.0) as usize;
        format!("{:.decimals$} {name}", nanoseconds as f64 / unit as f64)
    }

    fn time_unit(&self) -> (&'static str, u64) {
        let unit = TIME_UNITS.iter().find(|(.., from)| self.last >= *from);
        unit.map_or(("ns", 1), |&(name, unit, _)| (name, unit))
    }

    /// Such as `1.204 s` or `line 17`.
    pub fn name(&self, place: u64) -> String {
        match self.timed {
            true => self.time(place, (self.last - self.first).max(1) as f64 / 1000.0),
            false => format!("{} {place}", self.position_unit()),
        }
    }

    /// As `name`, and a log's line is always given.
    pub fn locate(&self, when: When) -> String {
        match (self.timed, self.origin) {
            (true, Origin::Log { .. }) => {
                format!("{}, line {}", self.name(when.nanoseconds), when.position)
            }
            _ => self.name(self.place(when)),
        }
    }

    /// As `locate`, to stand in a sentence.
    pub fn at(&self, when: When) -> String {
        match self.origin {
            Origin::PyTorch if when.position == 0 => "at the start".to_owned(),
            Origin::Log { .. } if !self.timed => format!("on {}", self.locate(when)),
            _ => format!("at {}", self.locate(when)),
        }
    }

    /// At multiples of 1, 2 or 5 times a power of ten, in one unit.
    pub fn ticks(&self) -> Vec<(u64, String)> {
        let unit = if self.timed { self.time_unit().1 as f64 } else { 1.0 };
        let least = ((self.last - self.first) as f64 / 10.0).max(1.0) / unit;
        let power = 10_f64.powf(least.log10().floor());
        let factor = [1.0, 2.0, 5.0].into_iter().find(|factor| factor * power >= least);
        let step = ((factor.unwrap_or(10.0) * power * unit).round() as u64).max(1);
        let label = |place| if self.timed { self.time(place, step as f64) } else { count(place) };
        let places = (self.first.div_ceil(step)..=self.last / step).map(|index| index * step);
        places.map(|place| (place, label(place))).collect()
    }
}

/// From 0 to above `highest`, at multiples of a power of two, in one unit.
pub fn byte_ticks(highest: u64) -> Vec<(f64, String)> {
    let step = highest.div_ceil(8).next_power_of_two();
    let power = (highest.max(1).ilog2() / 10) as usize;
    let name = ["B", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB"][power];
    let unit = (1_u64 << (10 * power)) as f64;
    // An eighth of a unit is not round.
    let step = (step as f64).max(unit / 4.0);
    let ticks = (0..=(highest as f64 / step) as u64 + 1).map(|index| index as f64 * step);
    ticks.map(|bytes| (bytes, format!("{} {name}", bytes / unit))).collect()
}
