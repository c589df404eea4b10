//! The driver functions that this library stands in for, a file for each topic.
#![allow(clippy::too_many_arguments)]

mod allocate;
mod capture;
mod context;
mod default_pool;
mod entry_points;
mod free;
mod ipc;
mod mapping;
mod query;
mod retry;

use crate::driver::Symbol;
use std::ffi::c_void;

pub struct Hook {
    pub real: &'static Symbol,
    pub ours: fn() -> usize,
}

pub fn all() -> impl Iterator<Item = &'static Hook> {
    let topics = [
        allocate::HOOKS,
        capture::HOOKS,
        context::HOOKS,
        default_pool::HOOKS,
        entry_points::HOOKS,
        free::HOOKS,
        ipc::HOOKS,
        mapping::HOOKS,
        query::HOOKS,
        retry::HOOKS,
    ];
    topics.into_iter().flatten()
}

/// The driver's own function, given one that may be a hook.
pub extern "C" fn unhook(function: *mut c_void) -> *mut c_void {
    let hook = all().find(|hook| (hook.ours)() == function.addr());
    let real = hook.and_then(|hook| hook.real.address().ok());
    real.map_or(function, std::ptr::with_exposed_provenance_mut)
}
