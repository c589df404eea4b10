"""Weir as CuPy's device and pinned allocator."""

import functools
import gc
from typing import Any

import cupy

import weir._abi as abi
from weir._arguments import Stream, stream_handle
from weir._native import Handle
from weir._versions import require_supported
from weir.current import set_current_resource
from weir.errors import InvalidArgumentError, MissingPropertyError, OutOfMemoryError
from weir.pools import PinnedPool
from weir.resource import Resource, ref_of

__all__ = ["install", "record_stream"]

# What CuPy's own pool gives.
_ALIGNMENT = 512

_default_pinned_pool = functools.cache(PinnedPool)


def _out_of_memory(size: int, cause: OutOfMemoryError) -> Exception:
    """Made apart from the frame that raises it, which it would otherwise hold in a cycle."""
    error = cupy.cuda.memory.OutOfMemoryError(size, -1)
    error.args = (f"Weir: {cause}",)
    return error


def _new_block(resource: abi.weir_resource_ref, size: int) -> Handle:
    """A buffer on CuPy's current stream. Like CuPy's pool, it collects garbage before failing."""
    stream = cupy.cuda.get_current_stream()
    try:
        block = abi.buffer_create(resource, stream.ptr, size, _ALIGNMENT)
    except OutOfMemoryError:
        block = None
    if block is None:
        gc.collect()
        try:
            block = abi.buffer_create(resource, stream.ptr, size, _ALIGNMENT)
        except OutOfMemoryError as cause:
            raise _out_of_memory(size, cause) from cause.__cause__
    block.keep["stream"] = stream
    return block


def _allocate(size: int) -> Any:
    device = cupy.cuda.runtime.getDevice()
    resource = abi.current_resource_prepare(device)
    block = _new_block(abi.any_resource_ref(resource), size)
    memory = cupy.cuda.UnownedMemory(abi.buffer_data(block), size, block, device)
    return cupy.cuda.MemoryPointer(memory, 0)


class _PinnedMemory:
    def __init__(self, resource: Resource, size: int) -> None:
        self._block = _new_block(resource._ref, size)
        self.ptr = abi.buffer_data(self._block)
        self.size = size
        # The CPU may write at once, which is safe unless the resource reuses in stream order.
        abi.buffer_wait(self._block)

    def __int__(self) -> int:
        return self.ptr


def _allocate_pinned(resource: Resource | None, size: int) -> Any:
    memory = _PinnedMemory(_default_pinned_pool() if resource is None else resource, size)
    return cupy.cuda.PinnedMemoryPointer(memory, 0)


def install(resource: Resource | None = None, *, pinned: Resource | None = None) -> None:
    """Makes CuPy allocate from each device's current resource, and pinned memory from `pinned`.

    A given resource is made current. A device with none set gets a `DevicePool` at its first
    allocation, and `pinned` defaults to a `PinnedPool`. Existing arrays stay with CuPy's own pool.
    """
    require_supported("CuPy", cupy)
    if pinned is not None:
        ref_of(pinned, "pinned")
        if not (pinned.host_accessible and pinned.device_accessible):
            raise MissingPropertyError("pinned must be accessible from both host and device")
    if resource is not None:
        set_current_resource(resource)
    cupy.cuda.set_allocator(_allocate)
    cupy.cuda.set_pinned_memory_allocator(functools.partial(_allocate_pinned, pinned))


def record_stream(array: Any, stream: Stream) -> None:
    """Declares that `stream` also uses an array, so that reuse of its memory follows that work."""
    memory = array.data.mem
    block = getattr(memory, "_owner", None)
    if not isinstance(block, Handle):
        raise InvalidArgumentError("CuPy did not get this array's memory from Weir")
    if memory.ptr:
        handle = stream_handle(stream)
        abi.record_stream(abi.buffer_memory_resource(block), handle, memory.ptr)
        block.keep[handle] = stream
