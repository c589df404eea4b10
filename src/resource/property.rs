//! Properties: named facts about a resource, with or without a value.

use crate::driver::Device;
use crate::error::{Error, Result};
use std::ffi::CStr;

/// The CPU can read and write the memory.
pub const WEIR_PROPERTY_HOST_ACCESSIBLE: &CStr = c"weir.host_accessible";
/// Kernels can read and write the memory.
pub const WEIR_PROPERTY_DEVICE_ACCESSIBLE: &CStr = c"weir.device_accessible";
/// The resource has the stream-ordered calls. One without it is synchronous only.
pub const WEIR_PROPERTY_STREAM_ORDERED: &CStr = c"weir.stream_ordered";
/// The ordinal of the owning device, an `int`.
pub const WEIR_PROPERTY_DEVICE: &CStr = c"weir.device";
/// Each block lies in one `cudaMalloc` allocation, so CUDA's IPC handles work on it.
pub const WEIR_PROPERTY_IPC: &CStr = c"weir.ipc";
/// `weir_pool_share` works on each block, so other processes can open it.
pub const WEIR_PROPERTY_SHAREABLE: &CStr = c"weir.shareable";
/// At least one other device can be given access to the memory.
pub const WEIR_PROPERTY_PEER_ACCESS: &CStr = c"weir.peer_access";
/// The memory can be registered for GPUDirect RDMA, one extent at a time.
pub const WEIR_PROPERTY_RDMA: &CStr = c"weir.rdma";
/// Of a user's object that only forwards to an equal resource: that one's `weir_resource_ref`.
pub const WEIR_PROPERTY_FORWARDS_TO: &CStr = c"weir.forwards_to";

pub fn missing(name: &CStr) -> Error {
    Error::MissingProperty(name.to_string_lossy().into_owned())
}

/// A question about one property, with a place for its value if that is wanted.
pub struct Query<'a> {
    pub name: &'a CStr,
    pub value: Option<&'a mut [u8]>,
}

impl<'a> Query<'a> {
    pub fn presence(name: &'a CStr) -> Self {
        Self { name, value: None }
    }

    pub fn value(name: &'a CStr, value: &'a mut [u8]) -> Self {
        Self { name, value: Some(value) }
    }

    /// Answers for a property without a value.
    pub fn flag(&mut self, present: bool) -> Result<bool> {
        if present { self.answer(&[]) } else { Ok(false) }
    }

    /// Answers that the property is present, with this value.
    pub fn answer(&mut self, value: &[u8]) -> Result<bool> {
        match &mut self.value {
            Some(place) if place.len() != value.len() => {
                let (name, has, asked) = (self.name, value.len(), place.len());
                let cause =
                    format!("the property {name:?} has a value of {has} bytes, not {asked}");
                return Err(Error::InvalidArgument(cause));
            }
            Some(place) => place.copy_from_slice(value),
            None => {}
        }
        Ok(true)
    }
}

/// The built-in properties of a stream-ordered resource.
#[derive(Clone, Copy, Debug, Default)]
pub struct Traits {
    pub host: bool,
    pub device: bool,
    pub owner: Option<Device>,
    pub ipc: bool,
    pub peer_access: bool,
    pub rdma: bool,
}

impl Traits {
    pub fn answer(&self, query: &mut Query<'_>) -> Result<bool> {
        if let Some(owner) = self.owner.filter(|_| query.name == WEIR_PROPERTY_DEVICE) {
            return query.answer(&owner.ordinal().to_ne_bytes());
        }
        let flags = [
            (WEIR_PROPERTY_STREAM_ORDERED, true),
            (WEIR_PROPERTY_HOST_ACCESSIBLE, self.host),
            (WEIR_PROPERTY_DEVICE_ACCESSIBLE, self.device),
            (WEIR_PROPERTY_IPC, self.ipc),
            (WEIR_PROPERTY_PEER_ACCESS, self.peer_access),
            (WEIR_PROPERTY_RDMA, self.rdma),
        ];
        query.flag(flags.contains(&(query.name, true)))
    }
}
