//! What every stream-ordered resource promises. `catalogue.rs` runs each case on each kind.

use crate::handle::*;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::thread;
use weir_kit::{current_device, use_device};

type Make = fn() -> Resource;

macro_rules! cases {
    ($make:ident) => {
        crate::contract::cases!($make:
            zero_bytes_give_null_and_freeing_null_does_nothing
            blocks_are_apart_and_keep_their_contents
            every_alignment_up_to_2_mib_is_honoured
            impossible_requests_are_refused_and_leave_it_usable
            a_wrong_free_is_refused_and_changes_nothing
            a_block_is_found_from_inside_and_freed_without_its_size
            a_freed_block_is_not_reused_under_its_work
            synchronous_memory_is_usable_at_once_on_any_stream
            every_owner_keeps_it_alive_and_equal_resources_share_blocks
            it_serves_default_streams_and_threads_without_a_context
            it_leaves_another_threads_capture_intact
            a_captured_block_survives_replays_or_is_refused_harmlessly
            the_last_release_gives_everything_back
        );
    };
    ($make:ident: $($case:ident)*) => {$(
        #[test]
        fn $case() {
            crate::contract::$case(&gpu(), $make);
        }
    )*};
}
pub(crate) use cases;

fn on_device(resource: Ref) -> bool {
    resource.has(WEIR_PROPERTY_DEVICE_ACCESSIBLE)
}

/// Writes a block by whichever means its resource claims to allow.
fn write(resource: Ref, block: Block, stream: &Stream, seed: u32) {
    if on_device(resource) { block.fill(stream, seed) } else { block.touch(seed as u8) }
}

fn verify(resource: Ref, block: Block, stream: &Stream, seed: u32) {
    if on_device(resource) {
        return block.check(stream, seed);
    }
    let bytes = unsafe { std::slice::from_raw_parts(block.ptr().cast::<u8>(), block.bytes) };
    assert!(bytes == vec![seed as u8; block.bytes]);
}

fn round_trip(resource: Ref, stream: &Stream, bytes: usize) {
    let block = resource.allocate(stream, bytes);
    write(resource, block, stream, 9);
    verify(resource, block, stream, 9);
    resource.free(stream, block);
}

/// Frees a block while slow work uses it. The flag is set when that work is over.
fn free_under_work(resource: Ref, stream: &Stream, bytes: usize) -> (Block, Arc<AtomicBool>) {
    let block = resource.allocate(stream, bytes);
    if on_device(resource) {
        block.occupy(stream, 1)
    } else {
        stream.delay(SLOW)
    }
    let over = Arc::new(AtomicBool::new(false));
    let flag = over.clone();
    stream.call(move || flag.store(true, SeqCst));
    resource.free(stream, block);
    (block, over)
}

pub fn zero_bytes_give_null_and_freeing_null_does_nothing(_: &Gpu, make: Make) {
    let (resource, stream) = (make(), Stream::new());
    for block in [resource.allocate(&stream, 0), resource.allocate_sync(0)] {
        assert_eq!(block.address, 0);
        resource.free(&stream, block);
        resource.free_sync(Block { bytes: 100, ..block });
    }
}

pub fn blocks_are_apart_and_keep_their_contents(_: &Gpu, make: Make) {
    let (resource, stream) = (make(), Stream::new());
    assert!(resource.has(WEIR_PROPERTY_STREAM_ORDERED));
    let sizes = [1, 4, 255, 256, 257, 4097, MIB, MIB + 1, 9 * MIB + 4];
    let blocks = sizes.map(|bytes| resource.allocate(&stream, bytes));
    for (index, block) in blocks.into_iter().enumerate() {
        assert!(block.address != 0 && block.address % 256 == 0, "{block:x?}");
        assert!(blocks[..index].iter().all(|other| !other.overlaps(block)));
        if resource.has(WEIR_PROPERTY_HOST_ACCESSIBLE) {
            block.touch(0xff);
        }
        write(*resource, block, &stream, index as u32);
    }
    for (index, block) in blocks.into_iter().enumerate() {
        verify(*resource, block, &stream, index as u32);
        resource.free(&stream, block);
    }
}

pub fn every_alignment_up_to_2_mib_is_honoured(_: &Gpu, make: Make) {
    let (resource, stream) = (make(), Stream::new());
    let small = resource.allocate(&stream, 8);
    for alignment in (0..=21).map(|shift| 1 << shift) {
        let ordered = resource.try_allocate(&stream, 1000, alignment).unwrap();
        let synchronous = resource.try_allocate_sync(alignment + 4, alignment).unwrap();
        for block in [ordered, synchronous] {
            assert_eq!(block.address % alignment, 0, "{block:x?}");
            write(*resource, block, &stream, 3);
        }
        // Either kind of free takes a block from either kind of allocation.
        resource.free(&stream, synchronous);
        stream.synchronize();
        resource.free_sync(ordered);
    }
    resource.free(&stream, small);
}

pub fn impossible_requests_are_refused_and_leave_it_usable(_: &Gpu, make: Make) {
    let (resource, stream) = (make(), Stream::new());
    for alignment in [3, 384, 4 * MIB, usize::MAX] {
        refused(
            resource.try_allocate(&stream, 8, alignment),
            WEIR_ERROR_INVALID_ARGUMENT,
            "alignment",
        );
        refused(resource.try_allocate_sync(8, alignment), WEIR_ERROR_INVALID_ARGUMENT, "alignment");
    }
    for bytes in [-4isize as usize, usize::MAX - 255, usize::MAX - 2 * MIB, 1 << 63] {
        let mut out = std::ptr::dangling_mut();
        let status =
            unsafe { weir_allocate(resource.0, raw(&stream), bytes, 2 * MIB, &raw mut out) };
        assert!(
            matches!(status, WEIR_ERROR_OUT_OF_MEMORY | WEIR_ERROR_INVALID_ARGUMENT)
                && out.is_null()
        );
        assert_eq!(resource.try_allocate_sync(bytes, 0).unwrap_err().status, status);
    }
    round_trip(*resource, &stream, KIB);
}

pub fn a_wrong_free_is_refused_and_changes_nothing(_: &Gpu, make: Make) {
    let (resource, stream) = (make(), Stream::new());
    let block = resource.allocate(&stream, 8 * KIB);
    write(*resource, block, &stream, 5);
    let interior = Block { address: block.address + 256, ..block };
    let foreign = Block { address: &raw const block as usize, ..block };
    for wrong in [interior, foreign, Block { bytes: 64 * KIB, ..block }] {
        refused(resource.try_free(&stream, wrong), WEIR_ERROR_INVALID_ARGUMENT, "");
        refused(resource.try_free_sync(wrong), WEIR_ERROR_INVALID_ARGUMENT, "");
    }
    round_trip(*resource, &stream, 8 * KIB);
    verify(*resource, block, &stream, 5);
    resource.free(&stream, block);
    refused(resource.try_free(&stream, block), WEIR_ERROR_INVALID_ARGUMENT, "");
    round_trip(*resource, &stream, 8 * KIB);
}

pub fn a_block_is_found_from_inside_and_freed_without_its_size(_: &Gpu, make: Make) {
    let (mut resource, stream) = (make(), Stream::new());
    if resource.has(crate::mock::COLOUR) {
        let block = resource.allocate(&stream, KIB);
        refused(resource.find_block(block.address), WEIR_ERROR_UNSUPPORTED, "tracking");
        refused(resource.free_unsized(&stream, block.address), WEIR_ERROR_UNSUPPORTED, "tracking");
        resource.free(&stream, block);
        resource = create!(weir_tracking_adaptor_create(resource.0, false)).unwrap();
    }
    let requests = [(2, 0), (1000, 64 * KIB), (MIB + 1, 0), (3 * MIB, 0)];
    let blocks =
        requests.map(|(bytes, align)| resource.try_allocate(&stream, bytes, align).unwrap());
    for block in blocks {
        for inside in [block.address, block.address + 1, block.range().end - 1] {
            assert_eq!(resource.find_block(inside).unwrap(), block.range());
        }
        assert_ne!(resource.find_block(block.range().end).ok(), Some(block.range()));
        let not_live = |address| {
            refused(resource.free_unsized(&stream, address), WEIR_ERROR_INVALID_ARGUMENT, "live")
        };
        not_live(block.address + 1);
        write(*resource, block, &stream, 3);
        resource.free_unsized(&stream, block.address).unwrap();
        not_live(block.address);
        refused(resource.find_block(block.address + 1), WEIR_ERROR_INVALID_ARGUMENT, "live");
    }
    let later = resource.allocate(&stream, 5 * KIB);
    assert_eq!(resource.find_block(later.address + KIB).unwrap(), later.range());
    resource.free(&stream, later);
    resource.free_unsized(&stream, 0).unwrap();
}

pub fn a_freed_block_is_not_reused_under_its_work(_: &Gpu, make: Make) {
    let (resource, first, second) = (make(), Stream::new(), Stream::new());
    let for_the_cpu = resource.has(WEIR_PROPERTY_HOST_ACCESSIBLE);
    for (bytes, next) in [(4 * KIB, &second), (2 * MIB, &second), (4 * KIB, &first)] {
        let (old, over) = free_under_work(*resource, &first, bytes);
        let new = resource.allocate(next, bytes);
        assert!(!(for_the_cpu && new.overlaps(old)) || over.load(SeqCst));
        write(*resource, new, next, 2);
        verify(*resource, new, next, 2);
        resource.free(next, new);
    }
}

pub fn synchronous_memory_is_usable_at_once_on_any_stream(_: &Gpu, make: Make) {
    let (resource, first, second) = (make(), Stream::new(), Stream::new());
    let (old, _) = free_under_work(*resource, &first, 2 * MIB);
    let new = resource.allocate_sync(old.bytes);
    write(*resource, new, &second, 2);
    verify(*resource, new, &second, 2);
    second.synchronize();
    resource.free_sync(new);
}

pub fn every_owner_keeps_it_alive_and_equal_resources_share_blocks(_: &Gpu, make: Make) {
    let (original, stream) = (make(), Stream::new());
    let borrowed = *original;
    let (block, clone) = (original.allocate(&stream, KIB), original.clone());
    assert!(clone.equals(*original) && original.equals(*clone));
    drop(original);
    let promoted = borrowed.promote().unwrap();
    assert!(promoted.equals(*clone) && !promoted.equals(Ref(RawRef::NULL)));
    drop(clone);
    round_trip(borrowed, &stream, KIB);

    let twin = make();
    assert_eq!(twin.equals(*promoted), promoted.equals(*twin));
    if twin.equals(*promoted) {
        twin.free(&stream, block);
        refused(promoted.try_free(&stream, block), WEIR_ERROR_INVALID_ARGUMENT, "");
    } else {
        promoted.free(&stream, block);
    }
}

pub fn it_serves_default_streams_and_threads_without_a_context(_: &Gpu, make: Make) {
    let (resource, legacy, explicit) = (make(), Stream::legacy(), Stream::new());
    thread::scope(|scope| {
        for _ in 0..2 {
            scope.spawn(|| {
                use_device(0);
                for stream in [Stream::per_thread(), Stream::legacy(), Stream::blocking()] {
                    round_trip(*resource, &stream, 64 * KIB);
                }
            });
        }
        scope.spawn(|| {
            for stream in [&legacy, &explicit] {
                resource.free(stream, resource.allocate(stream, KIB));
            }
            resource.free_sync(resource.allocate_sync(KIB));
            assert_eq!(current_device(), None);
        });
    });
}

pub fn it_leaves_another_threads_capture_intact(_: &Gpu, make: Make) {
    let (resource, captured, other) = (make(), Stream::new(), Stream::new());
    let capture = captured.capture(CaptureMode::Global);
    thread::scope(|scope| {
        scope.spawn(|| {
            use_device(0);
            for bytes in [KIB, 3 * MIB] {
                round_trip(*resource, &other, bytes);
                assert!(capture.is_intact(), "after the stream-ordered calls");
                resource.free_sync(resource.allocate_sync(bytes));
                assert!(capture.is_intact(), "after the synchronous calls");
            }
        });
    });
    capture.end();
}

pub fn a_captured_block_survives_replays_or_is_refused_harmlessly(gpu: &Gpu, make: Make) {
    let (resource, stream, other) = (make(), Stream::new(), Stream::new());
    let capture = stream.capture(CaptureMode::Global);
    match resource.try_allocate(&stream, MIB, 0) {
        Ok(block) => {
            if on_device(*resource) {
                block.occupy(&stream, 1);
            }
            resource.free(&stream, block);
        }
        Err(failure) => assert!(failure.message.contains("captur"), "{failure:?}"),
    }
    let graph = capture.end();
    graph.launch(&stream);
    round_trip(*resource, &other, MIB);
    graph.launch(&stream);
    gpu.synchronize();
}

pub fn the_last_release_gives_everything_back(gpu: &Gpu, make: Make) {
    let stream = Stream::new();
    let held = || {
        let kinds = ["allocations", "pages", "mappings", "reservations", "pools", "events"];
        gpu.simulator().map(|sim| kinds.map(|kind| sim.get(kind)))
    };
    let before = held();
    let resource = make();
    round_trip(*resource, &stream, 3 * MIB);
    free_under_work(*resource, &stream, KIB);
    drop(resource);
    // What an earlier test left to the background may go meanwhile.
    eventually("the driver's objects were released", || {
        held().iter().flatten().zip(before.iter().flatten()).all(|(now, before)| now <= before)
    });
}
