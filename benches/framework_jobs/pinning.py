"""The time and host memory that it takes to obtain a large pinned tensor."""

import os
import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import torch

from .allocators import DEFAULT, TUNED, WEIR, Allocator
from .tables import Table
from .workers import Case, Options, Run, Workers

ALLOCATORS = DEFAULT, TUNED, WEIR
# PyTorch rounds up to a power of two, so these are its worst case and its best.
GIBIBYTES = 4.1, 1


def resident_bytes() -> int:
    return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE")


def pin(_: Allocator, size: int, by_hand: bool = False) -> Run:
    runtime = torch.cuda.cudart()
    torch._C._host_emptyCache()
    before, start = resident_bytes(), time.perf_counter()
    tensor = torch.empty(size, dtype=torch.uint8, pin_memory=not by_hand)
    if by_hand:
        # PyTorch's threads take the page faults, which the driver would take one by one.
        tensor[:: os.sysconf("SC_PAGE_SIZE")] = 0
        torch.cuda.check_error(runtime.cudaHostRegister(tensor.data_ptr(), size, 0))
    seconds = time.perf_counter() - start
    tensor.fill_(1)
    held, is_pinned = resident_bytes() - before, tensor.is_pinned()
    if by_hand:
        torch.cuda.check_error(runtime.cudaHostUnregister(tensor.data_ptr()))
    del tensor
    torch._C._host_emptyCache()
    if not is_pinned or held < size // 2:
        raise RuntimeError("the tensor is not pinned, or came from a cache")
    return Run(seconds, held)


def measure(workers: Workers, options: Options) -> Iterator[Table]:
    for gibibytes in GIBIBYTES:
        size = int(gibibytes * (1 << 30)) // options.shrink
        cases = [Case(allocator, partial(pin, size=size)) for allocator in ALLOCATORS]
        cases.insert(-1, Case(DEFAULT, partial(pin, size=size, by_hand=True), "by hand"))
        outcomes = workers.take_turns(cases, options.rounds)
        yield Table(f"Pinning {size >> 20:,} MiB; what is held is host memory", "s", outcomes)
