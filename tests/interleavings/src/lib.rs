//! Weir's lower modules, compiled unchanged on another `sync`, in which shuttle chooses the thread
//! that runs at every lock and at every atomic of the fences and counters.
#![allow(dead_code, unused_imports, clippy::missing_safety_doc)]

// This also brings the C code that the driver module calls.
use weir::record;

#[path = "../../../src/budget/mod.rs"]
pub mod budget;
#[path = "../../../src/buffer/mod.rs"]
pub mod buffer;
#[path = "../../../src/driver/mod.rs"]
pub mod driver;
#[path = "../../../src/error.rs"]
pub mod error;
#[path = "../../../src/heap/mod.rs"]
mod heap;
#[path = "../../../src/order/mod.rs"]
pub mod order;
#[path = "../../../src/resource/mod.rs"]
pub mod resource;
#[path = "../../../src/size.rs"]
pub mod size;
#[path = "../../../src/store/mod.rs"]
mod store;
mod sync;
#[path = "../../../src/value/mod.rs"]
mod value;
