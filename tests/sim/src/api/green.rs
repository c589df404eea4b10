//! Green contexts. A device has one, which differs from the primary only in being what its streams
//! report. Resources and their descriptions carry nothing.

use super::device::{context_of, device_of};
use super::ordinal;
use crate::calls::Out;
use crate::state::lock;
use crate::status::{self, require};

/// [`device_of`] takes this handle too.
pub fn green_context_of(device: usize) -> usize {
    context_of(device) + 8
}

driver_calls! {
    fn cuDeviceGetDevResource(device: i32, _resource: usize, _kind: u32) {
        ordinal(device).map(drop)
    }

    fn cuDevSmResourceSplitByCount(
        _groups: usize, count: Out<u32>, _whole: usize, _rest: usize, _flags: u32, _least: u32,
    ) {
        count.set(1)
    }

    fn cuDevResourceGenerateDesc(description: Out<usize>, _resources: usize, _count: u32) {
        description.set(1)
    }

    fn cuGreenCtxCreate(context: Out<usize>, _description: usize, device: i32, flags: u32) {
        require(flags == 1, status::INVALID_VALUE)?;
        context.set(green_context_of(ordinal(device)?))
    }

    fn cuCtxFromGreenCtx(context: Out<usize>, green: usize) {
        require(green == green_context_of(device_of(green)?), status::INVALID_CONTEXT)?;
        context.set(green)
    }

    fn cuGreenCtxDestroy(context: usize) {
        device_of(context).map(drop)
    }

    fn cuGreenCtxStreamCreate(stream: Out<usize>, context: usize, flags: u32, _priority: i32) {
        require(flags == 1, status::INVALID_VALUE)?;
        let streams = &mut lock().streams;
        let handle = streams.create(device_of(context)?, false)?;
        let id = streams.resolve(handle)?;
        streams.get(id).green = true;
        stream.set(handle)
    }
}
