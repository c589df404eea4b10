//! The end of a primary context, and contexts of the program's own. A device has one of those, which
//! shares everything with the primary one but its handle.

use super::device::{context_of, device_of};
use super::ordinal;
use crate::calls::Out;
use crate::memory::Kind;
use crate::state::{Locked, Sim, lock};
use crate::status::{self, Result, require};
use crate::{schedule, thread};

/// [`device_of`] takes this handle too.
pub fn own_context_of(device: usize) -> usize {
    context_of(device) + 4
}

impl Sim {
    /// The current context's device, unless a reset has ended that context.
    pub fn running_device(&self) -> Result<usize> {
        let device = thread::device()?;
        let is_gone = self.devices[device].was_reset && thread::context()? == context_of(device);
        require(!is_gone, status::CONTEXT_IS_DESTROYED).map(|()| device)
    }
}

/// Mapped pages and the pools' blocks belong to no context, and stay.
fn reset(sim: Locked, device: usize) -> Result {
    let work = sim.schedule.everything(Some(device));
    let sim = &mut *schedule::wait(sim, &work);
    let origins = sim.streams.by_id.iter().filter(|(_, stream)| stream.device == device);
    let captures: Vec<_> =
        origins.filter_map(|(&id, stream)| Some((id, stream.capture.clone()?))).collect();
    for (id, branch) in captures {
        if sim.captures.get(&branch.capture).is_some_and(|capture| capture.origin == id) {
            _ = sim.end_capture(branch);
        }
    }
    sim.streams
        .handles_on(device)
        .into_iter()
        .try_for_each(|stream| sim.streams.destroy(stream))?;
    sim.events.remove_if(|event| event.device == device);
    let regions = sim.memory.regions.values().copied().filter(|region| region.device == device);
    let lost: Vec<_> =
        regions.filter(|region| !matches!(region.kind, Kind::Mapped | Kind::Pooled(_))).collect();
    for region in lost {
        sim.memory.opened.retain(|_, opened| opened.0 != region.start);
        sim.memory.remove(region);
    }
    (sim.devices[device].peers, sim.devices[device].was_reset) = (0, true);
    Ok(())
}

driver_calls! {
    fn cuDevicePrimaryCtxRetain(context: Out<usize>, device: i32) {
        let device = ordinal(device)?;
        let state = &mut lock().devices[device];
        (state.retains, state.was_reset) = (state.retains + 1, false);
        context.set(context_of(device))
    }

    fn cuDevicePrimaryCtxRelease_v2(device: i32) {
        let (mut sim, device) = (lock(), ordinal(device)?);
        let retains = &mut sim.devices[device].retains;
        *retains = retains.checked_sub(1).ok_or(status::INVALID_CONTEXT)?;
        if *retains == 0 { reset(sim, device) } else { Ok(()) }
    }

    fn cuDevicePrimaryCtxReset_v2(device: i32) {
        reset(lock(), ordinal(device)?)
    }

    fn cuDevicePrimaryCtxReset(device: i32) {
        let (mut sim, device) = (lock(), ordinal(device)?);
        sim.devices[device].retains = sim.devices[device].retains.saturating_sub(1);
        reset(sim, device)
    }

    fn cuDevicePrimaryCtxGetState(device: i32, flags: Out<u32>, active: Out<i32>) {
        let state = &lock().devices[ordinal(device)?];
        flags.set(0)?;
        active.set((state.retains > 0 && !state.was_reset).into())
    }

    fn cuCtxCreate_v2(out: Out<usize>, _flags: u32, device: i32) {
        let context = own_context_of(ordinal(device)?);
        thread::with(|thread| thread.push(context))?;
        out.set(context)
    }

    fn cuCtxDestroy_v2(context: usize) {
        require(context == own_context_of(device_of(context)?), status::INVALID_CONTEXT)?;
        if thread::context() == Ok(context) {
            thread::with(thread::Thread::pop)?;
        }
        Ok(())
    }
}
