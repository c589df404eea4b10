//! Looking behind adaptors that have two upstreams.

use super::{Fallback, Routing};
use crate::resource::{Resource, ResourceRef};

/// Where a stack's blocks can come from: down each branch, the nearest resource of type `R` or,
/// without one, the resource at the bottom.
pub fn branches<R: Resource>(resource: ResourceRef<'_>) -> Vec<ResourceRef<'_>> {
    let Some(first) = resource.upstream().filter(|_| resource.downcast::<R>().is_none()) else {
        return vec![resource];
    };
    let second = resource.downcast().map(Fallback::second_upstream);
    let second = second.or(resource.downcast().map(Routing::second_upstream));
    [first].into_iter().chain(second).flat_map(branches::<R>).collect()
}
