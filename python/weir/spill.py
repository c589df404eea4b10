"""Making room in device memory."""

import contextlib
import threading
from collections.abc import Callable, Iterator
from typing import Literal

import weir._abi as abi
from weir import _native
from weir._arguments import Stream, stream_handle, unsigned
from weir._borrowed import BorrowedMemory
from weir._callbacks import require_callable, user_data
from weir._native import Handle
from weir.buffer import Buffer, MemoryType, array_interface
from weir.errors import InvalidStateError
from weir.values import Size, Whole, signed_size, size

Location = Literal["device", "pinned", "host", "disk"]
_LOCATIONS: tuple[Location, ...] = ("device", "pinned", "host", "disk")

_spilling = threading.local()


# Not a generator: from Python 3.12, one that replaces an exception leaves a cycle of frames.
class raising_spill_errors:
    """Raises, as the block ends, what spill functions raised on this thread during it."""

    def __enter__(self) -> None:
        self._outer = getattr(_spilling, "errors", None)
        _spilling.errors = []

    def __exit__(self, *_: object) -> None:
        errors, _spilling.errors = _spilling.errors, self._outer
        if len(errors) > 1:
            raise BaseExceptionGroup("several spill functions failed", errors)
        if errors:
            raise errors.pop()


class SpillManager:
    """A BufferResource's spill functions. It keeps the BufferResource alive."""

    _br: Handle
    _total: Whole

    def __init__(self) -> None:
        raise TypeError("a SpillManager comes from BufferResource.spill_manager")

    @classmethod
    def _of(cls, br: Handle, total: Whole) -> "SpillManager":
        manager = cls.__new__(cls)
        manager._br, manager._total = br, total
        return manager

    def add_spill_function(self, func: Callable[[int], int], priority: int = 0) -> int:
        """Adds a function that is given the bytes wanted, and returns how many it freed.

        Higher priorities run first. It may run on any thread. If it refers to the BufferResource,
        both live until it is removed by the id that this returns.
        """
        require_callable(func, "func")

        def spill(wanted: int) -> int:
            try:
                return unsigned(func(wanted), 63, "a spill function's result")
            except BaseException as error:
                if getattr(_spilling, "errors", None) is None:
                    raise
                _spilling.errors.append(error)
                return 0

        with user_data(spill) as data:
            return abi.buffer_resource_add_spill_function(
                self._br, priority, _native.SPILL_FUNCTION, data, _native.DESTRUCTOR
            )

    def remove_spill_function(self, function_id: int) -> None:
        """Waits for the function's running calls, unless it is called from a spill function."""
        abi.buffer_resource_remove_spill_function(self._br, function_id)

    def spill(self, amount: Size) -> int:
        """Makes one pass until `amount` bytes are freed, and says how many were."""
        nbytes = size(amount, "amount", self._total)
        with raising_spill_errors():
            return abi.buffer_resource_spill(self._br, nbytes)

    def spill_to_make_headroom(self, headroom: Size = 0) -> int:
        """Spills what is missing for `headroom` bytes of device memory to be reservable."""
        nbytes = signed_size(headroom, "headroom", self._total)
        with raising_spill_errors():
            return abi.buffer_resource_spill_to_make_headroom(self._br, nbytes)


class AcquiredMemory(BorrowedMemory):
    """A spillable buffer's device memory, valid until its `with` block ends."""

    @property
    def __cuda_array_interface__(self) -> dict[str, object]:
        if self.size and not self.ptr:
            raise InvalidStateError("the spillable buffer has been given back")
        return array_interface(self.ptr, self.size, self.stream)


class SpillableBuffer:
    """Data that Weir moves out of device memory under pressure, least recently used first.

    It consumes a buffer that came from a BufferResource and has no exported view.
    """

    def __init__(self, buffer: Buffer) -> None:
        if not isinstance(buffer, Buffer):
            raise TypeError(f"buffer must be a weir.Buffer, not {type(buffer).__name__}")
        with buffer._lock:
            buffer._require_no_views()
            consumed = buffer._handle
            self._handle = abi.spillable_create(consumed)
            consumed.forget()
            buffer._owned = None
        self._handle.keep.update(consumed.keep)

    @property
    def size(self) -> int:
        return abi.spillable_size(self._handle)

    @property
    def mem_type(self) -> MemoryType:
        """The type of memory that holds the data at this moment. The disk counts as the host."""
        return MemoryType(abi.spillable_get_memory_type(self._handle))

    @property
    def location(self) -> Location:
        """Where the data is at this moment, or is going if its copy has been queued."""
        return _LOCATIONS[abi.spillable_get_location(self._handle)]

    @contextlib.contextmanager
    def acquire(self, stream: Stream = 0) -> Iterator[AcquiredMemory]:
        """Holds the data in device memory for the work that the block queues on `stream`."""
        handle = stream_handle(stream)
        memory = AcquiredMemory(abi.spillable_acquire(self._handle, handle), self.size, handle)
        try:
            yield memory
        finally:
            memory.ptr = 0
            abi.spillable_give_back(self._handle, handle)

    def spill(self) -> None:
        """Moves the data out of device memory now. It must not be acquired."""
        abi.spillable_spill(self._handle)

    def spill_async(self) -> None:
        """As `spill`, but returns at once. An acquisition that comes first cancels the move."""
        abi.spillable_spill_async(self._handle)

    def prefetch(self) -> None:
        """Returns at once, and has the data brought to the device beside other work."""
        abi.spillable_prefetch(self._handle)

    def wait(self) -> None:
        """Blocks until the latest `prefetch` or `spill_async` is over, and raises if it failed."""
        abi.spillable_wait(self._handle)
