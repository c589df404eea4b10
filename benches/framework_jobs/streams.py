"""Work on several streams while the host runs ahead, without a cap on memory and with one."""

import itertools
from collections.abc import Callable, Iterator
from functools import partial

import torch

from .allocators import ASYNC, DEFAULT, EXPANDABLE, WEIR, Allocator, seconds_each
from .tables import Table
from .workers import Case, Options, Run, Workers

ALLOCATORS = DEFAULT, EXPANDABLE, ASYNC, WEIR
STEPS = 16

Step = Callable[[], torch.Tensor]
ones = partial(torch.ones, device="cuda", dtype=torch.bfloat16)


def relay(shrink: int) -> Step:
    """Four streams take turns, each waiting for the last, and each needs 2 GiB for its turn."""
    streams = itertools.cycle([torch.cuda.Stream() for _ in range(4)])
    weights, last = ones(4096, 4096), torch.cuda.current_stream()

    def step() -> torch.Tensor:
        nonlocal last
        stream = next(streams)
        stream.wait_stream(last)
        last = stream
        with torch.cuda.stream(stream):
            return (ones(131072 // shrink, 4096) @ weights).amax()

    return step


def prefetch(shrink: int) -> Step:
    """A side stream makes each layer's 512 MiB of weights for the main one, as FSDP does."""
    side, main = torch.cuda.Stream(), torch.cuda.current_stream()
    inputs = ones(8192 // shrink, 8192)

    def step() -> torch.Tensor:
        with torch.cuda.stream(side):
            weights = ones(32768 // shrink, 8192)
        main.wait_stream(side)
        weights.record_stream(main)
        return (inputs @ weights.T).amax()

    return step


def run(allocator: Allocator, pattern: Callable[[], Step], cap: int | None) -> Run:
    if cap is not None:
        allocator.cap(cap)
    step, largest = pattern(), []
    seconds_each(step, STEPS // 2)
    seconds = seconds_each(lambda: largest.append(step()), STEPS)
    return Run(seconds, allocator.peak_held_bytes(), results=[each.item() for each in largest])


def measure(workers: Workers, options: Options) -> Iterator[Table]:
    patterns = ("A turn of four streams", relay, 5000), ("A prefetched layer", prefetch, 3000)
    for title, pattern, cap_mib in patterns:
        for cap in None, cap_mib << 20:
            job = partial(run, pattern=partial(pattern, options.shrink), cap=cap)
            cases = [Case(allocator, job) for allocator in ALLOCATORS]
            if cap is None:
                workers.warm_up(cases, 12 << 30)
            limit = "with no cap" if cap is None else f"under a cap of {cap_mib:,} MiB"
            yield Table(f"{title}, {limit}", "ms", workers.take_turns(cases, options.rounds))
