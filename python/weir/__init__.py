"""GPU memory resources, and one pool for every library in the process.

`weir.torch`, `weir.cupy`, `weir.numba` and `weir.rmm` each have an `install()`. Their frameworks
are imported on first use.
"""

import importlib
from types import ModuleType
from typing import TYPE_CHECKING

import weir._abi as _abi
from weir._arguments import Stream, SupportsCudaStream
from weir._library import dotted as _dotted
from weir._library import get_cmake_dir, get_include, get_library_dir
from weir.adaptors import (
    Adaptor,
    AlignmentAdaptor,
    AllocationCounters,
    FailureCallbackAdaptor,
    FallbackAdaptor,
    LimitAdaptor,
    LockAdaptor,
    LoggingAdaptor,
    PrefetchAdaptor,
    PropertyAdaptor,
    RoutingAdaptor,
    StatisticsAdaptor,
    TrackedBlock,
    TrackingAdaptor,
    allocation_label,
)
from weir.buffer import Buffer, MemoryType
from weir.buffer_resource import (
    BufferResource,
    CountedResource,
    PinnedMemoryResource,
    PinnedPoolProperties,
    PoolStream,
    StreamPool,
    is_pinned_memory_resources_supported,
)
from weir.current import (
    borrow_current_resource,
    current_pool,
    following_resource,
    get_current_resource,
    set_current_resource,
    using_resource,
)
from weir.errors import (
    CallbackError,
    CudaError,
    Error,
    FileError,
    InvalidArgumentError,
    InvalidStateError,
    MissingPropertyError,
    NoDriverError,
    OutOfMemoryError,
    ReservationError,
    UnsupportedError,
)
from weir.ipc import IpcMemory, open_ipc_handle
from weir.pools import DevicePool, DriverPool, PinnedPool, Pool, PoolStatistics, SlabPool
from weir.reservation import MemoryReservation
from weir.resource import Resource
from weir.sources import (
    CallbackResource,
    DeviceResource,
    HostResource,
    ManagedResource,
    PinnedResource,
    device_memory,
)
from weir.spill import AcquiredMemory, SpillableBuffer, SpillManager
from weir.statistics import MemoryRecord, Statistics

if TYPE_CHECKING:
    from weir import cupy as cupy
    from weir import numba as numba
    from weir import rmm as rmm
    from weir import torch as torch

__version__ = _dotted(_abi.VERSION)

__all__ = [
    "AcquiredMemory",
    "Adaptor",
    "AlignmentAdaptor",
    "AllocationCounters",
    "Buffer",
    "BufferResource",
    "CallbackError",
    "CallbackResource",
    "CountedResource",
    "CudaError",
    "DevicePool",
    "DeviceResource",
    "DriverPool",
    "Error",
    "FailureCallbackAdaptor",
    "FallbackAdaptor",
    "FileError",
    "HostResource",
    "InvalidArgumentError",
    "InvalidStateError",
    "IpcMemory",
    "LimitAdaptor",
    "LockAdaptor",
    "LoggingAdaptor",
    "ManagedResource",
    "MemoryRecord",
    "MemoryReservation",
    "MemoryType",
    "MissingPropertyError",
    "NoDriverError",
    "OutOfMemoryError",
    "PinnedMemoryResource",
    "PinnedPool",
    "PinnedPoolProperties",
    "PinnedResource",
    "Pool",
    "PoolStatistics",
    "PoolStream",
    "PrefetchAdaptor",
    "PropertyAdaptor",
    "ReservationError",
    "Resource",
    "RoutingAdaptor",
    "SlabPool",
    "SpillManager",
    "SpillableBuffer",
    "Statistics",
    "StatisticsAdaptor",
    "Stream",
    "StreamPool",
    "SupportsCudaStream",
    "TrackedBlock",
    "TrackingAdaptor",
    "UnsupportedError",
    "allocation_label",
    "borrow_current_resource",
    "current_pool",
    "device_memory",
    "following_resource",
    "get_cmake_dir",
    "get_current_resource",
    "get_include",
    "get_library_dir",
    "is_pinned_memory_resources_supported",
    "library_version",
    "open_ipc_handle",
    "set_current_resource",
    "using_resource",
]


def library_version() -> str:
    """The version of the libweir in use, which may be a newer one that native code loaded."""
    return _dotted(_abi.version())


def __getattr__(name: str) -> ModuleType:
    if name in ("cupy", "numba", "rmm", "torch"):
        return importlib.import_module(f"weir.{name}")
    raise AttributeError(f"module 'weir' has no attribute {name!r}")
