//! Sizes and alignments, checked once where they enter the library.

use crate::error::{Error, Result};
use std::fmt;

pub const KIB: usize = 1 << 10;
pub const MIB: usize = 1 << 20;
pub const GIB: usize = 1 << 30;

/// The alignment that a request of 0 stands for.
pub const DEFAULT_ALIGNMENT: usize = 256;
pub const MAX_ALIGNMENT: usize = 2 * MIB;
/// Far above any address space, and low enough that sums and roundings of sizes cannot wrap.
pub const MAX_BYTES: usize = 1 << 56;

/// A size of at most [`MAX_BYTES`] and a power of two of at most [`MAX_ALIGNMENT`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Layout {
    bytes: usize,
    alignment: usize,
}

impl Layout {
    #[inline]
    pub fn new(bytes: usize, alignment: usize) -> Result<Self> {
        Self::checked(bytes, alignment).ok_or_else(|| Self::refuse(bytes, alignment))
    }

    #[inline(always)]
    pub fn checked(bytes: usize, alignment: usize) -> Option<Self> {
        let alignment = if alignment == 0 { DEFAULT_ALIGNMENT } else { alignment };
        let good = alignment.is_power_of_two() && alignment <= MAX_ALIGNMENT && bytes <= MAX_BYTES;
        good.then_some(Self { bytes, alignment })
    }

    #[cold]
    fn refuse(bytes: usize, alignment: usize) -> Error {
        if bytes > MAX_BYTES {
            Error::OutOfMemory(format!("a size of {bytes} bytes exceeds any address space"))
        } else {
            Error::InvalidArgument(format!(
                "alignment {alignment} is not a power of two up to 2 MiB"
            ))
        }
    }

    #[inline]
    pub fn bytes(self) -> usize {
        self.bytes
    }

    #[inline]
    pub fn alignment(self) -> usize {
        self.alignment
    }
}

/// Prints a byte count for people, in binary units.
pub struct Bytes(pub usize);

impl fmt::Display for Bytes {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        bytesize::ByteSize::b(self.0 as u64).display().iec().fmt(out)
    }
}
