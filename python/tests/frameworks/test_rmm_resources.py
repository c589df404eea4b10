"""Weir's resources as arguments of RMM's functions."""

import copy
import gc

import pytest
import weir

MIB = 1 << 20


def test_a_resource_is_taken_as_mr_and_keeps_its_own_methods(rmm, pool):
    buffer = rmm.DeviceBuffer(size=MIB, mr=pool)
    assert pool.find_block(buffer.ptr) == (buffer.ptr, MIB)
    assert rmm.DeviceBuffer(size=0, mr=pool).ptr == 0
    assert isinstance(pool, weir.DevicePool)
    assert repr(pool).startswith("<weir.DevicePool ")
    assert weir.rmm.memory_resource(pool) is pool
    pool.deallocate(pool.allocate(8, 0, alignment=512), 8, 0, alignment=512)
    del buffer
    assert pool.statistics().live_bytes == 0


def test_a_buffer_resources_device_mr_counts_rmms_buffers(rmm, pool):
    br = weir.BufferResource(pool)
    buffers = [rmm.DeviceBuffer(size=MIB, mr=br.device_mr) for _ in range(2)]
    assert br.device_mr.current_allocated == 2 * MIB
    buffers.pop()
    assert br.device_mr.current_allocated == MIB
    del br
    buffers.pop()
    assert pool.statistics().live_bytes == 0


def test_every_way_to_get_a_resource_gives_one_that_rmm_takes(rmm, pool):
    made = weir.DriverPool(), weir.ManagedResource(), weir.PinnedPool()
    for resource in *made, weir.get_current_resource(), weir.current_pool(), copy.copy(pool):
        buffer = rmm.DeviceBuffer(size=256, mr=resource)
        assert resource.find_block(buffer.ptr) == (buffer.ptr, 256)


# What a program sees of a resource without RMM.
UNCHANGED = """
    import copy, gc, inspect, pickle, weakref

    pool = weir.DevicePool()
    assert type(pool) == pool.__class__ == weir.DevicePool == type(pool) != weir.Pool
    assert pool.__class__ is weir.DevicePool and {weir.DevicePool: 1}[type(pool)]
    assert repr(type(pool)) == "<class 'weir.pools.DevicePool'>"
    assert "max_size" in inspect.signature(weir.DevicePool).parameters
    pool.note = "kept"
    twin = copy.copy(pool)
    assert (type(twin), twin, twin.note) == (type(pool), pool, "kept")
    for refused in copy.deepcopy, pickle.dumps:
        with pytest.raises(TypeError, match="cannot be pickled"):
            refused(pool)
    gc.disable()
    alive = weakref.ref(pool)
    del pool
    assert alive() is None

    class Limit(weir.LimitAdaptor):
        __slots__ = ("label",)
        kinds = []

        def __init_subclass__(cls):
            cls.kinds.append(cls)

    class Portable(Limit):
        def __getstate__(self):
            return 4096

        def __setstate__(self, limit):
            super().__init__(twin, limit)

    limit = Limit(twin, 1024)
    limit.label = "kept"
    assert type(limit) is Limit and copy.copy(limit).label == "kept"
    portable = pickle.loads(pickle.dumps(Portable(twin, 1)))
    assert type(portable) is Portable and Limit.kinds == [Portable]
"""


def test_without_rmm_a_resource_is_a_plain_object(cuda, run_python):
    run_python("\n    import pytest, weir" + UNCHANGED)


def test_with_rmm_imported_first_every_resource_is_taken_and_keeps_its_type(rmm, run_python):
    then = """
    assert type(twin) is weir.DevicePool
    kept = [rmm.DeviceBuffer(size=256, mr=each) for each in (twin, limit, portable)]
    assert (twin.statistics().live_bytes, limit.live_bytes, portable.live_bytes) == (768, 256, 256)
    kept.append(kept)
    with pytest.raises(RuntimeError, match="never made"):
        rmm.DeviceBuffer(size=256, mr=Limit.__new__(Limit))
    """
    assert run_python("\n    import pytest, rmm, weir" + UNCHANGED + then).stderr == ""


def test_with_rmm_imported_later_earlier_resources_and_subclasses_need_converting(rmm, run_python):
    first = """
    import pytest, weir
    early = weir.DevicePool()
    import rmm
    """
    then = """
    class Both(weir.LimitAdaptor, dict):
        pass

    kept = [rmm.DeviceBuffer(size=256, mr=twin)]
    for resource in early, limit, Both(twin, 256):
        with pytest.raises(TypeError, match="DeviceMemoryResource"):
            rmm.DeviceBuffer(size=256, mr=resource)
        assert weir.rmm.memory_resource(resource) == resource
        kept.append(rmm.DeviceBuffer(size=256, mr=weir.rmm.memory_resource(resource)))
    assert (early.statistics().live_bytes, twin.statistics().live_bytes) == (256, 768)
    kept.append(kept)
    """
    assert run_python(first + UNCHANGED + then).stderr == ""


def test_rmms_adaptors_take_a_resource_as_their_upstream(rmm, pool):
    counted = rmm.mr.StatisticsResourceAdaptor(pool)
    buffer = rmm.DeviceBuffer(size=MIB, mr=counted)
    assert counted.allocation_counts.current_bytes == pool.statistics().live_bytes == buffer.size


def test_a_buffer_in_a_cycle_with_its_resource_is_freed(rmm, pool):
    resource = weir.LimitAdaptor(pool, MIB)
    resource.buffer = rmm.DeviceBuffer(size=MIB, mr=resource)
    del resource
    gc.collect()
    assert pool.statistics().live_bytes == 0


@pytest.mark.parametrize("resource", ["weir.DevicePool()", "weir.rmm._bridge(0)"])
def test_exit_with_a_buffer_in_a_cycle_is_quiet(rmm, run_python, resource):
    code = f"""
        import weir, rmm
        class KeepsWeirUntilTheLastCollection(weir.LimitAdaptor):
            def method(self): ...
        kept = [rmm.DeviceBuffer(size=256, mr={resource})]
        kept.append(kept)
    """
    assert run_python(code, PYTHONMALLOC="debug").stderr == ""


def test_a_resource_goes_with_its_last_buffer(rmm, cuda):
    upstream = weir.LimitAdaptor(weir.DeviceResource(0), 1 << 30)
    buffer = rmm.DeviceBuffer(size=MIB, mr=weir.SlabPool(upstream))
    assert upstream.live_bytes >= MIB
    del buffer
    assert upstream.live_bytes == 0


def test_running_out_is_rmms_out_of_memory(rmm, cuda):
    with pytest.raises(MemoryError, match=r"out_of_memory.*limit"):
        rmm.DeviceBuffer(size=9 * MIB, mr=weir.DevicePool(max_size=8 * MIB))


def test_memory_that_no_device_can_access_is_refused(rmm):
    with pytest.raises(RuntimeError, match="a device can access"):
        rmm.DeviceBuffer(size=1, mr=weir.HostResource())
    with pytest.raises(weir.MissingPropertyError, match="a device can access"):
        weir.rmm.memory_resource(weir.HostResource())


def test_rmms_stream_orders_the_allocation_and_the_free(rmm, pool):
    streams = []
    resource = weir.CallbackResource(
        lambda nbytes, stream, _: streams.append(stream) or pool.allocate(nbytes, stream),
        lambda ptr, nbytes, stream, _: streams.append(stream) or pool.free(ptr, stream),
    )
    rmm.DeviceBuffer(size=1, stream=rmm.pylibrmm.stream.PER_THREAD_DEFAULT_STREAM, mr=resource)
    assert streams == [2, 2]


def test_reuse_follows_a_declared_stream(rmm, simulator):
    pool = weir.DevicePool(max_size=2 * MIB)
    buffer, other = rmm.DeviceBuffer(size=2 * MIB, mr=pool), simulator.stream()
    other.memset(buffer.ptr, 1, 2 * MIB)
    weir.rmm.record_stream(buffer, other)
    del other, buffer
    assert weir.Buffer.from_bytes(bytes(2 * MIB), pool).to_bytes() == bytes(2 * MIB)
