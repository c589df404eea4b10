//! Settings of the simulated machine, from the environment and `weir_sim_set`.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

pub const MAX_DEVICES: usize = 8;

pub struct Setting(AtomicU64);

impl Setting {
    pub fn get(&self) -> u64 {
        self.0.load(Relaxed)
    }

    pub fn on(&self) -> bool {
        self.get() != 0
    }

    pub fn set(&self, value: u64) {
        self.0.store(value, Relaxed);
    }
}

macro_rules! settings {
    ($($name:ident = $default:expr,)*) => {
        $(pub static $name: Setting = Setting(AtomicU64::new($default));)*
        static ALL: &[(&str, &Setting)] = &[$((stringify!($name), &$name)),*];
    };
}

settings! {
    DEVICES = 2,
    MEMORY = 80 << 30,
    PINNED_MEMORY = u64::MAX,
    ADDRESS_SPACE = u64::MAX,
    DRIVER_VERSION = 13000,
    VMM = 1,
    PAGE_EXPORT = 1,
    MEMORY_POOLS = 1,
    PEER_ACCESS = 1,
    RDMA = 1,
    HOST_MAPPING = 1,
    HOST_REGISTER = 1,
    HOST_POINTERS = 1,
    HOST_PAGE_TABLES = 0,
    IPC = 1,
    OWN_IPC = 0,
    EDGE_DATA = 0,
    FRONTIER_DATA = 0,
    EVERY_FUNCTION = 0,
    STUB = 0,
    STICKY_ERROR = 0,
    BACKGROUND = 1,
    QUERIES_RUN_WORK = 1,
    KERNEL_DATA = 1,
    STRICT_EXIT = 0,
    EXPECT_FAULTS = 0,
    TRACE = 0,
}

pub fn find(key: &str) -> Option<&'static Setting> {
    let found = ALL.iter().find(|(name, _)| name.eq_ignore_ascii_case(key));
    found.map(|(_, setting)| *setting)
}

pub fn read_environment() {
    for (name, setting) in ALL {
        let variable = format!("WEIR_SIM_{name}");
        if let Ok(text) = std::env::var(&variable) {
            match parse_size::parse_size(&text) {
                Ok(value) => setting.set(value),
                Err(error) => crate::process::misuse(&format!("{variable}={text}: {error}")),
            }
        }
    }
}

pub fn device_count() -> usize {
    (DEVICES.get() as usize).min(MAX_DEVICES)
}
