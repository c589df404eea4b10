//! Facts about a device.

use super::convert::place;
use crate::driver::Device;
use crate::error::{Status, guard};
use std::ffi::c_int;

/// The device's free and total bytes, as the driver counts them: what a pool holds is not free.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn weir_device_get_memory(
    device: c_int,
    out_free: *mut usize,
    out_total: *mut usize,
) -> Status {
    guard(|| {
        let (free, total) = (place(out_free, "out_free")?, place(out_total, "out_total")?);
        let device = Device::new(device)?;
        let bytes = (device.free_memory()?, device.total_memory()?);
        free.write(bytes.0);
        total.write(bytes.1);
        Ok(())
    })
}
