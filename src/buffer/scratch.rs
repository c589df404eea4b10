//! Temporary storage that is asked for again and again.

use super::Buffer;
use crate::driver::Stream;
use crate::error::Result;
use crate::resource::AnyResource;
use crate::size::Layout;

/// One block of temporary storage that only grows. For one thread at a time.
pub struct Scratch {
    resource: AnyResource,
    block: Option<Buffer>,
}

impl Scratch {
    pub fn new(resource: AnyResource) -> Self {
        Self { resource, block: None }
    }

    pub fn address(&self) -> usize {
        self.block.as_ref().map_or(0, Buffer::address)
    }

    pub fn size(&self) -> usize {
        self.block.as_ref().map_or(0, Buffer::size)
    }

    /// Never gives address 0, which CUB would take as a question about the size.
    pub fn reserve(&mut self, stream: Stream, bytes: usize) -> Result<usize> {
        let layout = Layout::new(bytes.max(1), 0)?;
        self.block.take_if(|block| block.size() < bytes);
        let mut fresh = None;
        let block = match &mut self.block {
            Some(block) => block.set_stream(stream).map(|()| block)?,
            None => fresh.insert(Buffer::new(self.resource.clone(), stream, layout)?),
        };
        if let Some(stream) = block.enter()? {
            block.usage.get_mut().add_graph(stream.capture()?);
        }
        self.block = self.block.take().or(fresh);
        Ok(self.address())
    }
}
