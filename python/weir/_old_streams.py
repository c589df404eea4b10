"""The handles of streams from releases that predate `__cuda_stream__`."""

import ctypes
import functools
import sys
from typing import Any

_RMM_MODULE = "rmm.pylibrmm.stream"
_POINTER = ctypes.sizeof(ctypes.c_void_p)


def _read_rmm_handle(stream: object) -> int:
    """RMM 25.10 shows the handle only to Cython: it is the field after the table of methods."""
    return ctypes.c_size_t.from_address(id(stream) + object.__basicsize__ + _POINTER).value


@functools.cache
def _is_old_rmm_stream(kind: type) -> bool:
    """Whether it has the layout that RMM publishes, going by two streams of known handles."""
    module: Any = sys.modules.get(_RMM_MODULE)
    base = getattr(module, "Stream", None)
    return (
        base in kind.__mro__
        and module.Stream.__basicsize__ == object.__basicsize__ + 3 * _POINTER
        and _read_rmm_handle(module.LEGACY_DEFAULT_STREAM) == 1
        and _read_rmm_handle(module.PER_THREAD_DEFAULT_STREAM) == 2
    )


def old_stream_handle(stream: Any) -> int | None:
    """None for anything else, such as an array or an event, which have a `ptr` too."""
    kind: type = type(stream)
    if _is_old_rmm_stream(kind):
        return _read_rmm_handle(stream)
    handle = getattr(stream, "cuda_stream", None)  # PyTorch
    if handle is None and any(base.__name__.endswith("Stream") for base in kind.__mro__):
        from_numba = kind.__module__.startswith("numba")
        handle = int(stream) if from_numba else getattr(stream, "ptr", None)  # CuPy
    return handle if type(handle) is int else None
