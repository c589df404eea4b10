"""Pools. A size of None is no bound, except that `headroom` then has its default."""

import os
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Literal

import weir._abi as abi
from weir import values
from weir._arguments import device_ordinal
from weir._native import Handle
from weir._results import bound, record
from weir.errors import InvalidArgumentError
from weir.resource import Resource, ref_of
from weir.values import Duration, Size, Switch, Whole

_BACKINGS = {"auto": abi.BACKING_AUTO, "mapped": abi.BACKING_MAPPED, "slabs": abi.BACKING_SLABS}
_PAUSES = {"host": abi.PAUSE_TO_HOST, "disk": abi.PAUSE_TO_DISK, "discard": abi.PAUSE_DISCARD}


def _read(name: str, value: Any, whole: Whole) -> int | None:
    match name:
        case "initial_size" | "max_size" | "release_threshold":
            return values.size_or_none(value, name, whole)
        case "headroom":
            return values.size(value, name, whole)
        case "page_size":
            return values.size_or_none(value, name)
        case "idle_timeout":
            time = values.nanoseconds(value, name)
            return None if time == values.INT64_MAX else time
        case "compact" | "eager_fences":
            return values.switch(value, name)
    return value


def pool_properties(whole: Whole, **settings: object) -> Handle:
    """The C ABI's properties. A setting that is None keeps its default."""
    properties = abi.pool_properties_create()
    for name, given in settings.items():
        if given is not None and (value := _read(name, given, whole)) is not None:
            try:
                getattr(abi, f"pool_properties_set_{name}")(properties, value)
            except (TypeError, ValueError) as error:
                raise type(error)(f"{name}: {error}") from None
    return properties


@dataclass(frozen=True)
class PoolStatistics:
    """A pool at one moment, in bytes."""

    live_bytes: int
    """Allocated and not freed."""
    peak_live_bytes: int
    held_bytes: int
    """Taken from the card or the upstream."""
    peak_held_bytes: int
    pending_bytes: int
    """Freed, but waiting for a graph, another process, or a stream that lacks the block's page."""
    peak_pending_bytes: int
    cached_bytes: int
    """Free, for one stream at once and for the others in stream order."""
    graph_bytes: int
    """The part of `pending_bytes` that live graphs hold."""
    remapped_bytes: int
    """The total of all pages that have been moved."""
    reserved_address_bytes: int
    max_size: int | None
    page_size: int
    unfenced_budget_bytes: int = 0
    """The most that all streams together may leave freed with no event recorded."""
    unfenced_claimed_bytes: int = 0
    """The part of that budget that streams have. A trim takes it back."""
    forced_fences: int = 0
    """How often a stream has found none of that budget left, so that a free cost an event."""


class Pool(Resource):
    """The base of Weir's own pools."""

    def statistics(self) -> PoolStatistics:
        counters = abi.pool_get_statistics(self._ref)
        return replace(record(PoolStatistics, counters), max_size=bound(counters.max_size))

    def reset_peaks(self) -> None:
        """Makes each peak in the statistics its present value."""
        abi.pool_reset_peaks(self._ref)

    def snapshot(self) -> str:
        """The statistics, pages and blocks as JSON, which `weir report` reads."""
        return abi.pool_snapshot(self._ref)

    def trim(self, keep_bytes: Size = 0) -> int:
        """Gives idle memory back until at most `keep_bytes` are held, and says how many went."""
        return abi.pool_trim(self._ref, values.size(keep_bytes, "keep_bytes", self._total))

    @property
    def max_size(self) -> int | None:
        """The most that the pool holds. Lowering it trims the pool."""
        return self.statistics().max_size

    @max_size.setter
    def max_size(self, size: Size | None) -> None:
        abi.pool_set_max_size(self._ref, values.bound(size, "max_size", self._total))

    @property
    def backing(self) -> Literal["mapped", "slabs"]:
        return "mapped" if abi.pool_get_backing(self._ref) == abi.BACKING_MAPPED else "slabs"

    def enable_peer_access(self, device: int) -> None:
        """Lets `device` read and write all the pool's memory, present and future."""
        abi.pool_enable_peer_access(self._ref, device)

    def pause(
        self,
        to: Literal["host", "disk", "discard"] = "host",
        *,
        directory: str | os.PathLike[str] | None = None,
        keep: Switch = False,
    ) -> None:
        """Gives all device memory back until `resume`, while the blocks keep their addresses.

        The contents go to pinned memory, to a file in `directory`, or nowhere. With `keep` the
        pinned memory stays for the next pause. It waits for all work on the device, and no work may
        use the pool's memory until it is resumed.
        """
        if to not in _PAUSES:
            raise InvalidArgumentError(f"to must be one of {[*_PAUSES]}, not {to!r}")
        path = None if directory is None else os.fsencode(directory)
        flags = abi.PAUSE_KEEP if values.switch(keep, "keep") else 0
        abi.pool_pause(self._ref, _PAUSES[to], flags, path)

    def resume(self) -> None:
        """Brings the memory back at the same addresses. After a failure the pool stays paused."""
        abi.pool_resume(self._ref)

    @property
    def paused(self) -> bool:
        return abi.pool_is_paused(self._ref)

    def extent(self, ptr: int) -> tuple[int, int]:
        """The address and size of the physical page or slab that contains `ptr`."""
        return abi.pool_get_extent(self._ref, ptr)

    def held_ranges(self) -> list[tuple[int, int]]:
        """The address and size of each run of adjacent pages or slabs, by address."""
        runs, end = [], 0
        while (run := abi.pool_next_held_range(self._ref, end))[1]:
            runs.append(run)
            end = sum(run)
        return runs

    def share(self, ptr: int, size: int | None = None) -> bytes:
        """Names part of a live block, by default all from `ptr` on, for `open_shared`.

        It does not wait: finish the work queued on the block before the other process uses it.
        """
        return bytes(abi.pool_share(self._ref, ptr, abi.UNLIMITED if size is None else size))

    def ipc_handle(self, ptr: int) -> bytes:
        """Names a live block for `open_ipc_handle` in another process. It needs slab backing.

        It does not wait: finish the work queued on the block before the other process uses it.
        """
        return bytes(abi.pool_get_ipc_handle(self._ref, ptr))


class DevicePool(Pool):
    """A stream-ordered pool of device memory. It grows on demand, and moves idle pages to fit."""

    def __init__(
        self,
        device: int | None = None,
        *,
        initial_size: Size = 0,
        max_size: Size | None = None,
        release_threshold: Size | None = None,
        page_size: Size | None = None,
        backing: Literal["auto", "mapped", "slabs"] = "auto",
        compact: Switch = False,
        eager_fences: Switch = False,
        headroom: Size | None = None,
        idle_timeout: Duration | None = None,
    ) -> None:
        if backing not in _BACKINGS:
            raise InvalidArgumentError(f"backing must be one of {[*_BACKINGS]}, not {backing!r}")
        properties = pool_properties(
            partial(values.device_total, device),
            device=device,
            initial_size=initial_size,
            max_size=max_size,
            release_threshold=release_threshold,
            page_size=page_size,
            backing=_BACKINGS[backing],
            compact=compact,
            eager_fences=eager_fences,
            headroom=headroom,
            idle_timeout=idle_timeout,
        )
        self._own(abi.device_pool_create(properties))


class PinnedPool(Pool):
    """A pool of pinned host memory on `numa_node`, or else near the calling thread.

    Every GPU can use it. It is pinned through the context of `device`: by default the current one,
    or any that has been started.
    """

    def __init__(
        self,
        *,
        device: int | None = None,
        initial_size: Size = 0,
        max_size: Size | None = None,
        release_threshold: Size | None = None,
        numa_node: int | None = None,
        idle_timeout: Duration | None = None,
    ) -> None:
        properties = pool_properties(
            values.host_total,
            initial_size=initial_size,
            max_size=max_size,
            release_threshold=release_threshold,
            numa_node=numa_node,
            device=device,
            idle_timeout=idle_timeout,
        )
        self._own(abi.pinned_pool_create(properties))


class SlabPool(Pool):
    """A pool over large allocations from any other resource."""

    def __init__(
        self,
        upstream: Resource,
        *,
        initial_size: Size = 0,
        max_size: Size | None = None,
        release_threshold: Size | None = None,
        eager_fences: Switch = False,
        headroom: Size | None = None,
        idle_timeout: Duration | None = None,
    ) -> None:
        ref = ref_of(upstream, "upstream")
        properties = pool_properties(
            upstream._total,
            initial_size=initial_size,
            max_size=max_size,
            release_threshold=release_threshold,
            eager_fences=eager_fences,
            headroom=headroom,
            idle_timeout=idle_timeout,
        )
        self._own(abi.slab_pool_create(ref, properties))


class DriverPool(Resource):
    """A pool of the driver's, the kind behind `cudaMallocAsync`."""

    def __init__(
        self,
        device: int | None = None,
        *,
        initial_size: Size = 0,
        max_size: Size | None = None,
        release_threshold: Size | None = None,
    ) -> None:
        properties = pool_properties(
            partial(values.device_total, device),
            device=device,
            initial_size=initial_size,
            max_size=max_size,
            release_threshold=release_threshold,
        )
        self._own(abi.driver_pool_create(properties))

    @classmethod
    def borrow(cls, pool_handle: int, device: int | None = None) -> "DriverPool":
        """A resource over an existing `cudaMemPool_t`, which must outlive it."""
        return cls._adopt(abi.driver_pool_borrow(device_ordinal(device), pool_handle))

    @property
    def pool_handle(self) -> int:
        """The `cudaMemPool_t`, valid as long as the resource."""
        return abi.driver_pool_get_pool_handle(self._ref)


def held_changes() -> int:
    """A count that rises whenever any pool takes, moves or gives back memory."""
    return abi.held_changes()
