"""Times `weir report` on a million events, and gives the size of each page.

    large_reports.py WEIR [--events N] [--keep FOLDER]

Without a GPU the events are not replayed, which is the larger part of the time for a log.
"""

import argparse
import csv
import itertools
import lzma
import pickle
import random
import subprocess
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

TRACE = Path(__file__).parent / "traces" / "llm_train.csv.xz"
MOST_SECONDS, MOST_BYTES = 10, 5_000_000
DEPTH = 64


class Event(NamedTuple):
    allocates: bool
    address: int
    size: int


def training() -> Iterator[Event]:
    """The recorded training job, over and over."""
    with lzma.open(TRACE, "rt", newline="") as file:
        events = [
            Event(row["Action"] == "allocate", int(row["Pointer"], 16), int(row["Size"]))
            for row in csv.DictReader(file)
        ]
    freed = {event.address for event in events if not event.allocates}
    return itertools.cycle(event for event in events if event.address in freed)


def leaking() -> Iterator[Event]:
    """Every block stays live, so each is in the flame graphs."""
    return (Event(True, serial << 12, random.randint(1, 4096)) for serial in itertools.count(1))


def write_log(path: Path, events: Iterator[Event]) -> None:
    with path.open("w") as out:
        out.write("Thread,Time,Action,Pointer,Size,Stream\n")
        for number, (allocates, address, size) in enumerate(events):
            seconds, fraction = divmod(number, 10_000)
            clock = f"{time.strftime('%H:%M:%S', time.gmtime(seconds))}.{fraction:04}"
            action = "allocate" if allocates else "free"
            out.write(f"1,{clock},{action},{address:#x},{size},0\n")


def write_snapshot(path: Path, events: Iterator[Event]) -> None:
    """As PyTorch writes one, with a stack of its own for every allocation."""
    frames = [
        {"name": f"function_{number}", "filename": f"/job/file_{number % 97}.py", "line": number}
        for number in range(1, 5001)
    ]
    # The stacks fork in two at each of their outer calls, and then have nothing in common.
    trunks = [
        [frames[(1 << level) + (path >> (10 - level))] for level in range(10, -1, -1)]
        for path in range(1 << 10)
    ]
    history = []
    live: dict[int, dict[str, Any]] = {}
    for number, (allocates, address, size) in enumerate(events):
        entry: dict[str, Any] = {"addr": address, "size": size, "time_us": number * 100}
        if allocates:
            trunk = random.choice(trunks)
            stack = random.choices(frames, k=DEPTH - len(trunk)) + trunk
            live[address] = {"size": size, "state": "active_allocated", "frames": stack}
        else:
            stack = live.pop(address)["frames"]
        action = "alloc" if allocates else "free_completed"
        history.append(entry | {"action": action, "stream": 0, "frames": stack})
    segments = [
        {"address": address, "total_size": block["size"], "blocks": [block]}
        for address, block in live.items()
    ]
    with path.open("wb") as out:
        pickle.dump({"segments": segments, "device_traces": [history]}, out)


def measure(weir: Path, source: Path) -> None:
    page = source.with_suffix(".html")
    start = time.perf_counter()
    done = subprocess.run([weir, "report", source, "-o", page], capture_output=True, text=True)
    seconds = time.perf_counter() - start
    if done.returncode != 0:
        raise SystemExit(done.stderr)
    size = page.stat().st_size
    verdict = "met" if seconds < MOST_SECONDS and size < MOST_BYTES else "MISSED"
    replayed = "no" if "could not be replayed" in done.stderr else "yes"
    print(
        f"| {source.name} | {source.stat().st_size / 1e6:.0f} MB | {replayed} "
        f"| {seconds:.1f} s | {size / 1e6:.2f} MB | {verdict} |",
        flush=True,
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("weir", type=Path, help="the command, from an optimized build")
    parser.add_argument("--events", type=int, default=1_000_000)
    parser.add_argument("--keep", type=Path, help="a folder in which to leave the inputs and pages")
    arguments = parser.parse_args()
    random.seed(1)
    target = f"{MOST_SECONDS} s and {MOST_BYTES / 1e6:.0f} MB"
    print(f"| Input | Size | Replayed | Time | Page | {target} |")
    print("|---|---|---|---|---|---|")
    with tempfile.TemporaryDirectory() as scratch:
        folder = arguments.keep or Path(scratch)
        folder.mkdir(parents=True, exist_ok=True)
        for name, write, events in [
            ("training-log.csv", write_log, training),
            ("training.pickle", write_snapshot, training),
            ("leaking.pickle", write_snapshot, leaking),
        ]:
            write(folder / name, itertools.islice(events(), arguments.events))
            measure(arguments.weir, folder / name)


if __name__ == "__main__":
    main()
