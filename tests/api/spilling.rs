//! Spillable buffers under callbacks and in contexts of the user's. `tests/budget` has the rest.

use crate::handle::*;
use crate::mock::{BOTH, Mock};
use std::cell::{Cell, RefCell};
use std::ffi::c_void;
use std::ptr::null;

pub struct Budget(pub *mut BufferResource);

impl Budget {
    pub fn over(device: Ref) -> Self {
        Self(get!(weir_buffer_resource_create(device.0, null(), -1, 1, null())).unwrap())
    }

    fn device(&self) -> Ref {
        Ref(unsafe { weir_buffer_resource_device_ref(self.0) })
    }

    pub fn spillable(&self, stream: &Stream, bytes: usize) -> *mut Spillable {
        let buffer = get!(weir_buffer_create(self.device().0, raw(stream), bytes, 0)).unwrap();
        stream.fill(unsafe { weir_buffer_data(buffer) } as usize, bytes, 1);
        get!(weir_spillable_create(buffer)).unwrap()
    }

    fn live(&self, kind: MemoryTypeCode) -> i64 {
        let start = MemoryBalance { struct_size: size_of::<MemoryBalance>(), ..Default::default() };
        get!(weir_buffer_resource_get_balance(self.0, kind), start).unwrap().live
    }
}

impl Drop for Budget {
    fn drop(&mut self) {
        unsafe { weir_buffer_resource_release(self.0) };
    }
}

#[test]
fn a_failure_callback_that_spills_everything_is_refused_the_buffer_being_restored() {
    #[derive(Default)]
    struct Cache {
        all: RefCell<Vec<*mut Spillable>>,
        refusals: Cell<u32>,
    }
    unsafe extern "C-unwind" fn spill_all(
        cache: *mut c_void,
        _bytes: usize,
        _attempt: usize,
        retry: *mut i32,
    ) -> Status {
        let cache = unsafe { &*cache.cast::<Cache>() };
        for &spillable in cache.all.borrow().iter() {
            let refused = unsafe { weir_spillable_spill(spillable) } == WEIR_ERROR_INVALID_STATE;
            cache.refusals.set(cache.refusals.get() + u32::from(refused));
        }
        unsafe { retry.write(1) };
        WEIR_OK
    }
    let _gpu = gpu();
    let (pool, stream, cache) = (pool!(max_size: 2 * MIB), Stream::new(), Cache::default());
    let data = (&raw const cache).cast_mut().cast();
    let device =
        create!(weir_failure_callback_adaptor_create(pool.0, 1, Some(spill_all), data, None));
    let budget = Budget::over(*device.unwrap());
    for _ in 0..2 {
        let spillable = budget.spillable(&stream, 2 * MIB);
        cache.all.borrow_mut().push(spillable);
    }
    let first = cache.all.borrow()[0];
    stream.check(get!(weir_spillable_acquire(first, raw(&stream))).unwrap() as usize, 2 * MIB, 1);
    call!(weir_spillable_give_back(first, raw(&stream))).unwrap();
    assert_eq!(cache.refusals.get(), 1);
    cache.all.take().into_iter().for_each(|spillable| unsafe { weir_spillable_destroy(spillable) });
}

#[test]
fn a_resource_may_destroy_the_buffer_that_is_being_spilled_out_of_it() {
    thread_local!(static GARBAGE: Cell<*mut Spillable> = Cell::default());
    unsafe extern "C-unwind" fn collect_and_free(
        object: *mut c_void,
        stream: weir::ffi::Stream,
        ptr: *mut c_void,
        bytes: usize,
        alignment: usize,
    ) -> Status {
        unsafe {
            weir_spillable_destroy(GARBAGE.take());
            BOTH.deallocate.unwrap()(object, stream, ptr, bytes, alignment)
        }
    }
    let _gpu = gpu();
    let (mock, stream) = (Mock::over(pool!()), Stream::new());
    let budget = Budget::over(*mock.own(&Vtable { deallocate: Some(collect_and_free), ..BOTH }));
    GARBAGE.set(budget.spillable(&stream, MIB));
    assert_eq!(get!(weir_buffer_resource_spill(budget.0, MIB)).unwrap(), MIB);
    assert_eq!([WEIR_MEMORY_DEVICE, WEIR_MEMORY_HOST].map(|kind| budget.live(kind)), [0, 0]);
    drop(budget);
    assert_eq!(std::sync::Arc::strong_count(&mock), 1);
}

#[test]
fn a_spill_follows_the_null_stream_of_the_callers_own_context() {
    if gpu().simulator().is_some() {
        return weir_kit::skip("the simulated driver cannot make a context");
    }
    let (_gpu, stream, mut context) = (gpu(), Stream::new(), 0usize);
    let budget = Budget::over(*pool!());
    let spillable = budget.spillable(&stream, MIB);
    cu_ok!(cuCtxCreate_v2(&raw mut context, 0u32, 0i32));
    let null = Stream::legacy();
    let data = get!(weir_spillable_acquire(spillable, raw(&null))).unwrap() as usize;
    null.call(|| std::thread::sleep(5 * SLOW));
    null.memset(data, 7, MIB);
    call!(weir_spillable_give_back(spillable, raw(&null))).unwrap();
    cu_ok!(cuCtxPopCurrent_v2(&raw mut context));
    call!(weir_spillable_spill(spillable)).unwrap();
    let data = get!(weir_spillable_acquire(spillable, raw(&stream))).unwrap() as usize;
    assert!(stream.read(data, MIB) == vec![7; MIB]);
    call!(weir_spillable_give_back(spillable, raw(&stream))).unwrap();
    unsafe { weir_spillable_destroy(spillable) };
    drop(budget);
    cu_ok!(cuCtxDestroy_v2(context));
}
