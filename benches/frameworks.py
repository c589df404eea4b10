"""Times the three jobs of traces/jobs.py under PyTorch's allocator, expandable segments and Weir.

Needs a GPU with 40 GiB, PyTorch, transformers and the weir package. Each allocator has a process of
its own, and they take turns. Every run starts with an empty cache, so its time includes
growing. Exits with 1 if the results differ or a job fails.
"""

import argparse
import gc
import importlib
import math
import multiprocessing
import os
import random
import statistics
import sys
import time
from dataclasses import dataclass
from multiprocessing.connection import Connection
from typing import Any

import weir

LIMIT_OVER_PEAK = 1.03
TIME_TARGET = 1.02
LIMITED = "Weir, limited"
THREE_TRAINING_JOBS = 110 << 30
PEERS = "PyTorch", "expandable"
# For sums of floats, which atomic additions reorder from run to run. Integers must be equal.
TOLERANCE = {"llm_train": 1e-3, "llm_decode": 0.0, "table_ops": 1e-6}


@dataclass
class Run:
    seconds: float
    held_bytes: int
    peak_live_bytes: int
    sums: list[int | float]


# The arguments of a DevicePool, or None for PyTorch's own allocator.
Settings = dict[str, Any] | None


def run_job(job: str, settings: Settings) -> Run:
    import torch

    jobs = importlib.import_module("traces.jobs")
    # With cuDNN's attention, decoding gives other tokens on each run under any allocator.
    torch.backends.cuda.enable_cudnn_sdp(job != "llm_decode")
    random.seed(1)
    torch.manual_seed(1)
    torch.cuda.synchronize()
    if settings is None:
        torch.cuda.reset_peak_memory_stats()
    else:
        weir.set_current_resource(weir.DevicePool(**settings))
    start = time.perf_counter()
    results = getattr(jobs, job)()
    torch.cuda.synchronize()
    seconds = time.perf_counter() - start
    if settings is not None:
        pool = weir.current_pool().statistics()
        held, live = pool.peak_held_bytes, pool.peak_live_bytes
    else:
        counters = torch.cuda.memory_stats()
        held, live = counters["reserved_bytes.all.peak"], counters["requested_bytes.all.peak"]
    return Run(seconds, held, live, [result.sum().item() for result in results])


def serve(allocator: str, requests: Connection) -> None:
    os.environ.pop("PYTORCH_CUDA_ALLOC_CONF", None)
    os.environ["PYTORCH_ALLOC_CONF"] = f"expandable_segments:{allocator == 'expandable'}"
    import torch

    if allocator == "Weir":
        weir.torch.install()
    importlib.import_module("transformers.models.llama.modeling_llama")
    requests.send(f"{torch.cuda.get_device_name()}, PyTorch {torch.__version__}")
    for job, settings in iter(requests.recv, None):
        outcome: Run | str
        try:
            outcome = run_job(job, settings)
            if allocator != "Weir":
                kinds = {segment["is_expandable"] for segment in torch.cuda.memory_snapshot()}
                if kinds != {allocator == "expandable"}:
                    outcome = "PyTorch did not use the allocator that was asked for"
        except torch.OutOfMemoryError as error:
            outcome = str(error)
        gc.collect()
        torch._C._cuda_clearCublasWorkspaces()
        torch.cuda.empty_cache()
        requests.send(outcome)


def start(allocator: str) -> Connection:
    context = multiprocessing.get_context("spawn")
    ours, theirs = context.Pipe()
    context.Process(target=serve, args=(allocator, theirs), daemon=True).start()
    theirs.close()
    return ours


def same_results(job: str, first: Run, second: Run) -> bool:
    return all(
        a == b if isinstance(a, int) else math.isclose(a, b, rel_tol=TOLERANCE[job])
        for a, b in zip(first.sums, second.sums, strict=True)
    )


def warm_up(job: str, workers: dict[str, Connection]) -> int:
    """Loads the job's kernels in every process, and gives its peak live bytes."""
    runs: dict[str, Run] = {}
    one_at_a_time = job == "llm_train" and weir.device_memory()[0] < THREE_TRAINING_JOBS
    for group in [[name] for name in workers] if one_at_a_time else [list(workers)]:
        for name in group:
            workers[name].send((job, None if name in PEERS else {}))
        for name in group:
            outcome = workers[name].recv()
            if not isinstance(outcome, Run):
                sys.exit(f"{job} FAILED under {name}: {outcome}")
            runs[name] = outcome
    return runs["PyTorch"].peak_live_bytes


def compare(job: str, workers: dict[str, Connection], rounds: int, pages: list[int]) -> bool:
    peak = warm_up(job, workers)
    cases: dict[str, Settings] = dict.fromkeys(PEERS)
    cases |= {"Weir": {}, LIMITED: {"max_size": int(LIMIT_OVER_PEAK * peak)}}
    cases |= {f"Weir, {size} MiB": {"page_size": size << 20} for size in pages}
    runs: dict[str, list[Run]] = {name: [] for name in cases}
    for index in range(rounds):
        # The limited run is not held to the time target, so it runs once. The others rotate,
        # since a run can be slowed by the memory that the one before it gave back.
        names = [name for name in runs if name != LIMITED]
        turn = index % len(names)
        for name in names[turn:] + names[:turn] + [LIMITED] * (index == rounds - 1):
            worker = workers.get(name, workers["Weir"])
            worker.send((job, cases[name]))
            outcome = worker.recv()
            if isinstance(outcome, Run):
                runs[name].append(outcome)
            else:
                print(f"{job} FAILED under {name}: {outcome}")
                del runs[name]

    passed = len(runs) == len(cases)
    timed = {name: [run.seconds for run in done] for name, done in runs.items()}
    faster = min(statistics.median(timed[name]) for name in PEERS)
    print(f"\n{job}: peak live {peak >> 20} MiB; Weir's target over the faster peer: {TIME_TARGET}")
    print("allocator      median s      range s  over faster  held/peak  results")
    for name, done in runs.items():
        same = all(same_results(job, runs["PyTorch"][0], run) for run in done)
        passed &= same
        median = statistics.median(timed[name])
        print(
            f"{name:<15}{median:>8.3f}{min(timed[name]):>7.3f}-{max(timed[name]):.3f}"
            f"{median / faster:>13.3f}{done[-1].held_bytes / peak:>11.3f}"
            f"  {'same' if same else 'DIFFERENT'}",
            flush=True,
        )
        if not same:
            print("  first checksums of each run:", [run.sums[:4] for run in done])
    return passed


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--job", action="append", choices=list(TOLERANCE), help="default: all")
    parser.add_argument("--rounds", type=int, default=5, help="timed runs of each (default: 5)")
    parser.add_argument(
        "--page-mib",
        action="append",
        type=int,
        default=[],
        help="also time Weir with pages of this size",
    )
    options = parser.parse_args()
    if options.rounds < 1:
        parser.error("--rounds must be at least 1")
    workers = {allocator: start(allocator) for allocator in (*PEERS, "Weir")}
    (machine,) = {worker.recv() for worker in workers.values()}
    print(f"{machine}, Weir {weir.__version__}", flush=True)
    outcomes = [
        compare(job, workers, options.rounds, options.page_mib) for job in options.job or TOLERANCE
    ]
    for worker in workers.values():
        worker.send(None)
    sys.exit(0 if all(outcomes) else 1)


if __name__ == "__main__":
    main()
