//! The CUDA driver and the operating system's memory calls, behind safe functions.
//!
//! Addresses are integers here. The functions trust their callers, as the C ABI trusts its own,
//! to pass only live streams and memory.
#![allow(unsafe_code)]

mod api;
pub(crate) mod descriptor;
mod device;
mod event;
pub mod file;
mod fork_safe;
pub(crate) mod front;
mod graph;
pub mod host;
pub mod life;
mod mapping;
pub mod memory;
mod native_pool;
pub mod nvtx;
pub mod process;
mod region;
pub(crate) mod reset;
mod room;
pub(crate) mod socket;
mod staging;
mod stream;
pub mod table;
pub mod topology;
pub mod transfer;

pub(crate) use api::is_out_of_reach;
pub use api::{is_invalid_value, is_loaded, version};
pub use device::{Attribute, Context, Device, Entered};
pub use event::Event;
pub use graph::{CaptureInfo, Dependency, GraphNode, Relaxed};
pub use mapping::{AddressRange, PhysicalPage, grant_access, granularity, unmap};
pub use native_pool::{ExportKind, NativePool};
pub use staging::Staging;
pub use stream::{CaptureStatus, OwnedStream, Probe, Stream, StreamId};
