//! The simulator's controls. `weir_sim.h` lists the settings and counters.

use crate::{Address, Gpu, driver, gpu, skip};
use std::ffi::{CStr, CString};
use std::sync::Mutex;

/// The value of each setting before the running test changed it.
static CHANGED: Mutex<Vec<(CString, u64)>> = Mutex::new(Vec::new());

#[derive(Clone, Copy)]
pub struct Simulator;

/// Starts a test that only the simulator can run: `let Some((gpu, sim)) = simulator() else { return };`.
pub fn simulator() -> Option<(Gpu, Simulator)> {
    if driver::is_real() {
        skip("it needs the simulated driver");
        return None;
    }
    Some((gpu(), Simulator))
}

fn text(name: &str) -> CString {
    CString::new(name).unwrap()
}

impl Simulator {
    pub fn get(self, name: &str) -> u64 {
        cu!(weir_sim_get(text(name).as_ptr()) -> u64)
    }

    /// Changes a setting until the test ends.
    pub fn set(self, name: &str, value: u64) {
        CHANGED.lock().unwrap().push((text(name), self.get(name)));
        cu!(weir_sim_set(text(name).as_ptr(), value) -> ());
    }

    pub fn calls(self, function: &str) -> u64 {
        cu!(weir_sim_calls(text(function).as_ptr()) -> u64)
    }

    pub fn all_calls(self) -> u64 {
        cu!(weir_sim_calls(0usize) -> u64)
    }

    /// Lets `skip` calls of a function pass, then fails the next `count` with `code`.
    pub fn fail(self, function: &str, skip: u64, count: u64, code: i32) {
        cu!(weir_sim_fail(text(function).as_ptr(), skip, count, code) -> ());
    }

    /// Like [`Self::fail`], for every call that this thread makes.
    pub fn fail_any(self, skip: u64, count: u64, code: i32) {
        cu!(weir_sim_fail(0usize, skip, count, code) -> ());
    }

    pub fn stop_failing(self) {
        cu!(weir_sim_stop_failing() -> ());
    }

    /// Runs `interruption` at the start of the first call of a function in `body`, on this thread.
    pub fn interrupting(
        self,
        function: &str,
        mut interruption: &mut dyn FnMut(),
        body: impl FnOnce(),
    ) {
        extern "C" fn run(interruption: *mut &mut dyn FnMut()) {
            unsafe { (*interruption)() };
        }
        let (run, before): (extern "C" fn(_), _) = (run, self.calls(function));
        cu!(weir_sim_interrupt(text(function).as_ptr(), run, &raw mut interruption) -> ());
        body();
        assert!(self.calls(function) > before, "{function} was not called");
    }

    /// Runs the work that can run, without the host learning of it.
    pub fn run(self) {
        cu!(weir_sim_run() -> ());
    }

    /// Declares that the CPU writes this memory now.
    pub fn host_write(self, data: impl Address, bytes: usize) {
        cu!(weir_sim_host_access(data.address(), bytes, 1i32) -> ());
    }

    pub fn last_fault(self) -> String {
        let mut buffer = [0u8; 512];
        cu!(weir_sim_last_fault(buffer.as_mut_ptr(), buffer.len()) -> ());
        CStr::from_bytes_until_nul(&buffer).unwrap().to_string_lossy().into_owned()
    }

    pub(crate) fn restore(self) {
        self.stop_failing();
        for (name, value) in CHANGED.lock().unwrap().drain(..).rev() {
            cu!(weir_sim_set(name.as_ptr(), value) -> ());
        }
    }
}
