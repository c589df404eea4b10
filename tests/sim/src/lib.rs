//! A simulated CUDA driver. `include/weir_sim.h` describes what it models and how to control it.
//!
//! Every exported function trusts its pointers as the real driver does. That is the safety
//! argument for each dereference of a caller's pointer in this crate.

#[macro_use]
mod calls;

mod api;
mod capture;
mod clock;
mod control;
mod exports;
mod memory;
mod options;
mod process;
mod races;
mod schedule;
mod signal;
mod state;
mod status;
mod streams;
mod thread;
mod work;
