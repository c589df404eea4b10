//! The address space and the bytes behind it.
//!
//! One sparse file stands for all device memory, so pages cost no descriptors and neighbouring
//! mappings merge in the kernel. An ordinary allocation's physical address, its offset in the file,
//! equals its virtual one. Pages from `cuMemCreate` lie above every virtual address.

use crate::exports::{self, Origin};
use crate::options::{self, MAX_DEVICES};
use crate::status::{self, Result, require};
use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::LazyLock;

pub const GRANULARITY: usize = 2 << 20;
const FIRST_PAGE: usize = 1 << 57;
const ANONYMOUS: i32 = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_NORESERVE;
const READ_WRITE: i32 = libc::PROT_READ | libc::PROT_WRITE;

pub static FILE: LazyLock<i32> = LazyLock::new(|| unsafe {
    let file = libc::memfd_create(c"weir-sim".as_ptr(), libc::MFD_CLOEXEC);
    assert!(file >= 0 && libc::ftruncate(file, 1 << 60) == 0, "no file for device memory");
    file
});

#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    Device,
    Pooled(usize),
    Mapped,
    Imported,
    Managed,
    Pinned,
    Registered,
}

#[derive(Clone, Copy)]
pub struct Region {
    pub start: usize,
    pub bytes: usize,
    pub kind: Kind,
    pub device: usize,
    pub physical: usize,
    /// For `Kind::Mapped`, a bit for each device that may use it.
    pub access: u8,
    /// Freed in stream order, though the free has yet to run.
    pub freed: bool,
    /// For a graph allocation that no graph frees yet, the capture that made it.
    pub capture: Option<u64>,
    pub buffer_id: u64,
    pub sync_memops: bool,
    /// For pinned memory, those of `cuMemHostGetFlags`.
    pub host_flags: u32,
}

impl Region {
    pub fn new(start: usize, bytes: usize, kind: Kind, device: usize) -> Self {
        let (access, freed, capture, sync_memops) = Default::default();
        let (physical, buffer_id, host_flags) = (start, crate::streams::fresh_id(), 3);
        Self {
            start,
            bytes,
            kind,
            device,
            physical,
            access,
            freed,
            capture,
            buffer_id,
            sync_memops,
            host_flags,
        }
    }

    pub fn end(&self) -> usize {
        self.start + self.bytes
    }

    pub fn is_host(&self) -> bool {
        matches!(self.kind, Kind::Pinned | Kind::Registered)
    }

    pub fn mapping(&self) -> usize {
        self.start.wrapping_sub(self.physical)
    }

    /// The whole host pages that hold it.
    fn pages(&self) -> Range<usize> {
        self.start & !(host_page() - 1)..self.end().next_multiple_of(host_page())
    }
}

pub struct Page {
    pub bytes: usize,
    pub device: usize,
    pub mappings: usize,
    /// The holds on its handle beyond the first.
    pub retains: usize,
    pub released: bool,
    pub exportable: bool,
    pub exported: bool,
    /// Such a page takes nothing from the card.
    pub imported: bool,
    pub origin: Option<Origin>,
}

impl Page {
    pub fn new(bytes: usize, device: usize) -> Self {
        let (mappings, released, exportable, exported, imported, origin) = Default::default();
        Self {
            bytes,
            device,
            mappings,
            retains: 0,
            released,
            exportable,
            exported,
            imported,
            origin,
        }
    }
}

#[derive(Default)]
pub struct Memory {
    pub regions: BTreeMap<usize, Region>,
    pub reservations: BTreeMap<usize, usize>,
    /// By physical address, which is also the handle.
    pub pages: BTreeMap<usize, Page>,
    pub used: [usize; MAX_DEVICES],
    pub pinned: usize,
    /// The addresses given out in captures that made no graph.
    pub abandoned: Vec<usize>,
    /// By owner and address there: where each block opened by an IPC handle is, and how often.
    pub opened: BTreeMap<(usize, usize), (usize, usize)>,
    /// The pages that only descriptors and importers keep, with their devices.
    exported: Vec<(Range<usize>, usize)>,
    pages_made: usize,
}

pub fn host_page() -> usize {
    unsafe { libc::sysconf(libc::_SC_PAGESIZE) as usize }
}

fn map(
    at: usize,
    bytes: usize,
    protection: i32,
    flags: i32,
    file: i32,
    offset: usize,
) -> Result<usize> {
    let flags = if at == 0 { flags } else { flags | libc::MAP_FIXED };
    let address =
        unsafe { libc::mmap(at as *mut _, bytes, protection, flags, file, offset as i64) };
    require(address != libc::MAP_FAILED, status::OUT_OF_MEMORY)?;
    Ok(address as usize)
}

pub fn map_file(at: usize, bytes: usize, file: i32, offset: usize) -> Result<usize> {
    map(at, bytes, READ_WRITE, libc::MAP_SHARED | libc::MAP_NORESERVE, file, offset)
}

pub fn map_nothing(at: usize, bytes: usize) -> Result<usize> {
    map(at, bytes, libc::PROT_NONE, ANONYMOUS, -1, 0)
}

pub fn unmap(range: Range<usize>) {
    if !range.is_empty() {
        unsafe { libc::munmap(range.start as *mut _, range.len()) };
    }
}

/// Takes `bytes` of inaccessible addresses.
pub fn reserve(bytes: usize, alignment: usize) -> Result<usize> {
    let padded = bytes.checked_add(alignment - host_page()).ok_or(status::OUT_OF_MEMORY)?;
    let base = map_nothing(0, padded)?;
    let start = base.next_multiple_of(alignment);
    unmap(base..start);
    unmap(start + bytes..base + padded);
    Ok(start)
}

fn discard(physical: Range<usize>) {
    let mode = libc::FALLOC_FL_PUNCH_HOLE | libc::FALLOC_FL_KEEP_SIZE;
    unsafe { libc::fallocate(*FILE, mode, physical.start as i64, physical.len() as i64) };
}

/// What an allocation takes from the card.
fn footprint(bytes: usize) -> usize {
    bytes.next_multiple_of(if bytes > GRANULARITY / 2 { GRANULARITY } else { 512 })
}

impl Memory {
    pub fn free_bytes(&mut self, device: usize) -> usize {
        self.collect_exported();
        (options::MEMORY.get() as usize).saturating_sub(self.used[device])
    }

    pub fn region(&self, address: usize) -> Option<Region> {
        self.overlapping(address..address.saturating_add(1))
    }

    pub fn overlapping(&self, range: Range<usize>) -> Option<Region> {
        let (_, region) = self.regions.range(..range.end).next_back()?;
        (region.end() > range.start).then_some(*region)
    }

    pub fn is_reserved(&self, range: Range<usize>) -> bool {
        let before = self.reservations.range(..=range.start).next_back();
        before.is_some_and(|(start, bytes)| range.end <= start + bytes)
    }

    /// Whether the range is ordinary memory of the process, as far as can be told.
    pub fn is_pageable(&self, range: Range<usize>) -> bool {
        let page = range.start & !(host_page() - 1);
        let mut resident = vec![0; (range.end - page).div_ceil(host_page())];
        let exists =
            unsafe { libc::mincore(page as *mut _, range.end - page, resident.as_mut_ptr()) } == 0;
        exists
            && !self.is_reserved(range.start..range.start + 1)
            && self.region(range.start).is_none()
    }

    pub fn require_pinnable(&self, bytes: usize) -> Result {
        let fits = self.pinned.saturating_add(bytes) as u64 <= options::PINNED_MEMORY.get();
        require(fits, status::OUT_OF_MEMORY)
    }

    /// Small allocations are aligned to 512 bytes and no more, which is all that a caller may assume.
    pub fn allocate(&mut self, bytes: usize, kind: Kind, device: usize) -> Result<usize> {
        require(bytes > 0, status::INVALID_VALUE)?;
        require(bytes < 1 << 46, status::OUT_OF_MEMORY)?;
        let on_card = matches!(kind, Kind::Device | Kind::Pooled(_));
        require(!on_card || footprint(bytes) <= self.free_bytes(device), status::OUT_OF_MEMORY)?;
        if kind == Kind::Pinned {
            self.require_pinnable(bytes)?;
        }
        let large = kind == Kind::Device && bytes > GRANULARITY / 2;
        let (skew, alignment) = if large { (0, GRANULARITY) } else { (512, host_page()) };
        let length = (skew + bytes).next_multiple_of(host_page());
        let base = reserve(length, alignment)?;
        let mapped = match on_card {
            true => map_file(base, length, *FILE, base),
            false => map(base, length, READ_WRITE, ANONYMOUS, -1, 0),
        };
        mapped.inspect_err(|_| unmap(base..base + length))?;
        self.insert(Region::new(base + skew, bytes, kind, device));
        Ok(base + skew)
    }

    pub fn insert(&mut self, region: Region) {
        match region.kind {
            Kind::Device | Kind::Pooled(_) => self.used[region.device] += footprint(region.bytes),
            Kind::Pinned | Kind::Registered => self.pinned += region.bytes,
            Kind::Mapped | Kind::Imported | Kind::Managed => {}
        }
        self.regions.insert(region.start, region);
    }

    pub fn remove(&mut self, region: Region) {
        self.regions.remove(&region.start);
        match region.kind {
            Kind::Device | Kind::Pooled(_) => {
                self.used[region.device] -= footprint(region.bytes);
                discard(region.pages());
            }
            Kind::Pinned | Kind::Registered => self.pinned -= region.bytes,
            Kind::Mapped => {
                map_nothing(region.start, region.bytes).expect("vm.max_map_count is exhausted");
                self.update_page(region.physical, |page| page.mappings -= 1);
            }
            Kind::Imported | Kind::Managed => {}
        }
        if !matches!(region.kind, Kind::Mapped | Kind::Registered) {
            unmap(region.pages());
        }
    }

    /// Takes back the allocations of a capture that has made no graph.
    pub fn abandon(&mut self, capture: u64) {
        let made = self.regions.values().filter(|region| region.capture == Some(capture));
        for region in made.copied().collect::<Vec<_>>() {
            self.abandoned.push(region.start);
            self.remove(region);
        }
    }

    pub fn add_page(&mut self, page: Page) -> Result<usize> {
        if !page.imported {
            require(page.bytes <= self.free_bytes(page.device), status::OUT_OF_MEMORY)?;
            self.used[page.device] += page.bytes;
        }
        let handle = FIRST_PAGE + self.pages_made;
        self.pages_made += page.bytes;
        self.pages.insert(handle, page);
        Ok(handle)
    }

    /// A page returns to the card once it is released and unmapped, and nobody holds an export of it.
    pub fn update_page(&mut self, handle: usize, change: impl FnOnce(&mut Page)) {
        let page = self.pages.get_mut(&handle).expect("a live page");
        change(page);
        if page.released && page.mappings == 0 {
            let (bytes, device) = (handle..handle + page.bytes, page.device);
            match self.pages.remove(&handle).expect("a live page") {
                Page { imported: true, .. } => {}
                Page { exported: true, .. } => self.exported.push((bytes, device)),
                _ => self.free_page(bytes, device),
            }
        }
    }

    fn free_page(&mut self, bytes: Range<usize>, device: usize) {
        self.used[device] -= bytes.len();
        discard(bytes);
    }

    pub fn collect_exported(&mut self) {
        let unheld = self.exported.extract_if(.., |(bytes, _)| !exports::is_held(bytes.clone()));
        for (bytes, device) in unheld.collect::<Vec<_>>() {
            self.free_page(bytes, device);
        }
    }

    pub fn protect_device_memory(&self) {
        for region in self.regions.values() {
            if !region.is_host() && region.kind != Kind::Managed {
                _ = map_nothing(region.pages().start, region.pages().len());
            }
        }
    }
}
