//! Resources that own another and add one behaviour to it.

mod property;
mod stream_ordered;

pub use property::WithProperty;
pub use stream_ordered::StreamOrdered;
