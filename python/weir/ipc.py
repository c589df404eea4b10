"""Opening a block of another process."""

import contextlib
import ctypes
from collections.abc import Iterator
from typing import TYPE_CHECKING

import weir._abi as abi
from weir._arguments import Stream, device_ordinal
from weir._borrowed import BorrowedMemory
from weir.buffer import Buffer, array_interface
from weir.errors import InvalidArgumentError, InvalidStateError
from weir.sources import DeviceResource

if TYPE_CHECKING:
    from _typeshed import ReadableBuffer

# That of the first release, which stays accepted.
_FIRST_HANDLE_SIZE = 96


class IpcMemory(BorrowedMemory):
    """Another process's device memory, valid until its `with` block ends."""

    @property
    def __cuda_array_interface__(self) -> dict[str, object]:
        if not self.ptr:
            raise InvalidStateError("the IPC handle has been closed")
        return array_interface(self.ptr, self.size, self.stream)


def _parse(handle: "ReadableBuffer") -> abi.weir_ipc_handle:
    data = bytes(memoryview(handle))
    # Another release may have made it, with more fields or fewer.
    if len(data) >= _FIRST_HANDLE_SIZE:
        size = ctypes.sizeof(abi.weir_ipc_handle)
        parsed = abi.weir_ipc_handle.from_buffer_copy(data.ljust(size, b"\0"))
        if parsed.struct_size == len(data):
            parsed.struct_size = min(len(data), size)
            return parsed
    raise InvalidArgumentError(f"these {len(data)} bytes are not a whole IPC handle of Weir's")


@contextlib.contextmanager
def open_ipc_handle(
    handle: "ReadableBuffer", stream: Stream = 0, *, device: int | None = None
) -> Iterator[IpcMemory]:
    """Maps the block that `ipc_handle()` named in another process, which must keep it meanwhile.

    The end of the `with` block waits for `stream`. Work on any other must have finished by then.
    """
    parsed, resource = _parse(handle), DeviceResource(device)
    # Another device may be current by the end.
    ordinal = device_ordinal(resource.device)
    # An empty buffer keeps the stream alive, and can wait for it.
    waiter = Buffer(0, resource, stream)
    ptr = abi.ipc_open(ordinal, ctypes.byref(parsed))
    memory = IpcMemory(ptr, parsed.bytes, waiter.stream)
    try:
        yield memory
    finally:
        memory.ptr = 0
        # If this fails, work may still be using the memory, so it stays mapped.
        waiter.synchronize()
        abi.ipc_close(ordinal, ctypes.byref(parsed), ptr)
