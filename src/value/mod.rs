//! The one reading of sizes, durations and switches, for options, variables, Python and the command.

#[cfg(test)]
mod tests;

use bytesize::Unit;
use std::time::Duration;

/// Why a text was refused. Each reads as a sentence after `NAME is "TEXT"; `, in any language's API.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Refusal {
    #[error("it must be a size such as 1500, 2e9, 2GB or 1.5GiB")]
    NotASize,
    #[error("it must be a duration such as 1ms, 0.5s or 1h30m, or none")]
    NotADuration,
    #[error("it must be true, on, yes, false, off, no or an integer")]
    NotASwitch,
    #[error("the unit is ambiguous; write it as in GiB (2^30) or GB (10^9)")]
    AmbiguousUnit,
    #[error("a comma is ambiguous; write a point for decimals and _ between groups of digits")]
    AmbiguousComma,
    #[error("it must not be negative")]
    Negative,
    #[error("it is too large")]
    TooLarge,
    #[error("a fraction or percentage has no meaning here; write a size such as 2MiB")]
    NoWhole,
    #[error("none has no meaning here; write a size, which may be 0")]
    NoNone,
}

type Reading<T> = Result<T, Refusal>;

const OFF: [&str; 8] = ["false", "no", "off", "disable", "disabled", "none", "n/a", "na"];

/// The units above `bytesize`'s largest.
const VAST_UNITS: [(&str, f64); 4] =
    [("zb", 1e21), ("yb", 1e24), ("zib", (1u128 << 70) as f64), ("yib", (1u128 << 80) as f64)];

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Size {
    Bytes(usize),
    /// Of the memory that the setting is about.
    Percent(f64),
    /// The word `none`.
    Unbounded,
}

impl Size {
    pub fn parse(text: &str) -> Reading<Self> {
        let text = plain(text);
        if ["none", "unlimited"].contains(&text.as_str()) {
            return Ok(Self::Unbounded);
        }
        let Quantity { value, integer, unit } = Quantity::split(&text, Refusal::NotASize)?;
        let scale = match unit {
            "%" => return Ok(Self::Percent(value)),
            "" if integer.is_none() && value > 0.0 && value <= 1.0 => {
                return Ok(Self::Percent(value * 100.0));
            }
            "" => 1,
            "k" | "m" | "g" | "t" | "p" | "e" => return Err(Refusal::AmbiguousUnit),
            _ => match (unit.parse::<Unit>(), VAST_UNITS.iter().find(|vast| vast.0 == unit)) {
                (Ok(unit), _) => (unit * 1u64) as usize,
                (_, Some((_, scale))) => return whole_bytes(value * scale).map(Self::Bytes),
                _ => return Err(Refusal::NotASize),
            },
        };
        match integer {
            Some(count) => count.checked_mul(scale).ok_or(Refusal::TooLarge),
            None => whole_bytes(value * scale as f64),
        }
        .map(Self::Bytes)
    }

    /// The bytes, or `None` for no bound. A `whole` of 0 refuses percentages.
    pub fn of(self, whole: usize) -> Reading<Option<usize>> {
        match self {
            Self::Bytes(bytes) => Ok(Some(bytes)),
            Self::Percent(_) if whole == 0 => Err(Refusal::NoWhole),
            Self::Percent(percent) => whole_bytes(whole as f64 * percent / 100.0).map(Some),
            Self::Unbounded => Ok(None),
        }
    }
}

/// Some settings read 0 as no bound, so no other amount is rounded to it.
fn whole_bytes(bytes: f64) -> Reading<usize> {
    let rounded = (bytes.round() as usize).max(usize::from(bytes > 0.0));
    if bytes < usize::MAX as f64 { Ok(rounded) } else { Err(Refusal::TooLarge) }
}

/// A bare number is seconds. `None` is a word such as `off`.
pub fn duration(text: &str) -> Reading<Option<Duration>> {
    let text = plain(text);
    if OFF.contains(&text.as_str()) {
        return Ok(None);
    }
    // The Greek letter that looks like the micro sign.
    let text = text.replace('\u{3bc}', "\u{b5}");
    let parse = |text: &str| humantime::parse_duration(text).map_err(|_| Refusal::NotADuration);
    let time = match Quantity::split(&text, Refusal::NotADuration) {
        // `humantime` takes no exponent, and no fraction that leaves part of a nanosecond.
        Ok(Quantity { value, unit, .. }) => {
            let one = parse(&format!("1{}", if unit.is_empty() { "s" } else { unit }))?;
            Duration::try_from_secs_f64(value * one.as_secs_f64()).unwrap_or(Duration::MAX)
        }
        // It would read "1 30s" as 130 seconds.
        Err(Refusal::NotADuration) if !has_digits_apart(&text) => parse(&text)?,
        Err(refusal) => return Err(refusal),
    };
    Ok(Some(time))
}

/// A duration as the C ABI has it: -1 is none, and the most is 292 years.
pub fn nanoseconds(time: Option<Duration>) -> i64 {
    time.map_or(-1, |time| time.as_nanos().try_into().unwrap_or(i64::MAX))
}

pub fn switch(text: &str) -> Reading<bool> {
    match plain(text).as_str() {
        "true" | "on" | "yes" | "enable" | "enabled" => Ok(true),
        word if OFF.contains(&word) => Ok(false),
        number => number.parse::<i64>().map(|number| number != 0).or(Err(Refusal::NotASwitch)),
    }
}

/// Trimmed, in lower case, and without the underscores that stand between two digits.
fn plain(text: &str) -> String {
    let text = text.trim().to_lowercase();
    let is_digit = |at: usize| text.as_bytes().get(at).is_some_and(u8::is_ascii_digit);
    let separates = |at: usize| is_digit(at.wrapping_sub(1)) && is_digit(at + 1);
    let kept = text.char_indices().filter(|&(at, letter)| letter != '_' || !separates(at));
    kept.map(|(_, letter)| letter).collect()
}

fn has_digits_apart(text: &str) -> bool {
    let (words, is_numeric) = (text.split_whitespace(), |c: char| c.is_ascii_digit() || c == '.');
    let mut pairs = words.clone().zip(words.skip(1));
    pairs.any(|(left, right)| left.ends_with(is_numeric) && right.starts_with(is_numeric))
}

/// A finite number that is not negative, and the unit after it.
struct Quantity<'text> {
    value: f64,
    /// The same without loss, if it was written as an integer.
    integer: Option<usize>,
    unit: &'text str,
}

impl<'text> Quantity<'text> {
    fn split(text: &'text str, malformed: Refusal) -> Reading<Self> {
        let number = text.trim_end_matches(|letter: char| letter.is_alphabetic() || letter == '%');
        let (number, unit) = (number.trim_end(), &text[number.len()..]);
        match number.parse::<f64>() {
            Ok(value) if value < 0.0 => Err(Refusal::Negative),
            Ok(value) if value.is_finite() => {
                Ok(Self { value, integer: number.parse().ok(), unit })
            }
            Ok(_) => Err(Refusal::TooLarge),
            Err(_) if number.contains(',') => Err(Refusal::AmbiguousComma),
            Err(_) => Err(malformed),
        }
    }
}
