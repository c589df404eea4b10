//! Random operations on a heap and an address space, checked against a map of every unit.

use super::*;
use crate::size::MIB;

const BASE: usize = 1 << 30;
const PAGE: usize = 64 * UNIT;
const PAGES: usize = 48;
/// Two segments that touch, which no block may cross.
const BOUNDARY: usize = BASE + PAGES / 2 * PAGE;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Cell {
    Absent,
    Free,
    Taken,
}

struct Model {
    heap: Heap,
    cells: Vec<Cell>,
    stamps: Vec<u64>,
    live: Vec<(usize, usize)>,
    held: Vec<NodeId>,
}

fn units(range: Range<usize>) -> Range<usize> {
    (range.start - BASE) / UNIT..(range.end - BASE) / UNIT
}

fn retire(heap: &mut Heap, address: usize) -> NodeId {
    let (place, live) = heap.find(address).unwrap();
    heap.retire(place, &live);
    live.node
}

impl Model {
    fn change(&mut self, range: Range<usize>, from: Cell, to: Cell) {
        for cell in &mut self.cells[units(range)] {
            assert_eq!(std::mem::replace(cell, to), from);
        }
    }

    /// The maximal free ranges, which the heap must have as single blocks.
    fn free_ranges(&self) -> Vec<Range<usize>> {
        let mut ranges = Vec::<Range<usize>>::new();
        for unit in (0..self.cells.len()).filter(|&unit| self.cells[unit] == Cell::Free) {
            let address = BASE + unit * UNIT;
            match ranges.last_mut() {
                Some(last) if last.end == address && address != BOUNDARY => last.end += UNIT,
                _ => ranges.push(address..address + UNIT),
            }
        }
        ranges
    }

    fn allocate(&mut self, random: &mut fastrand::Rng) {
        let most = 1 << random.u32(1..16);
        let alignment = if random.u8(..4) == 0 { 1 << random.u32(..14) } else { 0 };
        let layout = Layout::new(random.usize(1..most), alignment).unwrap();
        let free = self.free_ranges();
        let best = free.iter().filter(|range| fit(range, layout).is_some()).map(Range::len).min();
        let quick = self.heap.allocate(layout);
        let Some(address) =
            quick.or_else(|| self.heap.allocate_anywhere(Zone::Small, layout, usize::MAX))
        else {
            return assert_eq!(best, None, "a fit was missed");
        };
        let size = footprint(layout.bytes());
        let chosen = free.iter().find(|range| range.contains(&address)).unwrap();
        assert!(address.is_multiple_of(layout.alignment()) && address + size <= chosen.end);
        if layout.alignment() <= UNIT && best.unwrap() > size + size / 32 {
            assert!(chosen.len() <= best.unwrap() + best.unwrap() / 32, "far from best fit");
        }
        self.change(address..address + size, Cell::Free, Cell::Taken);
        self.live.push((address, layout.bytes()));
    }

    fn retire(&mut self, random: &mut fastrand::Rng) {
        let (address, bytes) = self.live.swap_remove(random.usize(..self.live.len()));
        assert_eq!(self.heap.live(address).unwrap().bytes, bytes);
        assert!(self.heap.free(address, Some(bytes + 1), 0).is_none());
        assert_eq!(self.heap.containing(address + bytes - 1).unwrap().address, address);
        assert!(bytes % UNIT == 0 || self.heap.containing(address + bytes).is_none());
        let node = retire(&mut self.heap, address);
        self.held.push(node);
        assert!(self.heap.live(address).is_none());
    }

    fn release(&mut self, random: &mut fastrand::Rng) {
        let node = self.held.swap_remove(random.usize(..self.held.len()));
        let (range, stamp) = (self.heap.range(node), random.u64(..1000));
        self.change(range.clone(), Cell::Taken, Cell::Free);
        self.stamps[units(range)].fill(stamp);
        self.heap.release(node, stamp);
    }

    fn revive(&mut self, random: &mut fastrand::Rng) {
        let node = self.held.swap_remove(random.usize(..self.held.len()));
        if let Some(index) = self.held.iter().position(|&next| self.heap.adjoins(node, next)) {
            self.heap.join_held(node, self.held.swap_remove(index));
        }
        let range = self.heap.range(node);
        let address = range.start + random.usize(..range.len() / UNIT) * UNIT;
        let bytes = random.usize(1..=range.end - address);
        self.held.extend(self.heap.revive(node, address, bytes));
        self.live.push((address, bytes));
    }

    fn add_or_remove_page(&mut self, random: &mut fastrand::Rng) {
        let start = BASE + random.usize(..PAGES) * PAGE;
        let page = start..start + PAGE;
        let covers = |&node: &NodeId| {
            self.heap.range(node).start <= start && page.end <= self.heap.range(node).end
        };
        let idle = self.heap.free_blocks(Zone::Small, PAGE).find(covers);
        if let Some(node) = idle {
            self.heap.remove(node, page.clone());
            self.change(page, Cell::Free, Cell::Absent);
        } else if self.cells[units(page.clone()).start] == Cell::Absent {
            self.heap.add(page.clone(), usize::from(start >= BOUNDARY), Zone::Small);
            self.stamps[units(page.clone())].fill(0);
            self.change(page, Cell::Absent, Cell::Free);
        }
    }

    fn check(&self) {
        let mut blocks: Vec<_> = self.heap.free_blocks(Zone::Small, UNIT).collect();
        blocks.sort_by_key(|&node| self.heap.range(node).start);
        assert_eq!(
            blocks.iter().map(|&node| self.heap.range(node)).collect::<Vec<_>>(),
            self.free_ranges()
        );
        for node in blocks {
            assert!(
                self.stamps[units(self.heap.range(node))]
                    .iter()
                    .all(|&stamp| stamp <= self.heap.stamp(node))
            );
        }
        let present = self.cells.iter().filter(|&&cell| cell != Cell::Absent).count();
        assert_eq!(self.heap.spanned(Zone::Small), present * UNIT);
        assert_eq!(self.heap.live_count(), self.live.len());
        let held = self.held.iter().map(|&node| self.heap.range(node).len()).sum();
        let live = self.live.iter().map(|&(_, bytes)| footprint(bytes)).sum();
        assert_eq!(self.heap.check(), (held, live));
    }
}

#[test]
fn a_heap_agrees_with_its_shadow_model() {
    for seed in 0..6 {
        let random = &mut fastrand::Rng::with_seed(seed);
        let count = PAGES * PAGE / UNIT;
        let mut model = Model {
            heap: Heap::default(),
            cells: vec![Cell::Absent; count],
            stamps: vec![0; count],
            live: vec![],
            held: vec![],
        };
        for _ in 0..1500 {
            match random.u8(..16) {
                0..4 if !model.live.is_empty() => model.retire(random),
                4..8 if !model.held.is_empty() => model.release(random),
                8 if !model.held.is_empty() => model.revive(random),
                9..12 => model.add_or_remove_page(random),
                _ => model.allocate(random),
            }
            model.check();
        }
    }
}

#[test]
fn small_blocks_stay_out_of_large_spans() {
    let mut heap = Heap::default();
    heap.add(BASE..BASE + 8 * MIB, 0, Zone::Large);
    assert_eq!(heap.allocate(Layout::new(MIB, 0).unwrap()), None);
    assert_eq!(heap.allocate(Layout::new(MIB + 1, 0).unwrap()), Some(BASE));
}

#[test]
fn mapping_what_a_site_needs_always_makes_room() {
    const GRANULE: usize = 2 * MIB;
    for seed in 0..20 {
        let random = &mut fastrand::Rng::with_seed(seed);
        let (mut heap, mut space, mut live) = (Heap::default(), Space::default(), Vec::new());
        space.give(BASE..BASE + (8 << 30), BASE);
        for _ in 0..300 {
            let alignment = if random.bool() { 1 << random.u32(..22) } else { 0 };
            let layout = Layout::new(random.usize(MIB + 1..24 * MIB), alignment).unwrap();
            let address =
                heap.allocate_anywhere(Zone::Large, layout, usize::MAX).unwrap_or_else(|| {
                    let edges = |gap: &Range<usize>, segment| heap.edges(gap, segment, Zone::Large);
                    let site = space
                        .site(layout, GRANULE, random.usize(..2) * GRANULE, 1 << 30, edges)
                        .unwrap();
                    assert!(site.need <= layout.bytes().next_multiple_of(GRANULE));
                    space.take(site.place(site.need));
                    heap.add(site.place(site.need), site.segment, Zone::Large);
                    heap.allocate_anywhere(Zone::Large, layout, usize::MAX).unwrap()
                });
            live.push(address);
            if live.len() > 20 {
                let node = retire(&mut heap, live.swap_remove(random.usize(..live.len())));
                let node = heap.release(node, 0);
                let range = heap.range(node);
                let idle = range.start.next_multiple_of(GRANULE)..range.end / GRANULE * GRANULE;
                if !idle.is_empty() && random.bool() {
                    heap.remove(node, idle.clone());
                    space.give(idle, BASE);
                }
            }
        }
    }
}

#[test]
fn blocks_kept_whole_are_reused_by_size_and_rejoin_with_their_stamps() {
    let sizes = [1, 300, 20_000, 100_000, 131_072, 700_000, MIB];
    let (random, mut heap) = (&mut fastrand::Rng::with_seed(1), Heap::default());
    heap.add(BASE..BASE + 256 * MIB, 0, Zone::Small);
    let (mut live, mut kept) = (BTreeMap::new(), Vec::new());
    for stamp in 1..=5000 {
        let bytes = sizes[random.usize(..sizes.len())];
        let address = heap.allocate(Layout::new(bytes, 0).unwrap()).unwrap();
        let below = live.range(..address + footprint(bytes)).next_back();
        assert!(below.is_none_or(|(start, bytes)| start + bytes <= address));
        live.insert(address, bytes);
        while live.len() > random.usize(..40) * usize::from(stamp < 5000) {
            let address = *live.keys().nth(random.usize(..live.len())).unwrap();
            let bytes = live.remove(&address).unwrap();
            if is_kept(&mut heap, address, bytes, stamp) {
                kept.push(bytes);
            }
            assert!(heap.live(address).is_none() && heap.live_count() == live.len());
        }
    }
    assert!(sizes.iter().all(|size| kept.contains(size)));
    heap.flush();
    let whole = heap.free_blocks(Zone::Small, 256 * MIB).next().unwrap();
    assert_eq!(heap.stamp(whole), 5000);
}

/// Frees a block, and says whether it stays whole.
fn is_kept(heap: &mut Heap, address: usize, bytes: usize, stamp: u64) -> bool {
    heap.free(address, Some(bytes), stamp).unwrap();
    heap.live.find(address).is_some()
}

fn keep(heap: &mut Heap, address: usize, bytes: usize) {
    assert!(is_kept(heap, address, bytes, 0));
}

#[test]
fn a_kept_block_serves_only_the_alignments_that_it_has() {
    let mut heap = Heap::default();
    heap.add(BASE..BASE + 2 * MIB, 0, Zone::Small);
    let [plain, aligned] = [0, 2 * UNIT].map(|alignment| Layout::new(1, alignment).unwrap());
    // A size is kept only once the heap has seen it freed.
    for _ in 0..2 {
        let address = heap.allocate(plain).unwrap();
        heap.free(address, None, 0);
    }
    let [even, odd] = [(); 2].map(|()| heap.allocate(plain).unwrap());
    keep(&mut heap, even, 1);
    assert_eq!(heap.allocate(aligned), Some(even));
    keep(&mut heap, odd, 1);
    assert_eq!(heap.allocate(aligned), Some(odd + UNIT));
    assert_eq!(heap.allocate(plain), Some(odd));
}

#[test]
fn the_block_at_the_growing_end_is_used_last_whatever_the_alignment() {
    for alignment in [0, 2 * UNIT, MIB] {
        let mut heap = Heap::default();
        heap.add(BASE..BASE + 16 * MIB, 0, Zone::Large);
        let layout = |bytes| Layout::new(bytes, alignment).unwrap();
        let [first, _] = [8 * MIB, 4 * MIB].map(|bytes| heap.allocate(layout(bytes)).unwrap());
        heap.free(first, None, 0).unwrap();
        assert_eq!(heap.allocate(layout(4 * MIB)), Some(first));
    }
}

#[test]
fn a_crowded_heap_rounds_sizes_but_never_onto_another_page() {
    let (random, mut heap) = (&mut fastrand::Rng::with_seed(1), Heap::default());
    let (mut live, mut end, mut rounded) = (Vec::new(), BASE, 0);
    for step in 0..60_000 {
        let most = 256 << random.u8(..10);
        let layout = Layout::new(random.usize(1..=most), 256 << random.u8(..2)).unwrap();
        let address = heap.allocate(layout).unwrap_or_else(|| {
            heap.add(end..end + 2 * MIB, 0, Zone::Small);
            end += 2 * MIB;
            heap.allocate(layout).unwrap()
        });
        let block = heap.range(heap.live(address).unwrap().node);
        assert!(address.is_multiple_of(layout.alignment()));
        assert_eq!((block.end - 1) / (2 * MIB), (address + layout.bytes() - 1) / (2 * MIB));
        rounded += usize::from(block.len() > footprint(layout.bytes()));
        live.push((address, layout.bytes(), block.len()));
        if step >= 20_000 {
            let (address, bytes, length) = live.swap_remove(random.usize(..live.len()));
            assert_eq!(heap.free(address, Some(bytes), 0).unwrap().length, length);
        }
    }
    assert!(rounded > 0 && heap.is_crowded());
    assert_eq!(heap.check(), (0, live.iter().map(|block| footprint(block.1)).sum()));
}

#[test]
fn a_block_of_over_4_gib_keeps_its_exact_size() {
    let (mut heap, bytes) = (Heap::default(), (8 << 30) - 1);
    heap.add(BASE..BASE + (8 << 30), 0, Zone::Large);
    let address = heap.allocate(Layout::new(bytes, 0).unwrap()).unwrap();
    assert!(heap.free(address, Some(bytes as u32 as usize), 0).is_none());
    assert_eq!(heap.containing(address + (5 << 30)).unwrap().bytes, bytes);
}

#[test]
fn an_absorbed_heap_keeps_its_blocks_and_joins_its_neighbours() {
    let [mut taker, mut giver] = [BASE, BASE + 2 * MIB].map(|start| {
        let mut heap = Heap::default();
        heap.add(start..start + 2 * MIB, 0, Zone::Small);
        heap
    });
    let layout = Layout::new(1000, 0).unwrap();
    let [freed, live, held] = [(); 3].map(|()| giver.allocate(layout).unwrap());
    let [freed, held] = [freed, held].map(|address| retire(&mut giver, address));
    giver.release(freed, 7);
    let nodes = taker.absorb(&giver, 42);
    assert_eq!(taker.range(nodes[&held]), giver.range(held));
    assert_eq!(taker.live(live).map(|live| (live.bytes, live.name)), Some((1000, Some(42))));
    assert_eq!(taker.check(), (1024, 1024));
    assert!(taker.free_blocks(Zone::Small, 2 * MIB + 1024).next().is_some());
}
