//! Frees without a size, and what they must leave right. The contract has the plain cases.

use crate::handle::*;
use crate::mock::{BOTH, Mock};
use std::ffi::CString;
use weir_kit::isolated;

/// The action and the size of each row of a log.
fn rows(log: &std::path::Path) -> Vec<String> {
    let row = |line: &str| {
        let fields: Vec<_> = line.split(',').collect();
        format!("{} {}", fields[2], fields[4])
    };
    std::fs::read_to_string(log).unwrap().lines().skip(1).map(row).collect()
}

#[test]
fn adaptors_count_and_log_the_size_that_was_asked_for() {
    let _gpu = gpu();
    let log = std::env::temp_dir().join(format!("weir-sizeless-{}.csv", std::process::id()));
    let path = CString::new(log.to_str().unwrap()).unwrap();
    let aligned = create!(weir_alignment_adaptor_create(pool!().0, 4 * KIB, 0)).unwrap();
    let limit = create!(weir_limit_adaptor_create(aligned.0, GIB, 0)).unwrap();
    let counted = create!(weir_statistics_adaptor_create(limit.0)).unwrap();
    let logged = create!(weir_logging_adaptor_create(counted.0, path.as_ptr(), true)).unwrap();
    let (stack, stream) = (create!(weir_lock_adaptor_create(logged.0)).unwrap(), Stream::new());

    let [kept, freed] = [512, 1001].map(|bytes| stack.allocate(&stream, bytes));
    stack.free_unsized(&stream, freed.address).unwrap();
    assert!(stack.free_unsized(&stream, freed.address).is_err());
    let blank =
        AllocationCounters { struct_size: size_of::<AllocationCounters>(), ..Default::default() };
    let counters = get!(weir_statistics_adaptor_get_counters(stack.0), blank).unwrap();
    assert_eq!((counters.live_bytes, counters.live_blocks), (512, 1));
    assert_eq!(get!(weir_limit_adaptor_get_live_bytes(stack.0)).unwrap(), 512);
    assert_eq!(rows(&log), ["allocate 512", "allocate 1001", "free 1001"]);
    stack.free(&stream, kept);
    std::fs::remove_file(log).unwrap();
}

#[test]
fn a_side_that_is_carved_from_the_other_never_loses_its_slab() {
    let _gpu = gpu();
    let (whole, stream) = (device(0), Stream::new());
    let carved = properties!().slab_pool(*whole).unwrap();
    for (small, large) in [(&whole, &carved), (&carved, &whole)] {
        let pair = create!(weir_routing_adaptor_create(small.0, large.0, MIB)).unwrap();
        for block in [KIB, 2 * MIB].map(|bytes| pair.allocate(&stream, bytes)) {
            assert_eq!(pair.find_block(block.address + 8).unwrap(), block.range());
            pair.free_unsized(&stream, block.address).unwrap();
            refused(pair.find_block(block.address), WEIR_ERROR_INVALID_ARGUMENT, "live");
            refused(pair.free_unsized(&stream, block.address), WEIR_ERROR_INVALID_ARGUMENT, "live");
        }
        assert_eq!(carved.statistics().live_bytes, 0);
        carved.cycle(&stream, 2 * MIB);
    }
}

#[test]
fn a_users_resource_under_a_tracking_adaptor_gets_the_size_back() {
    let _gpu = gpu();
    let (mock, stream) = (Mock::over(pool!()), Stream::new());
    let tracked = create!(weir_tracking_adaptor_create(mock.own(&BOTH).0, false)).unwrap();
    tracked.free_unsized(&stream, tracked.allocate(&stream, 777).address).unwrap();
    assert_eq!(mock.take_calls(), ["allocate", "deallocate"]);
    assert_eq!(mock.upstream.statistics().live_bytes, 0);
}

#[test]
fn the_debugging_layers_hide_their_red_zones_and_log_the_free() {
    let folder = std::env::temp_dir().join(format!("weir-sizeless-{}", std::process::id()));
    let environment = [
        ("WEIR_DEBUG", "sanitizer,poison,leaks,log"),
        ("WEIR_DEBUG_DIR", folder.to_str().unwrap()),
    ];
    isolated(&environment, || {
        let _gpu = gpu();
        let (pool, stream) = (pool!(), Stream::new());
        let block = pool.allocate(&stream, 1000);
        assert_eq!(pool.find_block(block.address + 999).unwrap(), block.range());
        assert!(pool.find_block(block.address + 1000).is_err());
        pool.free_unsized(&stream, block.address).unwrap();
        assert!(pool.find_block(block.address).is_err());
        let folder = std::path::PathBuf::from(std::env::var("WEIR_DEBUG_DIR").unwrap());
        let log = folder.join(format!("weir-{}-device-pool-1.csv", std::process::id()));
        assert_eq!(rows(&log), ["allocate 1000", "free 1000"]);
        std::fs::remove_dir_all(folder).unwrap();
    });
}

#[test]
fn a_buffer_resource_credits_each_type_of_memory() {
    let _gpu = gpu();
    let (pool, pinned, stream) = (pool!(), properties!(), Stream::new());
    let whole =
        get!(weir_buffer_resource_create(pool.0, pinned.0, -1, 1, std::ptr::null())).unwrap();
    let live = |kind| {
        let blank = MemoryBalance { struct_size: size_of::<MemoryBalance>(), ..Default::default() };
        get!(weir_buffer_resource_get_balance(whole, kind), blank).unwrap().live
    };
    let tiers = unsafe {
        [
            (WEIR_MEMORY_DEVICE, weir_buffer_resource_device_ref(whole)),
            (WEIR_MEMORY_PINNED_HOST, weir_buffer_resource_try_pinned_ref(whole)),
            (WEIR_MEMORY_HOST, weir_buffer_resource_host_ref(whole)),
        ]
    };
    for (kind, tier) in tiers.map(|(kind, tier)| (kind, Ref(tier))) {
        let block = tier.allocate(&stream, 1001);
        assert_eq!(
            (tier.find_block(block.address + 7).unwrap(), live(kind)),
            (block.range(), 1001)
        );
        tier.free_unsized(&stream, block.address).unwrap();
        assert_eq!(live(kind), 0);
    }
    unsafe { weir_buffer_resource_release(whole) };
}
