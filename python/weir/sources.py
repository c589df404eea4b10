"""Resources that take every block straight from the system, the driver or Python functions."""

import ctypes
from collections.abc import Callable

import weir._abi as abi
from weir import _native
from weir._arguments import device_ordinal
from weir._callbacks import require_callable, user_data
from weir.resource import Resource
from weir.values import Switch, switch


class HostResource(Resource):
    """Ordinary host memory. It needs no driver."""

    def __init__(self) -> None:
        self._own(abi.host_resource_create())


class PinnedResource(Resource):
    """Page-locked host memory, as from `cudaHostAlloc`. `device` is as for `PinnedPool`."""

    def __init__(self, *, device: int | None = None) -> None:
        if device is None:
            self._own(abi.pinned_resource_create())
        else:
            self._own(abi.pinned_resource_create_for_device(device))


class DeviceResource(Resource):
    """Device memory, as from `cudaMalloc`."""

    def __init__(self, device: int | None = None) -> None:
        self._own(abi.device_resource_create(device_ordinal(device)))


class ManagedResource(Resource):
    """Managed memory, as from `cudaMallocManaged`."""

    def __init__(self, device: int | None = None) -> None:
        self._own(abi.managed_resource_create(device_ordinal(device)))


class CallbackResource(Resource):
    """A resource made of two Python functions, which any thread may call.

    `allocate(nbytes, stream, alignment)` gives an address, or raises `MemoryError`.
    `deallocate(ptr, nbytes, stream, alignment)` frees it in the order of the stream, an integer.
    The keywords say what kind of memory that is.
    """

    def __init__(
        self,
        allocate: Callable[[int, int, int], int],
        deallocate: Callable[[int, int, int, int], object],
        *,
        host_accessible: Switch = False,
        device_accessible: Switch = True,
    ) -> None:
        require_callable(allocate, "allocate")
        require_callable(deallocate, "deallocate")
        host = switch(host_accessible, "host_accessible")
        device = switch(device_accessible, "device_accessible")
        table = ctypes.c_void_p(_native.resource_table(host, device))

        def dispatch(operation: str, *arguments: int) -> int:
            if operation == "allocate":
                return allocate(*arguments)
            deallocate(*arguments)
            return 0

        with user_data(dispatch) as data:
            handle = abi.user_resource_create(data, table)
        self._own(handle)


def device_memory(device: int | None = None) -> tuple[int, int]:
    """The free and total bytes of a device, as the driver counts them."""
    return abi.device_get_memory(device_ordinal(device))
