//! The memory that a program makes and maps itself. All of it is the driver's.

use crate::driver::Out;
use crate::record::Memory;
use crate::{device, passed};
use std::sync::Arc;

const ON_A_DEVICE: u32 = 1;

/// The start of a `CUmemAllocationProp`.
#[repr(C)]
#[derive(Clone, Copy)]
struct Properties {
    kind: u32,
    handle_types: u32,
    location: u32,
    device: i32,
}

hooks! {
    fn cuMemCreate(out: Out<u64>, bytes: usize, properties: Out<Properties>, flags: u64) |pass| {
        let request = || match properties.get()? {
            Properties { location: ON_A_DEVICE, device, .. } => {
                Some((Memory::Device(device::named(device)?.index), bytes))
            }
            _ => Some((Memory::Pinned, bytes)),
        };
        passed::allocate(pass, request, None, None).map(|made| passed::keep_handle(out, made.map(Arc::new)))
    }

    fn cuMemRelease(handle: u64) |pass| {
        passed::release_handle(handle, pass)
    }

    fn cuMemMap(address: usize, bytes: usize, offset: usize, handle: u64, flags: u64) |pass| {
        pass().map(|()| passed::mapped(address, handle))
    }

    fn cuMemUnmap(address: usize, bytes: usize) |pass| {
        passed::unmap(address, bytes, pass)
    }
}
