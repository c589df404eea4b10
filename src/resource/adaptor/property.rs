//! Attaches a user's property to any resource.

use super::forward::Adaptor;
use crate::error::Result;
use crate::resource::pool_properties::refuse_if;
use crate::resource::{AnyResource, Query, ResourceRef};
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

impl Adaptor for WithProperty {
    fn inner(&self) -> ResourceRef<'_> {
        self.upstream.as_ref()
    }

    fn answer(&self, query: &mut Query<'_>) -> Result<bool> {
        if query.name == self.name.as_c_str() {
            query.answer(&self.value)
        } else {
            self.inner().property(query)
        }
    }
}
