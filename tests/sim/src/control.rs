//! The functions of `weir_sim.h`.

use crate::calls::{self, Call, Injection};
use crate::memory::Kind;
use crate::process::{self, misuse};
use crate::state::lock;
use crate::work::{Action, Callback};
use crate::{api, options, streams, thread};
use std::borrow::Cow;
use std::ffi::{CStr, c_char};
use std::sync::atomic::Ordering::Relaxed;

unsafe fn text<'a>(pointer: *const c_char) -> Option<Cow<'a, str>> {
    (!pointer.is_null()).then(|| unsafe { CStr::from_ptr(pointer) }.to_string_lossy())
}

fn call_named(name: &str) -> &'static Call {
    let exact = api::all().find(|call| call.name == name);
    let found =
        exact.or_else(|| api::all().find(|call| call.name.strip_suffix("_v2") == Some(name)));
    found.unwrap_or_else(|| misuse(&format!("there is no driver call named {name}")))
}

fn counter(key: &str) -> Option<u64> {
    match key {
        "faults" => return Some(process::FAULTS.load(Relaxed)),
        "injected" => return Some(calls::INJECTED.load(Relaxed)),
        "injected_releases" => return Some(calls::INJECTED_RELEASES.load(Relaxed)),
        "host_waits" => return Some(lock().host_waits),
        "invalidated_captures" => return Some(lock().invalidated_captures),
        _ => {}
    }
    let mut sim = lock();
    sim.memory.collect_exported();
    let mappings = || sim.memory.regions.values().filter(|r| r.kind == Kind::Mapped).count();
    Some(match key {
        "streams" => sim.streams.created,
        "events" => sim.events.count(),
        "graphs" => sim.graphs.count() + sim.executables.count(),
        "user_objects" => sim.user_objects.count(),
        "pools" => sim.pools.count() - sim.devices.iter().filter_map(|d| d.default_pool).count(),
        "allocations" => sim.memory.regions.len() - mappings(),
        "mappings" => mappings(),
        "pages" => sim.memory.pages.len(),
        "reservations" => sim.memory.reservations.len(),
        "reserved_bytes" => sim.memory.reservations.values().sum(),
        "device_bytes" => sim.memory.used.iter().sum(),
        "pinned_bytes" => sim.memory.pinned,
        "queued" => sim.schedule.queued(),
        _ => return None,
    } as u64)
}

#[unsafe(no_mangle)]
unsafe extern "C" fn weir_sim_get(key: *const c_char) -> u64 {
    let key = unsafe { text(key) }.unwrap_or_default();
    let value = options::find(&key).map(options::Setting::get).or_else(|| counter(&key));
    value.unwrap_or_else(|| misuse(&format!("there is no setting or counter named {key}")))
}

#[unsafe(no_mangle)]
unsafe extern "C" fn weir_sim_set(key: *const c_char, value: u64) {
    let key = unsafe { text(key) }.unwrap_or_default();
    options::find(&key)
        .unwrap_or_else(|| misuse(&format!("there is no setting named {key}")))
        .set(value);
}

#[unsafe(no_mangle)]
unsafe extern "C" fn weir_sim_calls(name: *const c_char) -> u64 {
    match unsafe { text(name) } {
        Some(name) => call_named(&name).count(),
        None => api::all().map(Call::count).sum(),
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn weir_sim_fail(name: *const c_char, skip: u64, count: u64, code: i32) {
    let call = unsafe { text(name) }.map(|name| call_named(&name).name);
    calls::inject(Injection { call, thread: thread::id(), skip, count, code });
}

#[unsafe(no_mangle)]
extern "C" fn weir_sim_stop_failing() {
    calls::stop_injecting();
}

#[unsafe(no_mangle)]
unsafe extern "C" fn weir_sim_interrupt(
    name: *const c_char,
    function: unsafe extern "C" fn(usize),
    data: usize,
) {
    let call = call_named(&unsafe { text(name) }.unwrap_or_default()).name;
    thread::with(|thread| thread.interruption.set(Some((call, Callback { function, data }))));
}

#[unsafe(no_mangle)]
extern "C" fn weir_sim_hold(stream: usize) -> u64 {
    let (mut sim, hold) = (lock(), streams::fresh_id());
    sim.holds.insert(hold);
    if let Err(code) = sim.submit(stream, Action::Hold(hold).into()) {
        misuse(&format!("cannot hold stream {stream:#x}: error {code}"));
    }
    hold
}

#[unsafe(no_mangle)]
extern "C" fn weir_sim_release(hold: u64) {
    lock().holds.remove(&hold);
}

#[unsafe(no_mangle)]
extern "C" fn weir_sim_run() {
    lock().run(None);
}

#[unsafe(no_mangle)]
extern "C" fn weir_sim_host_access(address: usize, bytes: usize, write: i32) {
    lock().check_host_access(address..address + bytes, write != 0);
}

#[unsafe(no_mangle)]
unsafe extern "C" fn weir_sim_last_fault(buffer: *mut c_char, capacity: usize) {
    unsafe { api::copy_text(&process::LAST_FAULT.lock().unwrap(), buffer, capacity) };
}
