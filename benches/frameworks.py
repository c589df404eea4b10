"""Times PyTorch's work under Weir, beside PyTorch's own allocators at their best settings.

Needs a GPU with 40 GiB to itself, 32 GiB of host memory, PyTorch, transformers, CuPy and the weir
package. Each allocator has a process of its own, and they take turns. Exits with 1 if results
differ or a job fails; a slower time is only marked.
"""

import argparse
import importlib.util
import sys
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial

import weir
from framework_jobs import empty, pinning, streams, swapping, traced, two_libraries
from framework_jobs.tables import Table
from framework_jobs.workers import Options, Workers


@dataclass
class Job:
    measure: Callable[[Workers, Options], Iterator[Table]]
    allocators: tuple[str, ...]
    packages: tuple[str, ...] = ()


JOBS = {
    "empty": Job(empty.measure, empty.ALLOCATORS),
    **{
        name: Job(partial(traced.measure, name), traced.ALLOCATORS, ("transformers",))
        for name in traced.JOBS
    },
    "pinning": Job(pinning.measure, pinning.ALLOCATORS),
    "two_libraries": Job(two_libraries.measure, two_libraries.ALLOCATORS, ("transformers", "cupy")),
    "streams": Job(streams.measure, streams.ALLOCATORS),
    "swapping": Job(swapping.measure, swapping.ALLOCATORS),
}


def parse_arguments() -> tuple[dict[str, Job], Options]:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--job", action="append", choices=list(JOBS), help="default: all")
    parser.add_argument("--rounds", type=int, default=5, help="timed runs of each (default: 5)")
    parser.add_argument(
        "--page-mib",
        action="append",
        type=int,
        default=[],
        help="also time the traced jobs on Weir with pages of this size",
    )
    parser.add_argument(
        "--shrink",
        type=int,
        default=1,
        help="divide the last four jobs' tensors by this, to try them on the simulated driver",
    )
    given = parser.parse_args()
    if given.rounds < 1:
        parser.error("--rounds must be at least 1")
    if not 1 <= given.shrink <= 64:
        parser.error("--shrink must be from 1 to 64")
    jobs = {name: JOBS[name] for name in given.job or JOBS}
    for name, job in jobs.items():
        for package in job.packages:
            if importlib.util.find_spec(package) is None:
                parser.error(f"the job {name} needs {package}; install it, or choose with --job")
    return jobs, Options(given.rounds, given.shrink, given.page_mib)


def main() -> None:
    jobs, options = parse_arguments()
    workers = Workers(dict.fromkeys(name for job in jobs.values() for name in job.allocators))
    print(f"{workers.machine}, Weir {weir.__version__}", flush=True)
    passed = True
    for name, job in jobs.items():
        start = time.monotonic()
        for table in job.measure(workers, options):
            passed &= table.show()
        print(f"({name} took {time.monotonic() - start:.0f} s)", flush=True)
    workers.stop()
    sys.exit(0 if passed else 1)


if __name__ == "__main__":
    main()
