//! Where a pool's memory comes from, and how much more it may take. Nothing else knows the backing.
//!
//! The invariant: growth never takes the held bytes past the limit, they are the sum of the pages or
//! slabs, and no address is unmapped before its fences complete.

mod export;
mod grow;
mod mapped;
mod ranges;
mod slabs;

pub use grow::{Demand, Grain, Moves, Terms};
pub use mapped::{Batch, Mapped};
pub use ranges::held_changes;

use super::pages::{Pages, joined};
use super::poison::Poison;
use crate::driver::Device;
use crate::error::{Error, Result};
use crate::heap::{UNIT, footprint};
use crate::order::{Home, Ticket, Tickets, this_thread};
use crate::record::Recording;
use crate::resource::adaptor::{branches, may_block_on_others};
use crate::resource::pool_properties::BackingKind;
use crate::resource::property::WEIR_PROPERTY_HOST_ACCESSIBLE;
use crate::resource::source::Direct;
use crate::resource::{AnyResource, ResourceRef};
use crate::size::MIB;
use crate::sync::{Mutex, MutexGuard};
use slabs::Slabs;
use std::ops::Range;
use std::sync::Arc;

enum Backing {
    Mapped(Mapped),
    Slabs(Slabs),
}

struct State {
    backing: Backing,
    /// As the user set it.
    max_size: usize,
    /// The most bytes held.
    limit: usize,
    held: usize,
    /// The part of `held` that threads are giving back to the upstream.
    leaving: usize,
    peak_held: usize,
    remapped: usize,
    /// Whether growth has left the card less than the headroom, until the card is found to have it.
    is_tight: bool,
    /// The threads that are in the upstream with this unlocked, and the bytes each may bring.
    errands: Vec<(u64, usize)>,
    /// How many slabs have gone back to the upstream.
    returns: u64,
    /// Each is told of every change of `held`.
    recordings: Vec<Arc<Recording>>,
}

pub struct PageStore {
    home: Option<Home>,
    /// Where slabs come from; `None` on mapped pages.
    upstream: Option<AnyResource>,
    /// The device from whose free memory the pool takes its own directly.
    card: Option<Device>,
    headroom: usize,
    /// Whether it has mapped pages that other processes can import.
    exports_pages: bool,
    poison: Poison,
    state: Mutex<State>,
}

/// The locked store.
pub struct Store<'a> {
    outer: &'a PageStore,
    state: MutexGuard<'a, State>,
}

/// What the store adds to a pool's statistics.
pub struct Usage {
    pub peak_held: usize,
    pub remapped: usize,
    pub reserved_addresses: usize,
    pub max_size: usize,
    pub widest_page: usize,
}

/// Why the card, the upstream or the address space last refused one request.
#[derive(Default)]
pub struct Refusal {
    pub error: Option<Error>,
    /// The count of returned slabs when the upstream was last asked.
    returns_seen: u64,
    /// Whether there were too few addresses, which only unmapping can cure.
    cramped: bool,
}

impl PageStore {
    pub fn mapped(home: Home, mapped: Mapped, headroom: usize) -> Self {
        Self::new(Some(home), None, Some(home.device), headroom, Backing::Mapped(mapped))
    }

    pub fn slabs(home: Option<Home>, upstream: AnyResource, headroom: usize) -> Self {
        let is_plain = |source: &ResourceRef<'_>| {
            source.downcast::<Direct>().is_some() && !source.has(WEIR_PROPERTY_HOST_ACCESSIBLE)
        };
        let plain = branches::<super::Pool>(upstream.as_ref()).iter().all(is_plain);
        let card = home.filter(|_| plain).map(|home| home.device);
        Self::new(home, Some(upstream), card, headroom, Backing::Slabs(Slabs::default()))
    }

    fn new(
        home: Option<Home>,
        upstream: Option<AnyResource>,
        card: Option<Device>,
        headroom: usize,
        backing: Backing,
    ) -> Self {
        let exports_pages = matches!(&backing, Backing::Mapped(mapped) if mapped.is_exportable());
        let (held, leaving, peak_held, remapped, is_tight, errands, returns) = Default::default();
        let (max_size, limit) = (usize::MAX, usize::MAX);
        let state = State {
            backing,
            max_size,
            limit,
            held,
            leaving,
            peak_held,
            remapped,
            is_tight,
            errands,
            returns,
            recordings: Vec::new(),
        };
        Self {
            home,
            upstream,
            card,
            headroom,
            exports_pages,
            poison: Poison::default(),
            state: Mutex::new(state),
        }
    }

    pub fn lock(&self) -> Store<'_> {
        let state = self.state.lock();
        self.poison.after_locking();
        Store { outer: self, state }
    }

    pub fn kind(&self) -> BackingKind {
        if self.upstream.is_some() { BackingKind::Slabs } else { BackingKind::Mapped }
    }

    pub fn upstream(&self) -> Option<ResourceRef<'_>> {
        self.upstream.as_ref().map(AnyResource::as_ref)
    }

    /// Whether giving memory back can run a user's code or wait for a lock adaptor.
    pub fn may_block_on_others(&self) -> bool {
        self.upstream().is_some_and(may_block_on_others)
    }

    /// For a pool with leaked blocks, whose slabs need their upstream for good.
    pub fn leak_upstream(&self) {
        std::mem::forget(self.upstream.clone());
    }
}

impl Drop for Store<'_> {
    fn drop(&mut self) {
        self.outer.poison.before_unlocking();
    }
}

/// Caches trade memory in pages. On slabs a page is a 2 MiB slice, and only whole slabs go back.
impl Store<'_> {
    /// Runs something that may block, or call back into the pool.
    pub fn unlocked<T>(&mut self, run: impl FnOnce() -> T) -> T {
        self.outer.poison.before_unlocking();
        let result = MutexGuard::unlocked(&mut self.state, run);
        self.outer.poison.after_locking();
        result
    }

    pub fn held(&self) -> usize {
        self.state.held
    }

    /// What will be held once the slabs that are on their way back have gone.
    pub fn staying(&self) -> usize {
        self.state.held - self.state.leaving
    }

    pub fn limit(&self) -> usize {
        self.state.limit
    }

    pub fn usage(&self) -> Usage {
        let State { peak_held, remapped, max_size, .. } = *self.state;
        let (reserved_addresses, widest_page) = match &self.state.backing {
            Backing::Mapped(mapped) => (mapped.reserved_bytes(), mapped.widest_page()),
            Backing::Slabs(_) => (0, slabs::PAGE),
        };
        Usage { peak_held, remapped, reserved_addresses, max_size, widest_page }
    }

    pub fn reset_peak(&mut self) {
        self.state.peak_held = self.state.held;
    }

    fn add_held(&mut self, bytes: usize) {
        self.set_held(self.state.held + bytes);
    }

    fn set_held(&mut self, bytes: usize) {
        let change = bytes.wrapping_sub(self.state.held).cast_signed();
        self.state.recordings.iter().for_each(|recording| recording.change_held(change));
        self.count_change();
        self.state.held = bytes;
        self.state.peak_held = self.state.peak_held.max(bytes);
    }

    pub fn record_held(&mut self, recording: Arc<Recording>) {
        recording.change_held(self.state.held.cast_signed());
        self.state.recordings.push(recording);
    }

    /// A size below the smallest page cannot bound what is held. It is given back, for the caller
    /// to bound the live bytes with.
    pub fn set_max_size(&mut self, max_size: usize) -> Option<usize> {
        let (limit, live_cap) = match &self.state.backing {
            Backing::Mapped(mapped) if max_size < mapped.granule() => {
                (mapped.granule(), Some(footprint(max_size)))
            }
            Backing::Mapped(mapped) => (max_size / mapped.granule() * mapped.granule(), None),
            Backing::Slabs(_) if max_size < 2 * MIB => (footprint(max_size), None),
            Backing::Slabs(_) => (max_size / UNIT * UNIT, None),
        };
        (self.state.max_size, self.state.limit) = (max_size, limit);
        live_cap
    }

    /// Whether there are pages so wide that they would waste much of the present limit.
    pub fn has_pages_too_wide(&self) -> bool {
        self.as_mapped()
            .is_some_and(|mapped| mapped.widest_page() > mapped.widest_for(self.limit()))
    }

    fn as_mapped(&self) -> Option<&Mapped> {
        match &self.state.backing {
            Backing::Mapped(mapped) => Some(mapped),
            Backing::Slabs(_) => None,
        }
    }

    /// Whether idle pages can be mapped at new addresses.
    pub fn moves_pages(&self) -> bool {
        self.as_mapped().is_some()
    }

    /// The bytes that the limit still allows.
    pub fn room(&self) -> usize {
        let promised: usize = self.state.errands.iter().map(|&(_, bytes)| bytes).sum();
        self.limit().saturating_sub(self.held() + promised)
    }

    /// What the card can still give, if the pool draws on one directly.
    fn card_room(&self) -> Result<Option<usize>> {
        match self.as_mapped() {
            Some(mapped) => mapped.card_room().map(Some),
            None => self.outer.card.map(Device::free_memory).transpose(),
        }
    }

    /// The most that the pool could hold now. Only an upstream knows what it would give.
    pub fn capacity(&self) -> Result<usize> {
        let card = self.as_mapped().map(Mapped::card_room).transpose()?;
        Ok(card.map_or(self.limit(), |card| self.limit().min(self.held() + card)))
    }

    /// The bytes that the card lacks to give this many more and keep its headroom, with its device.
    /// Nothing if the limit would not allow them either.
    pub fn lacks_on_card(&self, bytes: usize) -> Result<Option<(Device, usize)>> {
        let wanted = bytes.min(self.room()).saturating_add(self.outer.headroom);
        let (Some(device), true) = (self.outer.card, self.room() > 0) else { return Ok(None) };
        let lacking = wanted.saturating_sub(self.card_room()?.unwrap_or(usize::MAX));
        Ok((lacking > 0 && bytes <= device.total_memory()?).then_some((device, lacking)))
    }

    pub fn is_tight(&self) -> bool {
        self.state.is_tight
    }

    /// The bytes by which the card is short of its headroom.
    pub fn headroom_lacking(&mut self) -> usize {
        let free = self.card_room().ok().flatten().filter(|_| self.is_tight());
        let lacking = free.map_or(0, |free| self.outer.headroom.saturating_sub(free));
        self.state.is_tight = lacking > 0;
        lacking
    }

    /// Whether a request that was refused like this needs memory to go back before it can succeed.
    pub fn must_return_memory(&self, refusal: &Refusal) -> bool {
        !self.moves_pages() || refusal.cramped
    }

    /// Whether another thread is in the upstream, and may bring or return memory.
    pub fn has_errands_of_others(&self) -> bool {
        self.state.errands.iter().any(|&(thread, _)| thread != this_thread())
    }

    /// The page that contains an address of the pool.
    pub fn page_at(&self, address: usize) -> Option<Range<usize>> {
        match &self.state.backing {
            Backing::Mapped(mapped) => mapped.page_at(address),
            Backing::Slabs(slabs) => slabs.page_at(address),
        }
    }

    /// The unit in which memory is given back: a mapped page or a slab.
    pub fn piece_at(&self, address: usize) -> Option<Range<usize>> {
        match &self.state.backing {
            Backing::Mapped(mapped) => mapped.page_at(address),
            Backing::Slabs(slabs) => slabs.slab_at(address),
        }
    }

    pub fn covers(&self, address: usize) -> bool {
        match &self.state.backing {
            Backing::Mapped(mapped) => mapped.has_reserved(address),
            Backing::Slabs(slabs) => slabs.slab_at(address).is_some(),
        }
    }

    /// The pieces that lie wholly in a range, from the top down.
    pub fn pieces_in(&self, range: Range<usize>) -> impl Iterator<Item = Range<usize>> {
        let below = move |end: usize| self.piece_at(end - 1).filter(|_| end > range.start);
        std::iter::successors(below(range.end), move |piece| below(piece.start))
            .filter(move |piece| range.start <= piece.start && piece.end <= range.end)
    }

    /// Every mapped page or slab, by address.
    pub fn pieces(&self) -> Vec<Range<usize>> {
        match &self.state.backing {
            Backing::Mapped(mapped) => mapped.pages_in(0..usize::MAX).collect(),
            Backing::Slabs(slabs) => slabs.starting_from(0).collect(),
        }
    }

    pub fn smallest_page(&self) -> usize {
        match &self.state.backing {
            Backing::Mapped(mapped) => mapped.granule(),
            Backing::Slabs(slabs) => slabs.smallest_page(),
        }
    }

    /// The whole pages inside a range, if there are any.
    pub fn whole_pages(&self, range: &Range<usize>) -> Option<Range<usize>> {
        let (first, last) = (self.page_at(range.start)?, self.page_at(range.end - 1)?);
        let start = if first.start == range.start { first.start } else { first.end };
        let end = if last.end == range.end { last.end } else { last.start };
        (start < end).then_some(start..end)
    }

    /// What the old addresses of moved pages wait for.
    pub fn awaited(&self) -> impl Iterator<Item = Ticket> {
        self.as_mapped().into_iter().flat_map(Mapped::awaited)
    }

    /// Gives back whole pieces whose fences are complete. Those that cannot go come back, with why.
    pub fn release(&mut self, pages: Pages) -> std::result::Result<(), (Pages, Error)> {
        let (runs, after) = pages.into_parts();
        debug_assert!(after.is_empty(), "pages are released under pending work");
        // A page is not freed while it is also mapped at an old address.
        if let Backing::Mapped(mapped) = &mut self.state.backing {
            mapped.sweep(true);
        }
        // A slab can come in parts, from several caches.
        let ranges = joined(runs.iter().map(|(range, _)| range.clone()).collect());
        let pieces: Vec<_> = ranges.into_iter().flat_map(|range| self.pieces_in(range)).collect();
        let (mut kept, mut failure) = (Vec::new(), None);
        self.state.leaving += pieces.iter().map(Range::len).sum::<usize>();
        for piece in pieces {
            let result = match &mut self.state.backing {
                Backing::Mapped(mapped) => mapped.release(&piece),
                Backing::Slabs(_) => self.return_slab(&piece),
            };
            self.state.leaving -= piece.len();
            match result {
                Ok(()) => self.set_held(self.state.held - piece.len()),
                Err(error) => {
                    // A slab was out of the list meanwhile.
                    self.count_change();
                    let run = runs.iter().find(|(range, _)| range.contains(&piece.start));
                    kept.extend(run.map(|&(_, segment)| (piece, segment)));
                    failure = Some(error);
                }
            }
        }
        failure.map_or(Ok(()), |error| Err((Pages::new(kept, Tickets::default()), error)))
    }

    /// Lets a peer reach every present and future page. `None`: only the upstream can.
    pub fn add_peer(&mut self, peer: Device) -> Option<Result<()>> {
        match &mut self.state.backing {
            Backing::Mapped(mapped) => Some(mapped.add_peer(peer)),
            Backing::Slabs(_) => None,
        }
    }

    /// Panics unless the invariant holds and the caches have all that is held.
    pub fn check(&self, in_caches: usize) {
        let pieces = self.pieces();
        assert!(pieces.is_sorted_by(|lower, upper| lower.end <= upper.start));
        let bytes: usize = pieces.iter().map(Range::len).sum();
        assert!(
            self.has_errands()
                || (bytes == self.held() && in_caches == bytes + self.vacant_bytes()),
            "pages are lost"
        );
    }

    fn has_errands(&self) -> bool {
        !self.state.errands.is_empty()
    }
}
