//! Resources on a full card, beside neighbours that hold plain device memory.

use super::*;
use crate::driver::{Stream, memory};
use crate::resource::Resource;
use crate::resource::pool_properties::PoolProperties;
use crate::resource::source::{Direct, DriverPool};
use crate::size::{Layout, MIB};
use std::sync::Arc;
use weir_kit::{CaptureMode, Gpu, gpu, isolated_simulator};

const PIECE: usize = 16 * MIB;

struct Hoard(Mutex<Vec<usize>>);

impl Hoard {
    fn of(pieces: usize) -> Arc<Self> {
        let pieces = (0..pieces).map(|_| memory::allocate_device(PIECE).unwrap());
        let hoard = Arc::new(Self(Mutex::new(pieces.collect())));
        join(Arc::downgrade(&hoard) as _);
        hoard
    }

    fn pieces(&self) -> usize {
        self.0.lock().len()
    }
}

impl Neighbour for Hoard {
    fn give_way(&self, _: Device, bytes: usize) -> usize {
        assert!(!JOINED.is_locked());
        let mut pieces = self.0.lock();
        let kept = pieces.len().saturating_sub(bytes.div_ceil(PIECE));
        pieces.drain(kept..).map(|piece| memory::free_device(piece).unwrap()).count() * PIECE
    }
}

fn on_a_card_of_eight_pieces(test: impl FnOnce(&Gpu, Device)) {
    isolated_simulator(&[("WEIR_SIM_MEMORY", "128MiB")], || test(&gpu(), Device::new(0).unwrap()));
}

fn pieces(count: usize) -> Layout {
    Layout::new(count * PIECE, 0).unwrap()
}

#[test]
fn the_newest_gives_way_first_and_the_dead_are_forgotten() {
    on_a_card_of_eight_pieces(|_, device| {
        let (oldest, older) = (Hoard::of(1), Hoard::of(2));
        drop(Hoard::of(0));
        let newest = Hoard::of(2);
        assert_eq!(JOINED.lock().len(), 3);
        assert_eq!(make_room(device, 3 * PIECE), 3 * PIECE);
        assert_eq!([oldest.pieces(), older.pieces(), newest.pieces()], [1, 1, 0]);
        drop(older);
        assert_eq!(make_room(device, 3 * PIECE), PIECE);
    });
}

#[test]
fn device_memory_takes_a_neighbours_unless_no_card_could_hold_it() {
    on_a_card_of_eight_pieces(|_, device| {
        let (hoard, direct) = (Hoard::of(8), Direct::device(device).unwrap());
        assert!(direct.allocate_sync(pieces(9)).unwrap_err().is_out_of_memory());
        assert_eq!(hoard.pieces(), 8);
        direct.allocate_sync(pieces(2)).unwrap();
        assert_eq!(hoard.pieces(), 6);
        assert!(direct.allocate_sync(pieces(7)).unwrap_err().is_out_of_memory());
    });
}

#[test]
fn a_driver_pool_takes_a_neighbours_only_within_its_maximum_size() {
    on_a_card_of_eight_pieces(|_, _| {
        let properties = PoolProperties { max_size: 3 * PIECE, ..PoolProperties::default() };
        let (hoard, pool) = (Hoard::of(8), DriverPool::new(&properties).unwrap());
        pool.allocate_sync(pieces(2)).unwrap();
        assert_eq!(hoard.pieces(), 6);
        assert!(pool.allocate_sync(pieces(2)).unwrap_err().is_out_of_memory());
        assert_eq!(hoard.pieces(), 6);
    });
}

#[test]
fn a_borrowed_driver_pool_makes_room_without_breaking_a_capture() {
    on_a_card_of_eight_pieces(|_, device| {
        let owner = DriverPool::new(&PoolProperties::default()).unwrap();
        let pool = DriverPool::borrow(device, owner.handle()).unwrap();
        let (hoard, stream) = (Hoard::of(8), weir_kit::Stream::new());
        let capture = stream.capture(CaptureMode::Global);
        pool.allocate(Stream(stream.handle()), pieces(1)).unwrap();
        pool.allocate_sync(pieces(1)).unwrap();
        assert_eq!(hoard.pieces(), 6);
        assert!(capture.is_intact());
    });
}
