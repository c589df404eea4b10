//! The borrowed and the owning handle.
#![allow(unsafe_code)]

use super::lent::Lent;
use super::pool::Pool;
use super::table::{Foreign, NATIVE, Vtable};
use super::{Query, Resource, User, cannot_find_blocks, cannot_record_stream, property};
use crate::driver::{Device, Stream, front};
use crate::error::{Error, Result};
use crate::order::{Bound, Home, KeptStream, Lease, Ties, capture};
use crate::size::Layout;
use std::any::Any;
use std::ffi::{CStr, c_void};
use std::marker::PhantomData;
use std::sync::{Arc, Weak};

type Owner = dyn Any + Send + Sync;

/// One of Weir's resources at a fixed address, with a way to own whatever contains it.
pub struct Node {
    resource: Box<dyn Resource>,
    is_pool: bool,
    owner: Weak<Owner>,
}

impl Node {
    /// A resource that is a field of `owner`. Promoting a ref to it keeps the whole owner alive.
    pub fn member(resource: impl Resource, owner: Weak<Owner>) -> Self {
        front::note_resource();
        let is_pool = (&resource as &dyn Any).is::<Pool>();
        Self { resource: Box::new(resource), is_pool, owner }
    }

    /// The resource behind the two words of a ref, if they name a node.
    ///
    /// # Safety
    /// As [`ResourceRef::from_parts`].
    #[inline(always)]
    pub unsafe fn resource_of<'a>(
        object: *mut c_void,
        vtable: *const Vtable,
    ) -> Option<&'a dyn Resource> {
        // SAFETY: Weir's table is only ever paired with a node.
        std::ptr::eq(vtable, &NATIVE)
            .then(|| unsafe { object.cast::<Self>().as_ref() })
            .flatten()
            .map(|node| &*node.resource)
    }

    /// As [`Self::resource_of`] for a pool, whose common paths can then be inlined.
    ///
    /// # Safety
    /// As [`ResourceRef::from_parts`].
    #[inline(always)]
    pub(crate) unsafe fn pool_of<'a>(
        object: *mut c_void,
        vtable: *const Vtable,
    ) -> Option<&'a Pool> {
        // SAFETY: Weir's table is only ever paired with a node, which knows its resource's type.
        unsafe {
            let node = std::ptr::eq(vtable, &NATIVE).then(|| object.cast::<Self>().as_ref())??;
            node.is_pool.then(|| &*std::ptr::from_ref(&*node.resource).cast())
        }
    }

    pub fn as_ref(&self) -> ResourceRef<'_> {
        ResourceRef {
            object: std::ptr::from_ref(self).cast_mut().cast(),
            vtable: &NATIVE,
            _life: PhantomData,
        }
    }
}

/// A borrowed resource: Weir's own or a user's.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct ResourceRef<'a> {
    object: *mut c_void,
    vtable: *const Vtable,
    _life: PhantomData<&'a Node>,
}

// SAFETY: Weir's resources are `Sync`, and the header asks the same of users' resources.
unsafe impl Send for ResourceRef<'_> {}
// SAFETY: as above.
unsafe impl Sync for ResourceRef<'_> {}

/// The owners of one of Weir's resources, at one moment.
pub(super) struct Owners {
    /// The same for resources that are owned together.
    pub id: usize,
    pub count: usize,
}

enum Kind<'a> {
    Native(&'a Node),
    Foreign(Foreign<'a>),
}

impl<'a> ResourceRef<'a> {
    /// # Safety
    /// The table is null, or it and the object stay valid for `'a`.
    #[inline(always)]
    pub unsafe fn from_parts(object: *mut c_void, vtable: *const Vtable) -> Result<Self> {
        if !std::ptr::eq(vtable, &NATIVE) || object.is_null() {
            // SAFETY: passed on from the caller.
            unsafe { Vtable::check(vtable) }?;
        }
        Ok(Self { object, vtable, _life: PhantomData })
    }

    /// # Safety
    /// As [`Self::from_parts`], for a table that is known to be well formed.
    pub(super) unsafe fn from_checked_parts(object: *mut c_void, vtable: *const Vtable) -> Self {
        Self { object, vtable, _life: PhantomData }
    }

    pub fn parts(self) -> (*mut c_void, *const Vtable) {
        (self.object, self.vtable)
    }

    /// The two words as numbers, to tell one ref from another.
    pub(super) fn address(self) -> (usize, usize) {
        (self.object.addr(), self.vtable.addr())
    }

    pub(super) fn is_native(self) -> bool {
        matches!(self.kind(), Kind::Native(_))
    }

    /// `None` for a user's object.
    pub(super) fn owners(self) -> Option<Owners> {
        let Kind::Native(Node { owner, .. }) = self.kind() else { return None };
        Some(Owners { id: owner.as_ptr().addr(), count: owner.strong_count() })
    }

    #[inline(always)]
    fn kind(self) -> Kind<'a> {
        // SAFETY: Weir's table is only ever paired with a node, and any other has been checked.
        unsafe {
            if std::ptr::eq(self.vtable, &NATIVE) {
                Kind::Native(&*self.object.cast::<Node>())
            } else {
                Kind::Foreign(Foreign::new(self.object, self.vtable))
            }
        }
    }

    /// Zero bytes gives address 0.
    #[inline(always)]
    pub fn allocate(self, stream: Stream, layout: Layout) -> Result<usize> {
        match self.kind() {
            _ if layout.bytes() == 0 => Ok(0),
            Kind::Native(node) => node.resource.allocate(stream, layout),
            Kind::Foreign(foreign) => foreign.allocate(stream, layout),
        }
    }

    /// Address 0 does nothing.
    #[inline(always)]
    pub fn deallocate(self, stream: Stream, address: usize, layout: Layout) -> Result<()> {
        match self.kind() {
            _ if address == 0 => Ok(()),
            Kind::Native(node) => node.resource.deallocate(stream, address, layout),
            Kind::Foreign(foreign) => foreign.deallocate(stream, address, layout),
        }
    }

    #[inline]
    pub fn allocate_sync(self, layout: Layout) -> Result<usize> {
        match self.kind() {
            _ if layout.bytes() == 0 => Ok(0),
            Kind::Native(node) => node.resource.allocate_sync(layout),
            Kind::Foreign(foreign) => foreign.allocate_sync(layout),
        }
    }

    #[inline]
    pub fn deallocate_sync(self, address: usize, layout: Layout) -> Result<()> {
        match self.kind() {
            _ if address == 0 => Ok(()),
            Kind::Native(node) => node.resource.deallocate_sync(address, layout),
            Kind::Foreign(foreign) => foreign.deallocate_sync(address, layout),
        }
    }

    /// Frees on a stored stream. If its handle now means another stream, the block is filed under
    /// the stored one; a resource that cannot do that costs a wait for the stream's context.
    pub fn deallocate_kept(self, kept: &KeptStream, address: usize, layout: Layout) -> Result<()> {
        if let Some((bound, _)) = kept.reach() {
            return self.deallocate(bound.stream, address, layout);
        }
        if address != 0 && self.record_stream(address, kept).is_err() {
            if capture::any_open(kept.context) {
                let cause = "the block's stream is out of reach, and waiting for it would break a graph capture";
                return Err(Error::InvalidState(cause.into()));
            }
            kept.context.synchronize()?;
        }
        self.deallocate_sync(address, layout)
    }

    pub fn record_stream(self, address: usize, stream: &KeptStream) -> Result<()> {
        match self.kind() {
            _ if address == 0 => Ok(()),
            Kind::Native(node) => node.resource.record_stream(address, stream),
            Kind::Foreign(_) => Err(cannot_record_stream()),
        }
    }

    pub fn find_block(self, inside: usize) -> Result<(usize, Layout)> {
        match self.kind() {
            Kind::Native(node) => node.resource.find_block(inside),
            Kind::Foreign(_) => Err(cannot_find_blocks()),
        }
    }

    /// As [`Self::deallocate`], for a resource that knows the block's size.
    #[inline]
    pub fn free(self, stream: Stream, address: usize) -> Result<()> {
        match self.kind() {
            _ if address == 0 => Ok(()),
            Kind::Native(node) => node.resource.free(stream, address),
            Kind::Foreign(_) => Err(cannot_find_blocks()),
        }
    }

    /// A user's resource follows none.
    pub fn ties(self, address: usize) -> Result<Ties> {
        match self.kind() {
            Kind::Native(node) if address != 0 => node.resource.ties(address),
            _ => Ok(Ties::default()),
        }
    }

    pub(crate) fn lease(self, address: usize, fresh: &Arc<Lease>) -> Result<Arc<Lease>> {
        match self.kind() {
            Kind::Native(node) => node.resource.lease(address, fresh),
            Kind::Foreign(_) => Err(super::cannot_share()),
        }
    }

    pub fn property(self, query: &mut Query<'_>) -> Result<bool> {
        match self.kind() {
            Kind::Native(node) => node.resource.property(query),
            Kind::Foreign(foreign) => foreign.property(query),
        }
    }

    pub fn has(self, name: &CStr) -> bool {
        self.property(&mut Query::presence(name)).unwrap_or(false)
    }

    pub fn require(self, name: &CStr) -> Result<()> {
        self.property(&mut Query::presence(name))?
            .then_some(())
            .ok_or_else(|| property::missing(name))
    }

    /// The owning device, for a resource that has one.
    pub fn home(self) -> Result<Option<Home>> {
        self.ordinal()?.map(|ordinal| Home::new(Device::new(ordinal)?)).transpose()
    }

    /// The device that the resource names. Unlike `home`, this starts no context.
    pub(crate) fn ordinal(self) -> Result<Option<i32>> {
        let mut value = [0; size_of::<i32>()];
        let has = self.property(&mut Query::value(property::WEIR_PROPERTY_DEVICE, &mut value))?;
        Ok(has.then(|| i32::from_ne_bytes(value)))
    }

    /// Gives a stream the meaning that it has for this resource. `None`: CUDA is not in use.
    pub fn bind(self, stream: Stream) -> Result<Option<Bound>> {
        Bound::at(stream, self.home()?.as_ref())
    }

    pub fn upstream(self) -> Option<ResourceRef<'a>> {
        match self.kind() {
            Kind::Native(node) => node.resource.upstream(),
            Kind::Foreign(_) => None,
        }
    }

    /// The resource that a user's object says that it forwards to.
    pub(super) fn forwards_to(self) -> Option<ResourceRef<'a>> {
        let mut value = [0; 2 * size_of::<usize>()];
        let mut query = Query::value(property::WEIR_PROPERTY_FORWARDS_TO, &mut value);
        if self.is_native() || !self.property(&mut query).ok()? {
            return None;
        }
        // SAFETY: the value is a ref, which the header requires to be null or valid.
        unsafe {
            let (object, vtable) =
                value.as_ptr().cast::<[*mut c_void; 2]>().read_unaligned().into();
            Self::from_parts(object, vtable.cast()).ok()
        }
    }

    /// What a ref from `current::borrow` is bound to. Any other ref is its own target.
    pub(crate) fn lent_target(self) -> Self {
        self.as_type::<Lent>().map_or(self, |lent| lent.target.as_ref())
    }

    pub fn downcast<R: Resource>(self) -> Option<&'a R> {
        self.as_type().or_else(|| self.as_type::<Lent>()?.target.as_ref().as_type())
    }

    fn as_type<R: Resource>(self) -> Option<&'a R> {
        match self.kind() {
            Kind::Native(node) => (&*node.resource as &dyn Any).downcast_ref(),
            Kind::Foreign(_) => None,
        }
    }

    /// The nearest resource of this type: this one, or one behind its adaptors.
    pub fn find<R: Resource>(self) -> Option<&'a R> {
        std::iter::successors(Some(self), |resource| resource.upstream()).find_map(Self::downcast)
    }

    pub fn equals(self, other: ResourceRef<'_>) -> bool {
        let (this, other) = (self.unwrapped(), other.unwrapped());
        let same = match (this.kind(), other.kind()) {
            (Kind::Foreign(this), Kind::Foreign(other)) => this.is(other),
            _ => this.parts() == other.parts(),
        };
        same || this.claims_equal(other) || other.claims_equal(this)
    }

    /// A user's object is the same resource whether or not Weir owns it.
    pub(super) fn unwrapped(self) -> Self {
        self.downcast::<User>().map_or(self.lent_target(), User::inner)
    }

    fn claims_equal(self, other: ResourceRef<'_>) -> bool {
        match self.kind() {
            Kind::Native(node) => node.resource.equals(other),
            Kind::Foreign(foreign) => foreign.equals(other),
        }
    }

    pub fn promote(self) -> Result<AnyResource> {
        if let Some(lent) = self.as_type::<Lent>() {
            return Ok(lent.target.clone());
        }
        let (object, owner): (_, Arc<Owner>) = match self.kind() {
            Kind::Native(node) => {
                let dying = || Error::InvalidState("the resource is being destroyed".into());
                (self.object, node.owner.upgrade().ok_or_else(dying)?)
            }
            Kind::Foreign(foreign) => {
                let user = foreign.retain()?;
                (user.inner().object, Arc::new(user))
            }
        };
        Ok(AnyResource {
            target: ResourceRef { object, vtable: self.vtable, _life: PhantomData },
            _owner: Some(owner),
        })
    }
}

/// An owned resource. Clones share it.
#[derive(Clone)]
pub struct AnyResource {
    target: ResourceRef<'static>,
    _owner: Option<Arc<Owner>>,
}

impl AnyResource {
    pub fn new(resource: impl Resource) -> Self {
        let node = Arc::new_cyclic(|this: &Weak<Node>| Node::member(resource, this.clone()));
        let (object, vtable) = Node::as_ref(&node).parts();
        Self { target: ResourceRef { object, vtable, _life: PhantomData }, _owner: Some(node) }
    }

    /// A handle that keeps nothing alive.
    ///
    /// # Safety
    /// The resource outlives the handle and its clones.
    pub unsafe fn borrowing(resource: ResourceRef<'_>) -> Self {
        let (object, vtable) = resource.parts();
        Self { target: ResourceRef { object, vtable, _life: PhantomData }, _owner: None }
    }

    #[inline(always)]
    pub fn as_ref(&self) -> ResourceRef<'_> {
        self.target
    }

    /// An owner of this very object. Promoting a user's may give a copy instead.
    pub fn owner(&self) -> Option<Self> {
        if self._owner.is_some() {
            return Some(self.clone());
        }
        let target = self.target.lent_target();
        target.promote().ok().filter(|own| own.target.parts() == target.parts())
    }
}
