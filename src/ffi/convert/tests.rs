//! Callers' structs, read by a library in which they have grown.

use super::{SizedStruct, read};
use crate::ffi::{IpcHandle, SharedPool, Vtable};

const WORD: usize = size_of::<usize>();

/// A struct as a later release would have it.
#[repr(C)]
#[derive(Clone, Copy)]
struct Grown<T> {
    first: T,
    added: [usize; 2],
}

// SAFETY: it opens with a `T`, and the rest is integers.
unsafe impl<T: SizedStruct> SizedStruct for Grown<T> {
    const FIRST_SIZE: usize = T::FIRST_SIZE;
}

/// The words that are read from a struct of this size, which is all ones after its first word
/// and ends within a word of an unreadable page.
fn words_read<T: SizedStruct>(size: usize) -> Option<Vec<usize>> {
    const SPAN: usize = 64 << 10;
    let (access, flags) =
        (libc::PROT_READ | libc::PROT_WRITE, libc::MAP_PRIVATE | libc::MAP_ANONYMOUS);
    // SAFETY: the struct lies within the first half of a mapping of this function's own.
    unsafe {
        let map = libc::mmap(std::ptr::null_mut(), 2 * SPAN, access, flags, -1, 0);
        assert_eq!(libc::mprotect(map.add(SPAN), SPAN, libc::PROT_NONE), 0);
        map.write_bytes(0xff, SPAN);
        let start = map.add(SPAN - size.next_multiple_of(WORD));
        start.cast::<usize>().write(size);
        let value = read(start.cast::<T>(), "struct").ok();
        libc::munmap(map, 2 * SPAN);
        let words = std::ptr::from_ref(value.as_ref()?).cast::<usize>();
        Some(std::slice::from_raw_parts(words, size_of::<T>() / WORD)[1..].to_vec())
    }
}

fn accepts_every_size_from<T: SizedStruct>(released: usize) {
    assert_eq!(words_read::<Grown<T>>(released - WORD), None);
    for size in released..size_of::<Grown<T>>() + 2 * WORD {
        let word = |index| if (index + 1) * WORD <= size { usize::MAX } else { 0 };
        let expected = (1..size_of::<Grown<T>>() / WORD).map(word).collect();
        assert_eq!(words_read::<Grown<T>>(size), Some(expected), "a size of {size}");
    }
}

#[test]
fn a_grown_struct_takes_each_released_size_and_reads_nothing_past_it() {
    accepts_every_size_from::<Vtable>(72);
    accepts_every_size_from::<IpcHandle>(96);
    accepts_every_size_from::<SharedPool>(80);
}
