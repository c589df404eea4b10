"""The benchmark's sections. Each yields the cases that apply to one allocator."""

import tempfile
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from statistics import median

from trace_files import Trace
from worker_process import Figures

KIB, MIB, GIB = 1 << 10, 1 << 20, 1 << 30

WORKLOADS = {
    "live1": {"live": 1, "largest": 4 * KIB},
    "registered": {"live": 1, "largest": 4 * KIB, "registered": 1},
    "null-stream": {"live": 1, "largest": 4 * KIB, "null_stream": 1},
    "live1k": {"live": 1_000, "largest": 16 * MIB},
    "live100k": {"live": 100_000, "largest": 256 * KIB},
    "live100k-counted": {"live": 100_000, "largest": 256 * KIB, "steps": 200_000},
    "live100k-fresh": {"live": 100_000, "largest": 256 * KIB, "steps": 10_000},
    "live1m": {"live": 1_000_000, "largest": 64 * KIB},
    "16streams": {"live": 1_000, "largest": MIB, "streams": 16},
    "handoff": {"live": 100, "largest": MIB, "streams": 2, "handoff": 1},
    "8thr": {"live": 100, "largest": MIB, "threads": 8},
    "32thr": {"live": 100, "largest": MIB, "threads": 32},
}
# These take the others seconds each, and `live100k` shows them to be far behind.
ONLY_FOR_THE_FASTEST = ("live100k-counted", "live100k-fresh", "live1m")
FASTEST = ("weir", "floor", "rmm-binning")

TASKS = {
    "stream-per-task": {"tasks": 5_000, "bytes": 30 * MIB, "frees": 100},
    "thread-per-task": {"tasks": 5_000, "bytes": 30 * MIB, "frees": 100, "threads": 1},
    "255-small-streams": {"tasks": 255, "bytes": 256},
}

# The smallest limit is found to this fraction of the peak, up to MOST_STEPS of them over it.
LIMIT_STEP = 0.005
MOST_STEPS = 128
MOVED_LIMIT = 1.05
CHECKERBOARD_LIMIT = 76 * GIB
CHECKERBOARD_REQUEST = 40 * GIB


@dataclass(frozen=True)
class Subject:
    """An allocator, and the conditions under which it is measured."""

    name: str
    measure: Callable[..., Figures]
    traces: list[Trace]
    free_bytes: int
    simulated: bool
    round_ms: int
    search_seconds: float
    pinned_bytes: int

    @property
    def up_front(self) -> int:
        """What RMM takes at the start when speed is measured."""
        return min(70 * GIB, self.free_bytes * 9 // 10 // MIB * MIB)

    def replay(self, trace: Trace, over_peak: float = 0, **values: int) -> Figures:
        limit = int(trace.peak_bytes * over_peak) // 256 * 256
        return self.measure("replay", events=trace.events, limit=limit, **values)

    def held(self, trace: Trace, **values: int) -> float | None:
        """Bytes held over the peak with no limit, or None if the card was too small."""
        figures = self.replay(trace, **values)
        return figures["peak_held_bytes"] / trace.peak_bytes if figures["finished"] else None


Cases = Iterator[tuple[str, Callable[[], Figures]]]


def speed(subject: Subject) -> Cases:
    for name, workload in WORKLOADS.items():
        if name in ONLY_FOR_THE_FASTEST and subject.name not in FASTEST:
            continue
        # PyTorch has no way to free a block on another stream.
        if not (name == "handoff" and subject.name.startswith("torch")):
            values = {"up_front": subject.up_front, "round_ms": subject.round_ms, **workload}
            yield name, partial(subject.measure, "speed", **values)


def scale(subject: Subject) -> Cases:
    """Whether Weir's time for a step stays flat as its live blocks or its streams multiply."""
    values = {"up_front": GIB, "round_ms": subject.round_ms, "largest": 4 * KIB}
    if subject.name == "weir":
        for live in (100_000, 1_000_000):
            yield f"{live:,} blocks", partial(subject.measure, "speed", live=live, **values)
        for streams in (16, 4096):
            case = partial(subject.measure, "rotation", streams=streams)
            yield f"{streams:,} streams", case


def tasks(subject: Subject) -> Cases:
    if subject.name in ("weir", "cuda-async"):
        for name, values in TASKS.items():
            yield name, partial(subject.measure, "tasks", **values)


def adaptors(subject: Subject) -> Cases:
    """What an adaptor adds to each call of the pool under it, from runs that alternate."""

    def case(adaptor: str, threads: int) -> Figures:
        values = {"up_front": GIB, "round_ms": max(1, subject.round_ms // 5), "threads": threads}
        run = partial(subject.measure, "speed", **values, **WORKLOADS["live1"])
        # One thread's difference is a few nanoseconds, so it takes many pairs to show.
        turns = range(15 if threads == 1 and not subject.simulated else 3)
        pairs = [(run()["ns_per_step"], run(adaptor=adaptor)["ns_per_step"]) for _ in turns]
        return {
            "bare_ns": median(bare for bare, _ in pairs) / 2,
            "added_ns": median(adapted - bare for bare, adapted in pairs) / 2,
        }

    if subject.name in ("weir", "rmm-pool"):
        for adaptor in ("statistics", "limit", "tracking"):
            yield adaptor, partial(case, adaptor, 1)
            yield f"{adaptor}-8thr", partial(case, adaptor, 8)


def replay(subject: Subject) -> Cases:
    def case(trace: Trace) -> Figures:
        figures = subject.replay(trace, passes=3, up_front=subject.up_front)
        return figures if figures["finished"] else {"error": "out of memory"}

    for trace in subject.traces:
        yield trace.name, partial(case, trace)


def least(subject: Subject, trace: Trace) -> Figures:
    """Widens the limit until the trace finishes, then bisects for as long as time allows."""
    deadline = time.monotonic() + subject.search_seconds

    def finishes(steps: int) -> bool:
        return bool(subject.replay(trace, 1 + steps * LIMIT_STEP)["finished"])

    failed, enough = -1, 2
    while not finishes(enough):
        if enough >= MOST_STEPS:
            return {"least": None, "failed_at": 1 + enough * LIMIT_STEP}
        failed, enough = enough, enough * 4
    while enough - failed > 1 and time.monotonic() < deadline:
        middle = (failed + enough + 1) // 2
        failed, enough = (failed, middle) if finishes(middle) else (middle, enough)
    return {"least": round(1 + enough * LIMIT_STEP, 3), "exact": enough - failed == 1}


def memory(subject: Subject) -> Cases:
    def case(trace: Trace) -> Figures:
        figures = {"peak_bytes": trace.peak_bytes, "held": subject.held(trace)}
        if subject.name == "weir":
            figures["compact_held"] = subject.held(trace, compact=1)
        return figures | least(subject, trace)

    # The arena cannot grow, and binning is the pool at these sizes.
    if subject.name not in ("rmm-arena", "rmm-binning"):
        for trace in subject.traces:
            yield trace.name, partial(case, trace)


def moved(subject: Subject) -> Cases:
    def case(trace: Trace) -> Figures:
        finished = subject.replay(trace, MOVED_LIMIT, move_every=2_000)["finished"]
        return {"finished": finished, "held": subject.held(trace, move_every=2_000)}

    # PyTorch and the arena go on using a stream's handle, so it must not be destroyed.
    if subject.name in ("weir", "rmm-pool", "cuda-async"):
        for trace in subject.traces:
            if trace.name == "llm_train":
                yield trace.name, partial(case, trace)


def checkerboard(subject: Subject) -> Cases:
    def case(page_size: int) -> Figures:
        run = partial(
            subject.measure, "checkerboard", limit=CHECKERBOARD_LIMIT, page_size=page_size
        )
        figures = run()
        if figures["largest_bytes"] == CHECKERBOARD_REQUEST and not subject.simulated:
            figures["busy"] = run(busy=1)
        return figures

    if subject.name != "rmm-binning" and subject.free_bytes >= CHECKERBOARD_LIMIT:
        yield "default", partial(case, 0)
        if subject.name == "weir":
            for mib in (32, 64):
                yield f"{mib}MiB-pages", partial(case, mib * MIB)


def pinned(subject: Subject) -> Cases:
    if subject.name in ("weir", "cuda-async", "cuda-host-alloc"):
        values = {"pinned": 1, "bytes": subject.pinned_bytes}
        yield f"{subject.pinned_bytes // MIB}MiB", partial(subject.measure, "pinned", **values)


def pause(subject: Subject) -> Cases:
    total = 2 * subject.pinned_bytes
    measure = partial(subject.measure, "pause", bytes=total, each=total // 16, to="host")
    if subject.name == "weir":
        yield "to-host", measure
        yield "to-host-8MiB-pages", partial(measure, page_size=8 * MIB)
        directory = tempfile.gettempdir()
        yield "to-disk", partial(measure, bytes=total // 8, to="disk", directory=directory)
        if subject.free_bytes > 4 * total:
            yield "discard", partial(measure, bytes=4 * total, to="discard")


def sharing(subject: Subject) -> Cases:
    size = min(subject.pinned_bytes, subject.free_bytes // 2 // MIB * MIB)
    measure = partial(subject.measure, "share", bytes=size)
    if subject.name == "weir":
        yield "default", measure
        if subject.free_bytes >= CHECKERBOARD_LIMIT:
            yield "64GiB", partial(measure, bytes=64 * GIB)
        for mib in (8, 2):
            yield f"{mib}MiB-pages", partial(measure, page_size=mib * MIB)
        yield "slabs", partial(measure, slabs=1)


def spill(subject: Subject) -> Cases:
    total = min(subject.pinned_bytes, GIB)
    if subject.name == "weir":
        for each in (size for size in (MIB, 16 * MIB, 256 * MIB) if size <= total):
            case = partial(subject.measure, "spill", bytes=total, each=each)
            yield f"{each // MIB}MiB-buffers", case


def overlap(subject: Subject) -> Cases:
    total = 4 * subject.pinned_bytes
    if subject.name == "weir":
        for parts in (128, 1024):
            values = {"bytes": total, "limit": total // 4, "each": total // parts}
            yield f"{parts}-buffers", partial(subject.measure, "overlap", **values)


def disk(subject: Subject) -> Cases:
    total = min(subject.pinned_bytes, GIB)
    measure = partial(subject.measure, "disk", bytes=total, directory=tempfile.gettempdir())
    if subject.name == "weir":
        yield "from-device", partial(measure, each=total // 4, hosted=0)
        yield "through-pinned", partial(measure, each=total // 16, hosted=1)


def contention(subject: Subject) -> Cases:
    measure = partial(subject.measure, "contention", threads=64, ms=100 * subject.round_ms)
    if subject.name == "weir":
        yield "64thr-pageable", partial(measure, pinned=0)
        yield "64thr-pinned", partial(measure, pinned=1)


SECTIONS = {
    "speed": speed,
    "scale": scale,
    "adaptors": adaptors,
    "replay": replay,
    "memory": memory,
    "moved": moved,
    "tasks": tasks,
    "checkerboard": checkerboard,
    "pinned": pinned,
    "pause": pause,
    "sharing": sharing,
    "spill": spill,
    "overlap": overlap,
    "disk": disk,
    "contention": contention,
}


# The sections in which allocators race, each with the figure that ranks them.
TIMED_BY = {"speed": "ns_per_step", "replay": "ns_per_event"}
ONLY_IN = {"floor": list(TIMED_BY), "cuda-host-alloc": ["pinned"]}
NOT_PEERS = ("weir", "floor")


def cases(section: str, subject: Subject) -> Cases:
    if section in ONLY_IN.get(subject.name, SECTIONS):
        yield from SECTIONS[section](subject)
