//! Host arrays that are read at random, where address translation is much of the cost.

use super::host::{HUGE_PAGE, advise_huge_pages};
use std::alloc::{Layout, alloc, dealloc, handle_alloc_error};
use std::ops::{Deref, DerefMut};
use std::ptr::NonNull;

/// A fixed-size array. From half a huge page up it starts on one, and those that it fills are huge.
pub struct Table<T> {
    items: NonNull<[T]>,
    layout: Layout,
}

// SAFETY: a table owns its items, as a `Box` does.
unsafe impl<T: Send> Send for Table<T> {}

impl<T: Copy> Table<T> {
    /// `count` copies of `value`.
    pub fn new(count: usize, value: T) -> Self {
        let mut layout = Layout::array::<T>(count).expect("a table fits the address space");
        assert!(layout.size() > 0);
        if layout.size() >= HUGE_PAGE / 2 {
            layout = layout.align_to(HUGE_PAGE).expect("as above");
        }
        // SAFETY: the size is not zero.
        let first =
            NonNull::new(unsafe { alloc(layout) }).unwrap_or_else(|| handle_alloc_error(layout));
        if layout.align() == HUGE_PAGE {
            let whole = layout.size() / HUGE_PAGE * HUGE_PAGE;
            // SAFETY: the pages are this table's, and hold nothing yet. The heap may have had
            // small pages here, which would stay.
            unsafe { libc::madvise(first.as_ptr().cast(), whole, libc::MADV_DONTNEED) };
            advise_huge_pages(first.addr().get(), whole);
        }
        let first = first.cast::<T>();
        // SAFETY: the allocation is aligned for `T` and has room for this many.
        (0..count).for_each(|index| unsafe { first.add(index).write(value) });
        Self { items: NonNull::slice_from_raw_parts(first, count), layout }
    }

    /// The first item's address, if the table is on huge pages.
    pub fn huge_address(&self) -> Option<usize> {
        (self.layout.align() == HUGE_PAGE).then(|| self.items.addr().get())
    }
}

impl<T> Deref for Table<T> {
    type Target = [T];

    #[inline(always)]
    fn deref(&self) -> &[T] {
        // SAFETY: the items are initialised and this object's.
        unsafe { self.items.as_ref() }
    }
}

impl<T> DerefMut for Table<T> {
    #[inline(always)]
    fn deref_mut(&mut self) -> &mut [T] {
        // SAFETY: as in `deref`.
        unsafe { self.items.as_mut() }
    }
}

impl<T> Drop for Table<T> {
    fn drop(&mut self) {
        // SAFETY: `new` allocated the items with this layout.
        unsafe { dealloc(self.items.as_ptr().cast(), self.layout) };
    }
}

/// Starts loading a cache line. Any address is harmless.
#[inline(always)]
pub fn prefetch(address: usize) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: the instruction cannot fault, and every x86-64 processor has it.
    unsafe {
        use std::arch::x86_64::{_MM_HINT_T0, _mm_prefetch};
        _mm_prefetch::<_MM_HINT_T0>(std::ptr::without_provenance(address));
    }
    #[cfg(not(target_arch = "x86_64"))]
    let _ = address;
}
