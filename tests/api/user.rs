//! Resources made of a user's callbacks.

use crate::handle::*;
use crate::mock::{BOTH, Mock, ORDERED, SYNCHRONOUS};
use std::ffi::c_void;
use std::sync::Arc;

#[test]
fn a_borrowed_object_gets_each_call_through_its_own_function() {
    let _gpu = gpu();
    let (mock, stream) = (Mock::over(pool!()), Stream::new());
    let resource = mock.borrow(&BOTH);
    resource.cycle(&stream, KIB);
    resource.free_sync(resource.allocate_sync(KIB));
    resource.free(&stream, resource.allocate(&stream, 0));
    assert_eq!(mock.take_calls(), ["allocate", "deallocate", "allocate_sync", "deallocate_sync"]);
    assert_eq!(Arc::strong_count(&mock), 1);
}

#[test]
fn the_derived_synchronous_allocate_waits_and_the_free_does_not() {
    let gpu = gpu();
    let (mock, busy, other) = (Mock::over(pool!(max_size: 2 * MIB)), Stream::new(), Stream::new());
    let resource = mock.borrow(&ORDERED);
    let old = resource.allocate(&busy, 2 * MIB);
    old.occupy(&busy, 1);
    resource.free(&busy, old);

    let new = resource.allocate_sync(2 * MIB);
    new.exercise(&other, 2);
    other.synchronize();
    let waits = || gpu.simulator().map(|sim| sim.get("host_waits"));
    let before = waits();
    resource.free_sync(new);
    assert_eq!(waits(), before);
    assert_eq!(mock.take_calls(), ["allocate", "deallocate", "allocate", "deallocate"]);
}

#[test]
fn a_synchronous_resource_says_so_until_it_is_lifted() {
    let _gpu = gpu();
    let (mock, stream) = (Mock::over(pool!()), Stream::new());
    let resource = mock.own(&SYNCHRONOUS);
    assert!(!resource.has(WEIR_PROPERTY_STREAM_ORDERED));
    refused(
        resource.try_allocate(&stream, KIB, 0),
        WEIR_ERROR_MISSING_PROPERTY,
        "weir.stream_ordered",
    );

    let lifted = create!(weir_stream_ordered_adaptor_create(resource.0)).unwrap();
    assert!(lifted.has(WEIR_PROPERTY_STREAM_ORDERED));
    let block = lifted.allocate(&stream, KIB);
    block.occupy(&stream, 1);
    lifted.free(&stream, block);
    assert!(stream.is_idle());
    assert_eq!(mock.take_calls(), ["allocate_sync", "deallocate_sync"]);
}

#[test]
fn the_object_is_released_once_after_its_last_owner() {
    let _gpu = gpu();
    let mock = Mock::over(host());
    let owner = mock.own(&BOTH);
    let (clone, promoted) = (owner.clone(), owner.promote().unwrap());
    let pool = properties!().slab_pool(*owner).unwrap();
    drop((owner, clone, promoted));
    pool.free_sync(pool.allocate_sync(KIB));
    assert_eq!(Arc::strong_count(&mock), 2);
    drop(pool);
    assert_eq!(Arc::strong_count(&mock), 1);
    assert_eq!(mock.take_calls(), ["allocate_sync", "deallocate_sync"]);
}

#[test]
fn promoting_a_borrowed_object_needs_its_retain_function() {
    let _gpu = gpu();
    let mock = Mock::over(host());
    refused(
        mock.borrow(&Vtable { retain: None, ..BOTH }).promote(),
        WEIR_ERROR_UNSUPPORTED,
        "retain",
    );
    let owner = mock.borrow(&BOTH).promote().unwrap();
    assert_eq!(Arc::strong_count(&mock), 2);
    assert!(owner.equals(mock.borrow(&BOTH)));
    drop(owner);
    assert_eq!(Arc::strong_count(&mock), 1);
}

#[test]
fn user_resources_are_compared_by_identity_unless_they_have_a_comparison() {
    unsafe extern "C-unwind" fn always(_: *mut c_void, _: *mut c_void, _: *const Vtable) -> i32 {
        1
    }
    let _gpu = gpu();
    let (a, b, comparing) =
        (Mock::over(host()), Mock::over(host()), Vtable { equal: Some(always), ..BOTH });
    assert!(a.borrow(&BOTH).equals(a.borrow(&BOTH)));
    assert!(!a.borrow(&BOTH).equals(b.borrow(&BOTH)));
    assert!(a.own(&comparing).equals(*b.own(&comparing)));
}

#[test]
fn an_incomplete_table_is_refused_and_the_object_stays_the_callers() {
    let _gpu = gpu();
    let mock = Mock::over(host());
    for (table, cause) in [
        (Vtable { struct_size: 8, ..BOTH }, "struct_size"),
        (Vtable { deallocate: None, ..BOTH }, "half"),
        (Vtable { allocate: None, deallocate: None, ..ORDERED }, "no allocate"),
    ] {
        let borrowed = mock.borrow(&table);
        refused(borrowed.try_allocate_sync(8, 0), WEIR_ERROR_INVALID_ARGUMENT, cause);
        refused(
            create!(weir_user_resource_create(borrowed.0.object, &table)),
            WEIR_ERROR_INVALID_ARGUMENT,
            cause,
        );
    }
    assert_eq!(Arc::strong_count(&mock), 1);
}

#[test]
fn a_table_of_the_first_release_or_a_later_one_is_read_only_as_far_as_both_reach() {
    const FIRST_WORDS: usize = 9;
    let _gpu = gpu();
    let (mock, stream) = (Mock::over(pool!()), Stream::new());
    for words in [FIRST_WORDS, 30] {
        // What follows the table would crash if it were called as a function.
        let mut memory = [1usize; 32];
        let table = memory.as_mut_ptr().cast::<Vtable>();
        unsafe { table.write(Vtable { struct_size: words * size_of::<usize>(), ..BOTH }) };
        if words == FIRST_WORDS {
            unsafe { table.cast::<usize>().add(words).write_bytes(1, 32 - words) };
        }
        let table = unsafe { &*table };
        let borrowed = mock.borrow(table);
        let (promoted, owned) = (borrowed.promote().unwrap(), mock.own(table));
        for resource in [borrowed, *promoted, *owned] {
            resource.cycle(&stream, KIB);
            assert!(resource.equals(borrowed));
        }
    }
    assert_eq!(Arc::strong_count(&mock), 1);
}

#[test]
fn a_callbacks_failure_or_bad_result_reaches_the_caller() {
    /// The size chooses what goes wrong.
    unsafe extern "C-unwind" fn allocate(
        _: *mut c_void,
        bytes: usize,
        _: usize,
        out: *mut *mut c_void,
    ) -> Status {
        unsafe {
            out.write(if bytes == 1 { std::ptr::null_mut() } else { 0x1008 as *mut c_void });
            weir_set_last_error_message(c"the quota is spent".as_ptr());
        }
        if bytes == 3 { WEIR_ERROR_OUT_OF_MEMORY } else { WEIR_OK }
    }
    let _gpu = gpu();
    let mock = Mock::over(host());
    let resource = mock.own(&Vtable { allocate_sync: Some(allocate), ..BOTH });
    refused(resource.try_allocate_sync(1, 0), WEIR_ERROR_OUT_OF_MEMORY, "NULL");
    refused(resource.try_allocate_sync(2, 0), WEIR_ERROR_CALLBACK, "not aligned");
    refused(resource.try_allocate_sync(3, 0), WEIR_ERROR_OUT_OF_MEMORY, "the quota is spent");
    assert_eq!(mock.take_calls(), ["deallocate_sync"]);
}
