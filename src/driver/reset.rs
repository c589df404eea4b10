//! Resets of a context, which destroy its events and streams. Weir learns of them only from
//! `weir run`.

use super::Context;
use parking_lot::{Mutex, RwLock, RwLockReadGuard};
use std::sync::atomic::{AtomicUsize, Ordering};

static RESETS: AtomicUsize = AtomicUsize::new(0);
/// Each context that has been reset, with the count of all resets after its last.
static LATEST: Mutex<Vec<(Context, usize)>> = Mutex::new(Vec::new());
static UNDER_WAY: RwLock<()> = RwLock::new(());

/// One context's time between two resets.
#[derive(Clone, Copy)]
pub(super) struct Era {
    context: Context,
    resets: usize,
}

impl Era {
    pub fn of(context: Context) -> Self {
        Self { context, resets: RESETS.load(Ordering::Acquire) }
    }

    #[inline]
    pub fn is_over(self) -> bool {
        RESETS.load(Ordering::Acquire) != self.resets && self.was_its_context_reset()
    }

    #[cold]
    fn was_its_context_reset(self) -> bool {
        LATEST.lock().iter().any(|&(context, count)| context == self.context && count > self.resets)
    }
}

/// Keeps resets from beginning, for work that the program does not know of and so cannot avoid.
pub(crate) fn postpone() -> RwLockReadGuard<'static, ()> {
    UNDER_WAY.read_recursive()
}

/// Runs the driver call that resets a context, and gives its code.
pub(crate) fn carry_out(context: usize, call: impl FnOnce() -> i32) -> i32 {
    let _alone = UNDER_WAY.write();
    let code = call();
    if code == 0 {
        let mut latest = LATEST.lock();
        latest.retain(|(known, _)| known.0 != context);
        latest.push((Context(context), RESETS.fetch_add(1, Ordering::Release) + 1));
    }
    code
}
