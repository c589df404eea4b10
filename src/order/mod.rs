//! Stream identity, fences and captures: the only place that decides when reuse is safe.

pub mod capture;
mod deferred;
mod gate;
pub mod janitor;
mod ledger;
mod stream;
mod timeline;

pub use crate::sync::this_thread;
pub use capture::{Capture, Position};
pub(crate) use deferred::{Destination, free_later};
pub use gate::{Gate, Ties};
pub use ledger::Ledger;
pub use stream::{Bound, Home, KeptStream, Standing};
pub use timeline::{Progress, Ticket, Tickets, Timeline};
