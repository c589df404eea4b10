import contextlib
import gc

import numpy as np
import weir

MIB = 1 << 20


def test_arrays_come_from_the_current_pool(cupy, current):
    array = cupy.arange(MIB, dtype="i8")
    assert current.statistics().live_bytes == 8 * MIB
    assert cupy.sort(-array)[0] == 1 - MIB
    assert cupy.empty(0).size == 0
    del array
    assert current.statistics().live_bytes == 0
    assert cupy.get_default_memory_pool().total_bytes() == 0


def test_pinned_memory_comes_from_the_given_resource(cupy, current):
    import cupyx

    pinned = weir.PinnedPool()
    weir.cupy.install(pinned=pinned)
    host = cupyx.zeros_pinned(MIB, "u1")
    assert pinned.statistics().live_bytes == MIB
    assert cupy.cuda.runtime.pointerGetAttributes(host.ctypes.data).type == 1
    cupy.full(MIB, 5, "u1").get(out=host)
    assert (host == 5).all()
    del host
    assert pinned.statistics().live_bytes == 0


def test_uploads_staged_through_the_default_pinned_pool_arrive(cupy, current):
    with cupy.cuda.Stream(non_blocking=True):
        arrays = [cupy.asarray(np.full(MIB, value, "i4")) for value in range(20)]
        assert [array.get()[-1] for array in arrays] == list(range(20))


def test_pinned_memory_does_not_wait_for_the_stream(cupy, torch):
    import cupyx

    cupyx.empty_pinned(MIB, "u1")
    stream = torch.cuda.Stream()
    with torch.cuda.stream(stream), cupy.cuda.Stream.from_external(stream):
        torch.cuda._sleep(2_000_000_000)
        kept = cupyx.empty_pinned(1024, "u1")
        assert not stream.query()
    stream.synchronize()
    del kept


def test_an_array_outlives_its_stream_object_and_its_pool_object(cupy):
    with weir.using_resource(weir.DevicePool()), cupy.cuda.Stream(non_blocking=True) as stream:
        array = cupy.ones(MIB)
        stream.synchronize()
    del stream
    gc.collect()
    assert array.sum() == MIB


def test_a_captured_graph_keeps_its_temporaries(cupy, current):
    with cupy.cuda.Stream(non_blocking=True) as stream:
        source = cupy.ones(MIB)
        source * 2 + 1
        stream.begin_capture()
        result = source * 2 + 1
        graph = stream.end_capture()
        later = [cupy.full(MIB, 7.0) for _ in range(4)]
        source.fill(10)
        graph.launch(stream)
        assert (result == 21).all()
        assert all((array == 7).all() for array in later)


def test_an_fft_is_planned_after_the_pool_has_filled_the_card(cupy, current):
    length = 1_000_003
    signal = cupy.ones(length, "c8")
    cupy.fft.fft(signal[:64])
    arrays = []
    for size in 1024 * MIB, 64 * MIB, 2 * MIB:
        with contextlib.suppress(MemoryError):
            while weir.device_memory()[0] > size + 2 * MIB:
                arrays.append(cupy.empty(size, "u1"))
    arrays.clear()
    assert abs(cupy.fft.fft(signal).get()[0] - length) < 50
