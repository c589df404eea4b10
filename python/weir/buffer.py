"""Buffers, and their export to other libraries."""

import enum
import threading
import weakref
from typing import TYPE_CHECKING, Any, Self

import weir._abi as abi
from weir import _native
from weir._arguments import Stream, stream_handle, unsigned
from weir._native import Handle
from weir.current import get_current_resource
from weir.errors import InvalidStateError
from weir.resource import Resource, ref_of
from weir.sources import DeviceResource, HostResource

if TYPE_CHECKING:
    from _typeshed import ReadableBuffer

# DLPack's device types.
_CPU, _CUDA, _CUDA_HOST, _CUDA_MANAGED = 1, 2, 3, 13
_LEGACY_STREAM = 1
_NO_ORDERING = -1


class MemoryType(enum.IntEnum):
    """The kinds of memory, in order of preference. Managed memory counts as the device's."""

    DEVICE = abi.MEMORY_DEVICE
    PINNED_HOST = abi.MEMORY_PINNED_HOST
    HOST = abi.MEMORY_HOST


def array_interface(ptr: int, size: int, stream: int) -> dict[str, Any]:
    return {
        "version": 3,
        "shape": (size,),
        "typestr": "|u1",
        "strides": None,
        "data": (ptr if size else 0, False),
        "stream": stream or _LEGACY_STREAM,
    }


class _Keeper:
    """Held by exported views. While one exists, the memory lives and may not move."""

    def __init__(self, owner: object) -> None:
        self.owner = owner


class Buffer(_native.Exporter):
    """One allocation, which keeps its resource and its stream alive. The bytes are uninitialised.

    It is freed on its stream when the last reference and the last exported view have gone. Other
    libraries see it as a one-dimensional array of `uint8`.
    """

    def __init__(
        self,
        size: int,
        resource: Resource | None = None,
        stream: Stream = 0,
        *,
        alignment: int = 0,
    ) -> None:
        resource = get_current_resource() if resource is None else resource
        handle = abi.buffer_create(ref_of(resource), stream_handle(stream), size, alignment)
        self._own(handle, stream)

    def _own(self, handle: Handle, stream: Stream) -> None:
        handle.keep["stream"] = stream
        self._owned: Handle | None = handle
        self._lock = threading.RLock()
        self._keepers: weakref.WeakSet[_Keeper] = weakref.WeakSet()
        # For the exports that do not tell when their view ends.
        self._lasting_keeper: _Keeper | None = None

    @classmethod
    def _adopt(cls, handle: Handle, stream: Stream) -> Self:
        buffer = cls.__new__(cls)
        buffer._own(handle, stream)
        return buffer

    @property
    def _handle(self) -> Handle:
        if self._owned is None:
            raise InvalidStateError("this buffer has been made spillable, and is no longer usable")
        return self._owned

    @staticmethod
    def from_bytes(
        data: "ReadableBuffer",
        resource: Resource | None = None,
        stream: Stream = 0,
        *,
        alignment: int = 0,
    ) -> "Buffer":
        """A buffer with a copy of host data, which may be changed as soon as this returns."""
        buffer = Buffer(memoryview(data).nbytes, resource, stream, alignment=alignment)
        buffer.write(data)
        return buffer

    @property
    def ptr(self) -> int:
        with self._lock:
            return abi.buffer_data(self._handle)

    @property
    def size(self) -> int:
        with self._lock:
            return abi.buffer_size(self._handle)

    @property
    def capacity(self) -> int:
        with self._lock:
            return abi.buffer_capacity(self._handle)

    @property
    def alignment(self) -> int:
        with self._lock:
            return abi.buffer_alignment(self._handle)

    @property
    def stream(self) -> int:
        with self._lock:
            return abi.buffer_stream(self._handle)

    @property
    def resource(self) -> Resource:
        """The resource that served the buffer."""
        with self._lock:
            return Resource._adopt(
                abi.resource_ref_promote(abi.buffer_memory_resource(self._handle))
            )

    @property
    def mem_type(self) -> MemoryType:
        with self._lock:
            return MemoryType(abi.buffer_get_memory_type(self._handle))

    def set_stream(self, stream: Stream) -> None:
        """Moves the buffer to a stream, which follows all that the old one has queued."""
        with self._lock:
            abi.buffer_set_stream(self._handle, stream_handle(stream))
            self._handle.keep["stream"] = stream

    def order_before(self, stream: Stream) -> None:
        """Makes `stream` follow all that the buffer's stream has queued. It is not kept."""
        with self._lock:
            abi.buffer_order_before(self._handle, stream_handle(stream))

    def record_stream(self, stream: Stream) -> None:
        """Declares that `stream` also uses the memory, so that the free follows its work too."""
        with self._lock:
            handle = stream_handle(stream)
            abi.record_stream(abi.buffer_memory_resource(self._handle), handle, self.ptr)
            self._handle.keep[handle] = stream

    def resize(self, size: int) -> None:
        """Sets the size. Beyond the capacity, the contents move to a new allocation."""
        with self._lock:
            if unsigned(size, 64, "size") > self.capacity:
                self._require_no_views()
            abi.buffer_resize(self._handle, self.stream, size)

    def reserve(self, capacity: int) -> None:
        """Raises the capacity, moving the contents if it has to."""
        with self._lock:
            if unsigned(capacity, 64, "capacity") > self.capacity:
                self._require_no_views()
            abi.buffer_reserve(self._handle, self.stream, capacity)

    def shrink_to_fit(self) -> None:
        """Lowers the capacity to the size, moving the contents if they differ."""
        with self._lock:
            if self.size != self.capacity:
                self._require_no_views()
            abi.buffer_shrink_to_fit(self._handle, self.stream)

    def fill(self, pattern: "int | ReadableBuffer") -> None:
        """Repeats one byte, or a pattern whose size divides the buffer's, on its stream."""
        data = bytes([pattern]) if isinstance(pattern, int) else bytes(memoryview(pattern))
        with self._lock:
            abi.buffer_fill(self._handle, _native.address_of(data), len(data))

    def write(self, data: "ReadableBuffer", offset: int = 0) -> None:
        """Copies host data into the buffer, on its stream, and waits for the copy."""
        view = memoryview(data)
        view = view if view.c_contiguous else memoryview(view.tobytes())
        with self._lock:
            self._refuse_capture(view.nbytes)
            abi.buffer_write(self._handle, offset, _native.address_of(view), view.nbytes)
            abi.buffer_wait(self._handle)

    def to_bytes(self) -> bytes:
        """The contents after the work queued on the buffer's stream so far."""
        with self._lock:
            data = bytearray(self.size)
            self._refuse_capture(len(data))
            abi.buffer_read(self._handle, 0, _native.address_of(data), len(data))
            abi.buffer_wait(self._handle)
        return bytes(data)

    def copy_from(
        self,
        source: "Buffer",
        nbytes: int | None = None,
        *,
        offset: int = 0,
        source_offset: int = 0,
    ) -> None:
        """Copies from another buffer, ordering both streams, so that it may be dropped at once."""
        if not isinstance(source, Buffer):
            raise TypeError(f"source must be a weir.Buffer, not {type(source).__name__}")
        first, second = sorted((self, source), key=id)
        with first._lock, second._lock:
            nbytes = max(source.size - source_offset, 0) if nbytes is None else nbytes
            abi.buffer_copy(self._handle, offset, source._handle, source_offset, nbytes)

    def copy(self, resource: Resource | None = None, stream: Stream | None = None) -> "Buffer":
        """A new buffer with the same contents, by default from the same resource and stream."""
        with self._lock:
            resource = self.resource if resource is None else resource
            on: Any = self._handle.keep["stream"] if stream is None else stream
            handle = abi.buffer_create_copy(ref_of(resource), stream_handle(on), self._handle)
        return Buffer._adopt(handle, on)

    def synchronize(self) -> None:
        """Waits for the work queued on the buffer's stream so far."""
        with self._lock:
            abi.buffer_synchronize(self._handle)

    def host_view(self) -> memoryview:
        """`memoryview(self)`: waits for the stream. TypeError for device memory."""
        return memoryview(self)

    def share(self) -> bytes:
        """Waits for the stream, and names the memory for `open_shared` in another process.

        It needs a device pool. The handle can be opened for as long as the buffer lives.
        """
        with self._lock:
            handle = abi.pool_share(abi.buffer_memory_resource(self._handle), self.ptr, self.size)
            self.synchronize()
            self._lasting_keeper = self._new_keeper()
            return bytes(handle)

    def ipc_handle(self) -> bytes:
        """Waits for the stream, and names the memory for `open_ipc_handle` in another process.

        It needs a pool with slab backing. Keep the buffer until that process has closed it.
        """
        with self._lock:
            handle = abi.pool_get_ipc_handle(abi.buffer_memory_resource(self._handle), self.ptr)
            handle.bytes = self.size
            self.synchronize()
            self._lasting_keeper = self._new_keeper()
            return bytes(handle)

    def __len__(self) -> int:
        return self.size

    def __repr__(self) -> str:
        if self._owned is None:
            return "<weir.Buffer, made spillable>"
        return f"<weir.Buffer of {self.size} bytes at {self.ptr:#x}>"

    def __reduce__(self) -> Any:
        raise TypeError("a weir.Buffer cannot be pickled or copied; use to_bytes() or copy()")

    def _refuse_capture(self, nbytes: int) -> None:
        """Comes before a copy of Python's memory, which a graph would repeat once that has gone."""
        if nbytes:
            self.synchronize()

    def _new_keeper(self) -> _Keeper:
        keeper = _Keeper(self._handle)
        self._keepers.add(keeper)
        return keeper

    def _require_no_views(self) -> None:
        if self._keepers:
            raise BufferError("the buffer's memory cannot move, because it has been exported")

    def _host_export(self) -> tuple[_Keeper, int, int]:
        with self._lock:
            if not self.resource.host_accessible:
                raise TypeError("the CPU cannot reach this buffer's memory; use to_bytes()")
            self.synchronize()
            return self._new_keeper(), self.ptr, self.size

    @property
    def __cuda_array_interface__(self) -> dict[str, Any]:
        with self._lock:
            if not self.resource.device_accessible:
                raise AttributeError("a GPU cannot reach this buffer's memory")
            self._lasting_keeper = self._new_keeper()
            return array_interface(self.ptr, self.size, self.stream)

    def _dlpack_devices(self) -> list[tuple[int, int]]:
        """The names that DLPack has for this memory, the most widely understood first."""
        resource = self.resource
        if not resource.device_accessible:
            return [(_CPU, 0)]
        if resource.host_accessible and resource.device is None:
            return [(_CPU, 0), (_CUDA_HOST, 0)]
        device = resource.device if resource.device is not None else DeviceResource().device or 0
        managed = [(_CUDA_MANAGED, device), (_CPU, 0)] if resource.host_accessible else []
        return [(_CUDA, device), *managed]

    def __dlpack_device__(self) -> tuple[int, int]:
        return self._dlpack_devices()[0]

    def __dlpack__(
        self,
        *,
        stream: Stream | None = None,
        max_version: tuple[int, int] | None = None,
        dl_device: tuple[int, int] | None = None,
        copy: bool | None = None,
    ) -> Any:
        with self._lock:
            versioned = max_version is not None and max_version[0] >= 1
            devices = self._dlpack_devices()
            device = devices[0] if dl_device is None else (int(dl_device[0]), int(dl_device[1]))
            if device in devices:
                source = self.copy() if copy else self
            elif device == (_CPU, 0) and copy is not False:
                source = self.copy(HostResource())
            else:
                raise BufferError(f"memory on DLPack device {devices[0]} is not on {device}")
            if device[0] in (_CPU, _CUDA_HOST):
                source.synchronize()
            elif stream != _NO_ORDERING:
                source.order_before(_LEGACY_STREAM if stream is None else stream)
            keeper, copied = source._new_keeper(), source is not self
            return _native.dlpack_capsule(
                keeper, source.ptr, source.size, device, versioned, copied
            )
