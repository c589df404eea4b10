//! Hides the debugging layers: only calls go through them, and all else sees the resource itself.

use crate::driver::Stream;
use crate::error::{Error, Result, warn};
use crate::order::{KeptStream, Lease, Ties};
use crate::resource::adaptor::Tracking;
use crate::resource::pool::{Pool, Snapshot};
use crate::resource::{AnyResource, Resource, ResourceRef};
use crate::size::Layout;
use crate::sync::Mutex;
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;

pub struct Watched {
    pub(super) layers: AnyResource,
    pub(super) bare: AnyResource,
    /// Where a snapshot goes when memory runs out.
    pub(super) failure_file: Option<PathBuf>,
}

/// The resource as it would be without `WEIR_DEBUG`.
pub fn bare(resource: ResourceRef<'_>) -> ResourceRef<'_> {
    resource.downcast::<Watched>().map_or(resource, |watched| watched.bare.as_ref())
}

/// A snapshot of the stack's pool, with the labels that a tracking adaptor above it has seen.
pub fn snapshot(stack: ResourceRef<'_>, pool: &Pool) -> Snapshot {
    let mut snapshot = pool.snapshot();
    let layers = stack.find::<Watched>().map(|watched| watched.layers.as_ref());
    if let Some(tracking) =
        layers.into_iter().chain([stack]).find_map(ResourceRef::find::<Tracking>)
    {
        snapshot.label(|address| tracking.label_at(address));
    }
    snapshot
}

impl Watched {
    fn on_failure(&self, layout: Layout, error: &Error) {
        /// Failures on several threads would otherwise share the temporary file.
        static WRITING: Mutex<()> = Mutex::new(());
        let (Some(path), Some(pool)) = (&self.failure_file, self.bare.as_ref().downcast()) else {
            return;
        };
        if error.is_out_of_memory()
            && let Ok(json) =
                snapshot(self.layers.as_ref(), pool).after_failure(layout, error).to_json()
        {
            let _writing = WRITING.lock();
            let first = !path.exists();
            match replace(path, &json) {
                Ok(()) if first => warn(format_args!("out of memory; the snapshot is {path:?}")),
                Ok(()) => {}
                Err(cause) => warn(format_args!("cannot write the snapshot {path:?}: {cause}")),
            }
        }
    }
}

/// A program that dies of its failure must not leave half a file.
fn replace(path: &Path, text: &str) -> std::io::Result<()> {
    let partial = path.with_extension("partial");
    fs::write(&partial, text).and_then(|()| fs::rename(&partial, path))
}

impl Resource for Watched {
    fn allocate(&self, stream: Stream, layout: Layout) -> Result<usize> {
        self.layers
            .as_ref()
            .allocate(stream, layout)
            .inspect_err(|error| self.on_failure(layout, error))
    }

    fn deallocate(&self, stream: Stream, address: usize, layout: Layout) -> Result<()> {
        self.layers.as_ref().deallocate(stream, address, layout)
    }

    fn allocate_sync(&self, layout: Layout) -> Result<usize> {
        self.layers
            .as_ref()
            .allocate_sync(layout)
            .inspect_err(|error| self.on_failure(layout, error))
    }

    fn deallocate_sync(&self, address: usize, layout: Layout) -> Result<()> {
        self.layers.as_ref().deallocate_sync(address, layout)
    }

    fn upstream(&self) -> Option<ResourceRef<'_>> {
        Some(self.bare.as_ref())
    }

    fn equals(&self, other: ResourceRef<'_>) -> bool {
        other.equals(self.bare.as_ref())
    }

    fn record_stream(&self, address: usize, stream: &KeptStream) -> Result<()> {
        self.layers.as_ref().record_stream(address, stream)
    }

    fn find_block(&self, inside: usize) -> Result<(usize, Layout)> {
        self.layers.as_ref().find_block(inside)
    }

    fn free(&self, stream: Stream, address: usize) -> Result<()> {
        self.layers.as_ref().free(stream, address)
    }

    fn ties(&self, address: usize) -> Result<Ties> {
        self.layers.as_ref().ties(address)
    }

    fn lease(&self, address: usize, fresh: &Arc<Lease>) -> Result<Arc<Lease>> {
        self.layers.as_ref().lease(address, fresh)
    }
}
