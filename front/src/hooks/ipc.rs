//! CUDA's IPC handles. A served block's handle carries one of Weir's, which names that block alone.

use super::free::free;
use crate::blocks::{Block, Kind, block_with, blocks};
use crate::device::{self, Device};
use crate::driver::{INVALID_CONTEXT, INVALID_VALUE, MAP_FAILED, NOT_SUPPORTED, Out, Result};
use crate::interface::Shared;
use crate::process::{lock, say};
use crate::{captures, driver, release, weir};
use std::hash::{BuildHasher, RandomState};
use std::sync::{LazyLock, Mutex};

const MARK: [u8; 4] = *b"Weir";
const LAZY_PEER_ACCESS: u32 = 1;
const ADVICE: &str = "run the exporting program with --pass-above SIZE, below the block's size";

/// Tells this process's handles from others', whatever their process ids.
static EXPORTER: LazyLock<u32> =
    LazyLock::new(|| RandomState::new().hash_one(std::process::id()) as u32);
static IMPORTS: Mutex<Vec<Import>> = Mutex::new(Vec::new());

/// `CUipcMemHandle`.
#[derive(Clone, Copy)]
#[repr(C, packed)]
struct Handle {
    mark: [u8; 4],
    exporter: u32,
    shared: Shared,
}

const _: () = assert!(size_of::<Handle>() == 64);

/// The driver counts the opens of a handle, and gives each the same address.
struct Import {
    shared: Shared,
    device: usize,
    address: usize,
    opens: usize,
}

fn open(out: Out<usize>, handle: Handle, flags: u32, pass: impl Fn() -> Result) -> Result {
    let Handle { mark: MARK, exporter, shared } = handle else { return release::with_room(pass) };
    let device = device::of_any_context()?.ok_or(NOT_SUPPORTED)?;
    if out.is_null() || flags > LAZY_PEER_ACCESS {
        return Err(INVALID_VALUE);
    }
    if exporter == *EXPORTER {
        return Err(INVALID_CONTEXT);
    }
    let refuse = |cause: &str| {
        say(&format!("an IPC handle cannot be opened: {cause}; if its block is live, {ADVICE}"));
        MAP_FAILED
    };
    let weir = weir::load().ok_or_else(|| refuse("libweir is missing"))?;
    let mut imports = lock(&IMPORTS);
    let is_same = |import: &&mut Import| import.shared == shared && import.device == device.index;
    if let Some(import) = imports.iter_mut().find(is_same) {
        import.opens += 1;
        out.set(import.address);
        return Ok(());
    }
    let address = weir::open(weir, device.ordinal(), &shared)
        .map_err(|failure| refuse(&failure.message()))?;
    imports.push(Import { shared, device: device.index, address, opens: 1 });
    blocks().add(address, shared.bytes, Kind::Imported, device.index);
    out.set(address);
    Ok(())
}

pub fn close(block: &Block) -> Result {
    let mut imports = lock(&IMPORTS);
    let index =
        imports.iter().position(|import| import.address == block.address).ok_or(INVALID_VALUE)?;
    if imports[index].opens > 1 {
        imports[index].opens -= 1;
        return Ok(());
    }
    // It may have been opened in a context of the program's own.
    if device::current().is_none() {
        captures::without_any(driver::cuCtxSynchronize);
    }
    release::now(block).map(|()| _ = imports.swap_remove(index))
}

pub fn forget_device(device: &Device) {
    lock(&IMPORTS).retain(|import| import.device != device.index);
}

hooks! {
    fn cuIpcGetMemHandle(out: Out<Handle>, address: usize) |pass| {
        let block = match block_with(address) {
            Some(block) if block.kind == Kind::Device && !out.is_null() => block,
            None if !device::is_pooled(address) => return pass(),
            _ => return Err(INVALID_VALUE),
        };
        let pool = device::at(block.device).pool(block.kind).ok_or(INVALID_VALUE)?;
        let shared = pool.share(block.address).map_err(|failure| {
            say(&format!("a block of {} bytes can have no IPC handle: {}; {ADVICE}", block.bytes, failure.message()));
            NOT_SUPPORTED
        })?;
        out.set(Handle { mark: MARK, exporter: *EXPORTER, shared });
        Ok(())
    }

    fn cuIpcOpenMemHandle(out: Out<usize>, handle: Handle, flags: u32) |pass| {
        open(out, handle, flags, pass)
    }

    fn cuIpcOpenMemHandle_v2(out: Out<usize>, handle: Handle, flags: u32) |pass| {
        open(out, handle, flags, pass)
    }

    fn cuIpcCloseMemHandle(address: usize) |pass| {
        free(address, &[Kind::Imported], pass, close)
    }
}
