"""Buffers beside graph captures, and what a failed call leaves behind."""

import ctypes as c
import functools
import itertools
import time

import pytest
import weir


@pytest.mark.parametrize("blocking", [False, True])
@pytest.mark.parametrize("on_legacy", [False, True])
def test_a_capturing_consumer_imports_a_buffer_and_may_die_first(cuda, pool, on_legacy, blocking):
    buffer = weir.Buffer(256, pool, 0 if on_legacy else cuda.stream())
    own, consumer = buffer.stream, cuda.stream(blocking=blocking)
    buffer.fill(1)
    with consumer.capture() as graph:
        buffer.__dlpack__(stream=consumer.handle)
        consumer.memset(buffer.ptr, 2, 128)
    del consumer
    graph.run(cuda.stream())
    assert (buffer.stream, buffer.to_bytes()) == (own, b"\2" * 128 + b"\1" * 128)
    del buffer
    statistics = pool.statistics()
    assert (statistics.live_bytes, statistics.graph_bytes) == (0, 256)
    graph.destroy()
    for _ in range(10_000):
        if pool.trim():
            break
        time.sleep(0.001)
    assert pool.statistics().held_bytes == 0


def test_a_users_resource_gets_its_block_back_only_after_the_graph(cuda, pool):
    freed = []

    def deallocate(ptr, nbytes, stream, alignment):
        pool.deallocate(ptr, nbytes, stream)
        freed.append(ptr)

    resource = weir.CallbackResource(lambda n, stream, _: pool.allocate(n, stream), deallocate)
    buffer, consumer = weir.Buffer(256, resource, cuda.stream()), cuda.stream()
    with consumer.capture() as graph:
        buffer.__dlpack__(stream=consumer.handle)
    del buffer
    assert not freed
    graph.destroy()
    for _ in range(10_000):
        if freed:
            break
        time.sleep(0.001)
    assert len(freed) == 1


def test_an_export_within_one_capture_works_and_one_out_of_it_is_refused(cuda, pool):
    stream, outside = cuda.stream(), cuda.stream()
    with stream.capture() as graph:
        buffer = weir.Buffer(256, pool, stream)
        buffer.__dlpack__(stream=stream.handle)
        with pytest.raises(weir.InvalidStateError, match="capture"):
            buffer.__dlpack__(stream=outside.handle)
    graph.destroy()
    assert buffer.stream == stream.handle
    buffer.reserve(1000)


def test_a_copy_of_pythons_memory_never_enters_a_graph(cuda, pool):
    stream = cuda.stream()
    buffer = weir.Buffer.from_bytes(b"abcd", pool, stream)
    with stream.capture() as graph:
        for call in buffer.to_bytes, buffer.synchronize, functools.partial(buffer.write, b"wxyz"):
            with pytest.raises(weir.InvalidStateError, match="capture"):
                call()
    graph.run(stream)
    assert buffer.to_bytes() == b"abcd"
    del buffer, call
    assert pool.statistics().live_bytes == 0
    graph.destroy()


CALLS = {
    "__dlpack__": lambda buffer, stream: buffer.__dlpack__(stream=stream.handle),
    "copy": lambda buffer, stream: buffer.copy(stream=stream),
    "order_before": lambda buffer, stream: buffer.order_before(stream),
    "record_stream": lambda buffer, stream: buffer.record_stream(stream),
    "resize": lambda buffer, stream: buffer.resize(5000),
    "set_stream": lambda buffer, stream: buffer.set_stream(stream),
    "shrink_to_fit": lambda buffer, stream: buffer.shrink_to_fit(),
}


@pytest.mark.parametrize("name", CALLS)
def test_no_failure_of_the_driver_changes_a_buffer(simulator, pool, name):
    def state(buffer):
        return buffer.ptr, buffer.size, buffer.capacity, buffer.stream, buffer.to_bytes()

    failures = 0
    for skip in itertools.count():
        own, other = simulator.stream(), simulator.stream()
        buffer, made = weir.Buffer.from_bytes(b"abcd", pool, own), []
        buffer.reserve(1000)
        before, injected = state(buffer), simulator.counter("injected")
        simulator.library.weir_sim_fail(None, c.c_uint64(skip), c.c_uint64(1), 999)
        try:
            made.append(CALLS[name](buffer, other))
        except weir.Error:
            failures += 1
        finally:
            simulator.library.weir_sim_stop_failing()
        del other
        if not made:
            assert state(buffer) == before
            buffer.reserve(2000)
        if simulator.counter("injected") == injected:
            break
    assert failures
