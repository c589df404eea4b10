//! Devices and their contexts.

use super::api::{self, Handle, PEER_ACCESS_ALREADY_ENABLED, api, call, check, code};
use super::stream::{OwnedStream, Stream};
use crate::error::{Error, Result};
use once_cell::sync::OnceCell;
use parking_lot::Mutex;
use std::marker::PhantomData;

pub use cudarc::driver::sys::CUdevice_attribute as Attribute;

const MAX_DEVICES: usize = 256;

/// The ordinal of a device that exists.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Device(i32);

impl Device {
    /// Checks an ordinal; -1 means the calling thread's current device.
    pub fn new(ordinal: i32) -> Result<Self> {
        if ordinal == -1 {
            return Self::current();
        }
        let count = Self::count()?;
        if (0..count).contains(&ordinal) {
            Ok(Self(ordinal))
        } else {
            Err(Error::InvalidArgument(format!("there is no device {ordinal}: {count} found")))
        }
    }

    pub fn count() -> Result<i32> {
        let mut count = 0;
        // SAFETY: the result goes to a local.
        unsafe { call!(cuDeviceGetCount(&mut count)) }?;
        Ok(count.min(MAX_DEVICES as i32))
    }

    /// The device of the current context, or device 0 without one, as in the CUDA runtime.
    pub fn current() -> Result<Self> {
        if Context::current()?.is_none() {
            return Self::new(0);
        }
        let mut ordinal = 0;
        // SAFETY: the result goes to a local.
        unsafe { call!(cuCtxGetDevice(&mut ordinal)) }?;
        Ok(Self(ordinal))
    }

    /// The current device or, on a thread that has none, the first whose context has been started.
    pub fn at_work() -> Result<Option<Self>> {
        if Context::current()?.is_some() {
            return Self::current().map(Some);
        }
        for device in (0..Self::count()?).map(Self) {
            if device.is_active()? {
                return Ok(Some(device));
            }
        }
        Ok(None)
    }

    /// Memory that is pinned in any context serves all, so no device is started for it while one is
    /// at work.
    pub fn for_pinning(chosen: Option<Self>) -> Result<Self> {
        match chosen {
            Some(device) => Ok(device),
            None => Self::at_work()?.map_or_else(|| Self::new(0), Ok),
        }
    }

    pub fn ordinal(self) -> i32 {
        self.0
    }

    pub fn attribute(self, attribute: Attribute) -> Result<i32> {
        let mut value = 0;
        // SAFETY: the result goes to a local.
        unsafe { call!(cuDeviceGetAttribute(&mut value, attribute as u32, self.0)) }?;
        Ok(value)
    }

    pub fn supports(self, attribute: Attribute) -> Result<bool> {
        Ok(self.attribute(attribute)? != 0)
    }

    /// Whether there is pinned host memory that the device reaches at the same address.
    pub fn can_pin(self) -> Result<bool> {
        Ok(self.supports(Attribute::CU_DEVICE_ATTRIBUTE_CAN_MAP_HOST_MEMORY)?
            && self.supports(Attribute::CU_DEVICE_ATTRIBUTE_UNIFIED_ADDRESSING)?)
    }

    /// Whether that holds for memory which the driver did not allocate. Under WSL 2 it does not.
    pub fn can_register(self) -> Result<bool> {
        Ok(self.supports(Attribute::CU_DEVICE_ATTRIBUTE_HOST_REGISTER_SUPPORTED)?
            && self
                .supports(Attribute::CU_DEVICE_ATTRIBUTE_CAN_USE_HOST_POINTER_FOR_REGISTERED_MEM)?)
    }

    pub fn name(self) -> Result<String> {
        let mut name = [0_u8; 256];
        // SAFETY: the driver is told one byte less than the buffer holds, so a NUL ends the name.
        unsafe { call!(cuDeviceGetName(name.as_mut_ptr().cast(), 255, self.0)) }?;
        let name = std::ffi::CStr::from_bytes_until_nul(&name).unwrap_or_default();
        Ok(name.to_string_lossy().into_owned())
    }

    pub fn total_memory(self) -> Result<usize> {
        let mut bytes = 0;
        // SAFETY: the result goes to a local.
        unsafe { call!(cuDeviceTotalMem_v2(&mut bytes, self.0)) }?;
        Ok(bytes)
    }

    pub fn free_memory(self) -> Result<usize> {
        let _entered = self.context()?.enter()?;
        let mut free = 0;
        // SAFETY: the results go to locals.
        unsafe { call!(cuMemGetInfo_v2(&mut free, &mut 0)) }?;
        Ok(free)
    }

    /// Whether this device's kernels can reach the memory of `owner`.
    pub fn can_access(self, owner: Device) -> Result<bool> {
        let mut can = 0;
        // SAFETY: the result goes to a local.
        unsafe { call!(cuDeviceCanAccessPeer(&mut can, self.0, owner.0)) }?;
        Ok(can != 0)
    }

    /// Lets this device reach every present and future `cuMemAlloc` block of `owner`.
    pub fn enable_access_to(self, owner: Device) -> Result<()> {
        let owner = owner.context()?;
        let _entered = self.context()?.enter()?;
        // SAFETY: the context is retained.
        match unsafe { code!(cuCtxEnablePeerAccess(owner.0, 0)) }? {
            PEER_ACCESS_ALREADY_ENABLED => Ok(()),
            code => check("cuCtxEnablePeerAccess", code),
        }
    }

    /// The primary context, which stays retained for the life of the process.
    pub fn context(self) -> Result<Context> {
        static RETAINED: [OnceCell<Context>; MAX_DEVICES] =
            [const { OnceCell::new() }; MAX_DEVICES];
        api()?;
        let retain = || {
            let mut context = 0;
            // SAFETY: the result goes to a local.
            unsafe { call!(cuDevicePrimaryCtxRetain(&mut context, self.0)) }?;
            Ok(Context(context))
        };
        RETAINED[self.0 as usize].get_or_try_init(retain).copied()
    }

    /// A non-blocking stream of Weir's own, on which synchronous calls run.
    pub fn private_stream(self) -> Result<Stream> {
        static STREAMS: [Mutex<Option<OwnedStream>>; MAX_DEVICES] =
            [const { Mutex::new(None) }; MAX_DEVICES];
        let context = self.context()?;
        let mut kept = STREAMS[self.0 as usize].lock();
        let stream = kept.take().filter(|stream| !stream.is_lost());
        Ok(kept.insert(stream.map_or_else(|| OwnedStream::new(context), Ok)?).stream())
    }

    fn is_active(self) -> Result<bool> {
        let mut active = 0;
        // SAFETY: the results go to locals.
        unsafe { call!(cuDevicePrimaryCtxGetState(self.0, &mut 0, &mut active)) }?;
        Ok(active != 0)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Context(pub(super) Handle);

impl Context {
    /// For a timeline that no stream has.
    pub(crate) const NONE: Self = Self(0);

    #[inline]
    pub fn current() -> Result<Option<Self>> {
        let mut context = 0;
        // SAFETY: the result goes to a local.
        unsafe { call!(cuCtxGetCurrent(&mut context)) }?;
        Ok((context != 0).then_some(Self(context)))
    }

    /// The context in which this thread's CUDA calls would run, if one exists. Creates none.
    pub fn in_use() -> Result<Option<Self>> {
        if !api::is_loaded() {
            return Ok(None);
        }
        match Self::current()? {
            None if Device(0).is_active()? => Device(0).context().map(Some),
            current => Ok(current),
        }
    }

    /// Makes this context current until the guard drops.
    pub fn enter(self) -> Result<Entered> {
        if Self::current()? == Some(self) {
            return Ok(Entered::NOTHING);
        }
        // SAFETY: the context is alive.
        unsafe { call!(cuCtxPushCurrent_v2(self.0)) }?;
        Ok(Entered { pushed: true, _this_thread: PhantomData })
    }

    pub fn device(self) -> Result<Device> {
        let _entered = self.enter()?;
        Device::current()
    }

    /// The primary contexts that have been started.
    pub fn all_active() -> Result<Vec<Self>> {
        Self::active_among((0..Device::count()?).map(Device))
    }

    /// Those of some devices.
    pub fn active_among(devices: impl IntoIterator<Item = Device>) -> Result<Vec<Self>> {
        let mut active = Vec::new();
        for device in devices {
            active.extend(device.is_active()?.then(|| device.context()).transpose()?);
        }
        Ok(active)
    }

    /// Waits for all work in the context. This breaks any open capture.
    pub fn synchronize(self) -> Result<()> {
        let _entered = self.enter()?;
        // SAFETY: the call takes no arguments.
        unsafe { call!(cuCtxSynchronize()) }
    }
}

/// Restores the caller's context when dropped.
pub struct Entered {
    pushed: bool,
    _this_thread: PhantomData<*const ()>,
}

impl Entered {
    pub(crate) const NOTHING: Self = Self { pushed: false, _this_thread: PhantomData };

    #[cold]
    fn pop() {
        // SAFETY: this undoes a push made on this thread.
        let _ = unsafe { call!(cuCtxPopCurrent_v2(&mut 0)) };
    }
}

impl Drop for Entered {
    #[inline]
    fn drop(&mut self) {
        if self.pushed {
            Self::pop();
        }
    }
}
