//! Filling a buffer with a repeated pattern, in any kind of memory and inside captures.

use super::{Active, Buffer, plain_copy};
use crate::error::{Error, Result};

/// A graph reads a copy's source at each launch, so the bytes of its patterns come from here.
static EVERY_BYTE: [u8; 256] = {
    let (mut table, mut value) = ([0; 256], 0);
    while value < table.len() {
        table[value] = value as u8;
        value += 1;
    }
    table
};

impl Buffer {
    pub fn fill(&mut self, pattern: &[u8]) -> Result<()> {
        let (address, bytes) = (self.address, self.size);
        if pattern.is_empty() || !bytes.is_multiple_of(pattern.len()) {
            return Err(Error::InvalidArgument(format!(
                "a pattern of {} bytes does not divide a buffer of {bytes} bytes",
                pattern.len()
            )));
        }
        let stream = self.enter()?;
        if bytes == 0 {
            return Ok(());
        }
        let uniform = pattern.iter().all(|&byte| byte == pattern[0]);
        let pattern = if uniform { &pattern[..1] } else { pattern };
        let pageable = self.is_pageable();
        let word = <[u8; 4]>::try_from(pattern).ok().filter(|_| address.is_multiple_of(4));
        self.queue_write(stream.as_ref(), || match (stream.as_ref(), word) {
            (Some(stream), _) if pageable && stream.id().is_some() => {
                stream.synchronize()?;
                repeat(None, address, bytes, pattern)
            }
            (Some(stream), _) if !pageable && uniform => {
                stream.stream().set_bytes(address, pattern[0], bytes)
            }
            (Some(stream), Some(word)) if !pageable => {
                stream.stream().set_words(address, u32::from_ne_bytes(word), bytes / 4)
            }
            (stream, _) => repeat(stream, address, bytes, pattern),
        })
    }
}

/// Writes the pattern once, and then doubles what is written.
fn repeat(stream: Option<&Active>, address: usize, bytes: usize, pattern: &[u8]) -> Result<()> {
    if stream.is_some_and(|stream| stream.id().is_none()) {
        for (offset, &byte) in pattern.iter().enumerate() {
            let from = EVERY_BYTE.as_ptr().expose_provenance() + usize::from(byte);
            plain_copy(stream, address + offset, from, 1)?;
        }
    } else {
        // The caller's pattern may be pinned, and the driver would then read it too late.
        let pageable = pattern.to_vec();
        plain_copy(stream, address, pageable.as_ptr().expose_provenance(), pageable.len())?;
    }
    let mut written = pattern.len();
    while written < bytes {
        let more = written.min(bytes - written);
        plain_copy(stream, address + written, address, more)?;
        written += more;
    }
    Ok(())
}
