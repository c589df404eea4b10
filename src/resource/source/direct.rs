//! Host, pinned, device and managed memory, one system allocation for each block.

use super::{allocate_aligned, device_traits, is_settled, not_live};
use crate::driver::{Attribute, Context, Device, Stream, host, life, memory};
use crate::error::{Error, Result};
use crate::order::janitor::{self, Effort};
use crate::order::{Destination, Gate, Home, KeptStream, Progress, Ties, free_later};
use crate::resource::blocks::Blocks;
use crate::resource::{Query, Resource, ResourceRef, Traits, neighbours};
use crate::size::{Bytes, Layout};

#[derive(Clone, Copy, PartialEq, Eq)]
enum Kind {
    Host,
    Pinned,
    Device(Device),
    Managed(Device),
}

/// Where a block came from, which is all that giving it back needs.
#[derive(Clone, Copy)]
struct Origin {
    kind: Kind,
    context: Option<Context>,
}

impl Origin {
    fn allocate(self, bytes: usize) -> Result<usize> {
        let _entered = self.context.map(Context::enter).transpose()?;
        match self.kind {
            Kind::Pinned => {
                host::Room::for_pinned(None).require(bytes)?;
                memory::allocate_pinned(bytes)
            }
            Kind::Managed(_) => memory::allocate_managed(bytes),
            _ => memory::allocate_device(bytes),
        }
    }

    fn free(self, base: usize) -> Result<()> {
        let _entered = self.context.map(Context::enter).transpose()?;
        match self.kind {
            Kind::Host => {
                host::free(base);
                Ok(())
            }
            Kind::Pinned => memory::free_pinned(base),
            Kind::Device(_) | Kind::Managed(_) => memory::free_device(base),
        }
    }
}

struct Block {
    origin: Origin,
    base: usize,
    ties: Ties,
    token: Option<Box<dyn Send>>,
}

/// One table for the process, since equal resources free each other's blocks.
static LIVE: Blocks<Block> = Blocks::new();

pub struct Direct {
    origin: Origin,
    /// For pinned memory: the device in whose context it is allocated, if that is settled.
    pinner: Option<Device>,
    home: Option<Home>,
    traits: Traits,
}

impl Direct {
    pub fn host() -> Self {
        let traits = Traits { host: true, ..Traits::default() };
        Self {
            origin: Origin { kind: Kind::Host, context: None },
            pinner: None,
            home: None,
            traits,
        }
    }

    pub fn pinned() -> Result<Self> {
        Ok(Self::pinned_through(Device::at_work()?))
    }

    /// With no device, each block is pinned through one that is at work by then.
    pub fn pinned_through(device: Option<Device>) -> Self {
        let traits = Traits { host: true, device: true, ..Traits::default() };
        Self {
            origin: Origin { kind: Kind::Pinned, context: None },
            pinner: device,
            home: None,
            traits,
        }
    }

    pub fn device(device: Device) -> Result<Self> {
        Self::on(device, Kind::Device(device), device_traits(device)?)
    }

    pub fn managed(device: Device) -> Result<Self> {
        if !device.supports(Attribute::CU_DEVICE_ATTRIBUTE_MANAGED_MEMORY)? {
            return Err(Error::Unsupported(format!(
                "device {} has no managed memory",
                device.ordinal()
            )));
        }
        let traits = Traits { host: true, device: true, owner: Some(device), ..Traits::default() };
        Self::on(device, Kind::Managed(device), traits)
    }

    fn on(device: Device, kind: Kind, traits: Traits) -> Result<Self> {
        let home = Home::new(device)?;
        Ok(Self {
            origin: Origin { kind, context: Some(home.context) },
            pinner: None,
            home: Some(home),
            traits,
        })
    }

    /// The same for equal resources.
    pub fn name(&self) -> String {
        match self.origin.kind {
            Kind::Host => "host".into(),
            Kind::Pinned => "pinned".into(),
            Kind::Device(device) => format!("device-{}", device.ordinal()),
            Kind::Managed(device) => format!("managed-{}", device.ordinal()),
        }
    }

    /// The start of the system allocation that holds a live block.
    pub fn base_of(&self, address: usize) -> Result<usize> {
        self.with_block(address, |block| block.base)
    }

    /// Gives a live block a token, which is dropped when any equal resource frees the block.
    pub fn attach(&self, address: usize, token: Box<dyn Send>) -> Result<()> {
        let mut token = Some(token);
        self.with_block(address, |block| std::mem::swap(&mut block.token, &mut token))
    }

    fn with_block<T>(&self, address: usize, visit: impl FnOnce(&mut Block) -> T) -> Result<T> {
        let visited = LIVE.with(address, |_, block| self.owns(block).then(|| visit(block)));
        visited.flatten().ok_or_else(|| not_live(address))
    }

    fn owns(&self, block: &Block) -> bool {
        block.origin.kind == self.origin.kind
    }

    fn obtain(&self, layout: Layout, ties: Ties) -> Result<usize> {
        let mut origin = self.origin;
        if origin.kind == Kind::Pinned {
            origin.context = Some(Device::for_pinning(self.pinner)?.context()?);
        }
        let attempt = || match origin.kind {
            Kind::Host => host::allocate(layout).map(|base| (base, base)),
            _ => allocate_aligned(layout, |bytes| origin.allocate(bytes), |base| origin.free(base)),
        };
        let (base, address) = attempt().or_else(|error| match error {
            Error::OutOfMemory(cause) => {
                janitor::run(Effort::Drain);
                let again = attempt().map(Some).or_else(|error| match origin.kind {
                    Kind::Device(device) if error.is_out_of_memory() => {
                        neighbours::retry_with_room(device, layout.bytes(), attempt)
                    }
                    _ => Err(error),
                });
                again.ok().flatten().ok_or_else(|| {
                    Error::OutOfMemory(format!("{} requested: {cause}", Bytes(layout.bytes())))
                })
            }
            error => Err(error),
        })?;
        LIVE.insert(address, layout, Block { origin, base, ties, token: None });
        Ok(address)
    }

    /// Takes a live block, lets `order` add to its gate, and frees it once that is open.
    fn release(
        &self,
        address: usize,
        layout: Layout,
        order: impl FnOnce(&mut Gate, Origin),
    ) -> Result<()> {
        let block = LIVE.take(address, layout.bytes(), |block| self.owns(block))?;
        drop(block.token);
        let mut gate = block.ties.into_gate(|_, _| None);
        order(&mut gate, block.origin);
        let _ = gate.tickets.wait_fenced();
        let (origin, base) = (block.origin, block.base);
        if (gate.progress() != Progress::Complete || !is_settled(&origin.free(base)))
            && life::is_running()
        {
            free_later(gate, Vec::new(), Destination::System, move || {
                is_settled(&origin.free(base))
            });
        }
        Ok(())
    }
}

impl Resource for Direct {
    fn allocate(&self, stream: Stream, layout: Layout) -> Result<usize> {
        self.obtain(layout, Ties::at_birth(stream, self.home.as_ref())?)
    }

    fn deallocate(&self, stream: Stream, address: usize, layout: Layout) -> Result<()> {
        if !life::is_running() {
            return Ok(());
        }
        self.release(address, layout, |gate, origin| {
            gate.add_by_waiting(stream, self.home.as_ref(), origin.context)
        })
    }

    fn allocate_sync(&self, layout: Layout) -> Result<usize> {
        self.obtain(layout, Ties::default())
    }

    fn deallocate_sync(&self, address: usize, layout: Layout) -> Result<()> {
        self.release(address, layout, |gate, _| gate.add_idle())
    }

    fn property(&self, query: &mut Query<'_>) -> Result<bool> {
        self.traits.answer(query)
    }

    fn equals(&self, other: ResourceRef<'_>) -> bool {
        other.downcast::<Self>().is_some_and(|other| other.origin.kind == self.origin.kind)
    }

    fn record_stream(&self, address: usize, stream: &KeptStream) -> Result<()> {
        let capture = stream.capture()?;
        self.with_block(address, |block| block.ties.declare(stream, capture.as_ref()))
    }

    fn find_block(&self, inside: usize) -> Result<(usize, Layout)> {
        LIVE.containing(inside, |block| self.owns(block))
    }

    fn ties(&self, address: usize) -> Result<Ties> {
        self.with_block(address, |block| block.ties.clone())
    }
}
