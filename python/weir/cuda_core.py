"""Weir's resources as memory resources of `cuda.core`."""

import inspect
from typing import Any

import cuda.core

from weir._arguments import Stream
from weir._versions import require_supported
from weir.resource import Resource, ref_of

__all__ = ["memory_resource"]

require_supported("cuda.core", cuda.core)


class _MemoryResource(cuda.core.MemoryResource):  # type: ignore[misc]
    def __init__(self, resource: Resource) -> None:
        self.resource = resource

    def allocate(self, size, stream=None):
        ptr = self.resource.allocate(size, stream)
        return cuda.core.Buffer.from_handle(ptr, size, self)

    def deallocate(self, ptr, size, stream=None):
        print("dealloc", ptr, size, stream)
        self.resource.deallocate(ptr, size, stream or 0)
    is_device_accessible=True
    is_host_accessible=False
    device_id=0
