//! Other processes' use of a block.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

const ENDED: usize = 1 << (usize::BITS - 1);

/// The secret that names a shared block.
pub type Token = [u8; 16];

/// Lets one life of a block be opened elsewhere, and counts the openings that have not closed.
/// Once it has ended that count only falls.
pub struct Lease {
    token: Token,
    state: AtomicUsize,
}

/// Keeps a block from reuse until it is dropped.
pub struct Opening(Arc<Lease>);

impl Lease {
    pub fn new(token: Token) -> Arc<Self> {
        Arc::new(Self { token, state: AtomicUsize::new(0) })
    }

    pub fn token(&self) -> Token {
        self.token
    }

    /// `None` once the lease has ended.
    pub fn open(self: &Arc<Self>) -> Option<Opening> {
        let one_more = |state| (state & ENDED == 0).then_some(state + 1);
        self.state.fetch_update(SeqCst, SeqCst, one_more).ok().map(|_| Opening(self.clone()))
    }

    pub fn is_open(&self) -> bool {
        self.state.load(SeqCst) & !ENDED != 0
    }

    pub fn has_ended(&self) -> bool {
        self.state.load(SeqCst) & ENDED != 0
    }

    pub fn end(&self) {
        self.state.fetch_or(ENDED, SeqCst);
    }

    /// Says whether it could: while the block is open, nothing changes.
    pub fn end_unless_open(&self) -> bool {
        matches!(self.state.compare_exchange(0, ENDED, SeqCst, SeqCst), Ok(_) | Err(ENDED))
    }
}

impl Drop for Opening {
    fn drop(&mut self) {
        self.0.state.fetch_sub(1, SeqCst);
    }
}
