"""Runs a program alone and under `weir run` by turns, and holds its times against the targets."""

import argparse
import statistics
import subprocess
import time
from collections import defaultdict

SPEEDUPS = {
    "cudaMalloc 4 KiB": 80.0,
    "cudaMalloc 64 MiB": 80.0,
    "cudaMallocHost 4 MiB": 100.0,
    "Thrust 10k keys": 1.7,
    "Thrust 1M keys": 2.5,
}
LAUNCH_PERCENT = 1.0
START_MS = 20.0

Samples = defaultdict[str, list[float]]


def measure(command: list[str], samples: Samples, whole: str | None = None) -> None:
    """Adds the microseconds that the program reports, and its own under the name `whole`."""
    start = time.perf_counter()
    output = subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout
    if whole:
        samples[whole].append((time.perf_counter() - start) * 1e6)
    for line in output.splitlines():
        name, value = line.split(",")
        samples[name].append(float(value))


def verdict(is_met: bool) -> str:
    return "met" if is_met else "MISSED"


def spread(values: list[float]) -> str:
    return f"{statistics.median(values):,.2f} ({min(values):,.2f} to {max(values):,.2f})"


def parse_arguments(description: str) -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("weir")
    parser.add_argument("program")
    parser.add_argument("--rounds", type=int, default=5)
    return parser.parse_args()


def main() -> None:
    arguments = parse_arguments(__doc__)
    alone: Samples = defaultdict(list)
    under: Samples = defaultdict(list)
    for _ in range(arguments.rounds):
        for prefix, samples in ([], alone), ([arguments.weir, "run", "--"], under):
            measure([*prefix, arguments.program], samples)
            measure([*prefix, arguments.program, "start"], samples, "a process that allocates once")
            measure([*prefix, "true"], samples, "a process without CUDA")

    print("| Case | Alone, us | Under `weir run`, us | Gain | Target |\n|---|---|---|---|---|")
    for name in alone:
        gain = statistics.median(alone[name]) / statistics.median(under[name])
        target = f"{SPEEDUPS[name]}x: {verdict(gain >= SPEEDUPS[name])}" if name in SPEEDUPS else ""
        print(
            f"| {name} | {spread(alone[name])} | {spread(under[name])} | {gain:.2f}x | {target} |"
        )

    pairs = zip(under["launch"], under["launch past the front"], strict=True)
    launch = statistics.median(100 * (through / past - 1) for through, past in pairs)
    print(f"\nA launch costs {launch:+.2f}%: {verdict(launch <= LAUNCH_PERCENT)}")
    parts = ("a process without CUDA", "first allocation")
    start = sum(statistics.median(under[part]) - statistics.median(alone[part]) for part in parts)
    print(f"Start-up costs {start / 1000:+.1f} ms: {verdict(start / 1000 <= START_MS)}")


if __name__ == "__main__":
    main()
