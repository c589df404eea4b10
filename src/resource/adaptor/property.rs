//! Attaches a user's property to any resource.

use crate::driver::Stream;
use crate::error::Result;
use crate::resource::pool_properties::refuse_if;
use crate::resource::{AnyResource, Query, Resource, ResourceRef};
use crate::size::Layout;
use std::ffi::{CStr, CString};

pub struct WithProperty {
    upstream: AnyResource,
    name: CString,
    value: Vec<u8>,
}

impl WithProperty {
    pub fn new(upstream: AnyResource, name: &CStr, value: &[u8]) -> Result<Self> {
        refuse_if(name.is_empty(), "the property's name is empty")?;
        refuse_if(
            name.to_bytes().starts_with(b"weir."),
            "property names that begin with \"weir.\" are reserved",
        )?;
        Ok(Self { upstream, name: name.into(), value: value.into() })
    }
}

impl Resource for WithProperty {
    fn allocate(&self, stream: Stream, layout: Layout) -> Result<usize> {
        self.upstream.as_ref().allocate(stream, layout)
    }

    fn deallocate(&self, stream: Stream, address: usize, layout: Layout) -> Result<()> {
        self.upstream.as_ref().deallocate(stream, address, layout)
    }

    fn allocate_sync(&self, layout: Layout) -> Result<usize> {
        self.upstream.as_ref().allocate_sync(layout)
    }

    fn deallocate_sync(&self, address: usize, layout: Layout) -> Result<()> {
        self.upstream.as_ref().deallocate_sync(address, layout)
    }

    fn property(&self, query: &mut Query<'_>) -> Result<bool> {
        if query.name == self.name.as_c_str() {
            query.answer(&self.value)
        } else {
            self.upstream.as_ref().property(query)
        }
    }

    fn upstream(&self) -> Option<ResourceRef<'_>> {
        Some(self.upstream.as_ref())
    }
}
