//! Making room for a block out of new memory and, on mapped pages, idle pages from anywhere.

use super::{Backing, Mapped, Refusal, Store};
use crate::driver::{PhysicalPage, nvtx};
use crate::error::{Error, Result};
use crate::heap::{Edges, Site, footprint};
use crate::resource::pool::pages::Pages;
use crate::size::{Bytes, Layout};
use std::ops::Range;

/// A cache that is short, as the store sees it.
pub trait Demand {
    fn layout(&self) -> Layout;

    /// The free bytes that the cache has on either side of a gap.
    fn edges(&self, gap: &Range<usize>, segment: usize) -> Edges;

    /// Idle pages that the site does not count on and can hold: `wanted` bytes of them, or as many
    /// as there are. `None` if there are fewer than `least`.
    fn idle_pages(
        &mut self,
        store: &Store<'_>,
        site: &Site,
        wanted: usize,
        least: usize,
    ) -> Option<Pages>;

    /// Adds pages to the cache, and says whether the block has been placed.
    fn receive(&mut self, pages: Pages) -> bool;
}

/// When idle pages move.
#[derive(Clone, Copy, PartialEq)]
pub enum Moves {
    Never,
    /// To make up for what the limit or the headroom does not allow.
    IfShort,
    First,
}

/// The size to which growth is rounded where there is room.
#[derive(Clone, Copy, PartialEq)]
pub enum Grain {
    /// The smallest page, for a cache that has little.
    Fine,
    /// The same, and no page is wide, for memory that any blocks may come to share.
    Narrow,
    Usual,
}

#[derive(Clone, Copy)]
pub struct Terms {
    pub moves: Moves,
    pub grain: Grain,
    pub takes_headroom: bool,
}

/// How a site is chosen. Each is tried if the one before it comes to nothing.
#[derive(Clone, Copy, PartialEq)]
enum Siting {
    /// Any gap, even one that the pages must fill exactly.
    Tight,
    /// A gap with room for one page too many.
    Roomy,
    /// As roomy, and counting on no free block, which another thread on this stream could take.
    Apart,
}

impl Store<'_> {
    /// Gives the demand memory for its block if it can. Running out goes into `refusal`.
    pub fn grow(
        &mut self,
        demand: &mut dyn Demand,
        terms: Terms,
        refusal: &mut Refusal,
    ) -> Result<()> {
        let result = match self.state.backing {
            Backing::Mapped(_) => self.grow_by_pages(demand, terms, refusal),
            Backing::Slabs(_) => self.grow_by_slab(demand, terms, refusal),
        };
        match result {
            Err(error) if error.is_out_of_memory() => refusal.error = Some(error),
            result => return result,
        }
        Ok(())
    }

    pub(super) fn pages(&mut self) -> &mut Mapped {
        match &mut self.state.backing {
            Backing::Mapped(mapped) => mapped,
            Backing::Slabs(_) => unreachable!("a pool without an upstream has mapped pages"),
        }
    }

    fn grow_by_pages(
        &mut self,
        demand: &mut dyn Demand,
        terms: Terms,
        refusal: &mut Refusal,
    ) -> Result<()> {
        let _entered = self.outer.home.map(|home| home.context.enter()).transpose()?;
        self.pages().sweep(false);
        let (granule, page_size) = (self.pages().granule(), self.pages().page_size());
        let (allowed, held) = (self.room(), self.held());
        let card = if allowed > 0 { self.pages().card_room()? } else { 0 };
        let beyond_headroom = card.saturating_sub(self.outer.headroom);
        let easy_room = allowed.min(beyond_headroom) / granule * granule;
        let mut room =
            if terms.takes_headroom { allowed.min(card) / granule * granule } else { easy_room };
        let widest = match terms.grain {
            Grain::Narrow => page_size,
            _ => self.pages().widest_for(held + allowed.min(card)),
        };
        let step = if terms.grain == Grain::Usual { page_size } else { granule };
        for siting in [Siting::Tight, Siting::Roomy, Siting::Apart] {
            let Some(site) = self.site(demand, siting, refusal)? else { continue };
            loop {
                let (easy_room, least) = (easy_room.min(room), site.need.saturating_sub(room));
                let wanted = match terms.moves {
                    Moves::Never => 0,
                    Moves::IfShort => site.need.saturating_sub(easy_room),
                    Moves::First => site.need,
                };
                let moved = match wanted {
                    0 => (least == 0).then(Pages::default),
                    _ => demand.idle_pages(self, &site, wanted, least),
                };
                let Some(moved) = moved else { break };
                let (moving, lacking) = (moved.bytes(), site.need.saturating_sub(moved.bytes()));
                let most = easy_room.min(site.gap.len() - moving);
                let fresh = lacking.next_multiple_of(step).min(most).max(lacking);
                let _range = match moving {
                    0 => nvtx::Range::begin(c"grow", fresh),
                    _ => nvtx::Range::begin(c"remap", moving),
                };
                let flush = site.flush && moving + fresh == site.need;
                let made = self.pages().create(fresh, widest, flush);
                let bytes = made.iter().flatten().map(PhysicalPage::bytes).sum::<usize>();
                if made.is_ok() && bytes < fresh {
                    // Someone else took the card's memory meanwhile.
                    let cause = format!("the driver gave only {}", Bytes(bytes));
                    (refusal.error, room) = (Some(Error::OutOfMemory(cause)), bytes);
                    if demand.receive(moved) {
                        return Ok(());
                    }
                    continue;
                }
                let pages: Vec<_> =
                    moved.ranges().flat_map(|range| self.pieces_in(range)).collect();
                let range = match made
                    .and_then(|made| self.pages().map(&site, &pages, moved.after(), made))
                {
                    Ok(range) => range,
                    Err(error) => return if demand.receive(moved) { Ok(()) } else { Err(error) },
                };
                self.add_held(fresh);
                self.state.remapped += moving;
                self.state.is_tight |= self.held() - held > beyond_headroom;
                room -= fresh;
                if demand.receive(Pages::new(vec![(range, site.segment)], moved.into_parts().1)) {
                    return Ok(());
                }
                break;
            }
        }
        Ok(())
    }

    fn site(
        &mut self,
        demand: &dyn Demand,
        siting: Siting,
        refusal: &mut Refusal,
    ) -> Result<Option<Site>> {
        let (layout, held, mapped) = (demand.layout(), self.held(), self.pages());
        let spare = if siting == Siting::Tight { 0 } else { mapped.widest_page() };
        let edges = |gap: &Range<usize>, segment| match siting {
            Siting::Apart => Edges::default(),
            _ => demand.edges(gap, segment),
        };
        let found = mapped.site(layout, spare, edges).or_else(|| {
            mapped.sweep(true);
            mapped.site(layout, spare, edges)
        });
        let size = footprint(layout.bytes());
        if found.is_some() || size > held + mapped.card_room()? {
            return Ok(found);
        }
        if let Err(error) = mapped.reserve(size + spare) {
            let cause = format!("no more addresses can be reserved: {error}");
            (refusal.error, refusal.cramped) = (Some(Error::OutOfMemory(cause)), true);
        }
        Ok(mapped.site(layout, spare, edges))
    }
}
