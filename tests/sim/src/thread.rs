//! What the driver keeps for each thread. None of it has a destructor, so it outlives the caller's own.

use crate::api::device::{context_of, device_of};
use crate::options::MAX_DEVICES;
use crate::status::{self, Result};
use crate::work::Callback;
use std::cell::Cell;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

pub struct Thread {
    id: Cell<u64>,
    pub in_callback: Cell<bool>,
    pub capture_mode: Cell<u32>,
    /// What to run before the next call of this name.
    pub interruption: Cell<Option<(&'static str, Callback)>>,
    /// The id of this thread's default stream on each device, or 0 before its first use.
    pub default_streams: [Cell<u64>; MAX_DEVICES],
    /// The context stack. A green context stands there as the primary one.
    contexts: [Cell<usize>; 64],
    depth: Cell<usize>,
}

thread_local! {
    static THREAD: Thread = const {
        Thread {
            id: Cell::new(0),
            in_callback: Cell::new(false),
            capture_mode: Cell::new(0),
            interruption: Cell::new(None),
            default_streams: [const { Cell::new(0) }; MAX_DEVICES],
            contexts: [const { Cell::new(0) }; 64],
            depth: Cell::new(0),
        }
    };
}

impl Thread {
    #[inline]
    pub fn id(&self) -> u64 {
        static NEXT: AtomicU64 = AtomicU64::new(1);
        if self.id.get() == 0 {
            self.id.set(NEXT.fetch_add(1, Relaxed));
        }
        self.id.get()
    }

    fn context(&self) -> Result<usize> {
        let top = self.depth.get().checked_sub(1);
        Ok(self.contexts[top.ok_or(status::INVALID_CONTEXT)?].get())
    }

    pub fn device(&self) -> Result<usize> {
        Ok((self.context()? - context_of(0)) / 16)
    }

    pub fn push(&self, context: usize) -> Result {
        device_of(context)?;
        let slot = self.contexts.get(self.depth.get());
        slot.ok_or(status::OUT_OF_MEMORY)?.set(context & !8);
        self.depth.set(self.depth.get() + 1);
        Ok(())
    }

    pub fn pop(&self) -> Result<usize> {
        let context = self.context()?;
        self.depth.set(self.depth.get() - 1);
        Ok(context)
    }
}

#[inline]
pub fn with<T>(body: impl FnOnce(&Thread) -> T) -> T {
    THREAD.with(body)
}

pub fn id() -> u64 {
    with(Thread::id)
}

pub fn context() -> Result<usize> {
    with(Thread::context)
}

/// The device of the current context.
pub fn device() -> Result<usize> {
    with(Thread::device)
}
