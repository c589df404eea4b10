"""Weir as Numba's external memory manager. NUMBA_CUDA_MEMORY_MANAGER=weir.numba also selects it."""

import ctypes
import gc
import weakref
from typing import Any

import numba
from numba import cuda
from numba.cuda.cudadrv import driver

from weir._arguments import Stream
from weir._blocks import Blocks
from weir._versions import require_supported
from weir.current import set_current_resource
from weir.errors import InvalidStateError, OutOfMemoryError, UnsupportedError
from weir.resource import Resource
from weir.sources import device_memory

__all__ = ["install", "record_stream"]

_CUDA_ERROR_OUT_OF_MEMORY = 2

_blocks = Blocks()


class _OutOfMemoryError(MemoryError, driver.CudaAPIError):  # type: ignore[misc]
    """What Numba raises when the driver is out of memory, and a MemoryError as well."""

    __init__ = driver.CudaAPIError.__init__
    __str__ = driver.CudaAPIError.__str__


class _MemoryManager(cuda.GetIpcHandleMixin, cuda.HostOnlyCUDAMemoryManager):  # type: ignore[misc]
    """Numba names no stream. So memory is usable at once on any, and is freed on the legacy
    stream, which follows every stream that Numba makes."""

    interface_version = 1

    def initialize(self) -> None:
        pass

    def memalloc(self, size: int) -> Any:
        # Blocks are told apart by address, so an empty one needs one too.
        nbytes = max(size, 1)
        device = int(self.context.device.id)
        ptr = _allocate(device, nbytes)
        allocations = self.allocations

        def free() -> None:
            allocations.pop(ptr, None)
            _blocks.deallocate(device, ptr, nbytes, 0)

        # Views refer to their owner weakly, so it is kept here until the last of them has gone.
        memory = driver.AutoFreePointer(
            weakref.proxy(self.context), ctypes.c_void_p(ptr), size, finalizer=free
        )
        allocations[ptr] = memory
        return memory.own()

    def get_memory_info(self) -> Any:
        return cuda.MemoryInfo(*device_memory(int(self.context.device.id)))

    def get_ipc_handle(self, memory: Any) -> Any:
        if not _blocks.supports_ipc(memory.owner.device_pointer_value):
            raise UnsupportedError('CUDA IPC needs a pool made with backing="slabs"')
        return super().get_ipc_handle(memory)


def _allocate(device: int, size: int) -> int:
    try:
        return _blocks.allocate(device, size, None)
    except OutOfMemoryError:
        gc.collect()
    try:
        return _blocks.allocate(device, size, None)
    except OutOfMemoryError as cause:
        raise _OutOfMemoryError(_CUDA_ERROR_OUT_OF_MEMORY, f"Weir: {cause}") from cause.__cause__


_numba_memory_manager = _MemoryManager


def install(resource: Resource | None = None) -> None:
    """Makes Numba allocate from each device's current resource. Call it before Numba uses CUDA.

    A given resource is made current. A device with none set gets a `DevicePool` at its first
    allocation.
    """
    require_supported("Numba", numba)
    if driver._memory_manager not in (None, _MemoryManager):
        raise InvalidStateError(
            "Numba has already chosen another memory manager. "
            "Call weir.numba.install() before the first use of CUDA through Numba."
        )
    if resource is not None:
        set_current_resource(resource)
    cuda.set_memory_manager(_MemoryManager)


def record_stream(array: Any, stream: Stream) -> None:
    """Declares that `stream` also uses an array. Only a stream that Numba did not make needs it."""
    _blocks.record_stream(array.gpu_data.owner.device_pointer_value or 0, stream)
