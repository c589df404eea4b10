"""Where CuPy's blocks come from, when they go back, and what a failure raises."""

import gc
import pickle
import sys
import threading
import weakref

import numpy as np
import pytest
import weir

MIB = 1 << 20


def recording(pool, calls):
    def allocate(nbytes, stream, alignment):
        calls.append(("allocate", stream))
        return pool.allocate(nbytes, stream, alignment=alignment)

    def deallocate(ptr, nbytes, stream, alignment):
        calls.append(("free", stream))
        pool.deallocate(ptr, nbytes, stream, alignment=alignment)

    return weir.CallbackResource(allocate, deallocate)


def test_an_array_is_a_block_of_the_current_resource(cupy, current):
    array = cupy.asarray(np.arange(1000))
    assert current.find_block(array.data.ptr) == (array.data.ptr, 8000)
    assert (array.data.ptr % 512, array.data.mem.size, array.device.id) == (0, 8000, 0)
    assert array[990:].get().tolist() == list(range(990, 1000))
    assert cupy.empty(0).data.ptr == 0
    del array
    assert current.statistics().live_bytes == 0


def test_no_python_code_of_weirs_runs_for_an_array(cupy, current):
    files = []
    cupy.empty(1)
    sys.setprofile(lambda frame, *_: files.append(frame.f_code.co_filename))
    cupy.empty(1024)
    sys.setprofile(None)
    assert files
    assert not [name for name in files if name.startswith(weir.__path__[0])]


def test_a_block_returns_to_its_resource_which_it_keeps_alive(cupy, current):
    limited = weir.LimitAdaptor(current, MIB)
    with weir.using_resource(weir.LimitAdaptor(limited, MIB)):
        first = cupy.empty(1024, "u1")
    second = cupy.empty(512, "u1")
    assert (limited.live_bytes, current.statistics().live_bytes) == (1024, 1536)
    del first
    assert (limited.live_bytes, current.statistics().live_bytes) == (0, second.size)


def test_a_block_is_freed_on_the_stream_that_allocated_it_which_it_keeps_alive(cupy, pool):
    calls = []
    weir.set_current_resource(recording(pool, calls))
    with cupy.cuda.Stream(non_blocking=True) as stream:
        array = cupy.empty(1)
    handle, alive = stream.ptr, weakref.ref(stream)
    del stream
    assert alive()
    with cupy.cuda.Stream():
        del array
    assert calls == [("allocate", handle), ("free", handle)]
    assert not alive()


def test_a_block_of_a_per_thread_stream_may_be_freed_by_another_thread(cupy, simulator):
    weir.set_current_resource(weir.DevicePool(max_size=2 * MIB))
    arrays, written, finished = [], threading.Event(), threading.Event()

    def write():
        with cupy.cuda.Device(0), cupy.cuda.Stream.ptds:
            arrays.append(cupy.empty(2 * MIB, "u1"))
            arrays[0].data.memset_async(1, 2 * MIB)
        written.set()
        finished.wait(60)

    thread = threading.Thread(target=write)
    thread.start()
    assert written.wait(60)
    with cupy.cuda.Stream.ptds as stream:
        arrays.clear()
        cupy.empty(2 * MIB, "u1").data.memset_async(2, 2 * MIB)
        stream.synchronize()
    finished.set()
    thread.join()


def test_reuse_follows_a_declared_stream_which_the_block_keeps_alive(cupy, simulator):
    weir.set_current_resource(weir.DevicePool(max_size=2 * MIB))
    array, other = cupy.empty(2 * MIB, "u1"), cupy.cuda.Stream(non_blocking=True)
    array.data.memset_async(1, 2 * MIB, other)
    weir.cupy.record_stream(array[1:], other)
    del other, array
    cupy.empty(2 * MIB, "u1").data.memset_async(2, 2 * MIB)
    cupy.cuda.Device().synchronize()


def test_declaring_a_stream_for_foreign_memory_is_an_error(cupy):
    array = cupy.ndarray(4, "u1", cupy.cuda.MemoryPointer(cupy.cuda.Memory(4), 0))
    with pytest.raises(ValueError, match="from Weir"):
        weir.cupy.record_stream(array, 0)


def test_running_out_raises_cupys_error_with_weirs_explanation(cupy):
    weir.set_current_resource(weir.DevicePool(max_size=8 * MIB))
    with pytest.raises(cupy.cuda.memory.OutOfMemoryError, match=r"Weir: .*limit"):
        cupy.empty(9 * MIB, "u1")
    assert cupy.get_default_memory_pool().used_bytes() == 0


def test_garbage_is_collected_before_running_out(cupy, no_automatic_gc):
    weir.set_current_resource(weir.DevicePool(max_size=8 * MIB))
    cycle = [cupy.empty(8 * MIB, "u1")]
    cycle.append(cycle)
    del cycle
    assert cupy.empty(8 * MIB, "u1").size == 8 * MIB


@pytest.mark.parametrize(
    ("size", "error"),
    [(-1, OverflowError), (1 << 64, OverflowError), ((1 << 64) - 1, MemoryError), (1.5, TypeError)],
)
def test_a_bad_size_is_refused(cupy, current, size, error):
    with pytest.raises(error):
        cupy.cuda.alloc(size)
    assert cupy.get_default_memory_pool().used_bytes() == 0
    assert cupy.cuda.alloc(np.int64(5)).mem.size == 5


@pytest.mark.parametrize(
    ("kind", "raised"),
    [(KeyError, weir.CallbackError), (MemoryError, MemoryError), (KeyboardInterrupt,) * 2],
)
def test_the_exception_of_a_callback_reaches_the_caller(cupy, kind, raised):
    def refuse(*_):
        raise kind("refused")

    weir.set_current_resource(weir.CallbackResource(refuse, print))
    with pytest.raises(raised, match="refused") as error:
        cupy.empty(1)
    assert isinstance(error.value.__cause__ or error.value, kind)


def test_threads_share_a_resource_that_needs_the_gil_under_a_lock(cupy, pool):
    weir.set_current_resource(weir.LockAdaptor(recording(pool, calls := [])))
    threads = [
        threading.Thread(target=lambda: [cupy.empty(1).size for _ in range(200)]) for _ in range(4)
    ]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert (len(calls), cupy.get_default_memory_pool().used_bytes()) == (1600, 0)


def test_an_upload_goes_on_without_pinned_memory_when_that_runs_out(cupy):
    weir.cupy.install(pinned=weir.PinnedPool(max_size=2 * MIB))
    with pytest.warns(RuntimeWarning, match="synchronous transfer.*Weir: .*limit"):
        assert cupy.asarray(np.ones(MIB)).get().sum() == MIB
    with pytest.raises(cupy.cuda.memory.OutOfMemoryError, match="limit") as error:
        cupy.cuda.alloc_pinned_memory(4 * MIB)
    assert pickle.loads(pickle.dumps(error.value)).status == 2


def test_a_captured_graph_keeps_its_temporaries(cupy, current):
    with cupy.cuda.Stream(non_blocking=True) as stream:
        stream.begin_capture()
        temporary = cupy.empty(MIB, "u1").data
        temporary.memset_async(1, MIB)
        address = temporary.ptr
        del temporary
        graph = stream.end_capture()
        assert cupy.empty(MIB, "u1").data.ptr != address
        graph.launch(stream)
        stream.synchronize()


@pytest.mark.parametrize("peer_access", ["0", "1"])
def test_arrays_are_copied_between_devices(cupy, cuda, run_python, peer_access):
    if cuda.device_count < 2:
        pytest.skip("needs two devices")
    code = """
        import cupy, numpy, weir
        weir.cupy.install()
        source = cupy.asarray(numpy.arange(8))
        cupy.cuda.Device().synchronize()
        with cupy.cuda.Device(1):
            target = source.copy()
            target[:2] = source[6:]
            cupy.copyto(target[2:4], source[:2])
            (32 + target.data).copy_from(source.data + 24, 8)
            (target.data + 48 - 8).copy_from_async(source.data, 8)
            print(target.device.id, *target.get(), weir.current_pool(1).backing)
    """
    result = run_python(code, WEIR_SIM_PEER_ACCESS=peer_access)
    assert result.stdout == "1 6 7 0 1 3 0 6 7 mapped\n"


def test_a_process_that_sees_one_device_is_served(cupy, run_python):
    code = """
        import cupy, weir
        weir.cupy.install()
        for resource in weir.DevicePool(), weir.PinnedPool():
            weir.set_current_resource(resource)
            arrays = [cupy.empty(512, "u1") for _ in range(2)]
            assert (resource.statistics().live_bytes, arrays[1].device.id) == (1024, 0)
            del arrays
            assert resource.statistics().live_bytes == 0
    """
    run_python(code, WEIR_SIM_DEVICES="1", CUDA_VISIBLE_DEVICES="0")


def test_exit_with_live_arrays_is_quiet(cupy, run_python):
    code = """
        import cupy, cupyx, weir
        weir.cupy.install()
        with cupy.cuda.Stream():
            kept = [cupy.empty(1), cupyx.empty_pinned(1)]
        kept.append(kept)
        cupy.cuda.MemoryHook().__enter__()
    """
    assert run_python(code).stderr == ""


def test_arrays_leak_no_python_objects(cupy, current):
    def references():
        gc.collect()
        return sys.getrefcount(type(cupy.empty(1).data.mem)), sys.getrefcount(cupy.cuda.Stream.null)

    before, blocks = references(), sys.getallocatedblocks()
    for _ in range(2000):
        cupy.empty(1024)
    assert references() == before
    assert sys.getallocatedblocks() < blocks + 500
