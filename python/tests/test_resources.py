import gc
import json
import pickle
import threading

import numpy as np
import pytest
import weir

MIB = 1 << 20


@pytest.mark.parametrize(
    ("make", "host", "device"),
    [
        (weir.HostResource, True, False),
        (weir.PinnedResource, True, True),
        (weir.PinnedPool, True, True),
        (weir.ManagedResource, True, True),
        (weir.DeviceResource, False, True),
        (weir.DevicePool, False, True),
        (weir.DriverPool, False, True),
        (lambda: weir.DevicePool(backing="slabs"), False, True),
        (lambda: weir.SlabPool(weir.DeviceResource()), False, True),
    ],
)
def test_every_resource_serves_aligned_usable_memory(cuda, make, host, device):
    resource, stream = make(), cuda.stream()
    assert (resource.host_accessible, resource.device_accessible) == (host, device)
    ptr = resource.allocate(1000, stream, alignment=4096)
    assert ptr % 4096 == 0
    resource.deallocate(ptr, 1000, stream.handle, alignment=4096)
    resource.deallocate_sync(resource.allocate_sync(1000), 1000)
    assert weir.Buffer.from_bytes(b"weir", resource, stream).to_bytes() == b"weir"


@pytest.mark.parametrize(
    ("size", "error"),
    [(-4, ValueError), (2**64 + 8, ValueError), (1e3, TypeError), ("1GiB", TypeError)],
)
def test_a_size_that_c_would_wrap_is_refused(pool, size, error):
    with pytest.raises(error, match="bytes"):
        pool.allocate(size)
    if error is ValueError:
        with pytest.raises(error, match="max_size"):
            weir.DevicePool(max_size=size)
    assert pool.statistics().peak_live_bytes == 0


def test_numpy_integers_are_sizes_and_streams(pool):
    assert weir.Buffer(np.int64(300), pool, np.uint64(0)).size == 300


@pytest.mark.parametrize("stream", ["0", 1.0, None, True, object()])
def test_anything_else_is_not_a_stream(pool, stream):
    with pytest.raises(TypeError, match="__cuda_stream__"):
        pool.allocate(1, stream)


def test_bad_settings_are_named(cuda):
    with pytest.raises(ValueError, match="backing"):
        weir.DevicePool(backing="pages")
    with pytest.raises(ValueError, match="99"):
        weir.DevicePool(99)
    with pytest.raises(TypeError, match=r"weir\.Resource"):
        weir.Buffer(1, "pool")


def test_out_of_memory_is_a_memory_error_and_the_pool_stays_usable(cuda):
    pool = weir.DevicePool(max_size=4 * MIB)
    with pytest.raises(MemoryError, match="limit") as caught:
        pool.allocate(5 * MIB)
    assert pickle.loads(pickle.dumps(caught.value)).args == caught.value.args
    pool.max_size = None
    assert weir.Buffer(5 * MIB, pool).size == 5 * MIB
    assert pool.max_size is None


def test_trim_reports_what_it_released(pool):
    weir.Buffer(64 * MIB, pool)
    before = pool.statistics()
    assert (before.live_bytes, before.peak_live_bytes) == (0, 64 * MIB)
    assert pool.trim() == before.held_bytes >= 64 * MIB
    assert pool.statistics().held_bytes == 0


def test_a_snapshot_is_json_with_the_pools_figures(pool):
    kept = weir.Buffer(MIB, pool)
    assert json.loads(pool.snapshot())["statistics"]["live_bytes"] == kept.size


def test_equality_follows_the_library(pool):
    assert len({weir.HostResource(), weir.HostResource(), pool, weir.DevicePool()}) == 3
    assert weir.Resource.from_address(pool.address) is pool


def test_the_current_resource_is_owned_and_can_be_reset(cuda):
    weir.set_current_resource(weir.DevicePool(max_size=4 * MIB))
    gc.collect()
    assert weir.current_pool().max_size == 4 * MIB
    weir.set_current_resource(None)
    assert weir.get_current_resource() == weir.DeviceResource()
    with pytest.raises(weir.MissingPropertyError):
        weir.set_current_resource(weir.HostResource())


def test_a_default_pool_replaces_only_the_initial_resource(pool):
    with weir.using_resource(pool):
        assert weir.current_pool() is weir.get_current_resource() is pool
    assert weir.current_pool() == weir.get_current_resource() != pool
    weir.set_current_resource(weir.DeviceResource())
    with pytest.raises(ValueError, match="pool"):
        weir.current_pool()


def test_threads_that_race_for_the_default_pool_get_the_same_one(cuda):
    start, pools = threading.Barrier(4), []

    def ask():
        start.wait()
        pools.append(weir.current_pool(0))

    threads = [threading.Thread(target=ask) for _ in range(4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert pools == [weir.get_current_resource(0)] * 4


def test_a_resource_becomes_current_on_its_own_device(simulator):
    with weir.using_resource(weir.DevicePool(1)) as pool:
        assert weir.get_current_resource(1) is pool
        assert weir.get_current_resource(0) == weir.DeviceResource(0)
    assert weir.get_current_resource(1) == weir.DeviceResource(1)


def test_device_memory_counts_what_a_pool_holds_as_used(simulator, pool):
    free, total = weir.device_memory(0)
    weir.Buffer(64 * MIB, pool)
    assert weir.device_memory(0) == (free - pool.statistics().held_bytes, total)


def test_a_driver_pool_borrowed_by_its_handle_equals_its_owner(cuda):
    owner = weir.DriverPool()
    assert weir.DriverPool.borrow(pool_handle=owner.pool_handle) == owner != weir.DriverPool()
