"""GPU memory resources, and one pool for every library in the process.

`weir.torch`, `weir.cupy`, `weir.numba` and `weir.rmm` each have an `install()`, and
`weir.cuda_core` adapts a resource. Their frameworks are imported on first use.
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
    RmmResourceAdaptor,
    StreamPool,
    is_pinned_memory_resources_supported,
    stream_pool_from_options,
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
from weir.options import device_limit_from_options, get_option, periodic_spill_check_from_options
from weir.pools import (
    DevicePool,
    DriverPool,
    PinnedPool,
    Pool,
    PoolStatistics,
    SlabPool,
    held_changes,
)
from weir.records import MemoryProfile, MemoryRecord, ScopedMemoryRecord
from weir.reservation import MemoryReservation, opaque_memory_usage
from weir.resource import Resource
from weir.sharing import SharedMemory, open_shared
from weir.sources import (
    CallbackResource,
    DeviceResource,
    HostResource,
    ManagedResource,
    PinnedResource,
    device_memory,
)
from weir.spill import AcquiredMemory, SpillableBuffer, SpillManager
from weir.statistics import Formatter, Statistics
from weir.streams import registered_stream
from weir.values import memory_total, parse_duration, parse_size, parse_switch

if TYPE_CHECKING:
    from weir import cuda_core as cuda_core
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
    "Formatter",
    "HostResource",
    "InvalidArgumentError",
    "InvalidStateError",
    "IpcMemory",
    "LimitAdaptor",
    "LockAdaptor",
    "LoggingAdaptor",
    "ManagedResource",
    "MemoryProfile",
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
    "RmmResourceAdaptor",
    "RoutingAdaptor",
    "ScopedMemoryRecord",
    "SharedMemory",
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
    "device_limit_from_options",
    "device_memory",
    "following_resource",
    "get_cmake_dir",
    "get_current_resource",
    "get_include",
    "get_library_dir",
    "get_option",
    "held_changes",
    "is_pinned_memory_resources_supported",
    "library_version",
    "memory_total",
    "opaque_memory_usage",
    "open_ipc_handle",
    "open_shared",
    "parse_duration",
    "parse_size",
    "parse_switch",
    "periodic_spill_check_from_options",
    "registered_stream",
    "set_current_resource",
    "stream_pool_from_options",
    "using_resource",
]


def library_version() -> str:
    """The version of the libweir in use, which may be a newer one that native code loaded."""
    return _dotted(_abi.version())


def __getattr__(name: str) -> ModuleType:
    if name in ("cuda_core", "cupy", "numba", "rmm", "torch"):
        return importlib.import_module(f"weir.{name}")
    raise AttributeError(f"module 'weir' has no attribute {name!r}")
