//! What a pause or a resume must undo if it stops now, and what it has yet to give back.
//!
//! Each step is struck off only when the driver has done it, so all can be tried again.

use super::pinned::Chunk;
use crate::driver::{self, PhysicalPage, Stream};
use crate::error::Result;
use crate::resource::pool::Parts;
use std::ops::Range;

#[derive(Default)]
pub(super) struct Unfinished {
    /// A stream that may still be copying.
    pub copies: Option<Stream>,
    /// The store's pages that a pause has unmapped.
    pub unmapped: Vec<Range<usize>>,
    /// Those that are mapped again, and that no device can reach yet.
    unreachable: Vec<Range<usize>>,
    /// What a resume has mapped under vacant pages, by address.
    pub mapped: Vec<(usize, PhysicalPage)>,
    pub spare_pages: Vec<PhysicalPage>,
    pub spare_chunks: Vec<Chunk>,
}

impl Unfinished {
    fn is_undone(&self) -> bool {
        self.copies.is_none()
            && self.unmapped.is_empty()
            && self.unreachable.is_empty()
            && self.mapped.is_empty()
    }

    pub fn is_empty(&self) -> bool {
        self.is_undone() && self.spare_pages.is_empty() && self.spare_chunks.is_empty()
    }

    pub fn await_copies(&mut self) -> Result<()> {
        self.copies.map_or(Ok(()), Stream::synchronize).map(|()| self.copies = None)
    }

    /// Fails if something stays to be undone. Memory that cannot be given back does not count.
    pub fn finish(&mut self, pool: &Parts) -> Result<()> {
        if self.is_empty() {
            return Ok(());
        }
        let undone = pool.relax().and_then(|_relaxed| {
            let _entered = pool.home.map(|home| home.context.enter()).transpose()?;
            self.undo(pool)?;
            let pages = std::mem::take(&mut self.spare_pages).into_iter();
            self.spare_pages = pages.filter_map(|page| page.release().err()).collect();
            self.spare_chunks.retain_mut(|chunk| chunk.give_back().is_err());
            Ok(())
        });
        if self.is_undone() { Ok(()) } else { undone }
    }

    fn undo(&mut self, pool: &Parts) -> Result<()> {
        self.await_copies()?;
        while let Some((start, page)) = self.mapped.last() {
            driver::unmap(*start..start + page.bytes())?;
            self.spare_pages.extend(self.mapped.pop().map(|(_, page)| page));
        }
        while let Some(page) = self.unmapped.last() {
            pool.store.lock().map_again(page)?;
            self.unreachable.extend(self.unmapped.pop());
        }
        while let Some(page) = self.unreachable.last() {
            pool.store.lock().grant_access(page.clone())?;
            self.unreachable.pop();
        }
        Ok(())
    }
}
