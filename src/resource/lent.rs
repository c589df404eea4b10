//! Resources that are kept until the process ends, because a ref to them was given to a caller who
//! holds no owner. Such a ref is two words, so nothing says when the last copy of it has gone.
//!
//! A resource is abandoned when its only owners are this file and other abandoned resources. It
//! would have been destroyed then, so it gives back what its destruction would have.

use super::adaptor::{Adaptor, Call, Logging, upstreams};
use super::pool::Pool;
use super::source::DriverPool;
use super::{AnyResource, ResourceRef, debug};
use crate::error::Result;
use crate::size::Layout;
use crate::sync::Mutex;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::atomic::{AtomicBool, Ordering};

static KEPT: Mutex<Kept> = Mutex::new(Kept::new());
/// Whether `Kept::watched` has any entry, for those who would rather not take the lock.
static WATCHING: AtomicBool = AtomicBool::new(false);

/// What a lent ref points at. It passes for its target, and adds only a trim after a free.
pub(super) struct Lent {
    pub(super) target: &'static AnyResource,
    replaced: AtomicBool,
}

impl Adaptor for Lent {
    fn inner(&self) -> ResourceRef<'_> {
        self.target.as_ref()
    }

    fn give_back(&self, call: Call, address: usize, layout: Layout) -> Result<()> {
        call.deallocate(self.inner(), address, layout)?;
        if self.replaced.load(Ordering::Relaxed) {
            let abandoned = KEPT.lock().abandoned_from(self.target.as_ref());
            abandoned.into_iter().for_each(give_up_idle_memory);
        }
        Ok(())
    }
}

/// A ref that is valid for good. The resource counts as current until it is passed to [`release`].
pub(super) fn lend(resource: &AnyResource) -> ResourceRef<'static> {
    let mut kept = KEPT.lock();
    let id = resource.as_ref().address();
    if let Some(&lent) = kept.lent.get(&id) {
        if let Some(lent) = lent.as_ref().downcast::<Lent>() {
            lent.replaced.store(false, Ordering::Relaxed);
            kept.watched.remove(&id);
        }
        return lent.as_ref();
    }
    let mut lent: &'static AnyResource = Box::leak(Box::new(resource.clone()));
    // A user's object has no pool in sight, and its exceptions reach only a ref to itself.
    if lent.as_ref().is_native() {
        kept.count_owner_of(lent.as_ref());
        let stand_in = Lent { target: lent, replaced: AtomicBool::new(false) };
        lent = Box::leak(Box::new(AnyResource::new(stand_in)));
    }
    kept.lent.insert(id, lent);
    lent.as_ref()
}

/// Ends an ownership on behalf of the current resource. This can run a user's destructor.
pub(super) fn release(resource: AnyResource) {
    {
        let mut kept = KEPT.lock();
        let lent = kept.lent.get(&resource.as_ref().address()).copied();
        if let Some(lent) = lent.and_then(|lent| lent.as_ref().downcast::<Lent>()) {
            lent.replaced.store(true, Ordering::Relaxed);
            kept.watch(lent.target.as_ref());
        }
    }
    drop(resource);
    trim_abandoned();
}

/// Trims what has been abandoned since the last call. Call it after releasing any owner.
pub fn trim_abandoned() {
    if !WATCHING.load(Ordering::Acquire) {
        return;
    }
    let mut kept = KEPT.lock();
    let due: Vec<_> = kept.watched.values().copied().filter(|&r| kept.is_abandoned(r)).collect();
    let abandoned: Vec<_> = due.into_iter().flat_map(|top| kept.abandoned_from(top)).collect();
    WATCHING.store(!kept.watched.is_empty(), Ordering::Release);
    drop(kept);
    abandoned.into_iter().for_each(give_up_idle_memory);
}

/// No caller asked for this, so a failure has nowhere to go. The next free tries again.
fn give_up_idle_memory(resource: ResourceRef<'_>) {
    let resource = debug::bare(resource);
    if let Some(pool) = resource.downcast::<Pool>() {
        let _ = pool.trim(0);
    } else if let Some(pool) = resource.downcast::<DriverPool>() {
        let _ = pool.stop_caching();
    } else if let Some(log) = resource.downcast::<Logging>() {
        let _ = log.flush();
    }
}

struct Kept {
    /// By their targets.
    lent: BTreeMap<(usize, usize), &'static AnyResource>,
    /// For each shared ownership, how many of its owners will never let go.
    lasting_owners: BTreeMap<usize, usize>,
    /// The resources that have been counted as lasting owners of their upstreams.
    counted: BTreeSet<(usize, usize)>,
    /// The resources that will be abandoned when their other owners have gone.
    watched: BTreeMap<(usize, usize), ResourceRef<'static>>,
}

impl Kept {
    const fn new() -> Self {
        Self {
            lent: BTreeMap::new(),
            lasting_owners: BTreeMap::new(),
            counted: BTreeSet::new(),
            watched: BTreeMap::new(),
        }
    }

    fn count_owner_of(&mut self, resource: ResourceRef<'_>) {
        if let Some(owners) = resource.owners() {
            *self.lasting_owners.entry(owners.id).or_default() += 1;
        }
    }

    fn is_abandoned(&self, resource: ResourceRef<'_>) -> bool {
        resource.owners().is_some_and(|all| self.lasting_owners.get(&all.id) >= Some(&all.count))
    }

    fn watch(&mut self, resource: ResourceRef<'static>) {
        if resource.is_native() {
            self.watched.insert(resource.address(), resource);
            WATCHING.store(true, Ordering::Release);
        }
    }

    /// The abandoned resources from this one down, each before its upstreams. Watches the nearest
    /// that are not.
    fn abandoned_from(&mut self, top: ResourceRef<'static>) -> Vec<ResourceRef<'static>> {
        if !self.is_abandoned(top) {
            self.watch(top);
            return Vec::new();
        }
        self.watched.remove(&top.address());
        let first_time = self.counted.insert(top.address());
        let mut abandoned = vec![top];
        for upstream in upstreams(debug::bare(top)) {
            if first_time {
                self.count_owner_of(upstream);
            }
            abandoned.extend(self.abandoned_from(upstream));
        }
        abandoned
    }
}
