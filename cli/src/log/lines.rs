//! The numbered lines of a text.

use std::io::{BufRead, ErrorKind};

use anyhow::{Context, Result, ensure};

use crate::input::Text;

const LONGEST_LINE: usize = 64 << 10;

pub struct Lines {
    input: Text,
    /// The current line, without its ending.
    pub text: Vec<u8>,
    /// Counted from 1.
    pub number: u64,
    /// False if the file stops before this line's ending.
    pub terminated: bool,
    after_carriage_return: bool,
}

impl Lines {
    pub fn new(input: Text) -> Self {
        Self { input, text: Vec::new(), number: 0, terminated: true, after_carriage_return: false }
    }

    /// Moves to the next line. False at the end of the file.
    pub fn advance(&mut self) -> Result<bool> {
        self.text.clear();
        self.append()
    }

    /// Adds the next line to the current one. False at the end of the file.
    pub fn append(&mut self) -> Result<bool> {
        let number = self.number + 1;
        let before = self.text.len();
        loop {
            let available = match self.input.fill_buf() {
                Err(error) if error.kind() == ErrorKind::Interrupted => continue,
                other => other.with_context(|| format!("line {number}: cannot read the file"))?,
            };
            if available.is_empty() {
                if self.text.len() == before {
                    return Ok(false);
                }
                self.terminated = false;
                break;
            }
            if std::mem::take(&mut self.after_carriage_return) && available[0] == b'\n' {
                self.input.consume(1);
                continue;
            }
            let end = memchr::memchr2(b'\n', b'\r', available);
            let length = end.unwrap_or(available.len());
            self.text.extend_from_slice(&available[..length]);
            self.after_carriage_return = available.get(length) == Some(&b'\r');
            self.input.consume(length + usize::from(end.is_some()));
            ensure!(
                self.text.len() <= LONGEST_LINE,
                "line {number}: a row is longer than {LONGEST_LINE} bytes"
            );
            if end.is_some() {
                break;
            }
        }
        self.number = number;
        Ok(true)
    }
}
