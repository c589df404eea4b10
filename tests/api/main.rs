//! Weir through its C ABI, on the simulated driver or a GPU. `docs/testing.md` gives the layout.
#![allow(unsafe_code, clippy::undocumented_unsafe_blocks)]

#[macro_use]
mod handle;

mod buffers;
mod capacity;
mod catalogue;
mod contract;
mod current;
mod devices;
mod driver_pool;
mod failures;
mod footprint;
mod graphs;
mod histories;
mod mock;
mod model;
mod pinned;
mod pool_properties;
mod properties;
mod remapping;
mod sharing;
mod sizeless;
mod spilling;
mod streams;
mod stress;
mod user;
