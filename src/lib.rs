//! GPU memory resources behind one C ABI.
//!
//! The stable interface is [`ffi`], which `include/weir/weir.h` is generated from. Each module
//! uses only those listed after it: `ffi`, `budget`, `buffer`, `resource`, `order`, `heap`,
//! `driver`, `error`.

pub mod budget;
pub mod buffer;
pub mod driver;
pub mod error;
pub mod ffi;
mod heap;
pub mod order;
pub mod resource;
pub mod size;
mod sync;
