//! Reads a Python pickle of plain data. An instruction that would import or call anything is an error.
//!
//! Objects lie in one table and name each other by number, so a shared object is kept once, and
//! neither a cycle nor deep nesting is ever followed. The serde readers copy what is shared.

use std::io::{self, BufRead, ErrorKind};

use anyhow::{Context, Result, anyhow, bail, ensure};

const MOST_FILE_BYTES: u64 = 16 << 30;
/// Keeps every object's number within 32 bits too.
const MOST_MEMORY: usize = 8 << 30;
const LONGEST_STRING: u64 = 16 << 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Id(u32);

impl Id {
    pub fn index(self) -> usize {
        self.0 as usize
    }
}

#[derive(Debug, PartialEq)]
pub enum Object {
    None,
    Integer(i128),
    Text(Box<[u8]>),
    /// Also a tuple or a set.
    List(Vec<Id>),
    /// Keys and values in turn.
    Dictionary(Vec<Id>),
    /// A float, a boolean, bytes or a huge integer, none of which a snapshot's reader needs.
    Other,
}

pub struct Pickle {
    pub objects: Vec<Object>,
    pub root: Id,
}

impl Pickle {
    pub fn read(input: impl BufRead, on_progress: impl FnMut(u64)) -> Result<Self> {
        Machine::new(input, MOST_MEMORY).run(on_progress)
    }
}

#[cold]
fn unreadable(error: io::Error) -> anyhow::Error {
    match error.kind() {
        ErrorKind::UnexpectedEof => anyhow!("the file is cut off"),
        _ => anyhow!(error).context("cannot read the file"),
    }
}

struct Machine<R> {
    input: R,
    offset: u64,
    memory: usize,
    most_memory: usize,
    objects: Vec<Object>,
    stack: Vec<Id>,
    marks: Vec<usize>,
    memo: Vec<Id>,
}

impl<R: BufRead> Machine<R> {
    fn new(input: R, most_memory: usize) -> Self {
        let (objects, stack, marks, memo) = Default::default();
        Self { input, offset: 0, memory: 0, most_memory, objects, stack, marks, memo }
    }

    fn run(mut self, mut on_progress: impl FnMut(u64)) -> Result<Pickle> {
        let mut next_report = 0;
        loop {
            let start = self.offset;
            if start >= next_report {
                ensure!(
                    start < MOST_FILE_BYTES,
                    "the pickle is over {} GiB",
                    MOST_FILE_BYTES >> 30
                );
                on_progress(start);
                next_report = start + (1 << 20);
            }
            if let Some(root) =
                self.step().with_context(|| format!("byte {start} of the pickle"))?
            {
                // A compressed file's checksum is met only at its end.
                let ended = self.input.fill_buf().context("cannot read the file")?.is_empty();
                ensure!(ended, "more follows the pickle, which ends at byte {}", self.offset);
                return Ok(Pickle { objects: self.objects, root });
            }
        }
    }

    /// Carries out one instruction. The last gives the root.
    fn step(&mut self) -> Result<Option<Id>> {
        let [code] = self.bytes()?;
        match code {
            b'h' => self.number::<1>().and_then(|key| self.recall(key))?,
            b'j' => self.number::<4>().and_then(|key| self.recall(key))?,
            b'q' => self.number::<1>().and_then(|key| self.remember(key))?,
            b'r' => self.number::<4>().and_then(|key| self.remember(key))?,
            0x94 => self.remember(self.memo.len() as u64)?,

            b'N' => self.add(Object::None)?,
            0x88 | 0x89 => self.add(Object::Other)?,
            b'G' => self.bytes::<8>().and_then(|_| self.add(Object::Other))?,
            b'K' => self.number::<1>().and_then(|n| self.add(Object::Integer(n.into())))?,
            b'M' => self.number::<2>().and_then(|n| self.add(Object::Integer(n.into())))?,
            b'J' => self.long(4)?,
            0x8a => self.number::<1>().and_then(|length| self.long(length))?,
            0x8b => self.number::<4>().and_then(|length| self.long(length))?,
            0x8c | b'U' => self.number::<1>().and_then(|length| self.text(length))?,
            b'X' | b'T' => self.number::<4>().and_then(|length| self.text(length))?,
            0x8d => self.number::<8>().and_then(|length| self.text(length))?,
            b'C' => self.number::<1>().and_then(|length| self.binary(length))?,
            b'B' => self.number::<4>().and_then(|length| self.binary(length))?,
            0x8e | 0x96 => self.number::<8>().and_then(|length| self.binary(length))?,

            b'(' => {
                self.take_memory(size_of::<usize>()).map(|()| self.marks.push(self.stack.len()))?
            }
            b']' | b')' | 0x8f => self.add(Object::List(Vec::new()))?,
            b'}' => self.add(Object::Dictionary(Vec::new()))?,
            0x85..=0x87 => self.last(usize::from(code - 0x84)).and_then(|at| self.gather(at))?,
            b't' | b'l' | 0x91 => self.marked().and_then(|at| self.gather(at))?,
            b'a' => self.last(1).and_then(|at| self.extend(at, false))?,
            b'e' | 0x90 => self.marked().and_then(|at| self.extend(at, false))?,
            b's' => self.last(2).and_then(|at| self.extend(at, true))?,
            b'u' => self.marked().and_then(|at| self.extend(at, true))?,
            b'0' => self.last(1).map(|at| self.stack.truncate(at))?,
            b'1' => self.marked().map(|at| self.stack.truncate(at))?,

            0x80 => {
                let protocol = self.number::<1>()?;
                ensure!(
                    (2..=5).contains(&protocol),
                    "its protocol is {protocol}; weir reads 2 to 5"
                );
            }
            // The length of a frame, which only helps a reader to buffer.
            0x95 => self.bytes::<8>().map(drop)?,
            b'.' => return Ok(Some(self.stack[self.last(1)?])),
            b'c' | b'i' | b'o' | b'R' | b'b' | b'P' | b'Q' | 0x81..=0x84 | 0x92 | 0x93 => bail!(
                "it names a Python class or function. Weir runs nothing from a pickle, and \
                 torch.cuda.memory._dump_snapshot writes only plain data"
            ),
            _ => bail!("{code:#04x} is not an instruction of a pickle of plain data"),
        }
        Ok(None)
    }

    // This and the two that are marked below are most of the work: a frame is one `recall`.
    #[inline(always)]
    fn fill(&mut self, into: &mut [u8]) -> Result<()> {
        self.offset += into.len() as u64;
        self.input.read_exact(into).map_err(unreadable)
    }

    fn bytes<const N: usize>(&mut self) -> Result<[u8; N]> {
        let mut bytes = [0; N];
        self.fill(&mut bytes)?;
        Ok(bytes)
    }

    fn number<const N: usize>(&mut self) -> Result<u64> {
        let mut wide = [0; 8];
        wide[..N].copy_from_slice(&self.bytes::<N>()?);
        Ok(u64::from_le_bytes(wide))
    }

    fn string(&mut self, length: u64) -> Result<Box<[u8]>> {
        ensure!(length <= LONGEST_STRING, "a string is longer than {} MiB", LONGEST_STRING >> 20);
        let mut string = vec![0; length as usize].into_boxed_slice();
        self.fill(&mut string)?;
        Ok(string)
    }

    fn text(&mut self, length: u64) -> Result<()> {
        let text = self.string(length)?;
        self.take_memory(text.len())?;
        self.add(Object::Text(text))
    }

    fn binary(&mut self, length: u64) -> Result<()> {
        self.string(length)?;
        self.add(Object::Other)
    }

    /// Little-endian, in two's complement.
    fn long(&mut self, length: u64) -> Result<()> {
        let mut wide = [0; 16];
        let Some(digits) = wide.get_mut(..length as usize) else { return self.binary(length) };
        self.fill(digits)?;
        if digits.last().is_some_and(|&highest| highest >= 0x80) {
            wide[length as usize..].fill(0xff);
        }
        self.add(Object::Integer(i128::from_le_bytes(wide)))
    }

    #[inline(always)]
    fn take_memory(&mut self, bytes: usize) -> Result<()> {
        self.memory += bytes;
        ensure!(
            self.memory <= self.most_memory,
            "its objects take over {} GiB; record fewer with max_entries, or stacks=\"python\"",
            self.most_memory >> 30
        );
        Ok(())
    }

    /// A reference is counted once, here, and then only moves into a container.
    fn push(&mut self, id: Id) -> Result<()> {
        self.take_memory(size_of::<Id>())?;
        self.stack.push(id);
        Ok(())
    }

    fn add(&mut self, object: Object) -> Result<()> {
        self.take_memory(size_of::<Object>())?;
        self.objects.push(object);
        self.push(Id(self.objects.len() as u32 - 1))
    }

    /// Every writer numbers what it remembers in order, from 0.
    fn remember(&mut self, key: u64) -> Result<()> {
        let top = self.stack[self.last(1)?];
        ensure!(key <= self.memo.len() as u64, "object {key} is remembered out of order");
        match self.memo.get_mut(key as usize) {
            Some(known) => *known = top,
            None => self.take_memory(size_of::<Id>()).map(|()| self.memo.push(top))?,
        }
        Ok(())
    }

    #[inline(always)]
    fn recall(&mut self, key: u64) -> Result<()> {
        let known = self.memo.get(key as usize);
        self.push(*known.with_context(|| format!("it refers to object {key}, which it lacks"))?)
    }

    /// Where the last `count` objects start on the stack.
    fn last(&self, count: usize) -> Result<usize> {
        let floor = self.marks.last().copied().unwrap_or(0);
        let start = self.stack.len().checked_sub(count).filter(|&start| start >= floor);
        start.context("an instruction lacks its operands")
    }

    /// Where the objects since the last mark start.
    fn marked(&mut self) -> Result<usize> {
        self.marks.pop().context("an instruction lacks its mark")
    }

    fn gather(&mut self, start: usize) -> Result<()> {
        let items = self.stack.drain(start..).collect();
        self.add(Object::List(items))
    }

    /// Moves the objects from `start` on into the container below them.
    fn extend(&mut self, start: usize, in_pairs: bool) -> Result<()> {
        let count = self.stack.len() - start;
        let container = self.stack[self.last(count + 1)?];
        match &mut self.objects[container.index()] {
            Object::List(items) if !in_pairs => items.extend(self.stack.drain(start..)),
            Object::Dictionary(items) if in_pairs && count.is_multiple_of(2) => {
                items.extend(self.stack.drain(start..));
            }
            _ => bail!("it adds items to an object that cannot take them"),
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use std::io::{BufReader, Read, repeat};

    use super::*;

    fn read(bytes: &[u8]) -> Result<Pickle, String> {
        Pickle::read(bytes, drop).map_err(|error| format!("{error:#}"))
    }

    #[test]
    fn integers_of_every_width_keep_their_sign() {
        let pickle = b"\x80\x04(K\xffM\xff\xffJ\xff\xff\xff\xff\x8a\x00\x8a\x06\0\0\0\0\0\x7f\
                       \x8a\x09\xff\xff\xff\xff\xff\xff\xff\xff\0t.";
        let expected = [255, 65535, -1, 0, 0x7f << 40, u64::MAX.into()].map(Object::Integer);
        assert_eq!(read(pickle).unwrap().objects[..6], expected);
    }

    #[test]
    fn sharing_cycles_and_depth_cost_one_object_each() {
        // Each tuple holds the one before it twice, which is 2^200 leaves to a reader that copies.
        let mut doubling = b"\x80\x04N".to_vec();
        (0..200).for_each(|key| doubling.extend([0x94, b'h', key, 0x86]));
        doubling.push(b'.');
        assert_eq!(read(&doubling).unwrap().objects.len(), 201);
        assert_eq!(read(b"\x80\x04]\x94h\0a.").unwrap().objects, [Object::List(vec![Id(0)])]);
        let deep = [&b"\x80\x04N"[..], &[0x85; 200_000], b"."].concat();
        assert_eq!(read(&deep).unwrap().root, Id(200_000));
    }

    #[test]
    fn a_pickle_that_is_not_whole_plain_data_is_refused_with_the_cause() {
        for (pickle, cause) in [
            (
                &b"\x80\x02cbuiltins\nprint\n)R."[..],
                "byte 2 of the pickle: it names a Python class",
            ),
            (b"\x80\x04\x8c\x02os\x8c\x06getcwd\x93)R.", "Weir runs nothing"),
            (b"\x80\x04}\x8c\x08segm", "cut off"),
            (b"\x80\x06N.", "protocol is 6"),
            (b"\x80\x04h\x07.", "object 7, which it lacks"),
            (b"\x80\x04Nr\xff\xff\xff\xff.", "out of order"),
            (b"\x80\x04\x8d\xff\xff\xff\xff\xff\xff\xff\xff", "longer than 16 MiB"),
            (b"\x80\x04N(\x85.", "lacks its operands"),
            (b"\x80\x04}(Nu.", "cannot take them"),
            (b"\x80\x04N.\x80\x04N.", "more follows"),
        ] {
            let error = read(pickle).err().unwrap();
            assert!(error.contains(cause), "{error}");
        }
    }

    #[test]
    fn endless_objects_references_and_marks_meet_the_limit() {
        for code in [b'N', 0x94, b'(', 0x85] {
            let input = BufReader::new(b"N".chain(repeat(code)));
            let error = Machine::new(input, 1 << 16).run(drop).err().unwrap();
            assert!(format!("{error:#}").contains("its objects take over"));
        }
    }
}
