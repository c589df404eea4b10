//! A recording on disk: [`MAGIC`], then records, all in little-endian 64-bit words.
//!
//! A record is a [`Head`], its numbers, and its text padded to a whole word. The head is stored
//! last, so the records end at a word of zero, wherever the process stopped. A time is in
//! nanoseconds since the heading's. A reader skips the kinds that it does not know.

use std::io::{self, ErrorKind, Read};

/// No text starts with the first byte. The last is the version.
pub const MAGIC: &[u8; WORD] = b"\x9dstacks1";
pub const WORD: usize = 8;
/// Of a record's numbers, and of its text's bytes.
const MOST: usize = u16::MAX as usize;

/// Each lists its numbers, and then its texts, which a zero byte divides.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    /// Process id, nanoseconds since 1970. The memory's name, the program's.
    Heading = 1,
    /// Id, the file's size, its time of change in seconds. Path, build id.
    Module,
    /// Id; then, innermost first, each call's module (0 for none) and its address in that file.
    Stack,
    /// Time, key, bytes, stream, stack.
    Allocation,
    /// Time, key.
    Free,
    /// Time, key: the block went with its context.
    Loss,
    /// Time, bytes.
    Held,
    /// Time, bytes, stack. Message.
    Failure,
    /// The process went on, but could write no more.
    Cut,
    /// To be skipped.
    Void,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Record<'a> {
    pub kind: Kind,
    pub numbers: &'a [u64],
    pub text: &'a [u8],
}

/// The kind in byte 0, the count of numbers in bytes 2 and 3, and the text's length in 4 and 5.
type Head = u64;

impl<'a> Record<'a> {
    pub fn of(kind: Kind, numbers: &'a [u64]) -> Self {
        Self { kind, numbers, text: &[] }
    }

    /// Without what a head could not count.
    pub(super) fn clipped(self) -> Self {
        let (numbers, text) = (self.numbers.len().min(MOST), self.text.len().min(MOST));
        Self { kind: self.kind, numbers: &self.numbers[..numbers], text: &self.text[..text] }
    }

    pub(super) fn head(&self) -> Head {
        self.kind as u64 | (self.numbers.len() as u64) << 16 | (self.text.len() as u64) << 32
    }

    pub(super) fn bytes(&self) -> usize {
        WORD * (1 + self.numbers.len()) + self.text.len().next_multiple_of(WORD)
    }

    /// The text before its first zero byte, and after it.
    pub fn texts(&self) -> (&'a [u8], &'a [u8]) {
        let mut parts = self.text.splitn(2, |&byte| byte == 0);
        (parts.next().unwrap_or_default(), parts.next().unwrap_or_default())
    }
}

pub struct Reader<R> {
    input: R,
    body: Vec<u8>,
    numbers: Vec<u64>,
}

impl<R: Read> Reader<R> {
    pub fn new(mut input: R) -> io::Result<Self> {
        let mut magic = Vec::new();
        input.by_ref().take(WORD as u64).read_to_end(&mut magic)?;
        if magic != *MAGIC {
            return Err(io::Error::new(ErrorKind::InvalidData, "not a recording of version 1"));
        }
        Ok(Self { input, body: Vec::new(), numbers: Vec::new() })
    }

    /// A whole file ends with a zero word, so a shortened one gives [`Kind::Cut`].
    pub fn next_record(&mut self) -> io::Result<Option<Record<'_>>> {
        match self.read() {
            Err(error) if error.kind() == ErrorKind::UnexpectedEof => {
                Ok(Some(Record::of(Kind::Cut, &[])))
            }
            record => record,
        }
    }

    fn read(&mut self) -> io::Result<Option<Record<'_>>> {
        use Kind::*;
        let mut head = [0; WORD];
        self.input.read_exact(&mut head)?;
        if head == [0; WORD] {
            return Ok(None);
        }
        let count = |at: usize| usize::from(u16::from_le_bytes([head[at], head[at + 1]]));
        self.body.resize(WORD * count(2) + count(4).next_multiple_of(WORD), 0);
        self.input.read_exact(&mut self.body)?;
        let (numbers, text) = self.body.split_at(WORD * count(2));
        self.numbers.clear();
        self.numbers.extend(numbers.as_chunks().0.iter().copied().map(u64::from_le_bytes));
        let kinds = [Heading, Module, Stack, Allocation, Free, Loss, Held, Failure, Cut];
        let kind = kinds.into_iter().find(|&kind| kind as u8 == head[0]).unwrap_or(Void);
        Ok(Some(Record { kind, numbers: &self.numbers, text: &text[..count(4)] }))
    }
}
