//! The spellings of option values. Each function takes trimmed, lower-case text.

use std::time::Duration;

/// Splits off the unit, which may follow spaces. The number is finite and not negative.
fn quantity(text: &str) -> Option<(f64, &str)> {
    let number =
        text.trim_end_matches(|letter: char| letter.is_alphabetic() || "%".contains(letter));
    let value: f64 = number.trim_end().parse().ok()?;
    (value.is_finite() && value >= 0.0).then_some((value, &text[number.len()..]))
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Amount {
    Bytes(usize),
    Percent(f64),
}

impl Amount {
    /// `None` from 2^63 bytes up.
    pub fn of(self, whole: usize) -> Option<usize> {
        match self {
            Self::Bytes(bytes) => Some(bytes),
            Self::Percent(percent) => whole_bytes(whole as f64 * percent / 100.0),
        }
    }
}

fn whole_bytes(bytes: f64) -> Option<usize> {
    (bytes < i64::MAX as f64).then_some(bytes.round() as usize)
}

pub fn amount(text: &str) -> Option<Amount> {
    if let Ok(exact @ 0..) = text.parse::<i64>() {
        return Some(Amount::Bytes(exact as usize));
    }
    let (value, unit) = quantity(text)?;
    let scale = match unit.as_bytes() {
        b"%" => return Some(Amount::Percent(value.round())),
        b"" | b"b" => 1.0,
        [prefix, b'b'] => 1000f64.powi(power(*prefix)?),
        [prefix, b'i', b'b'] => 1024f64.powi(power(*prefix)?),
        _ => return None,
    };
    whole_bytes(value * scale).map(Amount::Bytes)
}

fn power(prefix: u8) -> Option<i32> {
    b"kmgtpezy".iter().zip(1..).find_map(|(&known, power)| (known == prefix).then_some(power))
}

/// The inner `None` is a word that disables.
pub fn period(text: &str) -> Option<Option<Duration>> {
    if ["false", "no", "off", "disable", "disabled", "none", "n/a", "na"].contains(&text) {
        return Some(None);
    }
    let (value, unit) = quantity(text)?;
    let seconds = match unit {
        "ns" => 1e-9,
        // The micro sign, and the Greek letter that looks like it.
        "us" | "\u{b5}s" | "\u{3bc}s" => 1e-6,
        "ms" => 1e-3,
        "" | "s" => 1.0,
        "m" | "min" => 60.0,
        "h" => 3600.0,
        "d" => 86400.0,
        _ => return None,
    };
    Duration::try_from_secs_f64(value * seconds).ok().map(Some)
}

pub fn boolean(text: &str) -> Option<bool> {
    match text {
        "true" | "on" | "yes" => Some(true),
        "false" | "off" | "no" => Some(false),
        _ => text.parse::<i64>().ok().map(|number| number != 0),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes_take_decimal_and_binary_units() {
        let cases = [
            ("0", 0),
            ("9007199254740993", (1 << 53) + 1),
            ("12 b", 12),
            ("1.5kb", 1500),
            ("1e3 kib", 1_024_000),
            ("2gib", 2 << 30),
            ("1eb", 10usize.pow(18)),
            ("0.6", 1),
        ];
        for (text, bytes) in cases {
            assert_eq!(amount(text), Some(Amount::Bytes(bytes)), "{text}");
        }
    }

    #[test]
    fn ambiguous_negative_and_enormous_sizes_are_refused() {
        for text in
            ["1g", "1k", "1ib", "-1", "-1%", "gib", "1,5gb", "nan", "inf", "8eib", "1 0", "%"]
        {
            assert_eq!(amount(text), None, "{text}");
        }
    }

    #[test]
    fn a_percentage_is_rounded_to_an_integer_first() {
        assert_eq!(amount("12.5 %").and_then(|amount| amount.of(1000)), Some(130));
        assert_eq!(amount("150%").and_then(|amount| amount.of(1000)), Some(1500));
    }

    #[test]
    fn a_bare_duration_is_seconds_and_zero_is_not_off() {
        let cases =
            [("2", 2_000_000), ("0", 0), ("1.5 ms", 1500), ("3\u{b5}s", 3), ("1m", 60_000_000)];
        for (text, microseconds) in cases {
            assert_eq!(period(text), Some(Some(Duration::from_micros(microseconds))), "{text}");
        }
        assert_eq!([period("n/a"), period("-1s"), period("1 week")], [Some(None), None, None]);
    }
}
