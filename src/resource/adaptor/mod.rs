//! Resources that own another and add one behaviour to it.

mod alignment;
mod branches;
mod failure_callback;
mod fallback;
mod forward;
mod limit;
mod lock;
mod log_file;
mod logging;
mod pair;
mod prefetch;
mod property;
mod routing;
mod statistics;
mod stream_ordered;
mod tracking;

pub use alignment::MinimumAlignment;
pub use branches::branches;
pub(crate) use branches::may_block_on_others;
pub(super) use branches::upstreams;
pub use failure_callback::{Failure, FailureCallback};
pub use fallback::Fallback;
pub(super) use forward::{Adaptor, Call};
pub use limit::Limit;
pub use lock::Lock;
pub use logging::Logging;
pub use prefetch::Prefetch;
pub use property::WithProperty;
pub use routing::Routing;
pub use statistics::{AllocationCounters, Statistics};
pub use stream_ordered::StreamOrdered;
pub use tracking::{Outstanding, Tracking};
