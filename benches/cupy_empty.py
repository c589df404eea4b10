"""Times cupy.empty, with the free that follows, under CuPy's own pool and under Weir.

Needs a GPU, CuPy and the weir package. The two take turns in one process. Exits with 1 if Weir's
median misses its target in any case.
"""

import argparse
import random
import statistics
import sys
import time
from collections.abc import Callable
from typing import Any

import cupy
import weir

TARGET = 1.1
CALLS = 2000


def one_size() -> Callable[[], None]:
    def run() -> None:
        for _ in range(CALLS):
            cupy.empty(1024)

    return run


def many_live() -> Callable[[], None]:
    """Replaces random ones of 1,000 live arrays, of 8 bytes to 1 MiB."""
    chance = random.Random(1)
    steps = [(chance.randrange(1000), int(2 ** chance.uniform(0, 17))) for _ in range(CALLS)]
    live: list[Any] = [None] * 1000

    def run() -> None:
        for place, length in steps:
            live[place] = cupy.empty(length)

    return run


def compare(case: Callable[[], Callable[[], None]], rounds: int) -> dict[str, list[float]]:
    """The microseconds of a call in each round. Each allocator has arrays of its own."""
    weir.cupy.install()
    allocators = {"CuPy": cupy.cuda.MemoryPool().malloc, "Weir": cupy.cuda.get_allocator()}
    runs = {name: case() for name in allocators}
    times: dict[str, list[float]] = {name: [] for name in allocators}
    warm_up = 3
    for index in range(warm_up + rounds):
        for name in sorted(allocators, reverse=index % 2 == 1):
            cupy.cuda.set_allocator(allocators[name])
            start = time.perf_counter()
            runs[name]()
            times[name].append((time.perf_counter() - start) / CALLS * 1e6)
    return {name: each[warm_up:] for name, each in times.items()}


def describe(times: list[float]) -> str:
    first, median, third = statistics.quantiles(times)
    return f"{median:.2f} ({first:.2f}-{third:.2f})"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=101, help="timed turns (default: 101)")
    options = parser.parse_args()
    if options.rounds < 2:
        parser.error("--rounds must be at least 2")
    card = cupy.cuda.runtime.getDeviceProperties(cupy.cuda.runtime.getDevice())["name"].decode()
    print(f"{card}, CuPy {cupy.__version__}, Weir {weir.__version__}")
    print(f"Microseconds a call: the median and the quartiles. Weir's target: {TARGET} of CuPy's.")
    print(f"{'case':<12}{'stream':<9}{'CuPy':<21}{'Weir':<21}ratio")
    missed = False
    for case in one_size, many_live:
        for label, stream in ("default", cupy.cuda.Stream.null), ("own", cupy.cuda.Stream()):
            with stream:
                times = compare(case, options.rounds)
            ratio = statistics.median(times["Weir"]) / statistics.median(times["CuPy"])
            missed |= ratio > TARGET
            print(
                f"{case.__name__:<12}{label:<9}{describe(times['CuPy']):<21}"
                f"{describe(times['Weir']):<21}{ratio:.2f}{' MISSED' * (ratio > TARGET)}",
                flush=True,
            )
    sys.exit(missed)


if __name__ == "__main__":
    main()
