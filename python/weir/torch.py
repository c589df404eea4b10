"""Weir as PyTorch's CUDA allocator."""

import ctypes

import torch

from weir._library import PREFIX
from weir._versions import require_supported
from weir.current import set_current_resource
from weir.errors import InvalidStateError, UnsupportedError
from weir.resource import Resource

__all__ = ["install"]

# The pool follows stream captures itself, so the three hooks for graphs' pools stay unset.
_HOOKS = {
    "set_record_stream_fn": "weir_torch_record_stream",
    "set_reset_fn": "weir_torch_empty_cache",
    "set_memory_fraction_fn": "weir_torch_set_memory_fraction",
}

_allocator: object = None


def install(resource: Resource | None = None) -> None:
    """Makes PyTorch allocate from each device's current resource. Call it before PyTorch uses CUDA.

    A given resource is made current. A device with none set gets a `DevicePool` at its first
    allocation, so this call does not start CUDA.
    """
    global _allocator
    require_supported("PyTorch", torch)
    if _allocator is None:
        if torch.version.cuda is None:
            raise UnsupportedError("this build of PyTorch has no CUDA support")
        if torch.cuda.is_initialized():
            raise InvalidStateError(
                "PyTorch has already started CUDA with another allocator. "
                "Call weir.torch.install() before the first use of CUDA through PyTorch."
            )
        if torch.cuda.get_allocator_backend() == "pluggable":
            raise InvalidStateError("another plug-in allocator is already installed in PyTorch")
    if resource is not None:
        set_current_resource(resource)
    if _allocator is None:
        path = str(PREFIX / "lib" / "libweir_torch.so")
        allocator = torch.cuda.memory.CUDAPluggableAllocator(
            path, "weir_torch_allocate", "weir_torch_free"
        )
        hooks = ctypes.CDLL(path)
        for setter, name in _HOOKS.items():
            getattr(allocator.allocator(), setter)(ctypes.cast(hooks[name], ctypes.c_void_p).value)
        torch.cuda.memory.change_current_allocator(allocator)
        _allocator = allocator
