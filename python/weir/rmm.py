"""Weir under RMM's Python package, which cuDF and the rest of RAPIDS use."""

import functools
from typing import Any

import rmm
from cuda.bindings import runtime

from weir import _rmm_bridge
from weir._arguments import Stream
from weir._blocks import Blocks
from weir._native import hold
from weir._versions import require_supported
from weir.current import set_current_resource
from weir.errors import NoDriverError
from weir.resource import Resource, ref_of

__all__ = ["install", "memory_resource", "record_stream"]

_blocks = Blocks()


# Kept for good: RMM's C++ side can outlive the Python object, and only borrows its functions.
@functools.cache
def _bridge(device: int) -> Any:
    bridge = rmm.mr.CallbackMemoryResource(
        functools.partial(_blocks.allocate, device), functools.partial(_blocks.deallocate, device)
    )
    hold(bridge)  # Or the interpreter's last collection would take it before a buffer.
    return bridge


def install(resource: Resource | None = None) -> None:
    """Makes RMM allocate from each device's current resource.

    A given resource is made current. A device with none set gets a `DevicePool` at its first
    allocation. Existing buffers stay with the resource that served them.
    """
    require_supported("RMM", rmm)
    status, count = runtime.cudaGetDeviceCount()
    if status != runtime.cudaError_t.cudaSuccess:
        raise NoDriverError(f"RMM finds no GPU: {status.name}")
    if resource is not None:
        set_current_resource(resource)
    for device in range(count):
        rmm.mr.set_per_device_resource(device, _bridge(device))


def memory_resource(resource: Resource) -> Resource:
    """The resource as one that RMM accepts, as all are if RMM was imported before Weir.

    If it is not, this is an equal `weir.Resource`: another owner of the same resource.
    """
    require_supported("RMM", rmm)
    _rmm_bridge.require_device_access(ref_of(resource))
    if isinstance(resource, rmm.mr.DeviceMemoryResource):
        return resource
    accepted = Resource.__new__(Resource)
    accepted._own(resource._handle)
    return accepted


def record_stream(buffer: Any, stream: Stream) -> None:
    """Declares that `stream` also uses an `rmm.DeviceBuffer`, so that reuse follows that work."""
    if not _rmm_bridge.record_stream(buffer.ptr, stream):
        _blocks.record_stream(buffer.ptr, stream)
