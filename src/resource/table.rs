//! The table of functions behind a ref, and calls through a user's.
#![allow(unsafe_code)]

use super::sized_struct::{self, SizedStruct};
use super::{Query, ResourceRef, User, property};
use crate::driver::{Context, Device, Stream};
use crate::error::{
    Error, Result, Status, WEIR_ERROR_CALLBACK, WEIR_ERROR_MISSING_PROPERTY, call_user,
};
use crate::size::Layout;
use std::ffi::{c_char, c_void};
use std::marker::PhantomData;
use std::ptr::{null_mut, with_exposed_provenance_mut};

/// The functions of a user's resource. Zero it, set `struct_size`, and fill in at least one whole
/// pair of allocate and deallocate. Each function may be called from any thread, with no lock of
/// Weir's held, and may call Weir. One that fails may first call `weir_set_last_error_message`.
/// None may throw. Sizes are never 0, pointers never NULL, and alignments are powers of two.
#[repr(C)]
#[derive(Clone, Copy, Default)]
pub struct Vtable {
    /// `sizeof(weir_resource_vtable)`.
    pub struct_size: usize,
    /// The stream-ordered pair. Without it the resource is synchronous only.
    pub allocate: Option<
        unsafe extern "C-unwind" fn(
            object: *mut c_void,
            stream: Stream,
            bytes: usize,
            alignment: usize,
            out: *mut *mut c_void,
        ) -> Status,
    >,
    pub deallocate: Option<
        unsafe extern "C-unwind" fn(
            object: *mut c_void,
            stream: Stream,
            ptr: *mut c_void,
            bytes: usize,
            alignment: usize,
        ) -> Status,
    >,
    /// The synchronous pair. Without it Weir uses the other pair on a stream of its own, and waits
    /// for that stream after allocating but not after freeing.
    pub allocate_sync: Option<
        unsafe extern "C-unwind" fn(
            object: *mut c_void,
            bytes: usize,
            alignment: usize,
            out: *mut *mut c_void,
        ) -> Status,
    >,
    pub deallocate_sync: Option<
        unsafe extern "C-unwind" fn(
            object: *mut c_void,
            ptr: *mut c_void,
            bytes: usize,
            alignment: usize,
        ) -> Status,
    >,
    /// Optional; as `weir_resource_get_property`. Weir answers `WEIR_PROPERTY_STREAM_ORDERED` itself.
    pub get_property: Option<
        unsafe extern "C-unwind" fn(
            object: *mut c_void,
            name: *const c_char,
            value: *mut c_void,
            value_size: usize,
        ) -> Status,
    >,
    /// Optional. Non-zero if each of the two resources may free the other's memory. The other's
    /// table may be a copy, so recognise it by one of its functions and not by its address.
    pub equal: Option<
        unsafe extern "C-unwind" fn(
            object: *mut c_void,
            other_object: *mut c_void,
            other_vtable: *const Vtable,
        ) -> i32,
    >,
    /// Optional; promotion needs it. Gives an object, the same or a copy, that stays valid with this
    /// table until it is passed to `release`. The table must live as long.
    pub retain:
        Option<unsafe extern "C-unwind" fn(object: *mut c_void, owned: *mut *mut c_void) -> Status>,
    /// Optional. Ends one ownership, from `retain` or `weir_user_resource_create`.
    pub release: Option<unsafe extern "C-unwind" fn(object: *mut c_void)>,
}

// SAFETY: after the size it has only optional functions.
unsafe impl SizedStruct for Vtable {
    const FIRST_SIZE: usize = 72;
}

impl Vtable {
    /// A copy of today's size, in which the functions that an earlier release lacked are absent.
    ///
    /// # Safety
    /// The table has passed [`Self::check`].
    #[inline(always)]
    pub(super) unsafe fn copy_of(table: *const Self) -> Self {
        // SAFETY: the caller's promise.
        let copy = unsafe { sized_struct::read(table) }.unwrap_or_default();
        Self { struct_size: size_of::<Self>(), ..copy }
    }

    /// # Safety
    /// The pointer is null, or to a table as long as its first field says.
    #[inline(never)]
    pub unsafe fn check(table: *const Self) -> Result<()> {
        let refuse = |cause: &str| Err(Error::InvalidArgument(cause.into()));
        if table.is_null() || std::ptr::eq(table, &NATIVE) {
            return refuse("the resource ref is null");
        }
        // SAFETY: the caller's promise.
        let Some(table) = (unsafe { sized_struct::read(table) }) else {
            return refuse("the resource's table has too small a struct_size");
        };
        let (ordered, sync) = (table.allocate.is_some(), table.allocate_sync.is_some());
        if ordered != table.deallocate.is_some() || sync != table.deallocate_sync.is_some() {
            return refuse("the resource's table has only half of an allocate and deallocate pair");
        }
        if ordered || sync {
            Ok(())
        } else {
            refuse("the resource's table has no allocate function")
        }
    }
}

/// A user's object with its checked table.
#[derive(Clone, Copy)]
pub(super) struct Foreign<'a> {
    object: *mut c_void,
    /// It may be shorter than a `Vtable`, so it is read only by [`Self::table`].
    table: *const Vtable,
    _life: PhantomData<&'a ()>,
}

impl<'a> Foreign<'a> {
    /// # Safety
    /// The table has passed [`Vtable::check`], and both stay valid for `'a`.
    #[inline(always)]
    pub unsafe fn new(object: *mut c_void, table: *const Vtable) -> Self {
        Self { object, table, _life: PhantomData }
    }

    #[inline(always)]
    fn table(self) -> Vtable {
        // SAFETY: the promise made to `new`.
        unsafe { Vtable::copy_of(self.table) }
    }

    #[inline(never)]
    pub fn allocate(self, stream: Stream, layout: Layout) -> Result<usize> {
        let allocate = self.table().allocate.ok_or_else(not_stream_ordered)?;
        let mut block = null_mut();
        // SAFETY: the user's function, called as the header describes.
        call_user("a resource's allocate", || unsafe {
            allocate(self.object, stream, layout.bytes(), layout.alignment(), &mut block)
        })?;
        vet(block, layout, |address| self.deallocate(stream, address, layout))
    }

    #[inline(never)]
    pub fn deallocate(self, stream: Stream, address: usize, layout: Layout) -> Result<()> {
        let deallocate = self.table().deallocate.ok_or_else(not_stream_ordered)?;
        let block = with_exposed_provenance_mut(address);
        // SAFETY: the user's function, called as the header describes.
        call_user("a resource's deallocate", || unsafe {
            deallocate(self.object, stream, block, layout.bytes(), layout.alignment())
        })
    }

    pub fn allocate_sync(self, layout: Layout) -> Result<usize> {
        let Some(allocate) = self.table().allocate_sync else {
            let Some(stream) = self.private_stream()? else {
                return self.allocate(Stream::NULL, layout);
            };
            let address = self.allocate(stream, layout)?;
            stream.synchronize().inspect_err(|_| drop(self.deallocate(stream, address, layout)))?;
            return Ok(address);
        };
        let mut block = null_mut();
        // SAFETY: the user's function, called as the header describes.
        call_user("a resource's allocate_sync", || unsafe {
            allocate(self.object, layout.bytes(), layout.alignment(), &mut block)
        })?;
        vet(block, layout, |address| self.deallocate_sync(address, layout))
    }

    pub fn deallocate_sync(self, address: usize, layout: Layout) -> Result<()> {
        let Some(deallocate) = self.table().deallocate_sync else {
            let stream = self.private_stream().ok().flatten().unwrap_or(Stream::NULL);
            return self.deallocate(stream, address, layout);
        };
        let block = with_exposed_provenance_mut(address);
        // SAFETY: the user's function, called as the header describes.
        call_user("a resource's deallocate_sync", || unsafe {
            deallocate(self.object, block, layout.bytes(), layout.alignment())
        })
    }

    /// `None` for a resource that can do without CUDA, in a process that does not use it.
    fn private_stream(self) -> Result<Option<Stream>> {
        let device = match self.as_ref().home()? {
            Some(home) => Ok(home.device),
            None if Context::in_use()?.is_some() => Device::current(),
            None if self.as_ref().has(property::WEIR_PROPERTY_DEVICE_ACCESSIBLE) => {
                Device::current()
            }
            None => return Ok(None),
        };
        match device {
            Err(Error::NoDriver(_)) => Ok(None),
            device => device?.private_stream().map(Some),
        }
    }

    fn as_ref(self) -> ResourceRef<'a> {
        // SAFETY: this object holds the same promise.
        unsafe { ResourceRef::from_checked_parts(self.object, self.table) }
    }

    pub fn property(self, query: &mut Query<'_>) -> Result<bool> {
        if query.name == property::WEIR_PROPERTY_STREAM_ORDERED {
            return query.flag(self.table().allocate.is_some());
        }
        let Some(get) = self.table().get_property else { return Ok(false) };
        let (value, size) =
            query.value.as_mut().map_or((null_mut(), 0), |value| (value.as_mut_ptr(), value.len()));
        // SAFETY: the user's function, given a C string and a buffer of the stated size.
        match call_user("a resource's get_property", || unsafe {
            get(self.object, query.name.as_ptr(), value.cast(), size)
        }) {
            Err(error) if error.status() == WEIR_ERROR_MISSING_PROPERTY => Ok(false),
            result => result.map(|()| true),
        }
    }

    /// The same object with the same functions. The table itself may be a copy.
    pub fn is(self, other: Foreign<'_>) -> bool {
        let functions = |table: Vtable| {
            (table.allocate.map(|f| f as usize), table.allocate_sync.map(|f| f as usize))
        };
        self.object == other.object && functions(self.table()) == functions(other.table())
    }

    pub fn equals(self, other: ResourceRef<'_>) -> bool {
        let (object, vtable) = other.parts();
        // SAFETY: the user's function, given a valid ref.
        self.table().equal.is_some_and(|equal| unsafe { equal(self.object, object, vtable) } != 0)
    }

    pub fn retain(self) -> Result<User> {
        let cause = "a borrowed user resource cannot be owned: its table has no retain function";
        let retain = self.table().retain.ok_or_else(|| Error::Unsupported(cause.into()))?;
        let mut owned = self.object;
        // SAFETY: the user's function, which promises that `owned` and the table live until release.
        unsafe {
            call_user("a resource's retain", || retain(self.object, &mut owned))?;
            Ok(User::adopt(ResourceRef::from_checked_parts(owned, self.table)))
        }
    }
}

fn not_stream_ordered() -> Error {
    property::missing(property::WEIR_PROPERTY_STREAM_ORDERED)
}

/// Refuses a null or misaligned result, so that the promise on alignment holds for every resource.
#[inline]
fn vet(
    block: *mut c_void,
    layout: Layout,
    give_back: impl FnOnce(usize) -> Result<()>,
) -> Result<usize> {
    let address = block.expose_provenance();
    if address == 0 {
        return Err(Error::OutOfMemory(format!(
            "a resource gave NULL for {} bytes",
            layout.bytes()
        )));
    }
    if address & (layout.alignment() - 1) != 0 {
        let _ = give_back(address);
        let message =
            format!("a resource gave {address:#x}, which is not aligned to {}", layout.alignment());
        return Err(Error::Callback { status: WEIR_ERROR_CALLBACK, message });
    }
    Ok(address)
}

/// Paired with every [`super::Node`]. Weir recognises it by its address and calls the node directly.
pub(super) static NATIVE: Vtable = Vtable {
    struct_size: size_of::<Vtable>(),
    allocate: None,
    deallocate: None,
    allocate_sync: None,
    deallocate_sync: None,
    get_property: None,
    equal: None,
    retain: None,
    release: None,
};
