//! Backing by whole allocations of an upstream resource.

use super::{Backing, Demand, Refusal, Store, Terms};
use crate::driver::nvtx;
use crate::error::Result;
use crate::heap::{UNIT, footprint};
use crate::order::{Tickets, this_thread};
use crate::resource::ResourceRef;
use crate::resource::pool::pages::Pages;
use crate::size::{Layout, MIB};
use std::collections::BTreeMap;
use std::ops::Range;

pub const PAGE: usize = 2 * MIB;
/// A slab is at least this share of what is held, so that their number grows slowly.
const SHARE_OF_HELD: usize = 8;
const LARGEST_SHARED_SLAB: usize = 64 * MIB;

#[derive(Default)]
pub struct Slabs {
    /// Each slab's size, by its address.
    sizes: BTreeMap<usize, usize>,
    /// For the slabs that were asked for with an alignment, which their free must repeat.
    alignments: BTreeMap<usize, usize>,
    /// The smallest last page that any slab has had.
    shortest: Option<usize>,
}

impl Slabs {
    pub fn slab_at(&self, address: usize) -> Option<Range<usize>> {
        let (&start, &size) = self.sizes.range(..=address).next_back()?;
        (address < start + size).then_some(start..start + size)
    }

    pub fn starting_from(&self, address: usize) -> impl Iterator<Item = Range<usize>> {
        self.sizes.range(address..).map(|(&start, &size)| start..start + size)
    }

    pub fn page_at(&self, address: usize) -> Option<Range<usize>> {
        let slab = self.slab_at(address)?;
        let start = address - (address - slab.start) % PAGE;
        Some(start..slab.end.min(start + PAGE))
    }

    pub fn smallest_page(&self) -> usize {
        self.shortest.unwrap_or(PAGE)
    }

    fn insert(&mut self, slab: &Range<usize>, alignment: usize) {
        if alignment > UNIT {
            self.alignments.insert(slab.start, alignment);
        }
        self.sizes.insert(slab.start, slab.len());
        self.shortest = Some(self.smallest_page().min((slab.len() - 1) % PAGE + 1));
    }
}

impl Store<'_> {
    fn slabs(&mut self) -> &mut Slabs {
        match &mut self.state.backing {
            Backing::Slabs(slabs) => slabs,
            Backing::Mapped(_) => unreachable!("a pool with an upstream has slabs"),
        }
    }

    /// Runs a call to the upstream with the store unlocked, since it may call back into the pool.
    fn errand<T>(
        &mut self,
        brings: usize,
        call: impl FnOnce(ResourceRef<'_>) -> Result<T>,
    ) -> Result<T> {
        let (errand, outer) = ((this_thread(), brings), self.outer);
        self.state.errands.push(errand);
        let result = self.unlocked(|| {
            let _entered = outer.home.map(|home| home.enter()).transpose()?;
            call(outer.upstream().expect("slabs have an upstream"))
        });
        if let Some(index) = self.state.errands.iter().position(|&other| other == errand) {
            self.state.errands.swap_remove(index);
        }
        result
    }

    /// Takes a slab in which the block fits.
    pub(super) fn grow_by_slab(
        &mut self,
        demand: &mut dyn Demand,
        terms: Terms,
        refusal: &mut Refusal,
    ) -> Result<()> {
        // An upstream that has refused is asked again only after slabs have gone back to it.
        if refusal.error.is_some() && refusal.returns_seen == self.state.returns {
            return Ok(());
        }
        (refusal.error, refusal.returns_seen) = (None, self.state.returns);
        let block = demand.layout();
        let least = footprint(block.bytes());
        let wanted = least + block.alignment().saturating_sub(UNIT);
        let card = if least <= self.room() { self.card_room()? } else { None };
        let easy_room = card.map_or(usize::MAX, |card| card.saturating_sub(self.outer.headroom));
        let shared = (self.held() / SHARE_OF_HELD).min(LARGEST_SHARED_SLAB).min(easy_room);
        let mut size = wanted.max(shared).next_multiple_of(PAGE);
        loop {
            size = size.min(self.room());
            if size < least || (least > easy_room && !terms.takes_headroom) {
                return Ok(());
            }
            let _range = nvtx::Range::begin(c"grow", size);
            let alignment = if size < wanted { block.alignment() } else { UNIT };
            let layout = Layout::new(size, alignment)?;
            match self.errand(size, |upstream| upstream.allocate_sync(layout)) {
                Ok(start) => {
                    self.slabs().insert(&(start..start + size), alignment);
                    self.add_held(size);
                    self.state.is_tight |= size > easy_room;
                    demand.receive(Pages::new(
                        vec![(start..start + size, start)],
                        Tickets::default(),
                    ));
                    return Ok(());
                }
                Err(error) if error.is_out_of_memory() && size > wanted => size = wanted,
                Err(error) if error.is_out_of_memory() && size > least => size = least,
                Err(error) => return Err(error),
            }
        }
    }

    /// Gives back a slab that no cache has. If the upstream refuses, the slab is still the pool's.
    pub(super) fn return_slab(&mut self, slab: &Range<usize>) -> Result<()> {
        // It is forgotten first, because another thread may be given its address straight away.
        self.slabs().sizes.remove(&slab.start);
        let alignment = self.slabs().alignments.remove(&slab.start).unwrap_or(UNIT);
        let layout = Layout::new(slab.len(), alignment);
        let result = self.errand(0, |upstream| upstream.deallocate_sync(slab.start, layout?));
        match result {
            Ok(()) => self.state.returns += 1,
            Err(_) => self.slabs().insert(slab, alignment),
        }
        result
    }
}
