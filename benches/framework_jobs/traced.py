"""The three jobs of ../traces/jobs.py. Each starts with an empty cache, so growing is timed."""

import importlib
import time
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

import torch
import weir

from .allocators import USUAL, WEIR, Allocator
from .tables import Table
from .workers import Case, Options, Run, Workers

ALLOCATORS = USUAL
LIMIT_OVER_PEAK = 1.03


@dataclass
class Traits:
    # The most that any allocator holds.
    gibibytes: int
    # For sums of floats, which atomic additions reorder from run to run.
    tolerance: float


JOBS = {"llm_train": Traits(37, 1e-3), "llm_decode": Traits(12, 0), "table_ops": Traits(24, 1e-6)}


def run(allocator: Allocator, job: str, max_size: int | None = None, page_mib: int = 0) -> Run:
    importlib.import_module("transformers.models.llama.modeling_llama")
    # With cuDNN's attention, decoding gives other tokens on each run under any allocator.
    torch.backends.cuda.enable_cudnn_sdp(job != "llm_decode")
    if max_size or page_mib:
        pool = weir.DevicePool(max_size=max_size, page_size=page_mib << 20 or None)
        weir.set_current_resource(pool)
    work = getattr(importlib.import_module("traces.jobs"), job)
    start = time.perf_counter()
    results = work()
    torch.cuda.synchronize()
    seconds = time.perf_counter() - start
    held, live = allocator.peak_held_bytes(), torch.cuda.memory_stats()["requested_bytes.all.peak"]
    return Run(seconds, held, live, [result.sum().item() for result in results])


def measure(name: str, workers: Workers, options: Options) -> Iterator[Table]:
    job = partial(run, job=name)
    cases = [Case(allocator, job) for allocator in ALLOCATORS]
    first = workers.warm_up(cases, JOBS[name].gibibytes << 30)
    if isinstance(reference := first[cases[0]], str):
        yield Table(f"{name}: only the warm-up ran", "s", first)
        return
    peak = reference[0].peak_live_bytes
    cases += [Case(WEIR, partial(job, page_mib=n), f"{n} MiB pages") for n in options.page_mib]
    outcomes = workers.take_turns(cases, options.rounds)
    # It is not held to the target, so it runs once.
    limited = Case(WEIR, partial(job, max_size=int(LIMIT_OVER_PEAK * peak)), "limited")
    outcomes |= workers.take_turns([limited], 1)
    yield Table(
        f"{name}, with {peak >> 20:,} MiB live at most", "s", outcomes, JOBS[name].tolerance
    )
