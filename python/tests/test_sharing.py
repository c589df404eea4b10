"""Buffers and blocks that other processes open."""

import textwrap
import threading
from pathlib import Path

import pytest
import weir

PRELUDE = f"""
import sys
sys.path.insert(0, {str(Path(__file__).parent)!r})
import weir
from cuda_driver import Driver

stream = Driver().stream()
handle = bytes.fromhex(sys.argv[1])
"""


@pytest.mark.parametrize("backing", ["mapped", "slabs"])
def test_another_process_reads_and_writes_just_the_buffer(cuda, run_python, backing):
    resource = weir.StatisticsAdaptor(weir.DevicePool(0, backing=backing))
    assert resource.has_property("weir.shareable")
    before, buffer = (weir.Buffer(size, resource, cuda.stream()) for size in (256, 9000))
    buffer.resize(5000)
    for each in before, buffer:
        each.fill(1)
    importer = """
        with weir.open_shared(handle) as memory:
            view = memory.__cuda_array_interface__
            assert (view["shape"], view["stream"]) == ((5000,), None)
            assert stream.read(view["data"][0], 5000) == bytes([1]) * 5000
            stream.memset(memory.ptr, 2, memory.size)
        """
    assert run_python(PRELUDE + textwrap.dedent(importer), buffer.share().hex()).stderr == ""
    assert (before.to_bytes(), buffer.to_bytes()) == (bytes([1]) * 256, bytes([2]) * 5000)


def test_open_memory_outlives_its_buffer_but_a_handle_does_not(cuda, pool):
    buffer = weir.Buffer.from_bytes(b"hello", pool)
    handle = buffer.share()
    assert len(handle) == 64
    with pytest.raises(KeyError), weir.open_shared(bytearray(handle), device=0) as memory:
        del buffer
        weir.Buffer.from_bytes(b"other", pool).synchronize()
        pool.trim()
        assert cuda.stream().read(memory.ptr, memory.size) == b"hello"
        raise KeyError
    with pytest.raises(weir.InvalidStateError, match="closed"):
        _ = memory.__cuda_array_interface__
    with pytest.raises(weir.InvalidStateError, match="freed"), weir.open_shared(handle):
        pass
    assert pool.trim() > 0


def test_a_pool_shares_any_part_of_a_block(cuda, pool):
    buffer = weir.Buffer.from_bytes(b"abcdefgh", pool)
    for size, contents in (None, b"cdefgh"), (3, b"cde"):
        with weir.open_shared(pool.share(buffer.ptr + 2, size)) as memory:
            assert cuda.stream().read(memory.ptr, memory.size) == contents
    with pytest.raises(weir.InvalidArgumentError, match="the block has 6"):
        pool.share(buffer.ptr + 2, 7)


def test_only_a_buffer_that_has_been_shared_cannot_move(pool):
    shared, refused = weir.Buffer(1000, pool), weir.Buffer(1000, weir.PinnedPool())
    shared.share()
    with pytest.raises(BufferError, match="exported"):
        shared.resize(1 << 20)
    with pytest.raises(weir.UnsupportedError, match="only device memory"):
        refused.share()
    refused.resize(1 << 20)
    with pytest.raises(weir.InvalidArgumentError, match="nothing to share"):
        weir.Buffer(0, pool).share()


def test_bytes_that_are_not_a_handle_are_refused(pool):
    buffer = weir.Buffer(1000, pool)
    handle = buffer.share()
    for wrong in b"", handle[:-1], handle + b"\n", bytes(64), handle[:32] + bytes(32):
        with (
            pytest.raises(weir.InvalidArgumentError, match=r"not a whole handle|damaged"),
            weir.open_shared(wrong),
        ):
            pass
    with pytest.raises(TypeError, match="bytes-like"), weir.open_shared(64):
        pass


def test_sharing_a_buffer_waits_for_its_stream(simulator, pool):
    stream = simulator.stream()
    buffer = weir.Buffer(1000, pool, stream)
    exporter = threading.Thread(target=buffer.share)
    with simulator.hold(stream):
        stream.memset(buffer.ptr, 1, buffer.size)
        exporter.start()
        exporter.join(0.2)
        assert exporter.is_alive()
    exporter.join()
