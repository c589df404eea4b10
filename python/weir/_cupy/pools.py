"""What CuPy gives as its default pools. Each also answers for the pool that it replaced.

`malloc` is that pool's, because programs pass it to `set_allocator` to leave another allocator.
What CuPy frees to Weir is free for every library, so it is not counted as CuPy's: programs read
`total_bytes() == 0` as CuPy keeping nothing.
"""

import functools
from typing import Any

import cupy
from cupy.cuda import runtime

from weir._cupy.allocator import allocator, own_pinned_pool, own_pool, pool_behind
from weir.current import get_current_resource
from weir.pools import PinnedPool
from weir.resource import Resource


class MemoryPool(cupy.cuda.MemoryPool):  # type: ignore[misc]
    """The current device's current resource, as a pool of CuPy's."""

    malloc = staticmethod(own_pool.malloc)
    n_free_blocks = staticmethod(own_pool.n_free_blocks)
    free_bytes = staticmethod(own_pool.free_bytes)
    get_limit = staticmethod(own_pool.get_limit)

    def free_all_blocks(self, stream: Any = None) -> None:
        own_pool.free_all_blocks(stream)
        if pool := pool_behind(get_current_resource(runtime.getDevice())):
            pool.trim()

    def used_bytes(self) -> int:
        return own_pool.used_bytes() + allocator.used_bytes(runtime.getDevice())

    def total_bytes(self) -> int:
        return self.used_bytes() + self.free_bytes()

    def set_limit(self, size: int | None = None, fraction: float | None = None) -> None:
        own_pool.set_limit(size, fraction)
        allocator.set_limit(runtime.getDevice(), own_pool.get_limit())


class PinnedMemoryPool(cupy.cuda.PinnedMemoryPool):  # type: ignore[misc]
    """The resource given to `install`, or else a `PinnedPool` that is made when first needed."""

    malloc = staticmethod(own_pinned_pool.malloc)
    n_free_blocks = staticmethod(own_pinned_pool.n_free_blocks)
    given: Resource | None = None

    @functools.cached_property
    def _default(self) -> PinnedPool:
        return PinnedPool()

    def allocate(self, size: int) -> Any:
        resource = self._default if self.given is None else self.given
        return cupy.cuda.PinnedMemoryPointer(allocator.allocate_pinned(resource.address, size), 0)

    def free_all_blocks(self) -> None:
        own_pinned_pool.free_all_blocks()
        for resource in self.given, vars(self).get("_default"):
            if resource is not None and (pool := pool_behind(resource)):
                pool.trim()


device_pool = MemoryPool()
pinned_pool = PinnedMemoryPool()
