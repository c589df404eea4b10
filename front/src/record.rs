//! The recordings for `weir run --report`: one for each kind of memory that the program asks for.

use crate::blocks::{Block, Kind, MAX_DEVICES};
use crate::driver::{Code, OUT_OF_MEMORY};
use crate::interface::{RecordingId, Services};
use crate::settings::SETTINGS;
use crate::{device, weir};
use std::ffi::CString;
use std::sync::OnceLock;

#[derive(Clone, Copy)]
pub enum Memory {
    Device(usize),
    Pinned,
    Managed,
}

impl Memory {
    pub fn of(kind: Kind, device: usize) -> Self {
        if kind == Kind::Pinned { Self::Pinned } else { Self::Device(device) }
    }

    /// That of the current context's device.
    pub fn current() -> Option<Self> {
        Some(Self::Device(device::of_any_context().ok()??.index))
    }

    /// `None` unless a report is wanted. It may load libweir, so hold no lock.
    #[inline]
    pub fn recording(self) -> Option<Recording> {
        if SETTINGS.report { self.open() } else { None }
    }

    fn open(self) -> Option<Recording> {
        static ALL: [OnceLock<Option<RecordingId>>; MAX_DEVICES + 2] =
            [const { OnceLock::new() }; MAX_DEVICES + 2];
        let weir = weir::load()?;
        let slot = &ALL[match self {
            Self::Pinned => 0,
            Self::Managed => 1,
            Self::Device(index) => 2 + index,
        }];
        let start = || {
            let name = CString::new(match self {
                Self::Pinned => "pinned memory".into(),
                Self::Managed => "managed memory".into(),
                Self::Device(index) => format!("device {index}"),
            });
            // SAFETY: the name is a C string.
            unsafe { (weir.record)(name.ok()?.as_ptr()) }
        };
        slot.get_or_init(start).map(|id| Recording { weir, id })
    }
}

/// libweir's `record::Recording`.
#[derive(Clone, Copy)]
pub struct Recording {
    weir: &'static Services,
    id: RecordingId,
}

impl Recording {
    pub fn id(self) -> RecordingId {
        self.id
    }

    pub fn allocated(self, key: usize, bytes: usize, stream: Option<usize>) {
        (self.weir.allocated)(self.id, key, bytes, stream.unwrap_or(0));
    }

    pub fn freed(self, key: usize) {
        (self.weir.freed)(self.id, key);
    }

    pub fn lost(self, key: usize) {
        (self.weir.lost)(self.id, key);
    }

    pub fn change_held(self, bytes: isize) {
        (self.weir.change_held)(self.id, bytes);
    }

    pub fn ran_out(self, bytes: usize, message: &str) {
        let message = CString::new(message).unwrap_or_default();
        // SAFETY: the message is a C string.
        unsafe { (self.weir.ran_out)(self.id, bytes, message.as_ptr()) };
    }
}

/// An imported block is in its owner's recording.
#[inline]
pub fn of(block: &Block) -> Option<Recording> {
    if block.kind == Kind::Imported {
        None
    } else {
        Memory::of(block.kind, block.device).recording()
    }
}

pub fn lost(block: &Block) {
    of(block).inspect(|recording| recording.lost(block.address));
}

/// For a call that is no allocation.
#[cold]
pub fn driver_call_failed(code: Code) {
    if code == OUT_OF_MEMORY
        && SETTINGS.report
        && let Some(recording) = Memory::current().and_then(Memory::recording)
    {
        recording.ran_out(0, "the driver found no memory for its own use in this call");
    }
}
