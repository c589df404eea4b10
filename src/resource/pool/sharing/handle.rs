//! The bytes that name a shared block.

use crate::error::{Error, Result};
use crate::order::Token;
use crate::resource::sized_struct::SizedStruct;
use serde::{Deserialize, Serialize};

/// Of the handle and of the messages. Both sides must have the same.
const VERSION: u32 = 1;
/// The version, the exporter, the token and the offset. The checksum follows.
const CHECKED: usize = 44;

/// Part of a block, as another process can open it. Plain bytes with no padding, to be sent by any
/// means. It holds a secret: any process of the same user that has it can open the block.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct ShareHandle {
    /// `sizeof(weir_share_handle)`, which is 64.
    pub struct_size: usize,
    /// How many bytes are shared. A handle in which this has been changed is refused as damaged.
    pub bytes: usize,
    /// Weir's own.
    pub opaque: [u8; 48],
}

// SAFETY: it has only integers.
#[allow(unsafe_code)]
unsafe impl SizedStruct for ShareHandle {
    const FIRST_SIZE: usize = 64;
}

/// Names an exporting process. No other has had the name, whatever its process id.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Name {
    pub process: u32,
    pub random: [u8; 12],
}

impl Name {
    pub fn socket(self) -> String {
        let digits = self.random.map(|byte| format!("{byte:02x}"));
        format!("weir-share-{}-{}", self.process, digits.concat())
    }
}

/// What an importer asks the exporter for.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(super) struct Claim {
    pub token: Token,
    /// From the start of the block.
    pub offset: usize,
    pub bytes: usize,
}

impl ShareHandle {
    pub(super) fn new(exporter: Name, claim: Claim) -> Self {
        let fields: [&[u8]; 5] = [
            &VERSION.to_le_bytes(),
            &exporter.process.to_le_bytes(),
            &exporter.random,
            &claim.token,
            &claim.offset.to_le_bytes(),
        ];
        let mut handle =
            Self { struct_size: size_of::<Self>(), bytes: claim.bytes, opaque: [0; 48] };
        handle.opaque[..CHECKED].copy_from_slice(&fields.concat());
        let checksum = handle.checksum();
        handle.opaque[CHECKED..].copy_from_slice(&checksum);
        handle
    }

    fn checksum(&self) -> [u8; 4] {
        crc32fast::hash(&[&self.bytes.to_le_bytes(), &self.opaque[..CHECKED]].concat())
            .to_le_bytes()
    }

    pub(super) fn parse(&self) -> Result<(Name, Claim)> {
        if self.opaque[CHECKED..] != self.checksum() {
            let cause = "the handle is damaged, or did not come from weir_pool_share";
            return Err(Error::InvalidArgument(cause.into()));
        }
        let rest = &mut &self.opaque[..];
        let version = u32::from_le_bytes(take(rest));
        if version != VERSION {
            return Err(Error::Unsupported(format!(
                "the handle has version {version}, and this release of Weir opens version {VERSION}"
            )));
        }
        let exporter = Name { process: u32::from_le_bytes(take(rest)), random: take(rest) };
        let (token, offset) = (take(rest), usize::from_le_bytes(take(rest)));
        Ok((exporter, Claim { token, offset, bytes: self.bytes }))
    }
}

fn take<const N: usize>(bytes: &mut &[u8]) -> [u8; N] {
    let (first, rest) = bytes.split_first_chunk().expect("the fields fit the handle");
    *bytes = rest;
    *first
}
