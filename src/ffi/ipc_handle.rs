//! The name of a block for another process, in its two kinds.

use crate::error::{Error, Result};
use crate::resource::sized_struct::SizedStruct;
use crate::resource::source::SharedBlock;

/// Which call opens a `weir_ipc_handle`: one of the `WEIR_IPC_` values.
pub type IpcKindCode = u64;

/// From `weir_pool_get_ipc_handle`, for `weir_ipc_open`.
pub const WEIR_IPC_SLAB: IpcKindCode = 1;
/// From `weir_driver_pool_export_block`, for `weir_driver_pool_import_block`.
pub const WEIR_IPC_DRIVER_POOL: IpcKindCode = 2;

/// One block as another process can open it. Plain bytes with no padding, to be sent by any means.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct IpcHandle {
    /// `sizeof(weir_ipc_handle)`.
    pub struct_size: usize,
    /// A call that takes the other kind is `WEIR_ERROR_INVALID_ARGUMENT`.
    pub kind: IpcKindCode,
    /// The driver's name for the allocation that holds the block.
    pub handle: [u8; 64],
    /// Where the block starts in that allocation.
    pub offset: usize,
    /// The block's size.
    pub bytes: usize,
}

// SAFETY: it has only integers.
unsafe impl SizedStruct for IpcHandle {
    const FIRST_SIZE: usize = 96;
}

impl IpcHandle {
    pub(super) fn new(kind: IpcKindCode, block: SharedBlock) -> Self {
        let SharedBlock { token, offset, bytes } = block;
        Self { struct_size: size_of::<Self>(), kind, handle: token, offset, bytes }
    }

    /// The block, if the handle is of the kind that the caller can open.
    pub(super) fn block(self, expected: IpcKindCode) -> Result<SharedBlock> {
        if self.kind == expected {
            return Ok(SharedBlock { token: self.handle, offset: self.offset, bytes: self.bytes });
        }
        Err(Error::InvalidArgument(match self.kind {
            WEIR_IPC_SLAB => "the IPC handle is of a slab's block; weir_ipc_open opens it".into(),
            WEIR_IPC_DRIVER_POOL => {
                "the IPC handle is of a driver pool's block; weir_driver_pool_import_block opens it"
                    .into()
            }
            other => format!("the IPC handle has the unknown kind {other}"),
        }))
    }
}
