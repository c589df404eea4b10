//! Copying into, out of and between buffers.

use super::{Active, Buffer};
use crate::driver::{Stream, transfer};
use crate::error::{Error, Result};
use crate::resource::AnyResource;
use crate::resource::pool::Access;
use crate::size::Layout;

/// Queues one copy, as [`plain_copy`] does, so that a higher layer can time it.
pub type Carry<'a> = &'a dyn Fn(Option<&Active>, usize, usize, usize) -> Result<()>;

/// Without a stream, the copy is over when this returns.
pub fn plain_copy(stream: Option<&Active>, to: usize, from: usize, bytes: usize) -> Result<()> {
    match stream {
        Some(stream) => stream.within(|| match stream.id() {
            Some(_) => stream.stream().copy(to, from, bytes),
            None => stream.stream().copy_capturably(to, from, bytes),
        }),
        None => transfer::copy_at_once(to, from, bytes),
    }
}

impl Buffer {
    /// An uninitialised buffer of this size and alignment, by default from the same resource.
    pub fn like(&self, resource: Option<AnyResource>, stream: Stream) -> Result<Self> {
        self.check_unlocked()?;
        let resource = resource.unwrap_or_else(|| self.resource.clone());
        Self::new(resource, stream, Layout::new(self.size, self.layout.alignment())?)
    }

    /// The address of a range of the buffer.
    fn range(&self, offset: usize, bytes: usize) -> Result<usize> {
        self.check_unlocked()?;
        if offset > self.size || bytes > self.size - offset {
            return Err(Error::InvalidArgument(format!(
                "{bytes} bytes at offset {offset} do not fit a buffer of {} bytes",
                self.size
            )));
        }
        Ok(self.address + offset)
    }

    /// The driver may touch pageable memory during a copy's call, ahead of the stream.
    fn wait_if_pageable(&self, stream: Option<&Active>) -> Result<()> {
        match stream {
            Some(stream) if stream.id().is_some() && self.is_pageable() => stream.synchronize(),
            _ => Ok(()),
        }
    }

    pub(super) fn queue_write(
        &mut self,
        stream: Option<&Active>,
        write: impl FnOnce() -> Result<()>,
    ) -> Result<()> {
        let graph = stream.map(Active::capture).transpose()?.flatten();
        let result = write();
        // A write of several steps may have queued some before it failed.
        let usage = self.usage.get_mut();
        usage.write.advance(stream);
        usage.add_graph(graph);
        result
    }

    pub fn write(&mut self, offset: usize, from: usize, bytes: usize) -> Result<()> {
        let to = self.range(offset, bytes)?;
        if bytes == 0 {
            return Ok(());
        }
        let (_access, stream) = (Access::between(to, from)?, self.enter()?);
        self.wait_if_pageable(stream.as_ref())?;
        // The caller may reuse pageable memory as soon as this returns.
        let late = match stream.as_ref().filter(|stream| stream.id().is_some()) {
            Some(stream) => transfer::is_pageable_and_unstaged(from)?.then_some(stream),
            None => None,
        };
        self.queue_write(stream.as_ref(), || plain_copy(stream.as_ref(), to, from, bytes))?;
        late.map_or(Ok(()), Active::synchronize)
    }

    pub fn read(&self, offset: usize, to: usize, bytes: usize) -> Result<()> {
        let from = self.range(offset, bytes)?;
        if bytes == 0 {
            return Ok(());
        }
        let (_access, stream) = (Access::between(to, from)?, self.enter()?);
        let graph = stream.as_ref().map(Active::capture).transpose()?.flatten();
        self.wait_if_pageable(stream.as_ref())?;
        plain_copy(stream.as_ref(), to, from, bytes)?;
        let mut usage = self.usage.lock();
        usage.read.advance(stream.as_ref());
        usage.add_graph(graph);
        Ok(())
    }

    /// Copies on this buffer's stream, after the source's stream, which then follows the copy.
    pub fn copy_from(
        &mut self,
        offset: usize,
        source: &Self,
        source_offset: usize,
        bytes: usize,
        carry: Carry<'_>,
    ) -> Result<()> {
        let (to, from) = (self.range(offset, bytes)?, source.range(source_offset, bytes)?);
        if bytes == 0 {
            return Ok(());
        }
        let _access = Access::between(to, from)?;
        // A default handle is bound before another context is entered, and so keeps its meaning.
        let theirs = source.lane.settled()?;
        let Some(stream) = self.enter()? else {
            // The source may be on a stream of its own while this thread has no context.
            return source.read(source_offset, to, bytes).and_then(|()| source.wait());
        };
        let graph = stream.capture()?;
        let behind = theirs.enter().ok().flatten();
        theirs.precede(&stream)?;
        source.wait_if_pageable(behind.as_ref().or(Some(&stream)))?;
        self.wait_if_pageable(Some(&stream))?;
        self.queue_write(Some(&stream), || carry(Some(&stream), to, from, bytes))?;
        let followed = behind.as_ref().is_some_and(|behind| stream.precede(behind).is_ok());
        if !followed && graph.is_none() {
            stream.synchronize()?;
        }
        let mut usage = source.usage.lock();
        if followed {
            usage.read.advance(behind.as_ref());
        }
        usage.add_graph(graph);
        Ok(())
    }
}
