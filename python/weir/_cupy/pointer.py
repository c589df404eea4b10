"""Copies between devices that have no peer access.

CuPy copies with `cudaMemcpyAsync`, which cannot reach mapped pages on such a device. The peer form
of the call can. CuPy copies through the destination's pointer, so that is where it is replaced.
"""

from typing import Any

from cupy import cuda
from cupy.cuda import runtime


def _are_apart(first: int, second: int) -> bool:
    return first != second and not runtime.deviceCanAccessPeer(first, second)


class PeerPointer(cuda.MemoryPointer):  # type: ignore[misc]
    __slots__ = ()

    # So that a view of an array has this kind of pointer too.
    def __add__(self, offset: int) -> "PeerPointer":
        return PeerPointer(self.mem, self.ptr - self.mem.ptr + offset)

    __radd__ = __add__

    def copy_from_device(self, src: Any, size: int) -> None:
        if size > 0 and _are_apart(src.device_id, self.device_id):
            runtime.memcpyPeer(self.ptr, self.device_id, src.ptr, src.device_id, size)
        else:
            super().copy_from_device(src, size)

    def copy_from_device_async(self, src: Any, size: int, stream: Any = None) -> None:
        if size > 0 and _are_apart(src.device_id, self.device_id):
            handle = (cuda.get_current_stream() if stream is None else stream).ptr
            runtime.memcpyPeerAsync(self.ptr, self.device_id, src.ptr, src.device_id, size, handle)
        else:
            super().copy_from_device_async(src, size, stream)


def pointer_type(device: int) -> type:
    """CuPy's own wherever it will do, since it is faster."""
    apart = any(_are_apart(other, device) for other in range(runtime.getDeviceCount()))
    return PeerPointer if apart else cuda.MemoryPointer
