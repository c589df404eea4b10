//! Taking the pages from under a pool's addresses, and putting new ones there.
//!
//! A vacant page keeps its addresses and its place in a cache, and has no memory. Only a closed
//! store has any.

use super::Mapped;
use crate::driver::{self, AddressRange, Device, PhysicalPage};
use crate::error::{Error, Result};
use crate::resource::pool::page_store::Store;
use crate::resource::pool::pages::Pages;
use crate::size::{Bytes, MIB};
use std::collections::BTreeMap;
use std::ops::Range;

/// Each batch is as large as all before it, within these bounds. So the first copy starts early,
/// and later ones outlast the mapping of the next batch.
const BATCH: [usize; 2] = [8 * MIB, 256 * MIB];

#[derive(Default)]
pub(super) struct Vacancy {
    is_closed: bool,
    /// The size of each vacant page, by its address.
    pages: BTreeMap<usize, usize>,
}

impl Vacancy {
    pub(super) fn page_at(&self, address: usize) -> Option<Range<usize>> {
        let (&start, &bytes) = self.pages.range(..=address).next_back()?;
        (address < start + bytes).then_some(start..start + bytes)
    }
}

/// Neighbouring pages of one reservation.
pub struct Batch {
    pub range: Range<usize>,
    pub pages: Vec<Range<usize>>,
}

impl Mapped {
    fn batches(&self, pages: impl Iterator<Item = Range<usize>>) -> Vec<Batch> {
        let (mut batches, mut bytes) = (Vec::<Batch>::new(), 0);
        for page in pages {
            let takes = |last: &Range<usize>| {
                last.end == page.start
                    && self.segment_of(last.start) == self.segment_of(page.start)
                    && last.len() < (bytes - last.len()).clamp(BATCH[0], BATCH[1])
            };
            match batches.last_mut().filter(|last| takes(&last.range)) {
                Some(last) => {
                    last.range.end = page.end;
                    last.pages.push(page.clone());
                }
                None => batches.push(Batch { range: page.clone(), pages: vec![page.clone()] }),
            }
            bytes += page.len();
        }
        batches
    }
}

/// Those that take `&mut self` are for mapped pages only.
impl Store<'_> {
    /// A closed store serves no request, and moves and releases no page.
    pub fn is_closed(&self) -> bool {
        self.as_mapped().is_some_and(|mapped| mapped.vacancy.is_closed)
    }

    pub fn set_closed(&mut self, is_closed: bool) {
        self.pages().vacancy.is_closed = is_closed;
    }

    pub fn reservations(&mut self) -> Vec<Range<usize>> {
        self.pages().reservations.iter().map(AddressRange::range).collect()
    }

    /// The owner and its peers.
    pub fn devices(&mut self) -> Vec<Device> {
        self.pages().devices.clone()
    }

    pub fn mapped_batches(&mut self) -> Vec<Batch> {
        let mapped = self.pages();
        mapped.batches(mapped.pages_in(0..usize::MAX))
    }

    pub fn vacant_batches(&mut self) -> Vec<Batch> {
        let mapped = self.pages();
        mapped.batches(mapped.vacancy.pages.iter().map(|(&start, &bytes)| start..start + bytes))
    }

    pub fn vacant_bytes(&self) -> usize {
        self.as_mapped().map_or(0, |mapped| mapped.vacancy.pages.values().sum())
    }

    /// What the card can still give.
    pub fn free_on_card(&mut self) -> Result<usize> {
        self.pages().card_room()
    }

    /// Unmaps the old addresses of all moved pages. No work may be using them.
    pub fn unmap_old_addresses(&mut self) -> Result<()> {
        let mapped = self.pages();
        while let Some(alias) = mapped.aliases.front() {
            if let Some(page) = alias.pages.last().cloned() {
                mapped.unmap(page)?;
                mapped.aliases[0].pages.pop();
            } else {
                mapped.aliases.pop_front();
            }
        }
        Ok(())
    }

    /// Maps a page where it was, after [`driver::unmap`]. It then needs [`Self::grant_access`].
    pub fn map_again(&mut self, page: &Range<usize>) -> Result<()> {
        self.pages().pages[&page.start].map(page.start)
    }

    pub fn grant_access(&mut self, pages: Range<usize>) -> Result<()> {
        driver::grant_access(pages, &self.pages().devices)
    }

    /// Makes every page vacant, once all are unmapped, and gives their memory.
    pub fn vacate(&mut self) -> Vec<PhysicalPage> {
        self.set_held(0);
        self.state.is_tight = false;
        let mapped = self.pages();
        let pages = std::mem::take(&mut mapped.pages);
        mapped.vacancy.pages = pages.iter().map(|(&start, page)| (start, page.bytes())).collect();
        pages.into_values().collect()
    }

    /// Gives up the addresses of vacant pages.
    pub fn forget(&mut self, pages: Pages) {
        let (mapped, (runs, _)) = (self.pages(), pages.into_parts());
        for (range, segment) in runs {
            let mut start = range.start;
            while start < range.end {
                start += mapped.vacancy.pages.remove(&start).expect("the pages are vacant");
            }
            mapped.space.give(range, segment);
        }
    }

    /// Memory for a vacant page. On a card that is nearly full it can come in several parts.
    pub fn create_for(&mut self, page: &Range<usize>) -> Result<Vec<PhysicalPage>> {
        let parts = self.pages().create(page.len(), page.len(), true)?;
        if parts.iter().map(PhysicalPage::bytes).sum::<usize>() < page.len() {
            let needed = Bytes(self.vacant_bytes());
            return Err(Error::OutOfMemory(format!(
                "the pool needs {needed} to resume, and the driver gave less"
            )));
        }
        Ok(parts)
    }

    /// Takes memory that has been mapped under every vacant page, by address.
    pub fn occupy(&mut self, pages: Vec<(usize, PhysicalPage)>) {
        self.add_held(self.vacant_bytes());
        let mapped = self.pages();
        mapped.vacancy.pages.clear();
        mapped.pages.extend(pages);
    }
}
