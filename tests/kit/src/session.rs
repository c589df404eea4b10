//! A test's exclusive use of the driver.

use crate::{Simulator, driver, kernels};
use std::sync::{Mutex, MutexGuard, OnceLock, PoisonError};
use std::time::{Duration, Instant};

/// Captures and device-wide waits concern the whole process, so its tests take turns.
static TURN: Mutex<()> = Mutex::new(());

/// When dropped, fails the test if a check found a wrong word or the simulator met a fault.
#[must_use]
pub struct Gpu {
    pub(crate) expected_faults: std::cell::Cell<u64>,
    _turn: MutexGuard<'static, ()>,
}

/// Waits for this test's turn, and makes device 0 current.
pub fn gpu() -> Gpu {
    let turn = TURN.lock().unwrap_or_else(PoisonError::into_inner);
    use_device(0);
    kernels::take_wrong_words();
    Gpu { expected_faults: faults().into(), _turn: turn }
}

fn faults() -> u64 {
    if driver::is_real() { 0 } else { Simulator.get("faults") }
}

impl Gpu {
    pub fn simulator(&self) -> Option<Simulator> {
        (!driver::is_real()).then_some(Simulator)
    }

    /// Waits for all work on the current device.
    pub fn synchronize(&self) {
        cu_ok!(cuCtxSynchronize());
    }

    /// Waits for the current device, and takes the count of wrong words that checks have found.
    pub fn wrong_words(&self) -> u32 {
        self.synchronize();
        kernels::take_wrong_words()
    }

    /// Runs something that may fault on the simulator, and gives the last fault if it does.
    pub fn fault_of(&self, body: impl FnOnce()) -> Option<String> {
        let Some(simulator) = self.simulator() else {
            body();
            return None;
        };
        let before = faults();
        simulator.set("expect_faults", 1);
        body();
        simulator.set("expect_faults", 0);
        self.expected_faults.set(self.expected_faults.get() + faults() - before);
        (faults() > before).then(|| simulator.last_fault())
    }
}

impl Drop for Gpu {
    fn drop(&mut self) {
        if let Some(simulator) = self.simulator() {
            simulator.restore();
        }
        if !std::thread::panicking() {
            use_device(0);
            assert_eq!(self.wrong_words(), 0, "a check kernel found wrong words");
            assert!(faults() == self.expected_faults.get(), "{}", Simulator.last_fault());
        }
    }
}

/// Makes a device's primary context current. Each thread that a test starts needs this.
pub fn use_device(device: i32) {
    static CONTEXTS: [OnceLock<usize>; 8] = [const { OnceLock::new() }; 8];
    let context = *CONTEXTS[device as usize].get_or_init(|| {
        let mut context = 0usize;
        cu_ok!(cuInit(0u32));
        cu_ok!(cuDevicePrimaryCtxRetain(&raw mut context, device));
        context
    });
    cu_ok!(cuCtxSetCurrent(context));
    kernels::load(device);
}

pub fn current_device() -> Option<i32> {
    let mut device = 0i32;
    (cu!(cuCtxGetDevice(&raw mut device)) == 0).then_some(device)
}

/// The free bytes of the current device.
pub fn free_memory() -> usize {
    let (mut free, mut total) = (0usize, 0usize);
    cu_ok!(cuMemGetInfo_v2(&raw mut free, &raw mut total));
    free
}

/// Waits for something that another thread brings about, and fails the test if it does not happen.
#[track_caller]
pub fn eventually(what: &str, mut happened: impl FnMut() -> bool) {
    let start = Instant::now();
    while !happened() {
        assert!(start.elapsed() < Duration::from_secs(10), "it never happened that {what}");
        std::thread::sleep(Duration::from_millis(1));
    }
}
