//! What one row of a log says.

use anyhow::{Result, anyhow, bail};

use super::table::Table;

#[derive(Clone, Copy, PartialEq)]
pub enum Action {
    Allocate,
    Free,
    Failure,
}

const ACTIONS: [(&str, Action); 3] =
    [("allocate", Action::Allocate), ("free", Action::Free), ("allocate failure", Action::Failure)];

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum StreamName {
    /// The null stream, which is also spelled `0x1`.
    Legacy,
    /// `0x2`, which is a different stream in each thread.
    PerThread(u64),
    Handle(u64),
}

pub struct Row {
    pub action: Action,
    pub pointer: u64,
    pub size: u64,
    pub stream: StreamName,
}

impl Row {
    pub fn parse(table: &Table) -> Result<Self> {
        let Table { cells, columns, .. } = table;
        let needed =
            1 + (columns.action.max(columns.pointer)).max(columns.size.max(columns.stream));
        if cells.len() < needed || !cells.is_blank_from(columns.count) {
            bail!("the header has {} columns but this row has {}", columns.count, cells.len());
        }
        let number = |column, index| whole_number(column, cells.get(index), table.delimiter);
        Ok(Self {
            action: action(cells.get(columns.action))?,
            pointer: address("Pointer", cells.get(columns.pointer))?,
            size: number("Size", columns.size)?,
            stream: match (address("Stream", cells.get(columns.stream))?, columns.thread) {
                (0 | 1, _) => StreamName::Legacy,
                (2, Some(thread)) => StreamName::PerThread(number("Thread", thread)?),
                (2, None) => StreamName::PerThread(0),
                (handle, _) => StreamName::Handle(handle),
            },
        })
    }

    /// Whether a row that did not parse is the start of one that would, as a killed job leaves it.
    pub fn is_cut_off(table: &Table) -> bool {
        let Table { cells, columns, .. } = table;
        let is_start = |index: usize| {
            let cell = cells.get(index);
            let last = index + 1 == cells.len();
            if index == columns.action {
                action(cell).is_ok() || last && ACTIONS.iter().any(|(a, _)| a.starts_with(cell))
            } else if index == columns.pointer || index == columns.stream {
                address("", cell).is_ok() || last && (cell == "0x" || "(nil)".starts_with(cell))
            } else if index == columns.size || Some(index) == columns.thread {
                whole_number("", cell, table.delimiter).is_ok() || last && cell.is_empty()
            } else {
                true
            }
        };
        table.is_unterminated() && cells.len() <= columns.count && (0..cells.len()).all(is_start)
    }
}

fn bad(column: &str, cell: &str, why: &str) -> anyhow::Error {
    let shown: String = cell.chars().take(40).collect();
    anyhow!("{column} {shown:?} {why}")
}

fn action(cell: &str) -> Result<Action> {
    ACTIONS
        .iter()
        .find(|(name, _)| cell.eq_ignore_ascii_case(name))
        .map(|&(_, action)| action)
        .ok_or_else(|| bad("Action", cell, "is not allocate, free or allocate failure"))
}

/// RMM has spelled null as `(nil)`, `0x0` and `0`.
fn address(column: &str, cell: &str) -> Result<u64> {
    let digits = cell.strip_prefix("0x").or(cell.strip_prefix("0X"));
    match u64::from_str_radix(digits.unwrap_or(cell), 16) {
        Ok(address) => Ok(address),
        Err(_) if cell.eq_ignore_ascii_case("(nil)") => Ok(0),
        Err(_) if digits.is_none() && whole_number("", cell, b',').is_ok_and(|n| n == 0) => Ok(0),
        Err(_) => Err(bad(column, cell, "is not a hexadecimal address")),
    }
}

/// Reads `4.096E+03`, but not `4.1E+03`, which many numbers round to.
fn scientific_with_every_digit(cell: &str) -> Option<u64> {
    let (mantissa, exponent) = cell.split_once(['e', 'E'])?;
    let (first, fraction) = mantissa.split_once(['.', ','])?;
    let (rest, zeros) = fraction.split_at_checked(exponent.parse().ok()?)?;
    zeros.bytes().all(|digit| digit == b'0').then(|| [first, rest].concat().parse().ok())?
}

/// Plain digits, or digits as a spreadsheet formats them: in groups, or with a fraction of zeros.
fn whole_number(column: &str, cell: &str, delimiter: u8) -> Result<u64> {
    if let Ok(number) = cell.parse() {
        return Ok(number);
    }
    let refuse = |why| Err(bad(column, cell, why));
    const AS_DIGITS: &str = "save the column as plain whole numbers";
    if cell.contains(['e', 'E']) && cell.replace(',', ".").parse::<f64>().is_ok() {
        if let Some(number) = scientific_with_every_digit(cell) {
            return Ok(number);
        }
        let why = format!("is in scientific notation and may have lost digits; {AS_DIGITS}");
        return Err(bad(column, cell, &why));
    }

    let mut whole = cell;
    if let Some((before, after)) = cell.rsplit_once(['.', ','])
        && !after.is_empty()
        && after.bytes().all(|digit| digit == b'0')
    {
        let mark = cell.as_bytes()[before.len()];
        // Where commas separate cells, the decimal mark is the point.
        let is_grouping = after.len() == 3
            && (before.as_bytes().contains(&mark) || (mark == b',' && delimiter == b','));
        if !is_grouping && after.len() == 3 && before.len() <= 3 {
            let why = format!("could be {before} or {before}000; {AS_DIGITS}");
            return Err(bad(column, cell, &why));
        }
        if !is_grouping {
            whole = before;
        }
    }

    const MARKS: [char; 7] = [',', '.', ' ', '\'', '\u{2019}', '\u{a0}', '\u{202f}'];
    let mark = whole.chars().find(|c| MARKS.contains(c)).unwrap_or(',');
    let groups: Vec<&str> = whole.split(mark).collect();
    let digits = groups.concat();
    let grouped = groups.len() == 1
        || (1..=3).contains(&groups[0].len())
            && !groups[0].starts_with('0')
            && groups[1..].iter().all(|group| group.len() == 3);
    if !grouped || digits.is_empty() || !digits.bytes().all(|digit| digit.is_ascii_digit()) {
        return refuse("is not a whole number");
    }
    digits.parse().or_else(|_| refuse("does not fit in 64 bits"))
}
