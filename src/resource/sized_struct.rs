//! Reading a caller's struct that opens with its size, whichever release it was compiled for.
#![allow(unsafe_code)]

use std::mem::MaybeUninit;

const WORD: usize = size_of::<usize>();

/// # Safety
/// The type is `repr(C)`, its first field is its size as a `usize`, and any bits or zeroes that a
/// caller may leave in a field are valid there.
pub(crate) unsafe trait SizedStruct: Copy {
    /// Its size in the first release that had it. This never changes, and later fields must give
    /// zero the meaning of "not set".
    const FIRST_SIZE: usize;
}

/// Copies as much as the caller's struct has, and leaves the fields that it lacks zero. `None` if
/// it is smaller than any release's.
///
/// # Safety
/// The pointer is to a struct as long as its first field says.
#[inline(always)]
pub(crate) unsafe fn read<T: SizedStruct>(pointer: *const T) -> Option<T> {
    const { assert!(WORD <= T::FIRST_SIZE && T::FIRST_SIZE <= size_of::<T>()) };
    // SAFETY: the size is read first, and then no more than it gives.
    unsafe {
        match pointer.cast::<usize>().read() {
            size if size >= size_of::<T>() => Some(pointer.read()),
            size if size >= T::FIRST_SIZE => {
                let mut value = MaybeUninit::<T>::zeroed();
                // Whole words only, so that a wrong size cannot give half of a pointer.
                pointer.cast::<u8>().copy_to(value.as_mut_ptr().cast(), size / WORD * WORD);
                Some(value.assume_init())
            }
            _ => None,
        }
    }
}
