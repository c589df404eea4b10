"""Loads the adapter into PyTorch, and has the receivers of this process's tensors do so too."""

import atexit
import ctypes
import functools
import os
import tempfile
import threading
import warnings
from pathlib import Path
from typing import Any

import torch

import weir._abi as abi
from weir._results import check
from weir._torch_build import Target, build, cache_folder
from weir.errors import UnsupportedError
from weir.resource import Resource, ref_of

_lock = threading.RLock()
_can_receive = False


@functools.cache
def load() -> ctypes.CDLL:
    """Raises `UnsupportedError` with the cause if there can be no adapter."""
    target = Target.of(torch)
    try:
        try:
            library = build(target, cache_folder())
        except OSError as error:
            warnings.warn(
                f"Weir cannot keep its adapter for PyTorch, so every process compiles it: {error}. "
                "Set WEIR_CACHE_DIR to a folder that can be written.",
                RuntimeWarning,
                stacklevel=2,
            )
            with tempfile.TemporaryDirectory() as scratch:
                return ctypes.CDLL(str(build(target, Path(scratch))))
        return ctypes.CDLL(str(library))
    except OSError as error:
        raise UnsupportedError(f"the adapter could not be loaded: {error}") from error


def serve_devices() -> bool:
    """False if PyTorch has started CUDA."""
    global _can_receive
    with _lock:
        serve = load().weir_torch_serve_devices
        serve.restype = ctypes.c_bool
        if not serve():
            return False
        _can_receive = True
    atexit.register(load().weir_torch_notice_exit)
    _mark_handles()
    _keep_nccl_from_registering()
    return True


def serve_pinned(resource: Resource | None) -> None:
    ref = abi.weir_resource_ref() if resource is None else ref_of(resource)
    check(load().weir_torch_serve_pinned(ref))


class _Handle(bytes):
    """A process that unpickles one becomes able to open it, whatever its allocator."""

    def __reduce__(self) -> tuple[Any, ...]:
        return receive, (bytes(self),)


def receive(handle: bytes) -> bytes:
    """Pickles name this function."""
    global _can_receive
    with _lock:
        if not _can_receive:
            load().weir_torch_receive_tensors()
            _can_receive = True
    return _Handle(handle)


def _mark_handles() -> None:
    share = torch.UntypedStorage._share_cuda_

    @functools.wraps(share)
    def share_marked(storage: Any) -> tuple[Any, ...]:
        device, handle, *rest = share(storage)
        return device, _Handle(handle) if handle and handle[:4] == b"weir" else handle, *rest

    torch.UntypedStorage._share_cuda_ = share_marked


def _keep_nccl_from_registering() -> None:
    """A registration assumes that a segment is one piece of memory, which stays where it is."""
    os.environ.setdefault("NCCL_GRAPH_REGISTER", "0")
    for prefix in "TORCH_NCCL", "NCCL":
        name = f"{prefix}_USE_TENSOR_REGISTER_ALLOCATOR_HOOK"
        if os.environ.get(name, "0").lower() not in ("0", "n", "no", "f", "false"):
            os.environ[name] = "0"
            message = f"{name} is turned off, since Weir's pages can move"
            warnings.warn(message, RuntimeWarning, stacklevel=4)
