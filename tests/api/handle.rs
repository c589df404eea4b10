//! The C ABI's handles with destructors, and its statuses as results.

use std::ffi::{CStr, CString, c_void};
use std::ops::{Deref, Range};
use std::ptr::null_mut;
use std::time::Duration;

pub use weir::ffi::*;
pub use weir_kit::{
    CaptureMode, GIB, Gpu, KIB, MIB, Stream, cu, cu_ok, eventually, gpu, simulator,
};

/// Long enough that work which is wrongly not waited for loses the race on a GPU.
pub const SLOW: Duration = Duration::from_millis(20);

#[derive(Debug)]
pub struct Failure {
    pub status: Status,
    pub message: String,
}

pub type Outcome<T = ()> = std::result::Result<T, Failure>;

pub fn outcome(status: Status) -> Outcome {
    if status == WEIR_OK {
        return Ok(());
    }
    let message = unsafe { CStr::from_ptr(weir_last_error_message()) };
    Err(Failure { status, message: message.to_string_lossy().into_owned() })
}

/// Calls a function of the ABI.
macro_rules! call {
    ($function:ident($($argument:expr),*)) => {{
        #[allow(unused_unsafe)]
        let status = unsafe { $function($($argument),*) };
        $crate::handle::outcome(status)
    }};
}

/// Calls a function whose last argument is its result, which starts as the given value or the default.
macro_rules! get {
    ($function:ident($($argument:expr),*)) => { get!($function($($argument),*), Default::default()) };
    ($function:ident($($argument:expr),*), $start:expr) => {{
        let mut out = $start;
        call!($function($($argument,)* &raw mut out)).map(|()| out)
    }};
}

/// Calls a function that makes a resource.
macro_rules! create {
    ($function:ident($($argument:expr),*)) => {
        get!($function($($argument),*)).map($crate::handle::Resource::adopt)
    };
}

/// Makes pool properties from their setters: `properties!(max_size: GIB, compact: true)`.
macro_rules! properties {
    ($($name:ident: $value:expr),*) => { $crate::handle::Properties::new()$(.$name($value))* };
}

/// Makes a device pool with these properties.
macro_rules! pool {
    ($($name:ident: $value:expr),*) => { properties!($($name: $value),*).device_pool().unwrap() };
}

/// Asserts that a call failed with this status, and that the message contains these words.
#[track_caller]
pub fn refused<T>(result: Outcome<T>, status: Status, words: &str) -> String {
    let Err(failure) = result else { panic!("the call succeeded") };
    assert!(failure.status == status && failure.message.contains(words), "{failure:?}");
    assert!(!failure.message.is_empty());
    failure.message
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Block {
    pub address: usize,
    pub bytes: usize,
    pub alignment: usize,
}

impl Block {
    pub fn ptr(self) -> *mut c_void {
        self.address as *mut c_void
    }

    pub fn range(self) -> Range<usize> {
        self.address..self.address + self.bytes
    }

    pub fn overlaps(self, other: Block) -> bool {
        self.address < other.range().end && other.address < self.range().end
    }

    pub fn fill(self, stream: &Stream, seed: u32) {
        stream.fill(self.address, self.bytes, seed);
    }

    pub fn check(self, stream: &Stream, seed: u32) {
        stream.check(self.address, self.bytes, seed);
    }

    /// Writes a pattern and reads it back at once.
    pub fn exercise(self, stream: &Stream, seed: u32) {
        self.fill(stream, seed);
        self.check(stream, seed);
    }

    /// Writes a pattern and reads it back much later, so that another user in between is noticed.
    pub fn occupy(self, stream: &Stream, seed: u32) {
        self.fill(stream, seed);
        stream.slow_check(self.address, self.bytes, seed, SLOW);
    }

    /// For host-accessible memory: writes it from the CPU.
    pub fn touch(self, value: u8) {
        if !weir_kit::driver::is_real() {
            weir_kit::Simulator.host_write(self.address, self.bytes);
        }
        unsafe { self.ptr().write_bytes(value, self.bytes) };
    }
}

pub fn raw(stream: &Stream) -> weir::ffi::Stream {
    weir::ffi::Stream(stream.handle())
}

/// A `weir_resource_ref`.
#[derive(Clone, Copy, Debug)]
pub struct Ref(pub RawRef);

unsafe impl Send for Ref {}
unsafe impl Sync for Ref {}

impl Ref {
    pub fn try_allocate(self, stream: &Stream, bytes: usize, alignment: usize) -> Outcome<Block> {
        let address = get!(weir_allocate(self.0, raw(stream), bytes, alignment))? as usize;
        Ok(Block { address, bytes, alignment })
    }

    pub fn try_allocate_sync(self, bytes: usize, alignment: usize) -> Outcome<Block> {
        let address = get!(weir_allocate_sync(self.0, bytes, alignment))? as usize;
        Ok(Block { address, bytes, alignment })
    }

    pub fn try_free(self, stream: &Stream, block: Block) -> Outcome {
        call!(weir_deallocate(self.0, raw(stream), block.ptr(), block.bytes, block.alignment))
    }

    pub fn try_free_sync(self, block: Block) -> Outcome {
        call!(weir_deallocate_sync(self.0, block.ptr(), block.bytes, block.alignment))
    }

    pub fn free_unsized(self, stream: &Stream, address: usize) -> Outcome {
        call!(weir_free(self.0, raw(stream), address as *mut c_void))
    }

    pub fn find_block(self, inside: usize) -> Outcome<Range<usize>> {
        let mut start = null_mut();
        let bytes = get!(weir_find_block(self.0, inside as *const c_void, &raw mut start))?;
        Ok(start as usize..start as usize + bytes)
    }

    #[track_caller]
    pub fn allocate(self, stream: &Stream, bytes: usize) -> Block {
        self.try_allocate(stream, bytes, 0).unwrap()
    }

    #[track_caller]
    pub fn allocate_sync(self, bytes: usize) -> Block {
        self.try_allocate_sync(bytes, 0).unwrap()
    }

    #[track_caller]
    pub fn free(self, stream: &Stream, block: Block) {
        self.try_free(stream, block).unwrap();
    }

    #[track_caller]
    pub fn free_sync(self, block: Block) {
        self.try_free_sync(block).unwrap();
    }

    /// Allocates a block, writes and verifies it, and frees it.
    #[track_caller]
    pub fn cycle(self, stream: &Stream, bytes: usize) -> Block {
        let block = self.allocate(stream, bytes);
        block.exercise(stream, 0xc7c1e);
        self.free(stream, block);
        block
    }

    /// Takes a stream past its first frees, which a pool fences one by one.
    pub fn warm_up(self, stream: &Stream, bytes: usize) {
        for _ in 0..200 {
            self.free(stream, self.allocate(stream, bytes));
        }
    }

    pub fn record_stream(self, block: Block, stream: &Stream) -> Outcome {
        call!(weir_record_stream(self.0, raw(stream), block.ptr()))
    }

    pub fn promote(self) -> Outcome<Resource> {
        create!(weir_resource_ref_promote(self.0))
    }

    pub fn equals(self, other: Ref) -> bool {
        unsafe { weir_resource_equal(self.0, other.0) }
    }

    pub fn has(self, property: &CStr) -> bool {
        unsafe { weir_resource_has_property(self.0, property.as_ptr()) }
    }

    pub fn property<T: Default>(self, name: &CStr) -> Outcome<T> {
        let mut value = T::default();
        call!(weir_resource_get_property(
            self.0,
            name.as_ptr(),
            (&raw mut value).cast(),
            size_of::<T>()
        ))?;
        Ok(value)
    }

    #[track_caller]
    pub fn statistics(self) -> PoolStatistics {
        let start =
            PoolStatistics { struct_size: size_of::<PoolStatistics>(), ..Default::default() };
        get!(weir_pool_get_statistics(self.0), start).unwrap()
    }

    #[track_caller]
    pub fn trim(self, keep: usize) -> usize {
        get!(weir_pool_trim(self.0, keep)).unwrap()
    }

    #[track_caller]
    pub fn set_max_size(self, bytes: usize) {
        call!(weir_pool_set_max_size(self.0, bytes)).unwrap();
    }

    pub fn pause(self, to: u32, flags: u32) -> Outcome {
        let directory = CString::new(std::env::temp_dir().to_str().unwrap()).unwrap();
        let directory =
            if to == WEIR_PAUSE_TO_DISK { directory.as_ptr() } else { std::ptr::null() };
        call!(weir_pool_pause(self.0, to, flags, directory))
    }

    pub fn resume(self) -> Outcome {
        call!(weir_pool_resume(self.0))
    }

    pub fn is_paused(self) -> bool {
        get!(weir_pool_is_paused(self.0)).unwrap()
    }

    pub fn backing(self) -> BackingCode {
        get!(weir_pool_get_backing(self.0)).unwrap()
    }

    /// The physical pieces under a live block.
    pub fn extents(self, block: Block) -> Vec<Range<usize>> {
        let (mut extents, mut at) = (Vec::new(), block.address);
        while at < block.range().end {
            let mut base = null_mut();
            let bytes =
                get!(weir_pool_get_extent(self.0, at as *const c_void, &raw mut base)).unwrap();
            let extent = base as usize..base as usize + bytes;
            assert!(extent.contains(&at));
            at = extent.end;
            extents.push(extent);
        }
        extents
    }
}

/// A `weir_any_resource`.
#[derive(Debug)]
pub struct Resource {
    owner: usize,
    borrowed: Ref,
}

impl Resource {
    pub fn adopt(owner: *mut AnyResource) -> Self {
        Self { owner: owner as usize, borrowed: Ref(unsafe { weir_any_resource_ref(owner) }) }
    }
}

impl Deref for Resource {
    type Target = Ref;

    fn deref(&self) -> &Ref {
        &self.borrowed
    }
}

impl Clone for Resource {
    fn clone(&self) -> Self {
        create!(weir_any_resource_clone(self.owner as *const AnyResource)).unwrap()
    }
}

impl Drop for Resource {
    fn drop(&mut self) {
        unsafe { weir_any_resource_release(self.owner as *mut AnyResource) };
    }
}

/// A `weir_pool_properties`.
pub struct Properties(pub *mut PoolProperties);

macro_rules! setters {
    ($($name:ident($type:ty) = $function:ident,)*) => {$(
        #[track_caller]
        pub fn $name(self, value: $type) -> Self {
            call!($function(self.0, value)).unwrap();
            self
        }
    )*};
}

impl Properties {
    pub fn new() -> Self {
        Self(get!(weir_pool_properties_create()).unwrap())
    }

    setters! {
        initial_size(usize) = weir_pool_properties_set_initial_size,
        max_size(usize) = weir_pool_properties_set_max_size,
        release_threshold(usize) = weir_pool_properties_set_release_threshold,
        page_size(usize) = weir_pool_properties_set_page_size,
        device(i32) = weir_pool_properties_set_device,
        numa_node(i32) = weir_pool_properties_set_numa_node,
        export_handle_type(i32) = weir_pool_properties_set_export_handle_type,
        backing(i32) = weir_pool_properties_set_backing,
        eager_fences(bool) = weir_pool_properties_set_eager_fences,
        compact(bool) = weir_pool_properties_set_compact,
        headroom(usize) = weir_pool_properties_set_headroom,
        idle_timeout(i64) = weir_pool_properties_set_idle_timeout,
    }

    pub fn device_pool(&self) -> Outcome<Resource> {
        create!(weir_device_pool_create(self.0))
    }

    pub fn pinned_pool(&self) -> Outcome<Resource> {
        create!(weir_pinned_pool_create(self.0))
    }

    pub fn driver_pool(&self) -> Outcome<Resource> {
        create!(weir_driver_pool_create(self.0))
    }

    pub fn slab_pool(&self, upstream: Ref) -> Outcome<Resource> {
        create!(weir_slab_pool_create(upstream.0, self.0))
    }
}

impl Drop for Properties {
    fn drop(&mut self) {
        unsafe { weir_pool_properties_destroy(self.0) };
    }
}

pub fn host() -> Resource {
    create!(weir_host_resource_create()).unwrap()
}

pub fn pinned() -> Resource {
    create!(weir_pinned_resource_create()).unwrap()
}

pub fn device(ordinal: i32) -> Resource {
    create!(weir_device_resource_create(ordinal)).unwrap()
}

pub fn managed() -> Resource {
    create!(weir_managed_resource_create(0)).unwrap()
}
