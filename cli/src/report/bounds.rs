//! The limits on a snapshot's JSON, checked before the parser can take memory for what passes them.

use std::io::{self, Read, Write};

const MOST_BYTES: u64 = 2 << 30;
/// Each page and each block is one.
const MOST_OBJECTS: u32 = 4_000_000;
const LONGEST_STRING: u32 = 64 << 10;
const DEEPEST: u32 = 64;

/// Passes JSON through until it exceeds a limit, and keeps a copy to be read again.
pub struct Bounded<R, W> {
    input: R,
    copy: W,
    bytes: u64,
    objects: u32,
    depth: u32,
    /// The length so far, inside a string.
    string: Option<u32>,
    escaped: bool,
}

impl<R, W> Bounded<R, W> {
    pub fn new(input: R, copy: W) -> Self {
        Self { input, copy, bytes: 0, objects: 0, depth: 0, string: None, escaped: false }
    }

    fn count(&mut self, byte: u8) -> Result<(), String> {
        match (self.string, byte) {
            (Some(_), b'"') if !self.escaped => self.string = None,
            (Some(LONGEST_STRING), _) => {
                return Err(format!("a string is longer than {LONGEST_STRING} bytes"));
            }
            (Some(length), _) => {
                (self.string, self.escaped) = (Some(length + 1), byte == b'\\' && !self.escaped);
            }
            (None, b'"') => self.string = Some(0),
            (None, b'{' | b'[') if self.depth == DEEPEST => {
                return Err(format!("the JSON is nested more than {DEEPEST} deep"));
            }
            (None, b'{' | b'[') if self.objects == MOST_OBJECTS => {
                return Err(format!("the JSON has more than {MOST_OBJECTS} objects and arrays"));
            }
            (None, b'{' | b'[') => (self.objects, self.depth) = (self.objects + 1, self.depth + 1),
            (None, b'}' | b']') => self.depth = self.depth.saturating_sub(1),
            (None, _) => {}
        }
        Ok(())
    }
}

impl<R: Read, W: Write> Read for Bounded<R, W> {
    fn read(&mut self, into: &mut [u8]) -> io::Result<usize> {
        let length = self.input.read(into)?;
        self.bytes += length as u64;
        if self.bytes > MOST_BYTES {
            return Err(io::Error::other(format!("the JSON is over {} GiB", MOST_BYTES >> 30)));
        }
        into[..length].iter().try_for_each(|&byte| self.count(byte)).map_err(io::Error::other)?;
        self.copy.write_all(&into[..length]).map_err(|cause| {
            let advice = "set TMPDIR to a folder with room";
            io::Error::other(format!("cannot write a temporary file; {advice}: {cause}"))
        })?;
        Ok(length)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn pass(input: impl Read, already: u64) -> Result<u64, String> {
        let mut bounded = Bounded { bytes: already, ..Bounded::new(input, io::sink()) };
        io::copy(&mut bounded, &mut io::sink()).map_err(|error| error.to_string())
    }

    #[test]
    fn quotes_and_brackets_inside_a_string_are_only_text() {
        let labels = format!(r#""\"{}\\","#, "[".repeat(100)).repeat(1000);
        assert_eq!(pass(labels.as_bytes(), 0), Ok(labels.len() as u64));
    }

    #[test]
    fn endless_input_is_refused() {
        assert!(pass(io::repeat(b' '), MOST_BYTES - 100).unwrap_err().contains("over 2 GiB"));
        let objects = "{}".repeat(MOST_OBJECTS as usize + 1);
        assert!(pass(objects.as_bytes(), 0).unwrap_err().contains("4000000 objects"));
    }
}
