//! The exported functions: convert, call, map the error.
//!
//! All share one safety contract, which the top of the header states.
#![allow(unsafe_code, clippy::missing_safety_doc)]

mod adaptor;
mod allocate;
mod buffer;
mod buffer_resource;
mod convert;
mod current;
mod debug;
mod device;
mod driver_pool;
mod handle;
mod ipc_handle;
mod library;
mod observer;
mod options;
mod pool;
mod pool_properties;
mod property;
mod reservation;
mod scratch;
mod source;
mod spill;
mod statistics;
mod statistics_exchange;
mod stream;
mod text;
mod value;

pub use crate::budget::{
    BufferResource, LocationCode, MemoryRecord, MemoryTypeCode, Reservation, Spillable, Statistic,
    Statistics, WEIR_LOCATION_DEVICE, WEIR_LOCATION_DISK, WEIR_LOCATION_HOST, WEIR_LOCATION_PINNED,
    WEIR_MEMORY_DEVICE, WEIR_MEMORY_HOST, WEIR_MEMORY_PINNED_HOST,
};
pub use crate::buffer::{Buffer, Scratch};
pub use crate::driver::Stream;
pub use crate::error::*;
pub use crate::resource::adaptor::AllocationCounters;
pub use crate::resource::pool::PoolStatistics;
pub use crate::resource::pool_properties::*;
pub use crate::resource::property::*;
pub use crate::resource::{AnyResource, Vtable};
pub use adaptor::*;
pub use allocate::*;
pub use buffer::*;
pub use buffer_resource::*;
pub use convert::{Destructor, RawRef};
pub use current::*;
pub use debug::*;
pub use device::*;
pub use driver_pool::*;
pub use handle::*;
pub use ipc_handle::*;
pub use library::*;
pub use observer::*;
pub use options::*;
pub use pool::*;
pub use pool_properties::*;
pub use property::*;
pub use reservation::*;
pub use scratch::*;
pub use source::*;
pub use spill::*;
pub use statistics::*;
pub use statistics_exchange::*;
pub use stream::*;
pub use text::*;
pub use value::*;
