//! Turns a log's times of day into the time since its first row.

const SECOND: u64 = 1_000_000_000;
const DAY: u64 = 86_400 * SECOND;

#[derive(Default)]
pub struct Clock {
    time_of_day: Option<u64>,
    elapsed: u64,
    unreadable: bool,
}

impl Clock {
    /// In nanoseconds. Time stands still where the cell is unreadable or earlier than the last.
    pub fn read(&mut self, cell: &str) -> u64 {
        let Some(now) = time_of_day(cell) else {
            self.unreadable = true;
            return self.elapsed;
        };
        let before = self.time_of_day.unwrap_or(now);
        let step = (now + DAY - before) % DAY;
        // Threads write their rows slightly out of order.
        if step < DAY - SECOND {
            let was_set_back = now < before && step > DAY / 2;
            self.elapsed = self.elapsed.saturating_add(if was_set_back { 0 } else { step });
            self.time_of_day = Some(now);
        }
        self.elapsed
    }

    pub fn is_sound(&self) -> bool {
        !self.unreadable
    }
}

/// Reads `09:15:02.000113`, also after a date. Old RMM puts a colon before the fraction.
fn time_of_day(cell: &str) -> Option<u64> {
    let time = cell.rsplit([' ', 'T']).next()?;
    let (hours, rest) = time.split_once(':')?;
    let (minutes, rest) = rest.split_once(':')?;
    let (seconds, fraction) = rest.split_once(['.', ',', ':']).unwrap_or((rest, "0"));
    let below = |text: &str, bound: u64| text.parse::<u64>().ok().filter(|number| *number < bound);
    let seconds = (below(hours, 24)? * 60 + below(minutes, 60)?) * 60 + below(seconds, 60)?;
    let scale = 10_u64.pow(9_usize.checked_sub(fraction.len())? as u32);
    Some(seconds * SECOND + below(fraction, SECOND)? * scale)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn milliseconds<const N: usize>(cells: [&str; N]) -> Option<[u64; N]> {
        let mut clock = Clock::default();
        let times = cells.map(|cell| clock.read(cell) / 1_000_000);
        clock.is_sound().then_some(times)
    }

    #[test]
    fn time_runs_on_through_midnight_late_rows_and_a_clock_set_back() {
        let midnight = ["23:59:59.5", "00:00:00.25", "23:59:59.999", "00:00:01"];
        assert_eq!(milliseconds(midnight), Some([0, 750, 750, 1500]));
        assert_eq!(milliseconds(["02:59:59", "02:00:00", "02:00:02"]), Some([0, 0, 2000]));
    }

    #[test]
    fn every_spelling_of_a_time_is_read_and_a_mangled_one_is_not_trusted() {
        let spellings = ["9:15:02", "09:15:02:001000", "09:15:02,002", "2025-01-31 09:15:02.003"];
        assert_eq!(milliseconds(spellings), Some([0, 1, 2, 3]));
        for mangled in ["15:02.0", "0.385", "", "9:15:02 AM", "25:00:00"] {
            assert_eq!(milliseconds(["09:15:02", mangled]), None, "{mangled}");
        }
    }
}
