//! The exported functions: convert, call, map the error.
//!
//! All share one safety contract, which the top of the header states.
#![allow(unsafe_code, clippy::missing_safety_doc)]

mod adaptor;
mod allocate;
mod convert;
mod current;
mod driver_pool;
mod handle;
mod library;
mod observer;
mod pool;
mod pool_properties;
mod property;
mod source;

pub use crate::driver::Stream;
pub use crate::error::*;
pub use crate::resource::adaptor::AllocationCounters;
pub use crate::resource::pool::PoolStatistics;
pub use crate::resource::pool_properties::*;
pub use crate::resource::property::*;
pub use crate::resource::{AnyResource, Vtable};
pub use adaptor::*;
pub use allocate::*;
pub use convert::{Destructor, RawRef};
pub use current::*;
pub use driver_pool::*;
pub use handle::*;
pub use library::*;
pub use observer::*;
pub use pool::*;
pub use pool_properties::*;
pub use property::*;
pub use source::*;
