"""Streams that CuPy does not own, and threads on which CUDA must not be called."""

import numpy as np
import pytest
import weir

MIB = 1 << 20

pytestmark = pytest.mark.filterwarnings("ignore:ExternalStream is deprecated")


class Foreign:
    """Another library's stream, which is destroyed by a call."""

    def __init__(self, runtime):
        self.runtime, self.handle = (
            runtime,
            runtime.streamCreateWithFlags(runtime.streamNonBlocking),
        )

    def __cuda_stream__(self):
        return 0, self.handle

    def close(self):
        self.runtime.streamDestroy(self.handle)


@pytest.fixture
def foreign(cupy):
    return Foreign(cupy.cuda.runtime)


@pytest.fixture(params=["ExternalStream", "from_external"])
def external(request, cupy, foreign):
    if request.param == "ExternalStream":
        return cupy.cuda.ExternalStream(foreign.handle, 0)
    if not hasattr(cupy.cuda.Stream, "from_external"):
        pytest.skip("needs CuPy 14")
    return cupy.cuda.Stream.from_external(foreign)


@pytest.mark.parametrize("kind", [lambda: weir.DevicePool(max_size=2 * MIB), weir.ManagedResource])
def test_an_array_outlives_an_external_stream_and_reuse_follows_its_work(
    cupy, simulator, foreign, external, kind
):
    weir.set_current_resource(kind())
    with external:
        arrays = [cupy.empty(2 * MIB, "u1"), cupy.empty(0)]
        arrays[0].data.memset_async(1, 2 * MIB)
    foreign.close()
    arrays.clear()
    cupy.empty(2 * MIB, "u1").data.memset_async(2, 2 * MIB)
    cupy.cuda.Device().synchronize()


def test_an_external_stream_may_be_destroyed_after_an_upload(cupy, simulator, foreign, external):
    weir.cupy.install(pinned=(pinned := weir.PinnedPool()))
    with external:
        cupy.asarray(np.ones(MIB))
        kept = cupy.cuda.alloc_pinned_memory(MIB)
    external.synchronize()
    foreign.close()
    del kept
    cupy.get_default_pinned_memory_pool().free_all_blocks()
    assert pinned.statistics().held_bytes == 0


def test_an_external_stream_reuses_its_memory(cupy, current, external):
    weir.cupy.install(pinned=(pinned := weir.PinnedPool()))
    for _ in range(20):
        with external:
            array = cupy.asarray(np.ones(MIB))
        external.synchronize()
        del array
    assert current.statistics().peak_held_bytes <= 16 * MIB
    assert pinned.statistics().peak_held_bytes <= 32 * MIB


def test_reuse_follows_a_stream_declared_beside_an_external_one(cupy, simulator, external):
    weir.set_current_resource(weir.DevicePool(max_size=2 * MIB))
    with external:
        array = cupy.empty(2 * MIB, "u1")
    other = cupy.cuda.Stream(non_blocking=True)
    array.data.memset_async(1, 2 * MIB, other)
    weir.cupy.record_stream(array, other)
    del array
    with external:
        cupy.empty(2 * MIB, "u1").data.memset_async(2, 2 * MIB)
    cupy.cuda.Device().synchronize()


def test_a_graph_of_an_external_stream_keeps_what_was_dropped_in_its_capture(
    cupy, current, external
):
    with external:
        earlier = cupy.empty(MIB, "u1")
        external.begin_capture()
        later = cupy.empty(MIB, "u1")
        later.data.copy_from_async(earlier.data, MIB)
        del earlier
        graph = external.end_capture()
    del later
    current.trim()
    assert current.statistics().graph_bytes == 2 * MIB
    graph.launch(external)
    external.synchronize()


def test_a_resource_that_cannot_declare_streams_frees_on_the_external_one(
    cupy, simulator, external
):
    weir.set_current_resource(counted := weir.LimitAdaptor(weir.DriverPool(), MIB))
    with external:
        array = cupy.empty(MIB, "u1")
        array.data.memset_async(1, MIB)
    del array
    assert counted.live_bytes == 0
    external.synchronize()


def test_exit_is_quiet_while_a_destroyed_stream_is_current(cupy, run_python):
    code = """
        import cupy, weir
        weir.cupy.install()
        handle = cupy.cuda.runtime.streamCreate()
        cupy.cuda.ExternalStream(handle).use()
        kept = cupy.empty(1)
        cupy.cuda.runtime.streamDestroy(handle)
    """
    assert run_python(code, PYTHONWARNINGS="ignore").stderr == ""


def test_the_null_stream_is_each_threads_own_where_cupy_makes_it_so(cupy, run_python):
    code = """
        import cupy, weir
        pool = weir.DevicePool()
        weir.cupy.install(
            weir.CallbackResource(
                lambda nbytes, stream, _: print(stream) or pool.allocate(nbytes, stream),
                lambda ptr, nbytes, stream, _: pool.free(ptr, stream),
            )
        )
        with cupy.cuda.Stream.null:
            cupy.empty(1)
    """
    assert run_python(code, CUPY_CUDA_PER_THREAD_DEFAULT_STREAM="1").stdout == "2\n"


def test_a_host_function_may_drop_an_array(cupy, simulator, current):
    weir.cupy.install(pinned=(pinned := weir.PinnedPool()))
    with cupy.cuda.Stream(non_blocking=True) as stream:
        kept = [cupy.empty(1), cupy.cuda.alloc_pinned_memory(1)]
        stream.launch_host_func(list.clear, kept)
    stream.synchronize()
    assert kept == []
    assert current.statistics().live_bytes == pinned.statistics().live_bytes == 0
