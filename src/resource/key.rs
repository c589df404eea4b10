//! Resources as the keys of ordered and hashed containers.

use super::ResourceRef;
use super::source::{Direct, DriverPool};
use std::hash::{DefaultHasher, Hash, Hasher};

/// Two of Weir's own resources have the same key exactly if they are equal.
#[derive(PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Key {
    Direct(String),
    DriverPool(usize),
    Node(usize),
    /// The address of a user's object, which may be equal to others by a rule of its own.
    User(usize),
}

impl Key {
    pub fn of(resource: ResourceRef<'_>) -> Self {
        let resource = resource.unwrapped();
        let behind = resource.upstream().or_else(|| resource.forwards_to());
        if let Some(behind) = behind.filter(|&behind| resource.equals(behind)) {
            Self::of(behind)
        } else if let Some(direct) = resource.downcast::<Direct>() {
            Self::Direct(direct.name())
        } else if let Some(pool) = resource.downcast::<DriverPool>() {
            Self::DriverPool(pool.handle())
        } else if resource.is_native() {
            Self::Node(resource.address().0)
        } else {
            Self::User(resource.address().0)
        }
    }

    /// The same for equal resources, and so for all users' objects.
    pub fn hashed(&self) -> usize {
        let mut hasher = DefaultHasher::new();
        match self {
            Self::User(_) => {}
            key => key.hash(&mut hasher),
        }
        hasher.finish() as usize
    }
}
