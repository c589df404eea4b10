"""Times the three jobs of traces/jobs.py under PyTorch's allocator, expandable segments and Weir.

Needs a GPU with 40 GiB, PyTorch, transformers and the weir package. Each allocator has a process of
its own, and they take turns. Every run starts with an empty cache. The first run of a job also
loads its kernels, so it is shown apart from the median of the others. Exits with 1 if the results
differ or a job fails.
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

import weir

LIMIT_OVER_PEAK = 1.03
TIME_TARGET = 1.02
LIMITED = "Weir, limited"
# For sums of floats, which atomic additions reorder from run to run. Integers must be equal.
TOLERANCE = {"llm_train": 1e-3, "llm_decode": 0.0, "table_ops": 1e-6}


@dataclass
class Run:
    seconds: float
    held_bytes: int
    peak_live_bytes: int
    sums: list[int | float]


def run_job(job: str, with_weir: bool, limit: int | None) -> Run:
    import torch

    jobs = importlib.import_module("traces.jobs")
    random.seed(1)
    torch.manual_seed(1)
    torch.cuda.synchronize()
    if with_weir:
        weir.current_pool().max_size = limit
    else:
        torch.cuda.reset_peak_memory_stats()
    start = time.perf_counter()
    results = getattr(jobs, job)()
    torch.cuda.synchronize()
    seconds = time.perf_counter() - start
    if with_weir:
        # The pool gives nothing back by itself, so it still holds its peak.
        held, live = weir.current_pool().statistics().held_bytes, 0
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
    while True:
        job, limit = requests.recv()
        outcome: Run | str
        try:
            outcome = run_job(job, allocator == "Weir", limit)
            if allocator != "Weir":
                kinds = {segment["is_expandable"] for segment in torch.cuda.memory_snapshot()}
                if kinds != {allocator == "expandable"}:
                    outcome = "PyTorch did not use the allocator that was asked for"
        except torch.OutOfMemoryError as error:
            outcome = str(error)
        gc.collect()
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


def measure(job: str, workers: dict[str, Connection], rounds: int) -> dict[str, list[Run]]:
    """The runs of each allocator that finished them all."""
    runs: dict[str, list[Run]] = {name: [] for name in (*workers, LIMITED)}
    for index in range(1 + rounds):
        for name in list(runs):
            if name != LIMITED:
                worker, limit = workers[name], None
            elif index > 0:
                worker = workers["Weir"]
                limit = int(LIMIT_OVER_PEAK * runs["PyTorch"][-1].peak_live_bytes)
            else:
                continue
            worker.send((job, limit))
            outcome = worker.recv()
            if isinstance(outcome, Run):
                runs[name].append(outcome)
            elif name == "PyTorch":
                sys.exit(f"{job} failed under PyTorch's own allocator: {outcome}")
            else:
                print(f"{job} FAILED under {name}: {outcome}")
                del runs[name]
    return runs


def compare(job: str, workers: dict[str, Connection], rounds: int) -> bool:
    runs = measure(job, workers, rounds)
    passed = len(runs) == len(workers) + 1
    reference = runs["PyTorch"][-1]
    peak = reference.peak_live_bytes
    timed = {name: [run.seconds for run in done[-rounds:]] for name, done in runs.items()}
    fastest = min(statistics.median(timed[name]) for name in timed if not name.startswith("Weir"))
    print(f"\n{job}: peak live {peak >> 20} MiB; Weir's target over the faster peer: {TIME_TARGET}")
    print("allocator       first s  median s      range s  over faster  held/peak  results")
    for name, done in runs.items():
        same = all(same_results(job, reference, run) for run in done)
        passed &= same
        first = "-" if name == LIMITED else f"{done[0].seconds:.2f}"
        median = statistics.median(timed[name])
        print(
            f"{name:<15}{first:>8}{median:>10.3f}{min(timed[name]):>7.3f}-{max(timed[name]):.3f}"
            f"{median / fastest:>13.3f}{done[-1].held_bytes / peak:>11.3f}"
            f"  {'same' if same else 'DIFFERENT'}",
            flush=True,
        )
    return passed


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--job", action="append", choices=list(TOLERANCE), help="default: all")
    parser.add_argument("--rounds", type=int, default=5, help="timed runs of each (default: 5)")
    options = parser.parse_args()
    if options.rounds < 1:
        parser.error("--rounds must be at least 1")
    workers = {allocator: start(allocator) for allocator in ("PyTorch", "expandable", "Weir")}
    (machine,) = {worker.recv() for worker in workers.values()}
    print(f"{machine}, Weir {weir.__version__}", flush=True)
    outcomes = [compare(job, workers, options.rounds) for job in options.job or TOLERANCE]
    sys.exit(0 if all(outcomes) else 1)


if __name__ == "__main__":
    main()
