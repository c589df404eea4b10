//! Sizes, durations and switches, read as Weir's own options are.

use super::convert::{answer, string};
use crate::budget::{MemoryType, MemoryTypeCode, host_memory_per_device};
use crate::driver::Device;
use crate::error::{Error, Status};
use crate::resource::pool_properties::WEIR_UNLIMITED;
use crate::value::{self, Refusal, Size};
use std::ffi::{c_char, c_int};

fn parse<T>(text: *const c_char, out: *mut T, read: impl Fn(&str) -> Result<T, Refusal>) -> Status {
    answer(out, || {
        let text = string(text, "text")?.to_string_lossy();
        read(&text).map_err(|cause| {
            let shown: String = text.chars().take(100).collect();
            Error::InvalidArgument(format!("the value is {shown:?}; {cause}"))
        })
    })
}

/// Reads a size such as "1_000_000", "2e9", "2GB", "1.5 GiB" or "16Gi"; "none" is `WEIR_UNLIMITED`.
/// "80%", "0.8" and "1.0" are shares of `whole`, and are refused if that is 0. Like the next two
/// calls it needs no driver, and refuses bad text as `WEIR_ERROR_INVALID_ARGUMENT`, with the cause.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn weir_parse_size(
    text: *const c_char,
    whole: usize,
    out: *mut usize,
) -> Status {
    parse(text, out, |text| Ok(Size::parse(text)?.of(whole)?.unwrap_or(WEIR_UNLIMITED)))
}

/// Reads a duration such as "250ms", "1h30m" or "0.5" (seconds) as nanoseconds, at most `INT64_MAX`.
/// A word such as "none" or "off" is -1.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn weir_parse_duration(text: *const c_char, out: *mut i64) -> Status {
    parse(text, out, |text| value::duration(text).map(value::nanoseconds))
}

/// Reads a switch such as "on", "false" or "0".
#[unsafe(no_mangle)]
pub unsafe extern "C" fn weir_parse_switch(text: *const c_char, out: *mut bool) -> Status {
    parse(text, out, value::switch)
}

/// The bytes of which Weir's settings take a percentage: the device's total memory, or for the other
/// types the calling thread's NUMA node, divided among its GPUs. Those ignore `device`, and need no
/// driver.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn weir_memory_get_total(
    memory_type: MemoryTypeCode,
    device: c_int,
    out: *mut usize,
) -> Status {
    answer(out, || match MemoryType::from_code(memory_type)? {
        MemoryType::Device => Device::new(device)?.total_memory(),
        MemoryType::PinnedHost | MemoryType::Host => host_memory_per_device(),
    })
}
