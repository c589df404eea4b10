"""Opening what another process has shared."""

import contextlib
import ctypes
from collections.abc import Iterator
from typing import TYPE_CHECKING

import weir._abi as abi
from weir._arguments import device_ordinal
from weir._borrowed import BorrowedMemory
from weir.buffer import array_interface
from weir.errors import InvalidArgumentError, InvalidStateError

if TYPE_CHECKING:
    from _typeshed import ReadableBuffer


class SharedMemory(BorrowedMemory):
    """Another process's device memory, valid until its `with` block ends."""

    def __init__(self, ptr: int, size: int) -> None:
        super().__init__(ptr, size, stream=0)

    @property
    def __cuda_array_interface__(self) -> dict[str, object]:
        if not self.ptr:
            raise InvalidStateError("the shared memory has been closed")
        # No stream of this process has work that a consumer must wait for.
        return array_interface(self.ptr, self.size, 0) | {"stream": None}


def _parse(handle: "ReadableBuffer") -> abi.weir_share_handle:
    data = bytes(memoryview(handle))
    if len(data) == ctypes.sizeof(abi.weir_share_handle):
        parsed = abi.weir_share_handle.from_buffer_copy(data)
        if parsed.struct_size == len(data):
            return parsed
    raise InvalidArgumentError(f"these {len(data)} bytes are not a whole handle from share()")


@contextlib.contextmanager
def open_shared(handle: "ReadableBuffer", *, device: int | None = None) -> Iterator[SharedMemory]:
    """Maps the memory that `share()` named. Its pool does not reuse it while it is open.

    The end of the `with` block waits for all work on the device. Views must not outlive it.
    """
    parsed = _parse(handle)
    ptr = abi.shared_open(device_ordinal(device), ctypes.byref(parsed))
    memory = SharedMemory(ptr, parsed.bytes)
    try:
        yield memory
    finally:
        memory.ptr = 0
        abi.shared_close(ptr)
