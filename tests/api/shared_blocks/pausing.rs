//! A pool is either paused or open in another process, never both.

use super::*;
use crate::pausing::{DISCARD, HOST, refused_as_paused};

const BYTES: usize = 4 * MIB;
const OPEN: &str = "open in another process";

#[test]
fn a_pause_is_refused_until_every_importer_has_closed_its_block_or_died() {
    let Some(_gpu) = start() else { return };
    let (pool, mut closing, mut dying) = (pool!(), Peer::new(), Peer::new());
    let slabs = properties!().slab_pool(*pool).unwrap();
    let [(live, direct), (freed, nested)] = [*pool, *slabs].map(|it| shared_block(it, BYTES));
    let address = closing.open(&direct).unwrap();
    refused(pool.pause(DISCARD, 0), WEIR_ERROR_INVALID_STATE, OPEN);
    assert!(!pool.is_paused());
    closing.check(address, BYTES, 1);

    let other = dying.open(&nested).unwrap();
    closing.tell(Order::Close(address));
    slabs.free_sync(freed);
    refused(pool.pause(DISCARD, 0), WEIR_ERROR_INVALID_STATE, OPEN);
    dying.check(other, BYTES, 1);
    dying.kill();
    pool.pause(HOST, 0).unwrap();
    pool.resume().unwrap();
    pool.free_sync(live);
}

#[test]
fn a_paused_block_is_neither_shared_nor_opened_and_its_handles_work_after_the_resume() {
    let Some(_gpu) = start() else { return };
    let (pool, mut importer) = (pool!(), Peer::new());
    for stack in [pool.clone(), properties!().slab_pool(*pool).unwrap()] {
        let [(kept, handle), (freed, stale)] = [(); 2].map(|()| shared_block(*stack, BYTES));
        pool.pause(HOST, 0).unwrap();
        refused_as_paused(try_share(*stack, kept.address, BYTES));
        refused_as_paused(importer.open(&handle));
        stack.free_sync(freed);
        pool.resume().unwrap();
        refused(importer.open(&stale), WEIR_ERROR_INVALID_STATE, FREED);
        let address = importer.open(&handle).unwrap();
        importer.check(address, BYTES, 1);
        importer.tell(Order::Fill(address, BYTES, 2));
        importer.tell(Order::Close(address));

        // What the importer wrote is saved too.
        pool.pause(HOST, 0).unwrap();
        pool.resume().unwrap();
        let stream = Stream::new();
        kept.check(&stream, 2);
        stack.free(&stream, kept);
    }
}

#[test]
fn of_an_open_and_a_pause_that_race_one_is_refused() {
    let Some(_gpu) = start() else { return };
    let (pool, mut importer) = (pool!(), Peer::new());
    let (block, handle) = shared_block(*pool, 64 * KIB);
    for round in 0..40 {
        let (opened, paused) = std::thread::scope(|scope| {
            let opening = scope.spawn(|| importer.open(&handle));
            std::thread::sleep(std::time::Duration::from_micros(25 * round));
            let paused = pool.pause(HOST, WEIR_PAUSE_KEEP);
            (opening.join().unwrap(), paused)
        });
        match opened {
            Ok(address) => {
                refused(paused, WEIR_ERROR_INVALID_STATE, OPEN);
                importer.check(address, block.bytes, 1);
                importer.tell(Order::Close(address));
            }
            refusal => {
                refused_as_paused(refusal);
                paused.and_then(|()| pool.resume()).unwrap();
            }
        }
    }
    pool.free_sync(block);
}
