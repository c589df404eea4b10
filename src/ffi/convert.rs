//! Every conversion between C's pointers and Rust's references.
//!
//! These take only the arguments of an exported function, whose caller has promised that they are
//! valid, and what they give must not outlive that call.

use crate::driver::life;
use crate::error::{Error, Result, Status, guard};
use crate::resource::pool::Pool;
use crate::resource::sized_struct::{self, SizedStruct};
use crate::resource::{AnyResource, Node, Resource, ResourceRef, Vtable};
use std::ffi::{CStr, c_char, c_void};
use std::mem::MaybeUninit;
use std::ptr::{null, null_mut};

/// A borrowed resource: free to copy, never released, and valid as long as the resource lives,
/// through any owner. To borrow an object of your own, set both fields. Call a ref only through
/// Weir's functions. The null ref has a NULL table.
#[repr(C)]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct RawRef {
    pub object: *mut c_void,
    pub vtable: *const Vtable,
}

impl RawRef {
    /// cbindgen:ignore
    pub const NULL: Self = Self { object: null_mut(), vtable: null() };

    /// The resource, for the length of the exported call. A forked child is refused.
    #[inline(always)]
    pub(super) fn get<'call>(self) -> Result<ResourceRef<'call>> {
        if life::is_forked() {
            return Err(life::ended());
        }
        self.get_in_any_process()
    }

    /// The resource, if it is one of Weir's own.
    #[inline(always)]
    pub(super) fn native<'call>(self) -> Option<&'call dyn Resource> {
        // SAFETY: the header requires a ref that is passed in to be null or valid.
        unsafe { Node::resource_of(self.object, self.vtable) }
    }

    /// The resource, if it is a pool itself.
    #[inline(always)]
    pub(super) fn pool<'call>(self) -> Option<&'call Pool> {
        // SAFETY: as in `native`.
        unsafe { Node::pool_of(self.object, self.vtable) }
    }

    /// For calls that take no lock and leave the driver alone.
    #[inline(always)]
    pub(super) fn get_in_any_process<'call>(self) -> Result<ResourceRef<'call>> {
        // SAFETY: the header requires a ref that is passed in to be null or valid.
        unsafe { ResourceRef::from_parts(self.object, self.vtable) }
    }

    /// The nearest resource of this type, here or behind adaptors. `what` names it in the error.
    pub(super) fn find<'call, R: Resource>(self, what: &str) -> Result<&'call R> {
        self.get()?
            .find()
            .ok_or_else(|| Error::InvalidArgument(format!("the resource is not {what}")))
    }
}

impl From<ResourceRef<'_>> for RawRef {
    fn from(resource: ResourceRef<'_>) -> Self {
        let (object, vtable) = resource.parts();
        Self { object, vtable }
    }
}

#[cold]
pub(super) fn null_argument(name: &str) -> Error {
    Error::InvalidArgument(format!("the argument `{name}` is NULL"))
}

pub(super) fn borrow<'call, T>(pointer: *const T, name: &str) -> Result<&'call T> {
    // SAFETY: the header requires a pointer that is passed in to be null or valid.
    unsafe { pointer.as_ref() }.ok_or_else(|| null_argument(name))
}

pub(super) fn borrow_mut<'call, T>(pointer: *mut T, name: &str) -> Result<&'call mut T> {
    // SAFETY: as in `borrow`; the header says which objects are for one thread at a time.
    unsafe { pointer.as_mut() }.ok_or_else(|| null_argument(name))
}

/// A place for a result, which may hold anything until it is written.
#[inline(always)]
pub(super) fn place<'call, T>(pointer: *mut T, name: &str) -> Result<&'call mut MaybeUninit<T>> {
    borrow_mut(pointer.cast(), name)
}

pub(super) fn string<'call>(pointer: *const c_char, name: &str) -> Result<&'call CStr> {
    borrow(pointer, name)?;
    // SAFETY: the header requires strings to end in NUL.
    Ok(unsafe { CStr::from_ptr(pointer) })
}

/// An array, which may be NULL if it is empty.
pub(super) fn slice<'call, T>(pointer: *const T, count: usize, name: &str) -> Result<&'call [T]> {
    if count == 0 {
        return Ok(&[]);
    }
    check_array(pointer, count, name)?;
    // SAFETY: the header requires an array to be as long as its count says.
    Ok(unsafe { std::slice::from_raw_parts(pointer, count) })
}

pub(super) fn slice_mut<'call, T>(
    pointer: *mut T,
    count: usize,
    name: &str,
) -> Result<&'call mut [T]> {
    if count == 0 {
        return Ok(&mut []);
    }
    check_array(pointer, count, name)?;
    // SAFETY: as in `slice`.
    Ok(unsafe { std::slice::from_raw_parts_mut(pointer, count) })
}

fn check_array<T>(pointer: *const T, count: usize, name: &str) -> Result<()> {
    borrow(pointer, name)?;
    let too_long =
        |_| Error::InvalidArgument(format!("the argument `{name}` cannot have {count} items"));
    std::alloc::Layout::array::<T>(count).map(drop).map_err(too_long)
}

/// Writes a result that is computed only once its place is known to exist.
#[inline(always)]
pub(super) fn answer<T>(out: *mut T, compute: impl FnOnce() -> Result<T>) -> Status {
    guard(|| {
        place(out, "out")?.write(compute()?);
        Ok(())
    })
}

/// As [`answer`] for a pointer, which is NULL after a failure.
#[inline(always)]
pub(super) fn answer_pointer<T>(
    out: *mut *mut T,
    compute: impl FnOnce() -> Result<*mut T>,
) -> Status {
    guard(|| {
        let out = place(out, "out")?.write(null_mut());
        *out = compute()?;
        Ok(())
    })
}

/// As [`answer_pointer`] for an address.
#[inline(always)]
pub(super) fn answer_address(
    out: *mut *mut c_void,
    compute: impl FnOnce() -> Result<usize>,
) -> Status {
    answer_pointer(out, || compute().map(std::ptr::with_exposed_provenance_mut))
}

/// Gives the caller a new object, to be passed to [`destroy`].
pub(super) fn create<T>(out: *mut *mut T, make: impl FnOnce() -> Result<T>) -> Status {
    answer_pointer(out, || Ok(Box::into_raw(Box::new(make()?))))
}

pub(super) fn create_resource<R: Resource>(
    out: *mut *mut AnyResource,
    make: impl FnOnce() -> Result<R>,
) -> Status {
    create(out, || make().map(AnyResource::new))
}

/// Drops an object from [`create`]. NULL does nothing, and so does a forked child.
pub(super) fn destroy<T>(object: *mut T) {
    if !object.is_null() && !life::is_forked() {
        guard(|| {
            // SAFETY: the header requires an object to be released once, and not used afterwards.
            drop(unsafe { Box::from_raw(object) });
            crate::resource::lent::trim_abandoned();
            Ok(())
        });
    }
}

/// Fills a struct that opens with its size, as far as the caller's version of it reaches.
/// `T` is `repr(C)`, has no padding, and its first field is that size.
pub(super) fn fill<T: Copy>(out: *mut T, compute: impl FnOnce() -> Result<T>) -> Status {
    const WORD: usize = size_of::<usize>();
    guard(|| {
        let size = *borrow(out.cast_const().cast::<usize>(), "out")?;
        if size <= WORD {
            return Err(Error::InvalidArgument(format!(
                "struct_size is {size}; set it to the struct's size"
            )));
        }
        let value = compute()?;
        let (from, to) = (std::ptr::from_ref(&value).cast::<u8>(), out.cast::<u8>());
        // SAFETY: both structs are at least as long as the shorter size.
        unsafe {
            from.add(WORD).copy_to_nonoverlapping(to.add(WORD), size.min(size_of::<T>()) - WORD)
        };
        Ok(())
    })
}

/// Reads a struct that opens with its size, which may be that of any release.
pub(super) fn read<T: SizedStruct>(pointer: *const T, name: &str) -> Result<T> {
    borrow(pointer.cast::<usize>(), name)?;
    // SAFETY: the header requires the struct to be as long as its size says.
    unsafe { sized_struct::read(pointer) }.ok_or_else(|| {
        Error::InvalidArgument(format!("the argument `{name}` has too small a struct_size"))
    })
}

/// As [`fill`] for a struct that the caller may decline with NULL.
pub(super) fn fill_if_wanted<T: Copy>(out: *mut T, compute: impl FnOnce() -> Result<T>) -> Status {
    if out.is_null() { guard(|| compute().map(drop)) } else { fill(out, compute) }
}

/// Ends Weir's use of a callback's data. It is called once, on any thread, and may be NULL.
pub type Destructor = Option<unsafe extern "C-unwind" fn(user_data: *mut c_void)>;

/// A callback's data, destroyed on drop. Make it last, so that a failure leaves it the caller's.
pub(super) struct UserData {
    pointer: *mut c_void,
    destructor: Destructor,
}

// SAFETY: the header says that callbacks and their destructors run on any thread.
unsafe impl Send for UserData {}
// SAFETY: as above.
unsafe impl Sync for UserData {}

impl UserData {
    pub(super) fn new(pointer: *mut c_void, destructor: Destructor) -> Self {
        Self { pointer, destructor }
    }

    pub(super) fn get(&self) -> *mut c_void {
        self.pointer
    }
}

impl Drop for UserData {
    fn drop(&mut self) {
        if let Some(destructor) = self.destructor {
            // SAFETY: the user's function, called once with the user's data.
            unsafe { destructor(self.pointer) };
        }
    }
}

#[cfg(test)]
mod tests;
