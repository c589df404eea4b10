"""Weir's resources as arguments of RMM's functions."""

import copy
import gc
import pickle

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
    class Subclass(weir.LimitAdaptor):
        pass

    made = weir.DriverPool(), weir.ManagedResource(), weir.PinnedPool(), Subclass(pool, MIB)
    for resource in *made, weir.get_current_resource(), weir.current_pool(), copy.copy(pool):
        buffer = rmm.DeviceBuffer(size=256, mr=resource)
        assert resource.find_block(buffer.ptr) == (buffer.ptr, 256)
    with pytest.raises(TypeError, match="cannot be pickled"):
        pickle.dumps(pool)


def test_a_subclass_that_cannot_be_rmms_too_still_works_and_can_be_converted(rmm, pool):
    class Both(weir.LimitAdaptor, dict):
        pass

    resource = Both(pool, MIB)
    buffer = rmm.DeviceBuffer(size=256, mr=weir.rmm.memory_resource(resource))
    assert resource.live_bytes == buffer.size


def test_rmms_adaptors_take_a_resource_as_their_upstream(rmm, pool):
    counted = rmm.mr.StatisticsResourceAdaptor(pool)
    buffer = rmm.DeviceBuffer(size=MIB, mr=counted)
    assert counted.allocation_counts.current_bytes == pool.statistics().live_bytes == buffer.size


def test_a_resource_made_before_rmm_was_imported_needs_converting(rmm, run_python):
    code = """
        import pytest, weir
        pool = weir.DevicePool()
        import rmm
        with pytest.raises(TypeError, match="DeviceMemoryResource"):
            rmm.DeviceBuffer(size=256, mr=pool)
        kept = rmm.DeviceBuffer(size=256, mr=weir.rmm.memory_resource(pool))
        assert pool.statistics().live_bytes == 256
        assert weir.rmm.memory_resource(pool) == pool
    """
    assert run_python(code).stderr == ""


def test_a_buffer_in_a_cycle_with_its_resource_is_freed(rmm, pool):
    resource = weir.LimitAdaptor(pool, MIB)
    resource.buffer = rmm.DeviceBuffer(size=MIB, mr=resource)
    del resource
    gc.collect()
    assert pool.statistics().live_bytes == 0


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
