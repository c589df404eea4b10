"""The allocators, as seen from inside the process that has one of them."""

import gc
import os
import random
import time
import warnings
from collections.abc import Callable
from pathlib import Path

import torch
import weir

DEFAULT = "PyTorch"
EXPANDABLE = "expandable"
ASYNC = "cudaMallocAsync"
TUNED = "PyTorch, tuned"
WEIR = "Weir"
USUAL = DEFAULT, EXPANDABLE, WEIR


def fastest_pinning() -> str:
    cores = min(len(os.sched_getaffinity(0)), 16)
    threads = 1 << (cores.bit_length() - 1)
    settings = f"pinned_use_cuda_host_register:True,pinned_num_register_threads:{threads}"
    # Recent versions can leave large sizes unrounded. The others refuse the key.
    key = "pinned_max_round_threshold_mb"
    has_key = (
        key.encode() in Path(torch.__file__).with_name("lib").joinpath("libc10.so").read_bytes()
    )
    return f"{settings},{key}:64" if has_key else settings


# PYTORCH_ALLOC_CONF for each.
SETTINGS = {
    DEFAULT: "expandable_segments:False",
    EXPANDABLE: "expandable_segments:True",
    ASYNC: "backend:cudaMallocAsync",
    TUNED: fastest_pinning(),
    WEIR: "expandable_segments:False",
}


class Allocator:
    """This process's allocator, which the environment has chosen unless it is Weir."""

    def __init__(self, name: str) -> None:
        self.is_weir = name == WEIR
        if self.is_weir:
            # The plug-in that a failed build falls back on is not what is to be measured.
            with warnings.catch_warnings():
                warnings.simplefilter("error", RuntimeWarning)
                weir.torch.install()
        probe = torch.empty(1, device="cuda")
        if name == ASYNC:
            is_chosen = torch.cuda.get_allocator_backend() == ASYNC
        else:
            is_chosen = self.is_weir or all(
                segment["is_expandable"] == (name == EXPANDABLE)
                for segment in torch.cuda.memory_snapshot()
            )
        del probe
        if not is_chosen:
            raise RuntimeError(f"PyTorch did not follow {SETTINGS[name]}")

    def start_run(self) -> None:
        random.seed(1)
        torch.manual_seed(1)
        torch.cuda.reset_peak_memory_stats()
        if self.is_weir:
            weir.set_current_resource(weir.DevicePool())

    def finish_run(self) -> None:
        """Leaves the card to the next process, and an empty cache to the next run."""
        gc.collect()
        torch.cuda.synchronize()
        torch._C._cuda_clearCublasWorkspaces()
        torch.cuda.empty_cache()
        torch.cuda.set_per_process_memory_fraction(1.0)

    def cap(self, size: int) -> None:
        torch.cuda.set_per_process_memory_fraction(size / torch.cuda.mem_get_info()[1])

    def peak_held_bytes(self) -> int:
        if self.is_weir:
            return weir.current_pool().statistics().peak_held_bytes
        return torch.cuda.max_memory_reserved()


def seconds_each(step: Callable[[], object], count: int) -> float:
    """The mean time of a step, with all the work that it queues."""
    torch.cuda.synchronize()
    start = time.perf_counter()
    for _ in range(count):
        step()
    torch.cuda.synchronize()
    return (time.perf_counter() - start) / count
