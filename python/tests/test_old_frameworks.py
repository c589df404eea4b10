"""Releases whose streams have no `__cuda_stream__`, and releases that are too old."""

import types

import pytest
import weir


class _BaseStream:
    """As in CuPy 13."""

    def __init__(self, ptr):
        self.ptr = ptr


class Subclass(_BaseStream):
    pass


@pytest.mark.parametrize("wrap", [Subclass, lambda ptr: types.SimpleNamespace(cuda_stream=ptr)])
def test_streams_like_cupy_13s_and_pytorch_2_6s_are_accepted(cuda, pool, wrap):
    stream = cuda.stream()
    for handle in 0, stream.handle:
        assert weir.Buffer(1, pool, wrap(handle)).stream == handle


def test_memory_with_a_ptr_is_no_stream():
    host = weir.HostResource()
    with pytest.raises(TypeError, match="Buffer is neither"):
        weir.Buffer(1, host, weir.Buffer(1, host))


@pytest.mark.parametrize(
    ("module", "version", "message"),
    [
        ("torch", "2.3.1+cu121", "PyTorch 2.4 or later, and this is 2.3.1+cu121"),
        ("cupy", "12.3.0", "CuPy 13.0 or later"),
        ("numba", "0.59.1", "Numba 0.60 or later"),
        ("rmm", "25.08.00", "RMM 25.10 or later"),
    ],
)
def test_an_older_release_is_refused_before_anything_changes(run_python, module, version, message):
    code = """
        import sys
        from unittest.mock import MagicMock
        import weir

        name, version = sys.argv[1:]
        framework = sys.modules[name] = MagicMock(__version__=version)
        sys.modules["cuda.bindings"] = MagicMock()
        sys.modules["numba.cuda.cudadrv"] = cudadrv = MagicMock()
        cudadrv.driver.CudaAPIError = type("CudaAPIError", (Exception,), {})
        for base in "GetIpcHandleMixin", "HostOnlyCUDAMemoryManager":
            setattr(framework.cuda, base, type(base, (), {}))
        try:
            getattr(weir, name).install(weir.HostResource())
        except weir.UnsupportedError as error:
            print(error)
        assert not framework.mock_calls
    """
    assert message in run_python(code, module, version).stdout
