//! The driver's own pool, and sharing one between processes.

use super::convert::{RawRef, answer_address, create, create_resource, fill, read};
use super::ipc_handle::{IpcHandle, WEIR_IPC_DRIVER_POOL};
use super::pool_properties::or_default;
use crate::driver::{Device, ExportKind};
use crate::error::{Error, Status};
use crate::resource::pool_properties::{ExportCode, PoolProperties, export_from};
use crate::resource::sized_struct::SizedStruct;
use crate::resource::source::DriverPool;
use crate::resource::{AnyResource, debug};
use std::ffi::{c_int, c_void};

const DRIVER_POOL: &str = "a driver pool";

/// A driver pool as another process can import it.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct SharedPool {
    /// `sizeof(weir_shared_pool)`.
    pub struct_size: usize,
    pub handle_type: ExportCode,
    /// For `WEIR_EXPORT_POSIX_FD`, and otherwise -1. The caller closes it. Send it over a Unix socket
    /// or let a child inherit it; the importer puts its own number here.
    pub fd: c_int,
    /// For `WEIR_EXPORT_FABRIC`.
    pub fabric_handle: [u8; 64],
}

// SAFETY: it has only integers.
unsafe impl SizedStruct for SharedPool {
    const FIRST_SIZE: usize = 80;
}

/// Makes a pool of the driver's, the kind behind `cudaMallocAsync`. It takes the device, the export
/// handle type and the three sizes; a maximum size needs CUDA 12.2.
///
/// Its last release waits for the device, which breaks an open capture that Weir has not seen.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn weir_driver_pool_create(
    properties: *const PoolProperties,
    out: *mut *mut AnyResource,
) -> Status {
    create(out, || DriverPool::new(&or_default(properties)).and_then(debug::driver_pool))
}

/// Makes a resource over an existing `cudaMemPool_t` of `device`, which must outlive it and is
/// never changed or destroyed. Resources over one pool are equal.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn weir_driver_pool_borrow(
    device: c_int,
    pool_handle: *mut c_void,
    out: *mut *mut AnyResource,
) -> Status {
    create(out, || {
        DriverPool::borrow(Device::new(device)?, pool_handle.expose_provenance())
            .and_then(debug::driver_pool)
    })
}

/// Gives the pool's `cudaMemPool_t`, valid as long as the resource.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn weir_driver_pool_get_pool_handle(
    pool: RawRef,
    out: *mut *mut c_void,
) -> Status {
    answer_address(out, || Ok(pool.find::<DriverPool>(DRIVER_POOL)?.handle()))
}

/// Exports a pool that was made with an export handle type. Set `out->struct_size` first.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn weir_driver_pool_export(pool: RawRef, out: *mut SharedPool) -> Status {
    fill(out, || {
        let (kind, bytes) = pool.find::<DriverPool>(DRIVER_POOL)?.export()?;
        let (fd, fabric_handle) = match kind {
            ExportKind::FileDescriptor => {
                (c_int::from_ne_bytes([bytes[0], bytes[1], bytes[2], bytes[3]]), [0; 64])
            }
            ExportKind::Fabric => (-1, bytes),
        };
        Ok(SharedPool {
            struct_size: size_of::<SharedPool>(),
            handle_type: kind as ExportCode,
            fd,
            fabric_handle,
        })
    })
}

/// Imports another process's pool. It cannot allocate: it imports that process's blocks.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn weir_driver_pool_import(
    device: c_int,
    shared: *const SharedPool,
    out: *mut *mut AnyResource,
) -> Status {
    create_resource(out, || {
        let shared = read(shared, "shared")?;
        let none = || Error::InvalidArgument("the shared pool has no handle type".into());
        let (kind, mut bytes) =
            (export_from(shared.handle_type)?.ok_or_else(none)?, shared.fabric_handle);
        if kind == ExportKind::FileDescriptor {
            bytes[..size_of::<c_int>()].copy_from_slice(&shared.fd.to_ne_bytes());
        }
        DriverPool::import(Device::new(device)?, kind, bytes)
    })
}

/// Names a live block of an exported pool. Set `out->struct_size` first.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn weir_driver_pool_export_block(
    pool: RawRef,
    ptr: *const c_void,
    out: *mut IpcHandle,
) -> Status {
    fill(out, || {
        let block = pool.find::<DriverPool>(DRIVER_POOL)?.export_block(ptr.addr())?;
        Ok(IpcHandle::new(WEIR_IPC_DRIVER_POOL, block))
    })
}

/// Opens a block of kind `WEIR_IPC_DRIVER_POOL` in an imported pool. Free it through that pool,
/// before the exporter frees it.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn weir_driver_pool_import_block(
    pool: RawRef,
    handle: *const IpcHandle,
    out: *mut *mut c_void,
) -> Status {
    answer_address(out, || {
        let block = read(handle, "handle")?.block(WEIR_IPC_DRIVER_POOL)?;
        pool.find::<DriverPool>(DRIVER_POOL)?.import_block(&block)
    })
}
