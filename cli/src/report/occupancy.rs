//! How a snapshot's blocks fill its pages.

use std::ops::Range;

use super::snapshot::{Snapshot, State};

const GRANULE: u64 = 2 << 20;
const MOST_CELLS: u64 = 4096;

/// One square of the map: a page, part of a slab, or several small pages.
#[derive(Debug, Default, PartialEq)]
pub struct Cell {
    pub address: u64,
    pub bytes: u64,
    pub live: u64,
    pub graph: u64,
    pub pending: u64,
}

fn fill(snapshot: &Snapshot, range: &Range<u64>, cell: &mut Cell) {
    cell.bytes += range.end - range.start;
    let first = snapshot.blocks.partition_point(|block| block.range().end <= range.start);
    for block in snapshot.blocks[first..].iter().take_while(|block| block.address < range.end) {
        let bytes = block.range().end.min(range.end) - block.address.max(range.start);
        match block.state {
            State::Live => cell.live += bytes,
            State::Graph => cell.graph += bytes,
            State::Pending => cell.pending += bytes,
        }
    }
}

/// The cells in address order, and the most bytes that one stands for.
pub fn cells(snapshot: &Snapshot, most: u64) -> (Vec<Cell>, u64) {
    let most = most.clamp(1, MOST_CELLS);
    let total: u64 = snapshot.pages.iter().map(|page| page.bytes).sum();
    let page = if snapshot.is_mapped() { snapshot.statistics.page_size } else { 0 };
    let unit = page.max(GRANULE).max(total.div_ceil(most).next_power_of_two());
    let merge = unit > page.max(GRANULE) || snapshot.pages.len() as u64 > most;

    let mut cells: Vec<Cell> = Vec::new();
    for page in snapshot.pages.iter().map(|page| page.range()) {
        for start in page.clone().step_by(unit as usize) {
            let piece = start..page.end.min(start.saturating_add(unit));
            let fits = |cell: &&mut Cell| merge && cell.bytes + (piece.end - start) <= unit;
            match cells.last_mut().filter(fits) {
                Some(cell) => fill(snapshot, &piece, cell),
                None => {
                    let mut cell = Cell { address: start, ..Cell::default() };
                    fill(snapshot, &piece, &mut cell);
                    cells.push(cell);
                }
            }
        }
    }
    (cells, unit)
}

/// The pages that cannot be given up, and room for the request that failed, if one did.
pub fn sufficient_limit(snapshot: &Snapshot) -> u64 {
    let kept = snapshot.pages.iter().filter(|page| {
        let mut cell = Cell::default();
        fill(snapshot, &page.range(), &mut cell);
        cell.live + cell.graph > 0
    });
    let request = snapshot.failure.as_ref().map_or(0, |failure| failure.bytes);
    let request = request.div_ceil(GRANULE).saturating_mul(GRANULE);
    kept.map(|page| page.bytes).sum::<u64>().saturating_add(request)
}
