//! Backing by whole allocations of an upstream resource.

use super::Core;
use super::backing::{Backing, Supply};
use crate::driver::nvtx;
use crate::error::Result;
use crate::heap::{UNIT, footprint};
use crate::order::this_thread;
use crate::resource::ResourceRef;
use crate::size::{Layout, MIB};
use crate::sync::MutexGuard;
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

    pub fn all(&self) -> impl Iterator<Item = Range<usize>> {
        self.sizes.iter().map(|(&start, &size)| start..start + size)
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

impl Core {
    /// Runs a call to the upstream with the supply unlocked, since it may call back into the pool.
    fn errand<T>(
        &self,
        supply: &mut MutexGuard<'_, Supply>,
        brings: usize,
        call: impl FnOnce() -> Result<T>,
    ) -> Result<T> {
        let errand = (this_thread(), brings);
        supply.errands.push(errand);
        let result = MutexGuard::unlocked(supply, || {
            let _entered = self.home.map(|home| home.enter()).transpose()?;
            call()
        });
        if let Some(index) = supply.errands.iter().position(|&other| other == errand) {
            supply.errands.swap_remove(index);
        }
        result
    }

    /// Takes a slab in which the block fits. `None`: the limit forbids it.
    pub(super) fn take_slab(
        &self,
        supply: &mut MutexGuard<'_, Supply>,
        upstream: ResourceRef<'_>,
        block: Layout,
    ) -> Result<Option<Range<usize>>> {
        let least = footprint(block.bytes());
        let wanted = least + block.alignment().saturating_sub(UNIT);
        let shared = (self.counters.held.now() / SHARE_OF_HELD).min(LARGEST_SHARED_SLAB);
        let mut size = wanted.max(shared).next_multiple_of(PAGE);
        loop {
            size = size.min(self.room(supply));
            if size < least {
                return Ok(None);
            }
            let _range = nvtx::Range::begin(c"grow", size);
            let alignment = if size < wanted { block.alignment() } else { UNIT };
            let layout = Layout::new(size, alignment)?;
            match self.errand(supply, size, || upstream.allocate_sync(layout)) {
                Ok(start) => {
                    if let Backing::Slabs(slabs) = &mut supply.backing {
                        slabs.insert(&(start..start + size), alignment);
                    }
                    self.counters.held.add(size);
                    return Ok(Some(start..start + size));
                }
                Err(error) if error.is_out_of_memory() && size > wanted => size = wanted,
                Err(error) if error.is_out_of_memory() && size > least => size = least,
                Err(error) => return Err(error),
            }
        }
    }

    /// Gives back a slab that no arena has. If the upstream refuses, the slab is still the pool's.
    pub(super) fn return_slab(
        &self,
        supply: &mut MutexGuard<'_, Supply>,
        upstream: ResourceRef<'_>,
        slab: &Range<usize>,
    ) -> Result<()> {
        let mut alignment = UNIT;
        // It is forgotten first, because another thread may be given its address straight away.
        if let Backing::Slabs(slabs) = &mut supply.backing {
            slabs.sizes.remove(&slab.start);
            alignment = slabs.alignments.remove(&slab.start).unwrap_or(UNIT);
        }
        let result = self.errand(supply, 0, || {
            upstream.deallocate_sync(slab.start, Layout::new(slab.len(), alignment)?)
        });
        supply.returns += u64::from(result.is_ok());
        match (&result, &mut supply.backing) {
            (Err(_), Backing::Slabs(slabs)) => slabs.insert(slab, alignment),
            _ => self.counters.held.subtract(slab.len()),
        }
        result
    }
}
