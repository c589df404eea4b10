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
mod green;
mod held_ranges;
mod histories;
mod many_streams;
mod mock;
mod model;
mod neighbours;
mod pause_failures;
mod pausing;
mod pinned;
mod pool_properties;
mod properties;
mod registered;
mod remapping;
mod rust_callers;
mod shared_blocks;
mod sharing;
mod sizeless;
mod spilling;
mod stalls;
mod streams;
mod stress;
mod user;
mod weak_streams;
