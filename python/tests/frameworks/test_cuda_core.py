import numpy as np
import pytest
import weir

MIB = 1 << 20


def test_a_device_allocates_from_a_resource(core, pool):
    device, br = core.Device(), weir.BufferResource(pool)
    stream, own = device.create_stream(), device.memory_resource
    device.memory_resource = weir.cuda_core.memory_resource(br.device_mr)
    try:
        buffer = device.allocate(MIB, stream=stream)
    finally:
        device.memory_resource = own
    buffer.fill(7, stream=stream)
    copy = buffer.copy_to(stream=stream)
    assert br.device_mr.current_allocated == 2 * MIB
    host = weir.cuda_core.memory_resource(weir.PinnedPool()).allocate(MIB, stream=stream)
    host.copy_from(copy, stream=stream)
    stream.sync()
    assert (np.from_dlpack(host) == 7).all()
    del br, copy
    buffer.close()
    assert pool.statistics().live_bytes == 0


def test_a_buffer_is_freed_on_its_own_stream_or_the_one_given_to_close(core, pool):
    streams = []
    mr = weir.cuda_core.memory_resource(
        weir.CallbackResource(
            lambda nbytes, stream, _: streams.append(stream) or pool.allocate(nbytes, stream),
            lambda ptr, nbytes, stream, _: streams.append(stream) or pool.free(ptr, stream),
        )
    )
    first, second = core.Device().create_stream(), core.Device().create_stream()
    handles = int(first.handle), int(second.handle)
    dropped, closed = mr.allocate(1, stream=first), mr.allocate(1, stream=first)
    del first, dropped
    closed.close(second)
    assert streams == [handles[0]] * 3 + [handles[1]]
    assert mr.device_id == 0


@pytest.mark.parametrize(
    ("kind", "facts"),
    [
        (weir.DevicePool, (True, False, False, 0)),
        (weir.ManagedResource, (True, True, True, 0)),
        (lambda: weir.PinnedPool(device=0), (True, True, False, -1)),
        (weir.HostResource, (False, True, False, -1)),
    ],
)
def test_each_kind_of_memory_is_served_and_described(core, kind, facts):
    resource = kind()
    mr = weir.cuda_core.memory_resource(resource)
    assert (mr.is_device_accessible, mr.is_host_accessible, mr.is_managed, mr.device_id) == facts
    for stream in None, core.Device().create_stream():
        mr.allocate(0, stream=stream).close()
        buffer = mr.allocate(256, stream=stream)
        ptr = int(buffer.handle)
        assert resource.find_block(ptr) == (ptr, 256)
        buffer.close(stream)
        assert resource.find_block(ptr) is None


def test_bad_arguments_leave_nothing_allocated(core, cuda):
    pool = weir.DevicePool(max_size=2 * MIB)
    mr = weir.cuda_core.memory_resource(pool)
    with pytest.raises(MemoryError, match="limit"):
        mr.allocate(3 * MIB, stream=core.Device().default_stream)
    with pytest.raises(TypeError, match="Stream"):
        mr.allocate(1, stream=0)
    with pytest.raises(TypeError, match=r"must be a weir\.Resource"):
        weir.cuda_core.memory_resource(mr)
    assert pool.statistics().live_bytes == 0
