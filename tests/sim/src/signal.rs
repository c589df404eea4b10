//! What processes share of an interprocess event: how often it has been recorded, and how many of
//! those records have been reached. Both counts lie in its maker's file of device memory.

use crate::memory::FILE;
use crate::status::{self, Result, require};
use std::fs::File;
use std::os::unix::fs::FileExt;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, LazyLock};

/// Above every virtual address and below every page.
const FIRST: u64 = 1 << 56;
const MAGIC: u64 = 0x7765_6972_2d65_7674;
const RECORDED: u64 = 0;
const REACHED: u64 = 8;

/// `CUipcEventHandle`: 64 bytes of any alignment.
#[derive(Clone, Copy)]
#[repr(C, packed)]
pub struct Handle {
    magic: u64,
    process: u32,
    file: i32,
    offset: u64,
    unused: [u64; 5],
}

#[derive(Clone)]
pub struct Signal {
    file: Arc<File>,
    pub handle: Handle,
}

fn open(process: u32, file: i32) -> Result<Arc<File>> {
    let opened = File::options().read(true).write(true).open(format!("/proc/{process}/fd/{file}"));
    opened.map(Arc::new).or(Err(status::INVALID_HANDLE))
}

impl Signal {
    pub fn create() -> Result<Self> {
        static OWN: LazyLock<Result<Arc<File>>> = LazyLock::new(|| open(std::process::id(), *FILE));
        static NEXT: AtomicU64 = AtomicU64::new(FIRST);
        let (process, offset) = (std::process::id(), NEXT.fetch_add(16, Relaxed));
        let handle = Handle { magic: MAGIC, process, file: *FILE, offset, unused: [0; 5] };
        Ok(Self { file: OWN.clone()?, handle })
    }

    pub fn open(handle: Handle) -> Result<Self> {
        let Handle { magic, process, file, .. } = handle;
        require(magic == MAGIC, status::INVALID_VALUE)?;
        require(process != std::process::id(), status::INVALID_CONTEXT)?;
        Ok(Self { file: open(process, file)?, handle })
    }

    fn read(&self, count: u64) -> u64 {
        let mut bytes = [0; 8];
        self.file.read_exact_at(&mut bytes, self.handle.offset + count).expect("a shared count");
        u64::from_ne_bytes(bytes)
    }

    fn write(&self, count: u64, value: u64) {
        let written = self.file.write_all_at(&value.to_ne_bytes(), self.handle.offset + count);
        written.expect("a shared count");
    }

    /// The number of the latest record, in any process.
    pub fn latest(&self) -> u64 {
        self.read(RECORDED)
    }

    /// Gives a new record its number.
    pub fn record(&self) -> u64 {
        let number = self.latest() + 1;
        self.write(RECORDED, number);
        number
    }

    pub fn reach(&self, number: u64) {
        self.write(REACHED, number.max(self.read(REACHED)));
    }

    pub fn has_reached(&self, number: u64) -> bool {
        self.read(REACHED) >= number
    }
}
