//! Stream identity, fences and captures: the only place that decides when reuse is safe.

pub mod capture;
mod deferred;
mod gate;
pub mod janitor;
mod lease;
mod ledger;
pub mod registered;
mod stream;
mod ticket;
mod timeline;

pub use crate::sync::this_thread;
pub use capture::{Capture, Position};
pub(crate) use deferred::{Destination, free_later};
pub use gate::{Gate, Ties};
pub(crate) use lease::{Lease, Opening, Token};
pub use ledger::Ledger;
pub use stream::{Bound, Home, KeptStream, Standing};
pub use ticket::{Ticket, Tickets};
pub use timeline::{Progress, Timeline};
