"""Weir as CuPy's device and pinned allocator."""

from typing import Any

import cupy

import weir._abi as abi
from weir._arguments import Stream, stream_handle
from weir._versions import require_supported
from weir.current import set_current_resource
from weir.errors import InvalidArgumentError, MissingPropertyError
from weir.resource import Resource, ref_of

__all__ = ["install", "record_stream"]


def install(resource: Resource | None = None, *, pinned: Resource | None = None) -> None:
    """Makes CuPy allocate from each device's current resource, and pinned memory from `pinned`.

    A given resource is made current. A device with none set gets a `DevicePool` at its first
    allocation, and `pinned` defaults to a `PinnedPool`. CuPy's default pools are replaced by ones
    that stand for Weir. Existing arrays stay with CuPy's own pool.
    """
    require_supported("CuPy", cupy)
    if pinned is not None:
        ref_of(pinned, "pinned")
        if not (pinned.host_accessible and pinned.device_accessible):
            raise MissingPropertyError("pinned must be accessible from both host and device")
    if resource is not None:
        set_current_resource(resource)
    # Imported only now: it derives from classes of CuPy's that an older release may lack.
    from weir._cupy.allocator import allocator
    from weir._cupy.pools import device_pool, pinned_pool

    cupy.cuda.set_allocator(allocator.malloc)
    pinned_pool.given = pinned
    cupy.cuda.set_pinned_memory_allocator(pinned_pool.allocate)
    cupy._default_memory_pool, cupy._default_pinned_memory_pool = device_pool, pinned_pool


def record_stream(array: Any, stream: Stream) -> None:
    """Declares that `stream` also uses an array, so that reuse of its memory follows that work."""
    from weir._cupy.allocator import allocator

    block = array.data.mem
    if not isinstance(block, allocator.block_type):
        raise InvalidArgumentError("CuPy did not get this array's memory from Weir")
    if block.ptr:
        handle = stream_handle(stream)
        abi.record_stream(abi.any_resource_ref(block._resource), handle, block.ptr)
        block._declared_streams[handle] = stream
