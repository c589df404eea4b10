"""Both ways in which a framework's block finds its resource again, without any framework."""

import ctypes as c
import functools
import threading
import weakref

import pytest
import weir
from weir._blocks import Blocks

MIB = 1 << 20


@pytest.fixture(params=["python", "torch"])
def calls(request, cuda):
    """Allocate and free, on the null stream of device 0."""
    if request.param == "python":
        blocks = Blocks()
        return lambda: blocks.allocate(0, 2 * MIB, 0), lambda p: blocks.deallocate(0, p, 2 * MIB, 0)
    hooks = c.CDLL(f"{weir.get_library_dir()}/libweir_torch.so")
    hooks.weir_torch_allocate.restype = c.c_void_p
    hooks.weir_torch_free.restype = None
    rest = c.c_size_t(2 * MIB), 0, None
    allocate = functools.partial(hooks.weir_torch_allocate, *rest)
    return allocate, lambda ptr: hooks.weir_torch_free(c.c_void_p(ptr), *rest)


@pytest.mark.parametrize("order", [1, -1])
def test_a_block_returns_to_its_resource_when_they_lie_over_each_other(calls, order):
    allocate, free = calls
    lower = weir.LimitAdaptor(weir.DeviceResource(0), 1 << 30)
    middle = weir.LimitAdaptor(weir.SlabPool(lower), 1 << 30)
    upper = weir.LimitAdaptor(middle, 1 << 30)
    served = []
    for resource in [lower, middle, upper][::order]:
        weir.set_current_resource(resource)
        served.append((resource, allocate()))
    for resource, ptr in served:
        before, above = resource.live_bytes, upper.live_bytes
        free(ptr)
        assert resource.live_bytes == before - 2 * MIB
        assert resource is upper or upper.live_bytes == above


def test_a_users_resource_lives_as_long_as_its_blocks(calls, pool):
    allocate, free = calls

    def deallocate(ptr, nbytes, stream, alignment):
        pool.deallocate(ptr, nbytes, stream)

    alive = weakref.ref(deallocate)
    weir.set_current_resource(
        weir.CallbackResource(lambda n, stream, alignment: pool.allocate(n, stream), deallocate)
    )
    del deallocate
    first, second = allocate(), allocate()
    weir.set_current_resource(pool)
    free(allocate())
    free(first)
    assert alive()
    free(second)
    assert (alive(), pool.statistics().live_bytes) == (None, 0)


def test_threads_allocate_while_the_current_resource_changes(calls, pool):
    allocate, free = calls
    resources = [weir.StatisticsAdaptor(pool) for _ in range(4)]

    def churn(resource):
        for _ in range(300):
            weir.set_current_resource(resource, 0)
            free(allocate())

    threads = [threading.Thread(target=churn, args=[resource]) for resource in resources]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    counters = [resource.counters() for resource in resources]
    assert [each.live_blocks for each in counters] == [0] * 4
    assert sum(each.total_blocks for each in counters) == 1200


def test_a_declared_stream_is_kept_until_the_free(cuda, pool):
    weir.set_current_resource(pool)
    blocks, stream = Blocks(), cuda.stream()
    ptr, alive = blocks.allocate(0, MIB, 0), weakref.ref(stream)
    blocks.record_stream(ptr, stream)
    with pytest.raises(weir.InvalidArgumentError, match="did not get"):
        blocks.record_stream(ptr + 256, stream)
    del stream
    assert alive()
    blocks.deallocate(0, ptr, MIB, 0)
    assert not alive()
