import pytest
import weir

MIB = 1 << 20


def test_device_buffers_come_from_the_current_pool(rmm, current):
    buffer = rmm.DeviceBuffer.to_device(b"weir" * MIB)
    assert current.statistics().live_bytes == 4 * MIB
    assert buffer.copy().tobytes() == b"weir" * MIB
    assert rmm.DeviceBuffer(size=0).size == 0
    del buffer
    assert current.statistics().live_bytes == 0


def test_a_buffer_returns_to_the_resource_that_served_it(rmm, current):
    buffer = rmm.DeviceBuffer(size=MIB, stream=rmm.pylibrmm.stream.Stream())
    weir.set_current_resource(weir.DevicePool())
    del buffer
    assert current.statistics().live_bytes == 0


def test_running_out_is_rmms_out_of_memory(rmm):
    weir.set_current_resource(weir.DevicePool(max_size=8 * MIB))
    with pytest.raises(MemoryError, match=r"out_of_memory.*limit"):
        rmm.DeviceBuffer(size=9 * MIB)


def test_rmms_adaptors_stack_on_weir(rmm, current):
    counted = rmm.mr.StatisticsResourceAdaptor(rmm.mr.get_current_device_resource())
    buffer = rmm.DeviceBuffer(size=MIB, mr=counted)
    assert counted.allocation_counts.current_bytes == buffer.size
    assert current.statistics().live_bytes == buffer.size


def test_exit_with_a_live_buffer_is_quiet(rmm, run_python):
    code = "import rmm, weir; weir.rmm.install(); kept = rmm.DeviceBuffer(size=1024)"
    assert run_python(code).stderr == ""
