//! Memory shared with another process, which maps the owner's file of device memory.

use super::pool::Pool;
use crate::calls::{In, Out};
use crate::memory::{self, Kind, Region};
use crate::state::{Sim, lock};
use crate::status::{self, Result, require};
use crate::thread;
use std::os::fd::{AsRawFd, BorrowedFd, IntoRawFd, OwnedFd};

const MAGIC: usize = 0x7765_6972_2d73_696d;
const FILE_DESCRIPTOR: u32 = 1;

/// `CUipcMemHandle` and `CUmemPoolPtrExportData`: 64 bytes of any alignment.
#[derive(Clone, Copy)]
#[repr(C, packed)]
struct Exported {
    magic: usize,
    process: usize,
    file: usize,
    start: usize,
    bytes: usize,
    unused: [usize; 3],
}

fn export(address: usize, accepted: impl Fn(&Sim, Kind) -> bool) -> Result<Exported> {
    let sim = lock();
    let region = sim.memory.region(address).filter(|region| accepted(&sim, region.kind));
    let Region { start, bytes, .. } = region.ok_or(status::INVALID_VALUE)?;
    let (process, file) = (std::process::id() as usize, *memory::FILE as usize);
    Ok(Exported { magic: MAGIC, process, file, start, bytes, unused: [0; 3] })
}

fn import(sim: &mut Sim, exported: Exported, file: i32, device: usize) -> Result<usize> {
    require(exported.magic == MAGIC, status::INVALID_VALUE)?;
    let skew = exported.start % memory::host_page();
    let start = memory::map_file(0, skew + exported.bytes, file, exported.start - skew)? + skew;
    sim.memory.insert(Region::new(start, exported.bytes, Kind::Imported, device));
    Ok(start)
}

fn duplicate(file: i32) -> Result<OwnedFd> {
    require(file >= 0, status::INVALID_VALUE)?;
    unsafe { BorrowedFd::borrow_raw(file) }
        .try_clone_to_owned()
        .map_err(|_| status::OPERATING_SYSTEM)
}

driver_calls! {
    fn cuIpcGetMemHandle(handle: Out<Exported>, address: usize) {
        thread::device()?;
        handle.set(export(address, |_, kind| kind == Kind::Device)?)
    }

    fn cuIpcOpenMemHandle_v2(out: Out<usize>, handle: Exported, _flags: u32) {
        let Exported { magic, process, file, start, .. } = handle;
        require(magic == MAGIC, status::INVALID_VALUE)?;
        require(process != std::process::id() as usize || crate::options::OWN_IPC.on(), status::INVALID_CONTEXT)?;
        let file = std::fs::File::options().read(true).write(true).open(format!("/proc/{process}/fd/{file}"));
        let file = file.map_err(|_| status::INVALID_HANDLE)?;
        let (mut sim, device) = (lock(), thread::device()?);
        let (address, opens) = match sim.memory.opened.get(&(process, start)) {
            Some(&opened) => opened,
            None => (import(&mut sim, handle, file.as_raw_fd(), device)?, 0),
        };
        sim.memory.opened.insert((process, start), (address, opens + 1));
        out.set(address)
    }

    fn cuIpcCloseMemHandle(address: usize) {
        if let Some((_, opens @ 2..)) = lock().memory.opened.values_mut().find(|opened| opened.0 == address) {
            *opens -= 1;
            return Ok(());
        }
        super::allocation::free(address, |kind| kind == Kind::Imported, status::INVALID_VALUE)?;
        lock().memory.opened.retain(|_, opened| opened.0 != address);
        Ok(())
    }

    fn cuMemPoolExportToShareableHandle(out: Out<i32>, pool: usize, kind: u32, flags: u64) {
        require(lock().pools.get(pool)?.exportable && kind == FILE_DESCRIPTOR && flags == 0, status::INVALID_VALUE)?;
        out.set(duplicate(*memory::FILE)?.into_raw_fd())
    }

    fn cuMemPoolImportFromShareableHandle(out: Out<usize>, file: usize, kind: u32, flags: u64) {
        require(kind == FILE_DESCRIPTOR && flags == 0, status::INVALID_VALUE)?;
        let target = std::fs::read_link(format!("/proc/self/fd/{file}"));
        require(target.is_ok_and(|path| path.to_string_lossy().contains("weir-sim")), status::INVALID_VALUE)?;
        let mut pool = Pool::on(thread::device().unwrap_or(0));
        pool.imported = Some(duplicate(file as i32)?);
        out.set(lock().pools.insert(pool))
    }

    fn cuMemPoolExportPointer(out: Out<Exported>, address: usize) {
        let exportable = |sim: &Sim, kind| {
            matches!(kind, Kind::Pooled(pool) if sim.pools.peek(pool).is_some_and(|pool| pool.exportable))
        };
        out.set(export(address, exportable)?)
    }

    fn cuMemPoolImportPointer(out: Out<usize>, pool: usize, exported: In<Exported>) {
        let mut sim = lock();
        let pool = sim.pools.get(pool)?;
        let (file, device) = (pool.imported.as_ref().ok_or(status::INVALID_VALUE)?.as_raw_fd(), pool.device);
        out.set(import(&mut sim, exported.get()?, file, device)?)
    }
}
