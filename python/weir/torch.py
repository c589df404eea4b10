"""Weir as PyTorch's allocator of CUDA and pinned memory."""

import warnings
from typing import Literal

import torch

from weir import _torch_adapter as adapter
from weir import _torch_plug_in as plug_in
from weir._versions import require_supported
from weir.current import set_current_resource
from weir.errors import InvalidArgumentError, InvalidStateError, UnsupportedError
from weir.resource import Resource, ref_of

__all__ = ["install"]

_has_adapter = False
_plug_in: object = None


def install(
    resource: Resource | None = None, *, pinned: Resource | Literal[False] | None = None
) -> None:
    """Makes PyTorch allocate from each device's current resource. Call it before PyTorch uses CUDA.

    A given resource is made current. A device with none set gets a `DevicePool` at its first
    allocation, so this call does not start CUDA. Pinned tensors come from `pinned`, by default a
    `PinnedPool`; with False they stay where they come from now.

    The first call on a machine compiles an adapter. Where that cannot be done it warns, and uses
    PyTorch's plug-in interface, which lacks some features.
    """
    require_supported("PyTorch", torch)
    if pinned is not None and pinned is not False:
        ref_of(pinned, "pinned")
        if not all(pinned.has_property(f"weir.{side}_accessible") for side in ("host", "device")):
            raise InvalidArgumentError("pinned must be a resource that both CPU and GPU can reach")
    is_first = not _has_adapter and _plug_in is None
    if is_first:
        _require_untouched()
    if resource is not None:
        set_current_resource(resource)
    if is_first:
        _replace_allocator()
    if _has_adapter and pinned is not False:
        adapter.serve_pinned(pinned)


_TOO_LATE = (
    "PyTorch has already started CUDA with another allocator. "
    "Call weir.torch.install() before the first use of CUDA through PyTorch."
)


def _require_untouched() -> None:
    if torch.version.cuda is None:
        raise UnsupportedError("this build of PyTorch has no CUDA support")
    if torch.cuda.is_initialized():
        raise InvalidStateError(_TOO_LATE)
    if torch.cuda.get_allocator_backend() == "pluggable":
        raise InvalidStateError("another plug-in allocator is already installed in PyTorch")


def _replace_allocator() -> None:
    global _has_adapter, _plug_in
    try:
        if (backend := torch.cuda.get_allocator_backend()) != "native":
            raise UnsupportedError(f"PYTORCH_ALLOC_CONF has chosen the backend {backend}")
        _has_adapter = adapter.serve_devices()
    except UnsupportedError as cause:
        warnings.warn(
            f"Weir is using PyTorch's plug-in interface, because {cause}. "
            f"That loses {plug_in.LOST}.",
            RuntimeWarning,
            stacklevel=3,
        )
        _plug_in = plug_in.install()
    else:
        if not _has_adapter:
            raise InvalidStateError(_TOO_LATE)
