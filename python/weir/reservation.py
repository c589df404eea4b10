"""A claim on part of a BufferResource's limit."""

import contextlib
import threading
from collections.abc import Iterator
from typing import TYPE_CHECKING, Self

import weir._abi as abi
from weir._arguments import Stream, stream_handle, unsigned
from weir._native import Handle
from weir.buffer import Buffer, MemoryType
from weir.errors import ReservationError

if TYPE_CHECKING:
    from weir.buffer_resource import BufferResource


class MemoryReservation:
    """Bytes set aside for later buffers. It keeps its BufferResource alive.

    What is left goes back with the last reference, or at the end of a `with` block.
    """

    _handle: Handle
    _br: "BufferResource"
    _lock: "threading.RLock"

    def __init__(self) -> None:
        raise TypeError("a MemoryReservation comes from BufferResource.reserve()")

    @classmethod
    def _adopt(cls, handle: Handle, br: "BufferResource") -> Self:
        reservation = cls.__new__(cls)
        reservation._handle, reservation._br, reservation._lock = handle, br, threading.RLock()
        return reservation

    @property
    def br(self) -> "BufferResource":
        return self._br

    @property
    def size(self) -> int:
        with self._lock:
            return abi.reservation_size(self._handle)

    @property
    def mem_type(self) -> MemoryType:
        with self._lock:
            return MemoryType(abi.reservation_get_memory_type(self._handle))

    def split(self, size: int) -> "MemoryReservation":
        """Moves `size` bytes into a new reservation."""
        with self._lock:
            self._require(size)
            return self._adopt(abi.reservation_split(self._handle, size), self._br)

    def clear(self) -> None:
        """Gives back all that is left."""
        with self._lock:
            abi.reservation_shrink(self._handle, abi.reservation_size(self._handle))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.clear()

    def __repr__(self) -> str:
        return f"<weir.MemoryReservation of {self.size} bytes of {self.mem_type.name}>"

    def _require(self, size: int) -> None:
        left = abi.reservation_size(self._handle)
        if unsigned(size, 63, "size") > left:
            raise ReservationError(f"the reservation has {left} bytes left, and {size} are needed")

    def _release(self, size: int) -> int:
        with self._lock:
            self._require(size)
            abi.reservation_shrink(self._handle, size)
            return abi.reservation_size(self._handle)

    def _make_buffer(self, size: int, stream: Stream, alignment: int) -> Buffer:
        with self._lock:
            self._require(size)
            made = abi.reservation_make_buffer(self._handle, stream_handle(stream), size, alignment)
        return Buffer._adopt(made, stream)

    def _take_in(self, buffer: Buffer) -> None:
        with buffer._lock:
            if buffer.mem_type != self.mem_type:
                buffer._require_no_views()
                with self._lock:
                    self._require(buffer.size)
                    abi.buffer_move(buffer._handle, self._handle)


@contextlib.contextmanager
def opaque_memory_usage(reservation: MemoryReservation) -> Iterator[MemoryReservation]:
    """Holds a reservation for memory that Weir does not see, and clears it when the block ends."""
    if not isinstance(reservation, MemoryReservation):
        raise TypeError(f"expected a MemoryReservation, not {type(reservation).__name__}")
    with reservation:
        yield reservation
