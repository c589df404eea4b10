//! The library that `weir run` preloads. It serves a program's CUDA allocations from libweir's pools,
//! and leaves every other call to the driver. `docs/run.md` describes the behaviour.
//!
//! Nothing here runs before the program asks for a driver function, and libweir is loaded by the
//! first allocation.

#[macro_use]
mod driver;

mod blocks;
mod captures;
mod device;
mod hooks;
#[allow(dead_code, reason = "Rust 1.88 does not count uses in unnamed constants")]
#[path = "../../src/driver/front/interface.rs"]
mod interface;
mod lookup;
mod passed;
mod process;
mod record;
mod release;
mod settings;
mod summary;
mod variables;
mod weir;

// A preloaded libgcc_s would take the place of any newer one that the program brings.
#[link(name = "gcc_eh", kind = "static", modifiers = "-bundle")]
unsafe extern "C" {}
