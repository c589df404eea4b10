//! How much the pools behind a resource can hold.

use super::Tier;
use super::account::signed;
use crate::driver::granularity;
use crate::resource::ResourceRef;
use crate::resource::adaptor::branches;
use crate::resource::pool::Pool;
use crate::resource::pool_properties::BackingKind;

/// For each source that blocks can come from, the most that it holds.
fn caps(resource: ResourceRef<'_>) -> impl Iterator<Item = usize> {
    branches::<Pool>(resource).into_iter().map(|source| cap_of_pool(source).unwrap_or(usize::MAX))
}

fn total_cap(resource: ResourceRef<'_>) -> usize {
    caps(resource).fold(0, usize::saturating_add)
}

fn cap_of_pool(source: ResourceRef<'_>) -> Option<usize> {
    let pool = source.downcast::<Pool>()?;
    let cap = pool.usage().ok()?.max_size;
    if pool.backing() != BackingKind::Mapped || cap == usize::MAX {
        return Some(cap.min(source.upstream().map_or(usize::MAX, total_cap)));
    }
    // Only whole pages count, unless the cap is below one.
    let page = source.home().ok().flatten().and_then(|home| granularity(home.device).ok());
    Some(page.filter(|&page| page <= cap).map_or(cap, |page| cap - cap % page))
}

impl Tier {
    /// A pool tells nobody when its cap changes. This calls the pool, so no lock may be held.
    pub(super) fn read_cap(&self) {
        self.account.set_cap(signed(total_cap(self.upstream.as_ref())));
    }

    /// Enough for Weir's own moves: one that misses a new cap fails in the pool, and is handled.
    pub(super) fn reread_known_cap(&self) {
        if self.account.is_capped() {
            self.read_cap();
        }
    }

    /// No larger block can be served, even with nothing live.
    pub(super) fn largest_block(&self) -> usize {
        caps(self.upstream.as_ref()).max().unwrap_or(usize::MAX)
    }
}
