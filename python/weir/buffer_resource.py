"""Budgets for device, pinned and host memory, with the names that RapidsMPF's users know."""

import ctypes
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any, Protocol, Self, TypeVar, runtime_checkable

import weir._abi as abi
from weir import values
from weir._arguments import Stream, device_ordinal, unsigned
from weir._native import Handle
from weir._results import record
from weir.buffer import Buffer, MemoryType
from weir.errors import InvalidArgumentError, OutOfMemoryError, ReservationError
from weir.options import Options, c_options, get_option
from weir.pools import pool_properties
from weir.records import MemoryRecord
from weir.reservation import MemoryReservation
from weir.resource import Resource, ref_of
from weir.sources import DeviceResource
from weir.spill import SpillManager, raising_spill_errors
from weir.statistics import Statistics
from weir.values import Duration, Size, Switch


@dataclass
class PinnedPoolProperties:
    """A BufferResource's pinned pool. By default it is unbounded, on the caller's NUMA node."""

    initial_pool_size: Size = 0
    max_pool_size: Size | None = None
    numa_id: int | None = None

    def _to_c(self) -> Handle:
        total = values.host_total
        return pool_properties(
            total,
            initial_size=values.size_or_none(self.initial_pool_size, "initial_pool_size", total),
            max_size=values.size_or_none(self.max_pool_size or None, "max_pool_size", total)
            or None,
            numa_node=self.numa_id,
        )


def is_pinned_memory_resources_supported(device: int | None = None) -> bool:
    return abi.buffer_resource_supports_pinned(device_ordinal(device))


class CountedResource(Resource):
    """One of a BufferResource's resources. It comes only from there, and keeps it alive."""

    _br: "BufferResource"

    @property
    def current_allocated(self) -> int:
        return self.get_main_record().live_bytes

    def get_main_record(self) -> MemoryRecord:
        """All that the resource has served."""
        return record(MemoryRecord, abi.memory_record_get(self._ref))


RmmResourceAdaptor = CountedResource


class PinnedMemoryResource(CountedResource):
    """`BufferResource.pinned_mr`."""

    @property
    def enabled(self) -> bool:
        return True


Counted = TypeVar("Counted", bound=CountedResource)


@dataclass(frozen=True)
class PoolStream:
    """One of a BufferResource's streams. It keeps the stream alive."""

    handle: int
    _br: "BufferResource"

    def __cuda_stream__(self) -> tuple[int, int]:
        return 0, self.handle


class StreamPool:
    """A BufferResource's non-blocking streams."""

    def __init__(self, br: "BufferResource") -> None:
        self._br = br

    def get_pool_size(self) -> int:
        return abi.buffer_resource_stream_count(self._br._handle)

    def get_stream(self, stream_id: int | None = None) -> PoolStream:
        """The next stream in turn, or the one at `stream_id` modulo their count."""
        if stream_id is None:
            return PoolStream(abi.buffer_resource_next_stream(self._br._handle), self._br)
        return PoolStream(abi.buffer_resource_get_stream(self._br._handle, stream_id), self._br)


@runtime_checkable
class SupportsStreams(Protocol):
    """A `StreamPool`, or RMM's `CudaStreamPool`."""

    def get_pool_size(self) -> int: ...
    def get_stream(self, stream_id: int | None = None) -> Any: ...


def stream_pool_from_options(options: Options | None = None) -> StreamPool:
    """As many streams of the current device as `num_streams` says."""
    count = get_option(options, "num_streams")
    return StreamPool(
        BufferResource(DeviceResource(), periodic_spill_check=None, num_streams=count)
    )


class BufferResource:
    """Device, host and optional pinned memory, with limits, reservations and spilling.

    Limits bind reservations; direct allocations are counted but not refused. A thread checks the
    device's limit every `periodic_spill_check` seconds, unless that is None. It has `num_streams`
    streams of its own, unless it is given a `stream_pool`.
    """

    _statistics: Statistics
    _stream_pool: SupportsStreams | None = None

    def __init__(
        self,
        device_mr: Resource,
        pinned_pool_properties: PinnedPoolProperties | None = None,
        *,
        memory_limits: Mapping[MemoryType, Size | None] | None = None,
        periodic_spill_check: Duration | None = 1e-3,
        num_streams: int = 16,
        stream_pool: SupportsStreams | None = None,
        statistics: Statistics | None = None,
    ) -> None:
        if stream_pool is not None:
            if not isinstance(stream_pool, SupportsStreams):
                raise TypeError("stream_pool must have get_stream() and get_pool_size()")
            self._stream_pool, num_streams = stream_pool, 1
        pinned = None
        if pinned_pool_properties is not None:
            if not isinstance(pinned_pool_properties, PinnedPoolProperties):
                raise TypeError("pinned_pool_properties must be a PinnedPoolProperties or None")
            pinned = pinned_pool_properties._to_c()
        self._handle = abi.buffer_resource_create(
            ref_of(device_mr, "device_mr"),
            pinned,
            values.nanoseconds(periodic_spill_check, "periodic_spill_check"),
            unsigned(num_streams, 64, "num_streams"),
            _handle_of(statistics),
        )
        self._keep_statistics(statistics)
        for mem_type, limit in (memory_limits or {}).items():
            self.set_memory_limit(mem_type, limit)

    @classmethod
    def from_options(
        cls,
        mr: Resource,
        options: Options | None = None,
        statistics: Statistics | None = None,
    ) -> Self:
        """Reads RapidsMPF's keys. One that is not given is read from its `WEIR_` variable."""
        br = cls.__new__(cls)
        br._handle = abi.buffer_resource_from_options_sharing(
            ref_of(mr, "mr"), *c_options(options), _handle_of(statistics)
        )
        br._keep_statistics(statistics)
        return br

    def _keep_statistics(self, given: Statistics | None) -> None:
        if given is None:
            given = Statistics._adopt(abi.buffer_resource_get_statistics(self._handle))
        self._statistics = given

    def _resource(self, kind: type[Counted], ref: abi.weir_resource_ref) -> Counted:
        resource = kind._adopt(abi.resource_ref_promote(ref))
        resource._br = self
        return resource

    @property
    def device_mr(self) -> CountedResource:
        """It spills and tries again when its upstream is out of memory."""
        return self._resource(CountedResource, abi.buffer_resource_device_ref(self._handle))

    def device_mr_adaptor(self) -> CountedResource:
        return self.device_mr

    @property
    def host_mr(self) -> CountedResource:
        return self._resource(CountedResource, abi.buffer_resource_host_ref(self._handle))

    @property
    def pinned_mr(self) -> PinnedMemoryResource | None:
        """None if pinned memory is disabled."""
        ref = abi.buffer_resource_try_pinned_ref(self._handle)
        return self._resource(PinnedMemoryResource, ref) if ref.vtable else None

    @property
    def spill_manager(self) -> SpillManager:
        return SpillManager._of(self._handle, self._device_total)

    @property
    def statistics(self) -> Statistics:
        return self._statistics

    @property
    def stream_pool(self) -> SupportsStreams:
        return StreamPool(self) if self._stream_pool is None else self._stream_pool

    def _device_total(self) -> int:
        return values.device_total(self.device_mr.device)

    def set_memory_limit(self, mem_type: MemoryType, limit: Size | None) -> None:
        """None is no limit. An integer may be negative."""
        total = self._device_total if mem_type == MemoryType.DEVICE else values.host_total
        nbytes = values.signed_bound(limit, "the memory limit", total)
        abi.buffer_resource_set_limit(self._handle, mem_type, nbytes)

    def memory_available(self, mem_type: MemoryType) -> int:
        """The limit less the live bytes. It may be negative."""
        return abi.buffer_resource_get_balance(self._handle, mem_type).available

    def memory_reserved(self, mem_type: MemoryType) -> int:
        return abi.buffer_resource_get_balance(self._handle, mem_type).reserved

    def memory_available_for_reservation(self, mem_type: MemoryType) -> int:
        return abi.buffer_resource_get_balance(self._handle, mem_type).available_for_reservation

    def memory_in_flight(self, mem_type: MemoryType) -> int:
        """The bytes that spillable buffers have left, and that their copies are still reading."""
        return abi.buffer_resource_get_balance(self._handle, mem_type).in_flight

    def disk_used(self) -> int:
        """The disk space of the spillable buffers in `spill_directory`."""
        return abi.buffer_resource_get_disk_balance(self._handle).live

    def disk_available(self) -> int:
        """`spill_disk_limit` less the space in use, or 0 without a `spill_directory`."""
        return abi.buffer_resource_get_disk_balance(self._handle).available

    def reserve(
        self,
        mem_type: MemoryType,
        size: int,
        *,
        allow_overbooking: Switch,
        timeout: Duration | None = None,
    ) -> tuple[MemoryReservation, int]:
        """Gives a reservation, and the bytes by which it would exceed the limit.

        If there are any and overbooking is not allowed, the reservation is empty. With a timeout,
        it first waits up to that many seconds for room, spilling meanwhile.
        """
        size = unsigned(size, 63, "size")
        allow = values.switch(allow_overbooking, "allow_overbooking")
        patience = values.nanoseconds(timeout, "timeout")
        if patience < 0:
            made, over = abi.buffer_resource_reserve(self._handle, mem_type, size, allow)
        else:
            with raising_spill_errors():
                made, over = abi.buffer_resource_reserve_waiting(
                    self._handle, mem_type, size, patience, allow
                )
        return MemoryReservation._adopt(made, self), over

    def reserve_device_memory_and_spill(
        self, size: int, *, allow_overbooking: Switch
    ) -> MemoryReservation:
        """Reserves device memory, and spills what that overbooks."""
        size = unsigned(size, 63, "size")
        allow = values.switch(allow_overbooking, "allow_overbooking")
        with raising_spill_errors(), _as_reservation_error():
            return MemoryReservation._adopt(
                abi.buffer_resource_reserve_and_spill(self._handle, size, allow), self
            )

    def reserve_or_fail(self, size: int, mem_types: Iterable[MemoryType]) -> MemoryReservation:
        """Reserves the first type that fits, without overbooking or spilling."""
        codes = [MemoryType(mem_type) for mem_type in mem_types]
        with _as_reservation_error():
            made = abi.buffer_resource_reserve_first(
                self._handle,
                (ctypes.c_int32 * len(codes))(*codes),
                len(codes),
                unsigned(size, 63, "size"),
            )
        return MemoryReservation._adopt(made, self)

    def release(self, reservation: MemoryReservation, size: int) -> int:
        """Gives back `size` bytes of a reservation, and says how many are left."""
        return self._ours(reservation)._release(size)

    def make_buffer(
        self, size: int, stream: Stream, reservation: MemoryReservation, *, alignment: int = 0
    ) -> Buffer:
        """A buffer in the reservation's type of memory, which uses up `size` bytes of it."""
        return self._ours(reservation)._make_buffer(size, stream, alignment)

    def move(self, buffer: Buffer, reservation: MemoryReservation) -> None:
        """Moves a buffer, on its stream, into the reservation's type of memory."""
        self._ours(reservation)._take_in(buffer)

    def _ours(self, reservation: MemoryReservation) -> MemoryReservation:
        if not isinstance(reservation, MemoryReservation):
            raise TypeError(f"expected a MemoryReservation, not {type(reservation).__name__}")
        if reservation.br is not self:
            raise InvalidArgumentError("the reservation is another BufferResource's")
        return reservation


def _handle_of(statistics: Statistics | None) -> Handle | None:
    if statistics is not None and not isinstance(statistics, Statistics):
        raise TypeError(f"statistics must be a weir.Statistics, not {type(statistics).__name__}")
    return None if statistics is None else statistics._handle


# Not a generator, for the same reason as `raising_spill_errors`.
class _as_reservation_error:
    def __enter__(self) -> None:
        pass

    def __exit__(self, _kind: object, error: BaseException | None, _traceback: object) -> None:
        if isinstance(error, OutOfMemoryError):
            raise ReservationError(*error.args) from error.__cause__
