"""Weir's resources as memory resources of `cuda.core`."""

from typing import Any

import cuda.core

import weir._abi as abi
from weir._versions import require_supported
from weir.resource import Resource, ref_of

__all__ = ["memory_resource"]


# Before 0.5 the package kept its classes elsewhere, and `memory_resource` says that it is too old.
class _MemoryResource(getattr(cuda.core, "MemoryResource", object)):  # type: ignore[misc]
    def __init__(self, resource: Resource) -> None:
        self._resource = resource
        self._is_ordered = resource.device_accessible and resource.has_property(
            abi.PROPERTY_STREAM_ORDERED
        )

    def allocate(self, size: int, *, stream: Any = None) -> Any:
        """With no stream, the memory is usable at once on any."""
        order = stream if self._is_ordered else None
        resource = self._resource
        ptr = resource.allocate_sync(size) if order is None else resource.allocate(size, order)
        try:
            return cuda.core.Buffer.from_handle(ptr, size, self, stream=stream)
        except BaseException:
            self.deallocate(ptr, size, stream=order)
            raise

    def deallocate(self, ptr: Any, size: int, *, stream: Any = None) -> None:
        """With no stream, no queued work may use the memory."""
        if stream is not None and self._is_ordered:
            self._resource.deallocate(int(ptr), size, stream)
            return
        if stream is not None:
            getattr(stream, "stream", stream).sync()  # A graph builder has a stream.
        self._resource.deallocate_sync(int(ptr), size)

    @property
    def is_device_accessible(self) -> bool:
        return self._resource.device_accessible

    @property
    def is_host_accessible(self) -> bool:
        return self._resource.host_accessible

    @property
    def is_managed(self) -> bool:
        return self._resource.host_accessible and self._resource.device is not None

    @property
    def device_id(self) -> int:
        """For device memory that names no device, as a `CallbackResource`'s, the current one."""
        if (device := self._resource.device) is not None:
            return device
        return -1 if self._resource.host_accessible else cuda.core.Device().device_id

    def __repr__(self) -> str:
        return f"weir.cuda_core.memory_resource({self._resource!r})"


def memory_resource(resource: Resource) -> Any:
    """The resource as a `cuda.core.MemoryResource`. It and its buffers keep the resource alive.

    A resource cannot be one itself: `allocate` gives an address here, and a `Buffer` there.
    """
    require_supported("cuda.core", cuda.core)
    ref_of(resource)
    return _MemoryResource(resource)
