//! What an importer and an exporter say to each other. Each request gets one reply, in order.

use super::handle::Claim;
use crate::error::Status;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

/// A reply has its request's number, so an importer that has stopped waiting for one can skip it.
#[derive(Serialize, Deserialize)]
pub struct Numbered<T> {
    pub number: u64,
    pub body: T,
}

/// An opening is known by the number of the request that made it.
#[derive(Serialize, Deserialize)]
pub enum Request {
    Open(Claim),
    /// The next few pages, after so many bytes of them.
    Pages {
        opening: u64,
        after: usize,
    },
    Close {
        opening: u64,
    },
}

#[derive(Serialize, Deserialize)]
pub enum Reply {
    /// The claimed bytes start at `offset` in the memory.
    Opened {
        memory: Memory,
        offset: usize,
    },
    /// The size of the page behind each descriptor that comes with this.
    Pages(Vec<usize>),
    Closed,
    Refused {
        status: Status,
        message: String,
    },
}

#[derive(Serialize, Deserialize)]
pub enum Memory {
    Pages {
        bytes: usize,
    },
    /// CUDA's IPC handle, and where the exporter has the slab.
    Slab {
        ipc_handle: Vec<u8>,
        address: usize,
        device: i32,
    },
}

impl<T: Serialize + DeserializeOwned> Numbered<T> {
    pub fn encode(&self) -> Vec<u8> {
        serde_json::to_vec(self).expect("a message has only numbers and text")
    }

    pub fn decode(bytes: &[u8]) -> Option<Self> {
        serde_json::from_slice(bytes).ok()
    }
}
