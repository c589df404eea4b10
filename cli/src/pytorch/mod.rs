//! Reads the memory snapshots that PyTorch's `torch.cuda.memory._dump_snapshot` writes.

mod device;
mod pickle;
mod rewind;
mod snapshot;
#[cfg(test)]
mod tests;

use anyhow::{Context, Result};
use bytesize::ByteSize;

use crate::input::Text;
use crate::profile::Stacks;
use crate::progress::Progress;
pub use device::Device;
use pickle::Pickle;

/// The devices that were used, in order.
pub fn read(input: Text, stacks: &mut Stacks, progress: &mut Progress) -> Result<Vec<Device>> {
    let pickle = Pickle::read(input, |bytes| {
        progress.update(format_args!("reading the pickle, at {}", ByteSize(bytes)));
    })?;
    let devices = snapshot::read(&pickle, stacks)?;
    drop(pickle);
    let play = |(number, recorded)| {
        Device::new(number, recorded).with_context(|| format!("device {number}"))
    };
    devices.into_iter().map(play).collect()
}
