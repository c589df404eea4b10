"""What `torch.empty` costs from Python, with its free, when the memory is cached."""

import random
from collections.abc import Iterator
from functools import partial

import torch

from .allocators import USUAL, Allocator, seconds_each
from .tables import Table
from .workers import Case, Options, Run, Workers

ALLOCATORS = USUAL
CALLS = 10_000
# A run takes some hundredths of a second, so there can be more of them.
RUNS_PER_ROUND = 3


def one_size(allocator: Allocator, size: int, pinned: bool) -> Run:
    device, byte = torch.device("cpu" if pinned else "cuda:0"), torch.uint8

    def calls() -> None:
        for _ in range(CALLS):
            torch.empty(size, dtype=byte, device=device, pin_memory=pinned)

    calls()
    return Run(seconds_each(calls, 1) / CALLS, allocator.peak_held_bytes())


def many_sizes(allocator: Allocator, live: int) -> Run:
    device, byte = torch.device("cuda:0"), torch.uint8
    plan = [(random.randrange(live), int(2 ** random.uniform(8, 24))) for _ in range(CALLS)]
    tensors = [None] * live

    def calls() -> None:
        for slot, size in plan:
            tensors[slot] = torch.empty(size, dtype=byte, device=device)

    seconds_each(calls, 2)
    return Run(seconds_each(calls, 1) / CALLS, allocator.peak_held_bytes())


def measure(workers: Workers, options: Options) -> Iterator[Table]:
    jobs = {
        "1 KiB": partial(one_size, size=1 << 10, pinned=False),
        "64 MiB": partial(one_size, size=64 << 20, pinned=False),
        "256 bytes to 16 MiB, with 1,000 live": partial(many_sizes, live=1000),
        "1 MiB, pinned": partial(one_size, size=1 << 20, pinned=True),
    }
    for name, job in jobs.items():
        cases = [Case(allocator, job) for allocator in ALLOCATORS]
        outcomes = workers.take_turns(cases, options.rounds * RUNS_PER_ROUND)
        yield Table(f"torch.empty of {name}", "us", outcomes)
