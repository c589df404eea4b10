//! Opening and closing other processes' blocks.

use super::ShareHandle;
use super::exporter::Exporter;
use super::handle::Name;
use super::link::{Link, unexpected_reply};
use super::mapping::{ForeignPages, Mapping};
use super::message::{Memory, Reply, Request};
use crate::driver::{self, Device, Relaxed, life, memory};
use crate::error::{Error, Result};
use crate::order::{Home, capture};
use parking_lot::Mutex;
use std::collections::BTreeMap;
use std::sync::Arc;

/// By the address that the caller has. Opens of one block of a slab give the same.
static IMPORTS: Mutex<BTreeMap<usize, Vec<Import>>> = Mutex::new(BTreeMap::new());

struct Import {
    home: Home,
    mapping: Mapping,
    link: Arc<Mutex<Link>>,
    opening: u64,
}

/// Maps the bytes that a handle names, and gives their address.
pub fn open_shared(device: Device, handle: &ShareHandle) -> Result<usize> {
    let (exporter, claim) = handle.parse()?;
    let home = Home::new(device)?;
    let (_entered, _relaxed) = (home.context.enter()?, Relaxed::enter()?);
    let link = Link::to(exporter)?;
    let mut locked = link.lock();
    let opening = locked.ask(Request::Open(claim))?;
    let mapped = map(&mut locked, exporter, opening, device);
    let (mapping, offset) = mapped.inspect_err(|_| locked.close(opening))?;
    drop(locked);
    let address = mapping.start() + offset;
    IMPORTS.lock().entry(address).or_default().push(Import { home, mapping, link, opening });
    Ok(address)
}

/// Maps what the reply to an open describes, and gives the offset of the claimed bytes in it.
fn map(link: &mut Link, exporter: Name, opening: u64, device: Device) -> Result<(Mapping, usize)> {
    let (Reply::Opened { memory, offset }, _) = link.reply()? else {
        return Err(unexpected_reply());
    };
    let is_own = Exporter::get().is_some_and(|own| own.name() == exporter);
    let mapping = match memory {
        Memory::Pages { bytes } => {
            let mut pages = ForeignPages::reserve(bytes)?;
            match receive_pages(link, opening, bytes, &mut pages, device) {
                Ok(()) => Ok(Mapping::Pages(pages)),
                Err(error) => (Mapping::Pages(pages).abandon(), Err(error)).1,
            }
        }
        Memory::Slab { address, device: owner, .. } if is_own => match Device::new(owner)? {
            owner if owner == device => Ok(Mapping::Own(address)),
            owner => device.enable_access_to(owner).map(|()| Mapping::Own(address)),
        },
        Memory::Slab { ipc_handle, .. } => {
            memory::open_ipc(ipc_handle.try_into().or(Err(unexpected_reply()))?).map(Mapping::Slab)
        }
    };
    let explained = |error| match driver::is_out_of_reach(&error) {
        true => Error::Unsupported(format!(
            "device {} cannot reach the GPU that has the shared block: {error}",
            device.ordinal()
        )),
        false => error,
    };
    Ok((mapping.map_err(explained)?, offset))
}

/// The exporter prepares each message of pages while the one before it is being mapped.
fn receive_pages(
    link: &mut Link,
    opening: u64,
    bytes: usize,
    pages: &mut ForeignPages,
    device: Device,
) -> Result<()> {
    let mut after = 0;
    link.ask(Request::Pages { opening, after })?;
    while after < bytes {
        let (sizes, descriptors) = match link.reply()? {
            (Reply::Pages(sizes), descriptors) if !sizes.is_empty() => (sizes, descriptors),
            _ => return Err(unexpected_reply()),
        };
        after += sizes.iter().sum::<usize>();
        if after < bytes {
            link.ask(Request::Pages { opening, after })?;
        }
        pages.add(&sizes, descriptors, device)?;
    }
    Ok(())
}

/// Waits for the importing device, unmaps, and tells the exporter. After a failure the block is
/// still open.
pub fn close_shared(address: usize) -> Result<()> {
    if address == 0 || !life::is_running() {
        return Ok(());
    }
    let (import, others) = take(address)?;
    match finish(&import, &others) {
        Ok(()) => import.link.lock().close(import.opening),
        Err(error) => {
            IMPORTS.lock().entry(address).or_default().push(import);
            return Err(error);
        }
    }
    Ok(())
}

/// One import at this address, and the devices of the others, any of which the caller may mean.
fn take(address: usize) -> Result<(Import, Vec<Home>)> {
    let mut imports = IMPORTS.lock();
    let mut here = imports.remove(&address).unwrap_or_default();
    let import = here.pop().ok_or_else(|| {
        let cause = "did not come from weir_shared_open, or has been closed";
        Error::InvalidArgument(format!("{address:#x} {cause}"))
    })?;
    let others = here.iter().map(|other| other.home);
    let others = others.filter(|other| other.device != import.home.device).collect();
    imports.extend((!here.is_empty()).then_some((address, here)));
    Ok((import, others))
}

fn finish(import: &Import, others: &[Home]) -> Result<()> {
    let (_entered, _relaxed) = (import.home.context.enter()?, Relaxed::enter()?);
    for home in others.iter().chain([&import.home]) {
        if capture::any_open(home.context) {
            let cause = "a shared block cannot be closed during a graph capture, which waiting \
                         for the device would break";
            return Err(Error::InvalidState(cause.into()));
        }
        home.context.synchronize()?;
    }
    import.mapping.unmap()
}
