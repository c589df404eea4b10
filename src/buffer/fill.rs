//! Filling a buffer with a repeated pattern, in any kind of memory and inside captures.

use super::{Active, Buffer, plain_copy};
use crate::error::{Error, Result};
use crate::resource::pool::Access;
use std::sync::Arc;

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
        let _access = Access::to(address)?;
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
        write_once(stream, address, pattern)?;
    }
    let mut written = pattern.len();
    while written < bytes {
        let more = written.min(bytes - written);
        plain_copy(stream, address + written, address, more)?;
        written += more;
    }
    Ok(())
}

/// The driver may read a source of any kind only when the stream gets there, so the stream is given
/// a pattern of its own.
fn write_once(stream: Option<&Active>, address: usize, pattern: &[u8]) -> Result<()> {
    let own = Arc::<[u8]>::from(pattern);
    plain_copy(stream, address, own.as_ptr().expose_provenance(), own.len())?;
    let (Some(stream), kept) = (stream, own.clone()) else { return Ok(()) };
    stream
        .stream()
        .then(move || drop(kept))
        .or_else(|_| stream.synchronize().inspect_err(|_| std::mem::forget(own)))
}
