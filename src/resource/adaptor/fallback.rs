//! Turns to a second resource when the first is out of memory.

use super::forward::Call;
use super::pair::{Pair, Rule};
use crate::error::{Error, Result};
use crate::resource::AnyResource;
use crate::size::Layout;

pub struct WhenFull;

pub type Fallback = Pair<WhenFull>;

impl Fallback {
    pub fn new(primary: AnyResource, secondary: AnyResource) -> Result<Self> {
        Self::with_rule(WhenFull, primary, secondary)
    }
}

impl Rule for WhenFull {
    fn serve(pair: &Fallback, call: Call, layout: Layout) -> Result<usize> {
        match pair.allocate_first(call, layout) {
            Err(first) if first.is_out_of_memory() => {
                pair.allocate_second(call, layout).map_err(|second| both_failed(first, second))
            }
            served => served,
        }
    }
}

fn both_failed(first: Error, second: Error) -> Error {
    if !second.is_out_of_memory() {
        return second;
    }
    let cause = |error| match error {
        Error::OutOfMemory(cause) => cause,
        error => error.to_string(),
    };
    Error::OutOfMemory(format!("{}; and in the fallback: {}", cause(first), cause(second)))
}
