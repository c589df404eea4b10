//! Backing by physical pages mapped into reserved addresses.

mod vacancy;

pub use vacancy::Batch;

use crate::driver::{self, AddressRange, Attribute, Device, PhysicalPage};
use crate::error::{Error, Result, warn};
use crate::heap::{Edges, Site, Space};
use crate::order::{Home, Progress, Ticket, Tickets};
use crate::resource::pool_properties::PoolProperties;
use crate::size::{GIB, Layout, MIB};
use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use vacancy::Vacancy;

const DEFAULT_PAGE: usize = 8 * MIB;
/// The driver's cost is by the page, so the inside of a large block gets pages of up to this size.
const WIDEST_PAGE: usize = 64 * MIB;
/// A pool that can hold less than this has little growing to do, and keeps its pages narrow.
const LEAST_CAPACITY_TO_WIDEN: usize = 32 * GIB;
/// Pages stay small enough that the most the pool can hold is about this many.
const PAGES_IN_LIMIT: usize = 1024;
/// Addresses for each byte that the pool may hold: moving pages leaves holes behind.
const ADDRESSES_PER_BYTE: usize = 4;
const WIDE_GAPS_IN_LIMIT: usize = 32;
const SMALLEST_RESERVATION: usize = 64 * MIB;
/// The process's pools keep to about an eighth of its addresses. Each reserves no more than it
/// needs, or this share of what the others leave.
const ADDRESSES_FOR_POOLS: usize = 16 << 40;
const SHARE_OF_ADDRESSES: usize = 16;

static RESERVED_BY_POOLS: AtomicUsize = AtomicUsize::new(0);

/// The old addresses of moved pages, still mapped for the work that may use them.
struct Alias {
    pages: Vec<Range<usize>>,
    until: Tickets,
}

pub struct Mapped {
    home: Home,
    granule: usize,
    /// The size of the pages that neighbouring blocks share.
    page_size: usize,
    /// Whether the inside of a large block may have wider pages.
    widens: bool,
    /// No page that the pool has made is larger.
    widest_page: usize,
    /// The most that the pool could hold when it was made.
    capacity: usize,
    integrated: bool,
    rdma: bool,
    exportable: bool,
    /// The owner and its peers.
    devices: Vec<Device>,
    pages: BTreeMap<usize, PhysicalPage>,
    vacancy: Vacancy,
    /// Oldest first.
    aliases: VecDeque<Alias>,
    space: Space,
    reservations: Vec<AddressRange>,
    /// Whether the driver has refused addresses.
    was_refused: bool,
}

impl Mapped {
    /// Gives [`Error::Unsupported`] where pages cannot be mapped.
    pub fn new(home: Home, properties: &PoolProperties) -> Result<Self> {
        let device = home.device;
        if !device.supports(Attribute::CU_DEVICE_ATTRIBUTE_VIRTUAL_ADDRESS_MANAGEMENT_SUPPORTED)? {
            return Err(Error::Unsupported(format!(
                "device {} has no virtual memory management",
                device.ordinal()
            )));
        }
        let _entered = home.context.enter()?;
        let granule = driver::granularity(device)?.max(2 * MIB);
        let page_size = match properties.page_size {
            0 => DEFAULT_PAGE.min(1 << (properties.max_size / PAGES_IN_LIMIT).max(1).ilog2()),
            chosen => chosen,
        };
        let page_size = page_size.next_multiple_of(granule);
        let mut mapped = Self {
            home,
            granule,
            page_size,
            widens: properties.page_size == 0 && !properties.compact,
            widest_page: page_size,
            capacity: properties.max_size.min(device.total_memory()?),
            integrated: device.supports(Attribute::CU_DEVICE_ATTRIBUTE_INTEGRATED)?,
            rdma: device
                .supports(Attribute::CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_WITH_CUDA_VMM_SUPPORTED)?,
            exportable: device.supports(
                Attribute::CU_DEVICE_ATTRIBUTE_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR_SUPPORTED,
            )?,
            devices: vec![device],
            pages: BTreeMap::new(),
            vacancy: Vacancy::default(),
            aliases: VecDeque::new(),
            space: Space::default(),
            reservations: Vec::new(),
            was_refused: false,
        };
        mapped.reserve(SMALLEST_RESERVATION).map_err(|error| {
            let cause = format!("no addresses can be reserved: {error}");
            if properties.backing.is_none() {
                warn(format_args!("a pool is on slabs, because {cause}"));
            }
            Error::Unsupported(cause)
        })?;
        Ok(mapped)
    }

    pub fn rdma(&self) -> bool {
        self.rdma
    }

    pub(super) fn is_exportable(&self) -> bool {
        self.exportable
    }

    pub(super) fn granule(&self) -> usize {
        self.granule
    }

    pub(super) fn page_size(&self) -> usize {
        self.page_size
    }

    pub(super) fn widest_page(&self) -> usize {
        self.widest_page
    }

    /// Reserves more addresses: plenty if it can, and otherwise as few as `least`.
    pub(super) fn reserve(&mut self, least: usize) -> Result<()> {
        let unit = self.page_size;
        let least = least.next_multiple_of(unit);
        let left = ADDRESSES_FOR_POOLS.saturating_sub(RESERVED_BY_POOLS.load(Relaxed));
        let share = (left / SHARE_OF_ADDRESSES).max(self.reserved_bytes());
        let plenty = (self.capacity * ADDRESSES_PER_BYTE).min(share);
        let mut size = plenty.max(least * ADDRESSES_PER_BYTE).max(GIB).next_multiple_of(unit);
        let reservation = loop {
            match AddressRange::reserve(size) {
                Err(_) if size > least => size = (size / 2 / unit * unit).max(least),
                result => break result?,
            }
            self.was_refused = true;
        };
        RESERVED_BY_POOLS.fetch_add(size, Relaxed);
        self.space.give(reservation.range(), reservation.range().start);
        self.reservations.push(reservation);
        Ok(())
    }

    pub(super) fn reserved_bytes(&self) -> usize {
        self.reservations.iter().map(|reservation| reservation.range().len()).sum()
    }

    /// Where mapping the fewest bytes makes room for a block, with `spare` bytes more beyond them.
    pub(super) fn site(
        &self,
        layout: Layout,
        spare: usize,
        edges: impl Fn(&Range<usize>, usize) -> Edges,
    ) -> Option<Site> {
        // The least gap that a new span halves. Spans that lie end to end cannot grow, so each of
        // their blocks would waste the rest of a page; that is borne only where addresses are scarce.
        let covered = self.capacity.min(self.reserved_bytes() / ADDRESSES_PER_BYTE);
        let scarce = self.was_refused && covered < self.capacity;
        let wide_gap = if scarce { usize::MAX } else { GIB.min(covered / WIDE_GAPS_IN_LIMIT) };
        self.space.site(layout, self.granule, spare, wide_gap, edges)
    }

    pub(super) fn has_reserved(&self, address: usize) -> bool {
        self.reservations.iter().any(|reservation| reservation.range().contains(&address))
    }

    fn segment_of(&self, address: usize) -> usize {
        let mut ranges = self.reservations.iter().map(AddressRange::range);
        ranges.find(|range| range.contains(&address)).map_or(address, |range| range.start)
    }

    pub(super) fn page_at(&self, address: usize) -> Option<Range<usize>> {
        let Some((&start, page)) = self.pages.range(..=address).next_back() else {
            return self.vacancy.page_at(address);
        };
        (address < start + page.bytes()).then(|| start..start + page.bytes())
    }

    pub(super) fn page_starting_at(&self, address: usize) -> Option<&PhysicalPage> {
        self.pages.get(&address)
    }

    pub(super) fn pages_in(
        &self,
        range: Range<usize>,
    ) -> impl DoubleEndedIterator<Item = Range<usize>> {
        self.pages.range(range).map(|(&start, page)| start..start + page.bytes())
    }

    /// What the card can still give. An integrated GPU's figure leaves out reclaimable memory.
    pub(super) fn card_room(&self) -> Result<usize> {
        let device = self.home.device;
        if self.integrated { device.total_memory() } else { device.free_memory() }
    }

    /// The widest page for a pool that can hold this much. Later blocks can end inside such a page,
    /// so it stays a small share of the whole.
    pub(super) fn widest_for(&self, capacity: usize) -> usize {
        let widens = self.widens && capacity >= LEAST_CAPACITY_TO_WIDEN;
        let widest = if widens { WIDEST_PAGE.min(capacity / PAGES_IN_LIMIT) } else { 0 };
        (widest / self.page_size).max(1) * self.page_size
    }

    /// Makes pages of up to `widest` for `bytes`. Unless the block ends `flush` with them, others
    /// will share the last, which is then no wider than the page size. If the card runs out, it
    /// gives fewer bytes.
    pub(super) fn create(
        &mut self,
        bytes: usize,
        mut widest: usize,
        flush: bool,
    ) -> Result<Vec<PhysicalPage>> {
        let (mut pages, mut left) = (Vec::new(), bytes);
        while left > 0 {
            let inside = (left - 1) / self.page_size * self.page_size;
            let size = widest.min(if inside > 0 && !flush { inside } else { left });
            match PhysicalPage::create(self.home.device, size, self.rdma, self.exportable) {
                Ok(page) => {
                    (left, self.widest_page) = (left - size, self.widest_page.max(size));
                    pages.push(page);
                }
                Err(Error::OutOfMemory(_)) if size > self.granule => widest = self.granule,
                Err(Error::OutOfMemory(_)) => break,
                Err(error) => return Err(error),
            }
        }
        Ok(pages)
    }

    /// Maps idle pages and new ones side by side at the site. The idle ones also stay at their old
    /// addresses until `until` completes. After a failure they are where they were.
    pub(super) fn map(
        &mut self,
        site: &Site,
        moved: &[Range<usize>],
        until: &Tickets,
        mut fresh: Vec<PhysicalPage>,
    ) -> Result<Range<usize>> {
        if site.from_end {
            fresh.reverse();
        }
        let all = || moved.iter().map(|page| &self.pages[&page.start]).chain(&fresh);
        let range = site.place(all().map(PhysicalPage::bytes).sum());
        let mut done = Vec::new();
        let mapping = all().try_for_each(|page| {
            let start = done.last().map_or(range.start, |last: &Range<usize>| last.end);
            page.map(start).map(|()| done.push(start..start + page.bytes()))
        });
        if let Err(error) =
            mapping.and_then(|()| driver::grant_access(range.clone(), &self.devices))
        {
            done.iter().for_each(|page| self.space.take(page.clone()));
            self.aliases.push_back(Alias { pages: done, until: Tickets::default() });
            self.sweep(true);
            return Err(error);
        }
        self.space.take(range.clone());
        let old: Vec<_> = moved.iter().filter_map(|page| self.pages.remove(&page.start)).collect();
        self.pages.extend(done.iter().map(|page| page.start).zip(old.into_iter().chain(fresh)));
        if !moved.is_empty() {
            self.aliases.push_back(Alias { pages: moved.to_vec(), until: until.clone() });
        }
        Ok(range)
    }

    /// Unmaps the old addresses whose work has completed, so that they can be used again. Unless it
    /// is `thorough`, it stops at the first that is still in use.
    pub(super) fn sweep(&mut self, thorough: bool) {
        if thorough {
            self.awaited().collect::<Tickets>().poll();
        }
        let mut kept = Vec::new();
        while let Some(mut alias) = self.aliases.pop_front() {
            if !thorough {
                alias.until.poll();
            }
            if alias.until.progress() == Progress::Complete {
                alias.pages.retain(|page| self.unmap(page.clone()).is_err());
            }
            if !alias.pages.is_empty() {
                kept.push(alias);
                if !thorough {
                    break;
                }
            }
        }
        kept.into_iter().rev().for_each(|alias| self.aliases.push_front(alias));
    }

    /// What the old addresses wait for.
    pub(super) fn awaited(&self) -> impl Iterator<Item = Ticket> {
        self.aliases.iter().flat_map(|alias| alias.until.as_slice()).cloned()
    }

    fn unmap(&mut self, page: Range<usize>) -> Result<()> {
        driver::unmap(page.clone())?;
        self.space.give(page.clone(), self.segment_of(page.start));
        Ok(())
    }

    /// Gives back a page that no cache has and no work uses.
    pub(super) fn release(&mut self, page: &Range<usize>) -> Result<()> {
        self.unmap(page.clone())?;
        self.pages.remove(&page.start);
        Ok(())
    }

    /// Lets a device reach every present and future page.
    pub(super) fn add_peer(&mut self, peer: Device) -> Result<()> {
        if !self.devices.contains(&peer) {
            let _entered = self.home.context.enter()?;
            let pages: Vec<_> = self.pages_in(0..usize::MAX).collect();
            for run in pages.chunk_by(|a, b| {
                a.end == b.start && self.segment_of(a.start) == self.segment_of(b.start)
            }) {
                driver::grant_access(run[0].start..run[run.len() - 1].end, &[peer])?;
            }
            self.devices.push(peer);
        }
        Ok(())
    }
}

impl Drop for Mapped {
    fn drop(&mut self) {
        // What is still mapped is under a leaked block, and must stay valid.
        if !self.pages.is_empty() || !self.aliases.is_empty() {
            std::mem::take(&mut self.pages).into_values().for_each(std::mem::forget);
            self.reservations.drain(..).for_each(std::mem::forget);
        }
        RESERVED_BY_POOLS.fetch_sub(self.reserved_bytes(), Relaxed);
    }
}
