//! Finds a log's header, and splits the lines after it into cells.

use std::io::{Cursor, SeekFrom};

use anyhow::{Result, bail};
use csv::{ByteRecord, Position, Reader, ReaderBuilder};

use super::lines::Lines;

const HEADER: &str = "Thread,Time,Action,Pointer,Size,Stream";
const REQUIRED: [&str; 4] = ["Action", "Pointer", "Size", "Stream"];
const DELIMITERS: &[u8] = b",;\t|";
const MOST_LINES_ABOVE_HEADER: u64 = 100;

/// One row's cells.
pub struct Cells {
    /// It is given one row at a time, since a log's delimiter, comments and line numbers are not CSV's.
    reader: Reader<Cursor<Vec<u8>>>,
    record: ByteRecord,
}

impl Cells {
    fn new(delimiter: u8) -> Self {
        let mut reader =
            ReaderBuilder::new().delimiter(delimiter).flexible(true).from_reader(Cursor::default());
        reader.set_byte_headers(ByteRecord::new());
        Self { reader, record: ByteRecord::new() }
    }

    fn split(&mut self, row: &[u8]) -> csv::Result<()> {
        row.clone_into(self.reader.get_mut().get_mut());
        self.reader.seek_raw(SeekFrom::Start(0), Position::new())?;
        self.reader.read_byte_record(&mut self.record).map(drop)
    }

    pub fn len(&self) -> usize {
        self.record.len()
    }

    /// The cell without the space around it. Empty if the row is too short.
    pub fn get(&self, index: usize) -> &str {
        str::from_utf8(self.record.get(index).unwrap_or_default()).map_or("\u{fffd}", str::trim)
    }

    pub fn is_blank_from(&self, index: usize) -> bool {
        (index..self.len()).all(|index| self.get(index).is_empty())
    }

    fn positions<'a>(&'a self, name: &'a str) -> impl Iterator<Item = usize> + 'a {
        (0..self.len()).filter(move |&index| self.get(index).eq_ignore_ascii_case(name))
    }
}

/// Where the header puts each column.
#[derive(Clone, Copy, PartialEq)]
pub struct Columns {
    pub thread: Option<usize>,
    pub time: Option<usize>,
    pub action: usize,
    pub pointer: usize,
    pub size: usize,
    pub stream: usize,
    pub count: usize,
}

impl Columns {
    fn named_by(cells: &Cells) -> Option<Self> {
        let find = |name| cells.positions(name).next();
        Some(Self {
            thread: find("Thread"),
            time: find("Time"),
            action: find("Action")?,
            pointer: find("Pointer")?,
            size: find("Size")?,
            stream: find("Stream")?,
            count: cells.len(),
        })
    }
}

pub struct Table {
    lines: Lines,
    pub cells: Cells,
    pub columns: Columns,
    pub delimiter: u8,
    /// The line on which the current row starts.
    pub line: u64,
}

impl Table {
    /// Reads up to the header, passing over any title above it.
    pub fn new(mut lines: Lines) -> Result<Self> {
        let mut nearly = None;
        while lines.number < MOST_LINES_ABOVE_HEADER && lines.advance()? {
            let line = lines.number;
            for &delimiter in DELIMITERS {
                let mut cells = Cells::new(delimiter);
                cells.split(&lines.text)?;
                let times = |name: &str| cells.positions(name).count();
                if let Some(columns) = Columns::named_by(&cells) {
                    if let Some(name) = REQUIRED.iter().find(|name| times(name) > 1) {
                        bail!("line {line}: the header has two {name} columns");
                    }
                    return Ok(Self { lines, cells, columns, delimiter, line });
                }
                if times("allocate") + times("free") > 0 {
                    bail!(no_header(line, nearly));
                }
                let missing: Vec<_> = REQUIRED.into_iter().filter(|n| times(n) == 0).collect();
                if missing.len() <= 2 {
                    nearly = Some((line, missing.join(" or ")));
                }
            }
        }
        if lines.number == 0 {
            bail!("the file is empty");
        }
        bail!(no_header(1, nearly))
    }

    /// Moves to the next row that is not blank, a comment or the header again. False at the end.
    pub fn advance(&mut self) -> Result<bool> {
        while self.lines.advance()? {
            self.line = self.lines.number;
            if self.is_comment() {
                continue;
            }
            while self.ends_inside_quotes() && self.lines.terminated {
                self.lines.text.extend_from_slice("\u{21b5}".as_bytes());
                if !matches!(self.lines.append(), Ok(true)) || !self.may_continue() {
                    bail!("line {}: a quoted cell is never closed", self.line);
                }
            }
            self.cells.split(&self.lines.text)?;
            let header = self.cells.get(self.columns.action).eq_ignore_ascii_case("Action")
                && Columns::named_by(&self.cells) == Some(self.columns);
            if !header && !self.cells.is_blank_from(0) {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// Whether the file stops in this row, before a line ending.
    pub fn is_unterminated(&self) -> bool {
        !self.lines.terminated
    }

    /// A row may also start with `#`, where a spreadsheet has put `#N/A` or `####` in its first cell.
    fn is_comment(&self) -> bool {
        match self.lines.text.as_slice() {
            [b'#', b'#' | b'A'..=b'Z', rest @ ..] => !rest.contains(&self.delimiter),
            text => text.starts_with(b"#"),
        }
    }

    fn ends_inside_quotes(&self) -> bool {
        memchr::memchr_iter(b'"', &self.lines.text).count() % 2 == 1
    }

    /// A note in a spreadsheet's cell may run over a few lines; a stray quote must not take the log.
    fn may_continue(&self) -> bool {
        self.lines.number - self.line < 20 && (self.lines.terminated || !self.ends_inside_quotes())
    }
}

fn no_header(line: u64, nearly: Option<(u64, String)>) -> String {
    match nearly {
        Some((line, missing)) => {
            format!("line {line}: the header has no {missing} column; expected {HEADER}")
        }
        None => format!("line {line}: expected the header of an RMM log, {HEADER}"),
    }
}
