//! A user's object that Weir owns.
#![allow(unsafe_code)]

use super::{Query, Resource, ResourceRef, Vtable};
use crate::driver::Stream;
use crate::error::Result;
use crate::size::Layout;
use std::ffi::c_void;

pub struct User {
    object: *mut c_void,
    table: Vtable,
}

// SAFETY: the header requires a user's functions to work from any thread.
unsafe impl Send for User {}
// SAFETY: as above.
unsafe impl Sync for User {}

impl User {
    /// Takes over one ownership of the object, and copies its table.
    ///
    /// # Safety
    /// The ref is to a user's object, which stays valid until its `release` is called.
    pub unsafe fn adopt(resource: ResourceRef<'_>) -> Self {
        let (object, table) = resource.parts();
        // SAFETY: a ref's table has been checked.
        Self { object, table: unsafe { Vtable::copy_of(table) } }
    }

    pub fn inner(&self) -> ResourceRef<'_> {
        // SAFETY: the table is a copy of a checked one, and this object owns the user's.
        unsafe { ResourceRef::from_checked_parts(self.object, &self.table) }
    }
}

impl Resource for User {
    fn allocate(&self, stream: Stream, layout: Layout) -> Result<usize> {
        self.inner().allocate(stream, layout)
    }

    fn deallocate(&self, stream: Stream, address: usize, layout: Layout) -> Result<()> {
        self.inner().deallocate(stream, address, layout)
    }

    fn allocate_sync(&self, layout: Layout) -> Result<usize> {
        self.inner().allocate_sync(layout)
    }

    fn deallocate_sync(&self, address: usize, layout: Layout) -> Result<()> {
        self.inner().deallocate_sync(address, layout)
    }

    fn property(&self, query: &mut Query<'_>) -> Result<bool> {
        self.inner().property(query)
    }
}

impl Drop for User {
    fn drop(&mut self) {
        if let Some(release) = self.table.release {
            // SAFETY: this ends the one ownership that `adopt` took.
            unsafe { release(self.object) };
        }
    }
}
