import copy
import ctypes
import gc

import numpy as np
import pytest
import weir


@pytest.fixture
def host():
    return weir.LimitAdaptor(weir.HostResource(), 1 << 20)


def test_contents_survive_resizing_and_copies(pool, cuda):
    buffer = weir.Buffer.from_bytes(b"abcd", pool, cuda.stream())
    buffer.reserve(1000)
    buffer.resize(8)
    buffer.write(b"efgh", 4)
    assert (len(buffer), buffer.capacity) == (8, 1000)
    buffer.shrink_to_fit()
    pinned = buffer.copy(weir.PinnedPool(), cuda.stream())
    buffer.fill(b"xy")
    buffer.copy_from(pinned, 2, offset=1, source_offset=6)
    assert (buffer.capacity, buffer.to_bytes(), bytes(pinned)) == (8, b"xghyxyxy", b"abcdefgh")


def test_strided_and_empty_data_are_copied_as_bytes(host):
    strided = np.arange(12, dtype="i2").reshape(3, 4).T
    assert weir.Buffer.from_bytes(strided, host).to_bytes() == strided.tobytes()
    empty = weir.Buffer.from_bytes(b"", host)
    assert (empty.to_bytes(), bytes(empty), np.from_dlpack(empty).size) == (b"", b"", 0)


def test_a_failed_operation_changes_nothing(host):
    buffer = weir.Buffer.from_bytes(b"abcd", host)
    with pytest.raises(MemoryError):
        buffer.resize(1 << 21)
    with pytest.raises(ValueError):
        buffer.write(b"xy", 3)
    with pytest.raises(ValueError):
        buffer.fill(256)
    with pytest.raises(TypeError, match="copy"):
        copy.copy(buffer)
    assert buffer.to_bytes() == b"abcd"


@pytest.mark.parametrize("export", [memoryview, np.from_dlpack, lambda b: np.frombuffer(b, "u1")])
def test_a_view_shares_the_memory_and_keeps_it_alive_and_in_place(host, export):
    buffer = weir.Buffer.from_bytes(b"abcd", host)
    view = export(buffer)
    view[0] = ord("z")
    assert buffer.to_bytes() == b"zbcd"
    with pytest.raises(BufferError):
        buffer.resize(1000)
    del buffer
    gc.collect()
    assert (bytes(view), host.live_bytes) == (b"zbcd", 256)
    del view
    assert host.live_bytes == 0


def test_a_buffer_may_move_again_once_its_views_are_gone(host):
    buffer = weir.Buffer(4, host)
    with buffer.host_view():
        pass
    buffer.resize(1000)
    assert buffer.size == 1000


@pytest.mark.parametrize(("version", "name"), [(None, "dltensor"), ((1, 2), "dltensor_versioned")])
def test_a_capsule_that_nobody_takes_frees_its_hold(host, version, name):
    capsule = weir.Buffer(4, host).__dlpack__(max_version=version)
    assert f'"{name}"' in repr(capsule)
    assert host.live_bytes == 256
    del capsule
    assert host.live_bytes == 0


def test_a_consumer_from_before_dlpack_1_is_served(host):
    class Old:
        def __dlpack__(self, stream=None):
            return weir.Buffer.from_bytes(b"abc", host).__dlpack__(stream=stream)

    assert np.from_dlpack(Old()).tolist() == [97, 98, 99]
    assert host.live_bytes == 0


def test_device_memory_reaches_the_cpu_only_as_a_copy(pool):
    buffer = weir.Buffer.from_bytes(b"abc", pool)
    assert buffer.__dlpack_device__() == (2, 0)
    assert np.from_dlpack(buffer, device="cpu").tolist() == [97, 98, 99]
    with pytest.raises(BufferError):
        np.from_dlpack(buffer, device="cpu", copy=False)
    with pytest.raises(TypeError, match="to_bytes"):
        memoryview(buffer)


def test_the_array_interface_describes_memory_that_a_gpu_can_reach(pool, host):
    buffer = weir.Buffer(10, pool)
    assert buffer.__cuda_array_interface__ == {
        "version": 3,
        "shape": (10,),
        "typestr": "|u1",
        "strides": None,
        "data": (buffer.ptr, False),
        "stream": 1,
    }
    with pytest.raises(BufferError):
        buffer.reserve(1000)
    assert not hasattr(weir.Buffer(10, host), "__cuda_array_interface__")


def test_a_host_view_waits_for_the_stream(cuda):
    stream = cuda.stream()
    buffer = weir.Buffer(1 << 20, weir.PinnedPool(), stream)
    stream.memset(buffer.ptr, 5, buffer.size)
    assert set(memoryview(buffer)) == {5}


def test_dlpack_orders_the_consumers_stream_without_blocking(simulator, pool):
    producer, consumer = simulator.stream(), simulator.stream()
    buffer = weir.Buffer(16, pool, producer)
    with simulator.hold(producer):
        buffer.fill(1)
        buffer.__dlpack__(stream=consumer.handle)
        consumer.memset(buffer.ptr, 2, 16)
        assert not consumer.is_idle()
    consumer.synchronize()
    assert (buffer.stream, ctypes.string_at(buffer.ptr, 1)) == (producer.handle, b"\2")
