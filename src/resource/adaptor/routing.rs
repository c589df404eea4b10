//! Sends small requests to one resource and large ones to another.

use super::forward::Call;
use super::pair::{Pair, Rule};
use crate::error::Result;
use crate::resource::AnyResource;
use crate::size::Layout;

pub struct BySize {
    max_small: usize,
}

pub type Routing = Pair<BySize>;

impl Routing {
    pub fn new(small: AnyResource, large: AnyResource, max_small: usize) -> Result<Self> {
        Self::with_rule(BySize { max_small }, small, large)
    }
}

impl Rule for BySize {
    fn serve(pair: &Routing, call: Call, layout: Layout) -> Result<usize> {
        if layout.bytes() <= pair.rule.max_small {
            pair.allocate_first(call, layout)
        } else {
            pair.allocate_second(call, layout)
        }
    }
}
