//! Looking behind adaptors that have two upstreams.

use super::Lock;
use super::{Fallback, Routing};
use crate::resource::pool::Pool;
use crate::resource::source::{Direct, DriverPool};
use crate::resource::{Resource, ResourceRef};

/// Where a stack's blocks can come from: down each branch, the nearest resource of type `R` or,
/// without one, the resource at the bottom.
pub fn branches<R: Resource>(resource: ResourceRef<'_>) -> Vec<ResourceRef<'_>> {
    let resource = resource.lent_target();
    if resource.upstream().is_none() || resource.downcast::<R>().is_some() {
        return vec![resource];
    }
    upstreams(resource).flat_map(branches::<R>).collect()
}

/// The resources that this one owns and passes its calls to.
pub fn upstreams(resource: ResourceRef<'_>) -> impl Iterator<Item = ResourceRef<'_>> {
    let second = resource.downcast().map(Fallback::second_upstream);
    let second = second.or(resource.downcast().map(Routing::second_upstream));
    resource.upstream().into_iter().chain(second)
}

/// Whether a free can run a user's code or wait for a lock adaptor. A caller of any other resource may
/// hold the lock that this needs, so only the background thread makes such a free unasked.
pub fn may_block_on_others(resource: ResourceRef<'_>) -> bool {
    let is_weirs = |source: ResourceRef<'_>| {
        source.downcast::<Direct>().is_some()
            || source.downcast::<DriverPool>().is_some()
            || source.downcast::<Pool>().is_some()
    };
    !branches::<Lock>(resource).into_iter().all(is_weirs)
}
