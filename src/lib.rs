//! GPU memory resources behind one C ABI.
//!
//! The stable interface is [`ffi`], which `include/weir/weir.h` is generated from. Each module
//! uses only those listed after it: `ffi`, `run`, `budget`, `buffer`, `resource`, `record`,
//! `store`, `order`, `heap`, `driver`, `value`, `error`.

#[doc(hidden)]
pub mod budget;
#[doc(hidden)]
pub mod buffer;
#[doc(hidden)]
pub mod driver;
#[doc(hidden)]
pub mod error;
pub mod ffi;
mod heap;
#[doc(hidden)]
pub mod order;
#[doc(hidden)]
pub mod record;
#[doc(hidden)]
pub mod resource;
mod run;
#[doc(hidden)]
pub mod size;
mod store;
mod sync;
#[doc(hidden)]
pub mod value;
