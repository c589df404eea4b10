"""Resources that add one behaviour to another. Each owns its upstream, and they stack."""

import contextlib
import ctypes
import multiprocessing
import os
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import weir._abi as abi
from weir import _native
from weir._callbacks import require_callable, user_data
from weir._native import Handle
from weir._results import record
from weir.resource import Resource, ref_of
from weir.values import Size, Switch, bound, size, switch


class Adaptor(Resource):
    """The base of the adaptors."""

    _upstream: Resource

    def _wrap(self, upstream: Resource, handle: Handle) -> None:
        self._upstream = upstream
        self._own(handle)

    @property
    def upstream(self) -> Resource:
        return self._upstream


class LimitAdaptor(Adaptor):
    """Refuses a request that would take the live bytes past `limit`.

    Each size counts rounded up to `granularity`.
    """

    def __init__(self, upstream: Resource, limit: Size | None, *, granularity: Size = 256) -> None:
        ref, most = ref_of(upstream), bound(limit, "limit", upstream._total)
        self._wrap(upstream, abi.limit_adaptor_create(ref, most, size(granularity, "granularity")))

    @property
    def limit(self) -> int:
        return abi.limit_adaptor_get_limit(self._ref)

    @limit.setter
    def limit(self, limit: Size | None) -> None:
        abi.limit_adaptor_set_limit(self._ref, bound(limit, "limit", self._total))

    @property
    def live_bytes(self) -> int:
        return abi.limit_adaptor_get_live_bytes(self._ref)


@dataclass
class AllocationCounters:
    """Bytes and blocks: live now, at their peak, and ever allocated."""

    live_bytes: int = 0
    peak_live_bytes: int = 0
    total_bytes: int = 0
    live_blocks: int = 0
    peak_live_blocks: int = 0
    total_blocks: int = 0


class StatisticsAdaptor(Adaptor):
    """Counts bytes and blocks."""

    def __init__(self, upstream: Resource) -> None:
        self._wrap(upstream, abi.statistics_adaptor_create(ref_of(upstream)))

    def counters(self) -> AllocationCounters:
        """Those of this thread's latest open scope, else anyone's, else the adaptor's own."""
        return record(AllocationCounters, abi.statistics_adaptor_get_counters(self._ref))

    @contextlib.contextmanager
    def scope(self) -> Iterator[AllocationCounters]:
        """Counts every thread's calls from zero. The result is filled in when the block ends.

        Scopes of several threads or tasks may overlap, and each has its own result.
        """
        counters = AllocationCounters()
        scope = abi.statistics_adaptor_open_scope(self._ref)
        try:
            yield counters
        finally:
            final = record(AllocationCounters, abi.statistics_adaptor_close_scope(self._ref, scope))
            vars(counters).update(vars(final))


@dataclass(frozen=True)
class TrackedBlock:
    """An outstanding block. `stack` is the native call stack, if stacks are captured."""

    ptr: int
    nbytes: int
    alignment: int
    stream: int
    stack: str | None
    label: str | None


@contextlib.contextmanager
def allocation_label(label: str) -> Iterator[None]:
    """Labels this thread's allocations, for tracking adaptors, leak reports and snapshots."""
    outer = abi.allocation_label()
    abi.set_allocation_label(label)
    try:
        yield
    finally:
        abi.set_allocation_label(outer)


class TrackingAdaptor(Adaptor):
    """Remembers each outstanding block, and refuses a free that matches none."""

    def __init__(self, upstream: Resource, *, capture_stacks: Switch = False) -> None:
        capture_stacks = switch(capture_stacks, "capture_stacks")
        self._wrap(upstream, abi.tracking_adaptor_create(ref_of(upstream), capture_stacks))

    def outstanding(self) -> list[TrackedBlock]:
        """The live blocks, oldest first."""
        blocks = []

        def visit(address: int) -> int:
            seen = abi.weir_tracked_block.from_address(address)
            stack, label = (
                text and text.decode(errors="replace") for text in (seen.stack, seen.label)
            )
            blocks.append(
                TrackedBlock(seen.ptr, seen.bytes, seen.alignment, seen.stream or 0, stack, label)
            )
            return 0

        with user_data(visit) as data:
            abi.tracking_adaptor_visit(self._ref, _native.BLOCK_VISITOR, data)
        _native.drop(data)
        return blocks

    def report(self) -> str:
        return abi.tracking_adaptor_report(self._ref)


class LoggingAdaptor(Adaptor):
    """Logs every request in RMM's CSV format. With no path, it is the variable `RMM_LOG_FILE`."""

    def __init__(
        self,
        upstream: Resource,
        path: str | os.PathLike[str] | None = None,
        *,
        auto_flush: Switch = False,
    ) -> None:
        name = None if path is None else os.fsencode(path)
        # A pool ends its workers by a signal, after which nothing could be flushed.
        in_worker = multiprocessing.parent_process() is not None
        auto_flush = switch(auto_flush, "auto_flush") or in_worker
        self._wrap(upstream, abi.logging_adaptor_create(ref_of(upstream), name, auto_flush))

    def flush(self) -> None:
        abi.logging_adaptor_flush(self._ref)


class FailureCallbackAdaptor(Adaptor):
    """Calls `callback(nbytes)` when the upstream is out of memory, and retries if it gives True."""

    def __init__(
        self, upstream: Resource, callback: Callable[[int], bool], *, max_retries: int = 8
    ) -> None:
        require_callable(callback, "callback")
        with user_data(lambda nbytes: bool(callback(nbytes))) as data:
            handle = abi.failure_callback_adaptor_create(
                ref_of(upstream), max_retries, _native.FAILURE_CALLBACK, data, _native.DESTRUCTOR
            )
        self._wrap(upstream, handle)


class AlignmentAdaptor(Adaptor):
    """Raises the alignment of each request of at least `threshold` bytes."""

    def __init__(self, upstream: Resource, alignment: Size, *, threshold: Size = 0) -> None:
        sizes = size(alignment, "alignment"), size(threshold, "threshold")
        self._wrap(upstream, abi.alignment_adaptor_create(ref_of(upstream), *sizes))


class PrefetchAdaptor(Adaptor):
    """Prefetches each new block of managed memory to the device."""

    def __init__(self, upstream: Resource) -> None:
        self._wrap(upstream, abi.prefetch_adaptor_create(ref_of(upstream)))


class LockAdaptor(Adaptor):
    """Lets one thread at a time into a resource that is not thread-safe."""

    def __init__(self, upstream: Resource) -> None:
        self._wrap(upstream, abi.lock_adaptor_create(ref_of(upstream)))


class FallbackAdaptor(Adaptor):
    """Asks `secondary` when `primary`, the upstream, is out of memory."""

    def __init__(self, primary: Resource, secondary: Resource) -> None:
        refs = ref_of(primary, "primary"), ref_of(secondary, "secondary")
        self._wrap(primary, abi.fallback_adaptor_create(*refs))


class RoutingAdaptor(Adaptor):
    """Sends requests of up to `max_small_bytes` to `small_blocks`, and others to `large_blocks`.

    The first is its upstream.
    """

    def __init__(
        self, small_blocks: Resource, large_blocks: Resource, max_small_bytes: Size
    ) -> None:
        refs = ref_of(small_blocks, "small_blocks"), ref_of(large_blocks, "large_blocks")
        most = size(max_small_bytes, "max_small_bytes")
        self._wrap(small_blocks, abi.routing_adaptor_create(*refs, most))


class PropertyAdaptor(Adaptor):
    """Has one more property than its upstream. Names that begin with "weir." are reserved."""

    def __init__(self, upstream: Resource, name: str, value: bytes = b"") -> None:
        copy = (ctypes.c_char * len(value)).from_buffer_copy(value)
        place = ctypes.addressof(copy), len(copy)
        self._wrap(upstream, abi.property_adaptor_create(ref_of(upstream), name, *place))
