//! Virtual memory management.

use super::{AccessRequest, Location, change_access};
use crate::calls::{In, Out};
use crate::memory::{self, GRANULARITY, Kind, Page, Region};
use crate::process::fault;
use crate::state::{Sim, dead_handle, lock};
use crate::status::{self, Result, require};
use crate::{exports, options};
use std::os::fd::{AsRawFd, IntoRawFd};

const FILE_DESCRIPTOR: u32 = 1;

/// `CUmemAllocationProp`, as far as the flag for RDMA.
#[derive(Clone, Copy)]
#[repr(C)]
struct Properties {
    kind: u32,
    handle_types: u32,
    location: Location,
    win32_metadata: usize,
    compression: u8,
    rdma: u8,
}

fn require_whole(amounts: &[usize]) -> Result {
    require(options::VMM.on(), status::NOT_SUPPORTED)?;
    require(amounts.iter().all(|&n| n != 0 && n % GRANULARITY == 0), status::INVALID_VALUE)
}

fn page(sim: &Sim, handle: usize) -> Result<&Page> {
    let page = sim.memory.pages.get(&handle).filter(|page| !page.released);
    page.ok_or_else(|| dead_handle("Page", handle))
}

/// Reports a range that the driver refuses and that no correct caller passes.
fn require_right(right: bool, call: &str, address: usize, bytes: usize) -> Result {
    if !right {
        fault(format!("bad range: {call} of {bytes} bytes at {address:#x}"));
    }
    require(right, status::INVALID_VALUE)
}

/// The mappings that make up a range exactly.
fn mappings(sim: &Sim, call: &str, address: usize, bytes: usize) -> Result<Vec<Region>> {
    require_whole(&[address, bytes])?;
    let regions = sim.regions_of(address..address + bytes).unwrap_or_default();
    let exact =
        regions.first().is_some_and(|first| first.start == address && first.kind == Kind::Mapped)
            && regions.last().is_some_and(|last| last.end() == address + bytes);
    require_right(exact, call, address, bytes)?;
    Ok(regions)
}

driver_calls! {
    fn cuMemGetAllocationGranularity(granularity: Out<usize>, properties: In<Properties>, _option: u32) {
        require_whole(&[])?;
        properties.get()?.location.device()?;
        granularity.set(GRANULARITY)
    }

    fn cuMemAddressReserve(out: Out<usize>, bytes: usize, alignment: usize, _hint: usize, flags: u64) {
        require_whole(&[bytes])?;
        require(flags == 0 && (alignment == 0 || alignment.is_power_of_two()), status::INVALID_VALUE)?;
        let reservations = &mut lock().memory.reservations;
        let total = bytes.saturating_add(reservations.values().sum());
        require(total as u64 <= options::ADDRESS_SPACE.get(), status::OUT_OF_MEMORY)?;
        let address = memory::reserve(bytes, alignment.max(GRANULARITY))?;
        reservations.insert(address, bytes);
        out.set(address)
    }

    fn cuMemAddressFree(address: usize, bytes: usize) {
        let memory = &mut lock().memory;
        let empty = memory.reservations.get(&address) == Some(&bytes)
            && memory.overlapping(address..address + bytes).is_none();
        require_right(empty, "cuMemAddressFree", address, bytes)?;
        memory.reservations.remove(&address);
        memory::unmap(address..address + bytes);
        Ok(())
    }

    fn cuMemCreate(handle: Out<usize>, bytes: usize, properties: In<Properties>, flags: u64) {
        require_whole(&[bytes])?;
        let properties = properties.get()?;
        require(flags == 0 && properties.kind == 1, status::INVALID_VALUE)?;
        require(properties.rdma == 0 || options::RDMA.on(), status::INVALID_DEVICE)?;
        let exportable = properties.handle_types == FILE_DESCRIPTOR;
        require(properties.handle_types == 0 || (exportable && options::PAGE_EXPORT.on()), status::NOT_SUPPORTED)?;
        handle.set(lock().memory.add_page(Page { exportable, ..Page::new(bytes, properties.location.device()?) })?)
    }

    fn cuMemExportToShareableHandle(out: Out<i32>, handle: usize, kind: u32, flags: u64) {
        let mut sim = lock();
        let page = page(&sim, handle)?;
        require(page.exportable && kind == FILE_DESCRIPTOR && flags == 0, status::INVALID_VALUE)?;
        let file = exports::export(handle, page)?;
        sim.memory.update_page(handle, |page| page.exported = true);
        out.set(file.into_raw_fd())
    }

    fn cuMemImportFromShareableHandle(out: Out<usize>, file: usize, kind: u32) {
        require(options::VMM.on() && options::PAGE_EXPORT.on(), status::NOT_SUPPORTED)?;
        require(kind == FILE_DESCRIPTOR, status::INVALID_VALUE)?;
        let page = exports::import(file as i32)?;
        require(page.device < options::device_count(), status::INVALID_DEVICE)?;
        out.set(lock().memory.add_page(page)?)
    }

    fn cuMemRetainAllocationHandle(out: Out<usize>, address: usize) {
        let mut sim = lock();
        let region = sim.memory.region(address).filter(|region| region.kind == Kind::Mapped);
        let handle = region.ok_or(status::INVALID_VALUE)?.physical;
        sim.memory.update_page(handle, |page| page.retains += usize::from(!std::mem::take(&mut page.released)));
        out.set(handle)
    }

    fn cuMemRelease(handle: usize) {
        let mut sim = lock();
        if page(&sim, handle)?.retains > 0 {
            sim.memory.update_page(handle, |page| page.retains -= 1);
            return Ok(());
        }
        sim.memory.update_page(handle, |page| (page.released, page.origin) = (true, None));
        Ok(())
    }

    fn cuMemMap(address: usize, bytes: usize, offset: usize, handle: usize, flags: u64) {
        require_whole(&[address, bytes])?;
        require(flags == 0, status::INVALID_VALUE)?;
        let mut sim = lock();
        let page = page(&sim, handle)?;
        require(offset == 0 && bytes == page.bytes, status::NOT_SUPPORTED)?;
        let (range, device) = (address..address + bytes, page.device);
        let vacant = sim.memory.is_reserved(range.clone()) && sim.memory.overlapping(range).is_none();
        require_right(vacant, "cuMemMap", address, bytes)?;
        let origin = page.origin.as_ref().map(|origin| (origin.file.as_raw_fd(), origin.offset));
        let (file, offset) = origin.unwrap_or_else(|| (*memory::FILE, handle));
        memory::map_file(address, bytes, file, offset)?;
        sim.memory.update_page(handle, |page| page.mappings += 1);
        sim.memory.insert(Region { physical: handle, ..Region::new(address, bytes, Kind::Mapped, device) });
        Ok(())
    }

    fn cuMemUnmap(address: usize, bytes: usize) {
        let mut sim = lock();
        for region in mappings(&sim, "cuMemUnmap", address, bytes)? {
            sim.remove_idle(region);
        }
        Ok(())
    }

    fn cuMemSetAccess(address: usize, bytes: usize, requests: In<AccessRequest>, count: usize) {
        require(count > 0, status::INVALID_VALUE)?;
        let mut sim = lock();
        for mut region in mappings(&sim, "cuMemSetAccess", address, bytes)? {
            region.access = change_access(region.access, region.device, requests.array(count)?)?;
            sim.memory.regions.insert(region.start, region);
        }
        Ok(())
    }
}
