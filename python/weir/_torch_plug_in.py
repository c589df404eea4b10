"""Weir behind PyTorch's plug-in interface, with the statistics that the interface lacks."""

import ctypes
from typing import Any

import torch

from weir._library import PREFIX
from weir._results import check

LOST = (
    "memory shared between graphs, MemPool, torch.compile's reduce-overhead mode, "
    "cudnn.benchmark, snapshots, the profiler's memory figures, sending tensors to other "
    "processes, and pinned tensors from Weir"
)

_PATH = str(PREFIX / "lib" / "libweir_torch.so")
_library = ctypes.CDLL(_PATH)

# The pool follows stream captures itself, so the three hooks for graphs' pools stay unset.
_HOOKS = {
    "set_record_stream_fn": "weir_torch_record_stream",
    "set_reset_fn": "weir_torch_empty_cache",
    "set_memory_fraction_fn": "weir_torch_set_memory_fraction",
}

# In the order of `Counts` in native/torch/counts.hpp.
_FIELDS = "current", "peak", "allocated", "freed"
_POOLS = "all", "small_pool", "large_pool"
_KINDS = (
    "allocation",
    "active",
    "allocated_bytes",
    "active_bytes",
    "requested_bytes",
    "reserved_bytes",
)
_TOTALS = "num_device_alloc", "num_device_free", "num_alloc_retries", "num_ooms"
_Tally = ctypes.c_int64 * len(_FIELDS)


class _Counts(ctypes.Structure):
    _fields_ = (
        ("tallies", _Tally * len(_POOLS) * len(_KINDS)),
        ("segments", _Tally),
        ("totals", ctypes.c_int64 * len(_TOTALS)),
    )


def _checked(device: int) -> int:
    if not 0 <= device < torch.cuda.device_count():
        raise RuntimeError(f"Invalid device argument {device}")
    return device


def _statistics(device: int) -> dict[str, Any]:
    counts = _Counts()
    _library.weir_torch_get_counts(_checked(device), ctypes.byref(counts))
    stats: dict[str, Any] = dict(zip(_TOTALS, counts.totals, strict=True))
    for kind, tallies in zip(_KINDS, counts.tallies, strict=True):
        named = [dict(zip(_FIELDS, tally, strict=True)) for tally in tallies]
        stats[kind] = dict(zip(_POOLS, named, strict=True))
    # These are 0 for PyTorch's own expandable segments too.
    for kind in "segment", "inactive_split", "inactive_split_bytes":
        stats[kind] = {pool: dict.fromkeys(_FIELDS, 0) for pool in _POOLS}
    for kind in "oversize_allocations", "oversize_segments":
        stats[kind] = dict.fromkeys(_FIELDS, 0)
    return stats | {"max_split_size": -1, "num_sync_all_streams": 0}


def _reset_peaks(device: int) -> None:
    _library.weir_torch_reset_peaks(_checked(device))


def _reset_totals(device: int) -> None:
    _library.weir_torch_reset_totals(_checked(device))


def _fraction(device: int) -> float:
    fraction = ctypes.c_double()
    check(_library.weir_torch_get_memory_fraction(_checked(device), ctypes.byref(fraction)))
    return fraction.value


def install() -> object:
    """Gives PyTorch's object for the plug-in, which must be kept."""
    allocator = torch.cuda.memory.CUDAPluggableAllocator(
        _PATH, "weir_torch_allocate", "weir_torch_free"
    )
    for setter, name in _HOOKS.items():
        hook = ctypes.cast(_library[name], ctypes.c_void_p).value
        getattr(allocator.allocator(), setter)(hook)
    torch.cuda.memory.change_current_allocator(allocator)
    for name, function in {
        "_cuda_memoryStats": _statistics,
        "_cuda_resetPeakMemoryStats": _reset_peaks,
        "_cuda_resetAccumulatedMemoryStats": _reset_totals,
        "_cuda_getMemoryFraction": _fraction,
        "_accelerator_isAllocatorInitialized": torch.cuda.is_initialized,
        "_accelerator_emptyCache": torch.cuda.empty_cache,
        "_accelerator_getDeviceStats": _statistics,
        "_accelerator_resetPeakStats": _reset_peaks,
        "_accelerator_resetAccumulatedStats": _reset_totals,
    }.items():
        setattr(torch._C, name, function)
    return allocator
