import gc

import numpy as np
import pytest
import weir

MIB = 1 << 20


def test_a_kernel_runs_on_memory_from_the_current_pool(numba_cuda, current, monkeypatch):
    from numba import cuda

    # The compiler of numba-cuda 0.30 needs this name, which NumPy 2.5 removed.
    monkeypatch.setitem(vars(np), "row_stack", vars(np).get("row_stack", np.vstack))

    @cuda.jit
    def double(values):
        values[cuda.grid(1)] *= 2

    stream = cuda.stream()
    array = cuda.to_device(np.arange(MIB), stream)
    assert current.statistics().live_bytes == 8 * MIB
    double[MIB // 256, 256, stream](array)
    stream.synchronize()
    assert (array.copy_to_host() == 2 * np.arange(MIB)).all()
    del array
    gc.collect()
    assert current.statistics().live_bytes == 0


def test_a_slice_keeps_the_memory(numba_cuda, current):
    tail = numba_cuda.to_device(np.arange(MIB))[-4:]
    gc.collect()
    assert current.statistics().live_bytes == 8 * MIB
    assert tail.copy_to_host().tolist() == list(range(MIB - 4, MIB))


def test_running_out_raises_numbas_error_with_weirs_explanation(numba_cuda):
    weir.set_current_resource(weir.DevicePool(max_size=8 * MIB))
    with pytest.raises(numba_cuda.cudadrv.driver.CudaAPIError, match=r"Weir: .*limit") as caught:
        numba_cuda.device_array(9 * MIB, "u1")
    assert caught.value.code == 2
    assert isinstance(caught.value, MemoryError)


def test_memory_information_is_the_devices(numba_cuda):
    assert numba_cuda.current_context().get_memory_info().total == weir.device_memory()[1]


def test_ipc_needs_slabs(numba_cuda):
    weir.set_current_resource(weir.DevicePool(backing="mapped"))
    with pytest.raises(weir.UnsupportedError, match="slabs"):
        numba_cuda.device_array(MIB).get_ipc_handle()
    weir.set_current_resource(weir.DevicePool(backing="slabs"))
    assert numba_cuda.device_array(MIB).get_ipc_handle()._ipc_handle.size == 8 * MIB


def test_installing_too_late_is_a_clear_error(numba_cuda, run_python):
    run_python("""
        import pytest, weir
        from numba import cuda
        cuda.device_array(1)
        with pytest.raises(weir.InvalidStateError, match="before the first use of CUDA"):
            weir.numba.install()
    """)


def test_the_environment_variable_selects_weir_and_exit_is_quiet(numba_cuda, run_python):
    code = """
        from numba import cuda
        kept = cuda.device_array(1024, "u1")
        import weir
        print(weir.current_pool().statistics().live_bytes)
    """
    result = run_python(code, NUMBA_CUDA_MEMORY_MANAGER="weir.numba")
    assert (result.stdout, result.stderr) == ("1024\n", "")
