"""What CuPy gives as its default pools. Each also answers for the pool that it replaced."""

import functools
import json
from typing import Any

import cupy
from cupy.cuda import runtime

from weir._cupy.allocator import allocator, own_pinned_pool, own_pool, pool_behind
from weir.current import get_current_resource
from weir.pools import PinnedPool, Pool
from weir.resource import Resource


def _free_ranges(pool: Pool | None) -> int:
    """The number of stretches of held memory that no block touches."""
    if pool is None:
        return 0
    snapshot = json.loads(pool.snapshot())
    # A block ends a free stretch where it starts, and starts one where it ends.
    starts: set[int] = set()
    ends: set[int] = set()
    for kind, first, last in ("pages", starts, ends), ("blocks", ends, starts):
        for part in snapshot[kind]:
            address = int(part["address"], 16)
            first.add(address)
            last.add(address + -(-part["bytes"] // 256) * 256)
    return len(starts - ends)


def _current_pool() -> Pool | None:
    return pool_behind(get_current_resource(runtime.getDevice()))


class MemoryPool(cupy.cuda.MemoryPool):  # type: ignore[misc]
    """The current device's current resource, as a pool of CuPy's."""

    malloc = allocator.malloc

    def free_all_blocks(self, stream: Any = None) -> None:
        own_pool.free_all_blocks(stream)
        if pool := _current_pool():
            pool.trim()

    def n_free_blocks(self) -> int:
        return own_pool.n_free_blocks() + _free_ranges(_current_pool())

    def used_bytes(self) -> int:
        return own_pool.used_bytes() + allocator.used_bytes(runtime.getDevice())

    def free_bytes(self) -> int:
        pool = _current_pool()
        return own_pool.free_bytes() + (pool.statistics().cached_bytes if pool else 0)

    def total_bytes(self) -> int:
        return self.used_bytes() + self.free_bytes()

    def set_limit(self, size: int | None = None, fraction: float | None = None) -> None:
        own_pool.set_limit(size, fraction)
        allocator.set_limit(runtime.getDevice(), own_pool.get_limit())

    def get_limit(self) -> int:
        return own_pool.get_limit()


class PinnedMemoryPool(cupy.cuda.PinnedMemoryPool):  # type: ignore[misc]
    """The resource given to `install`, or else a `PinnedPool` that is made when first needed."""

    given: Resource | None = None

    @functools.cached_property
    def _default(self) -> PinnedPool:
        return PinnedPool()

    def _pools(self) -> list[Pool]:
        resources = {self.given, vars(self).get("_default")}
        return [pool for each in resources if each and (pool := pool_behind(each))]

    def malloc(self, size: int) -> Any:
        resource = self.given or self._default
        return cupy.cuda.PinnedMemoryPointer(allocator.allocate_pinned(resource.address, size), 0)

    def free_all_blocks(self) -> None:
        own_pinned_pool.free_all_blocks()
        for pool in self._pools():
            pool.trim()

    def n_free_blocks(self) -> int:
        return own_pinned_pool.n_free_blocks() + sum(map(_free_ranges, self._pools()))


device_pool = MemoryPool()
pinned_pool = PinnedMemoryPool()
