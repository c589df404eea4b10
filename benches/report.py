"""Prints a run as Markdown tables. `python3 benches/report.py RUN.json` prints a saved one."""

import json
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from statistics import median

from sections import CHECKERBOARD_REQUEST, GIB, MIB, MOVED_LIMIT, NOT_PEERS
from worker_process import Figures

# How many times faster than the fastest peer Weir should be.
SPEED_TARGETS = {
    "live1": 1.5,
    "registered": 5,
    "live1k": 4,
    "live100k": 2,
    "live100k-counted": 2,
    "live100k-fresh": 1,
    "live1m": 1.5,
    "16streams": 3,
    "handoff": 3,
    "8thr": 10,
}
# The most nanoseconds that an adaptor may add to a call.
ADAPTOR_TARGETS = {"statistics": 25, "limit": 25}
REPLAY_TARGET = 2
PINNED_TARGETS = {"cuda-host-alloc": 5, "cuda-async": 3}
BANDWIDTH_TARGET = 0.9
OPEN_MS_PER_GIB = 20
OVERLAP_TARGET = 1.15
# The most that these may take, over a plain copy in the same direction.
PAUSE_TARGETS = {
    "pause": ("copy_out_ms", 1.1),
    "resume": ("copy_in_ms", 1.1),
    "later resume": ("copy_in_ms", 1.1),
    "first pause": ("copy_out_ms", 3),
}
LONGEST_DISCARD_MS = 400
LONGEST_ACQUIRE_MS = 100
# The most that least and held may be, over the trace's peak.
MEMORY_TARGETS = {
    "llm_train": (1.01, 1.07),
    "llm_decode": (1.01, 1.10),
    "table_ops": (1.02, 1.19),
    "hta_v100": (1.03, 1.05),
}
COMPACT_TARGET = 1.04
MOVED_HELD_TARGET = 1.08
# The most MiB that Weir may hold.
HELD_TARGETS = {
    "16streams": 224,
    "stream-per-task": 256,
    "thread-per-task": 256,
    "255-small-streams": 64,
}

Row = dict[str, Figures]
"""One case's results by allocator."""
Judge = Callable[[str, Figures, Row], dict[str, str]]
"""Given a case, Weir's result and the peers' results, returns further columns."""


def verdict(target: str, met: bool) -> str:
    return f"{target} {'met' if met else 'MISSED'}"


def ratio(value: float | None) -> str:
    return "out of memory" if value is None else f"{value:.3f}"


def at_most(value: float | None, target: float) -> str:
    return verdict(f"{target:.2f}", value is not None and value <= target)


def turn_by_turn(ours: list[float], peers: Row) -> str:
    """Weir's least median ratio to a peer within a turn, which a change of the host's speed moves
    less than it does a ratio of medians."""
    ratios = [
        median(theirs / own for theirs, own in zip(peer["repeats"], ours, strict=True))
        for peer in peers.values()
        if len(peer["repeats"]) == len(ours)
    ]
    return f"{min(ratios):.2f}x" if ratios else ""


def faster(key: str, target_of: Callable[[str], float | None]) -> Judge:
    def judge(case: str, weir: Figures, peers: Row) -> dict[str, str]:
        if not peers:
            return {}
        times = min(peer[key] for peer in peers.values()) / weir[key]
        target = target_of(case)
        met = verdict(f"{target:g}x", times >= target) if target else ""
        return {
            "over the fastest": f"{times:.2f}x",
            "target": met,
            "turn by turn": turn_by_turn(weir["repeats"], peers),
        }

    return judge


def judge_adaptor(case: str, weir: Figures, _peers: Row) -> dict[str, str]:
    most = ADAPTOR_TARGETS.get(case)
    return {"target": verdict(f"{most} ns", weir["added_ns"] <= most)} if most else {}


def judge_memory(case: str, weir: Figures, _peers: Row) -> dict[str, str]:
    compact = weir["compact_held"]
    columns = {"compact": ratio(compact), "compact target": at_most(compact, COMPACT_TARGET)}
    if case in MEMORY_TARGETS:
        least, held = MEMORY_TARGETS[case]
        columns["least target"] = at_most(weir["least"], least)
        columns["held target"] = at_most(weir["held"], held)
    return columns


def judge_spill(_case: str, weir: Figures, _peers: Row) -> dict[str, str]:
    out, back = weir["plain_from_device_gb_s"], weir["plain_to_device_gb_s"]
    shares = weir["spill_gb_s"] / out, weir["restore_gb_s"] / back
    return {
        "plain copies": f"{out:.1f} / {back:.1f}",
        "of their bandwidth": "{:.0%} / {:.0%}".format(*shares),
        "target": verdict(f"{BANDWIDTH_TARGET:.0%}", min(shares) >= BANDWIDTH_TARGET),
        "first spill": f"{weir['first_spill_gb_s']:.1f}",
    }


def judge_overlap(_case: str, weir: Figures, _peers: Row) -> dict[str, str]:
    longer = max(weir["kernels_s"], weir["copies_s"])
    times = weir["prefetching_s"] / longer
    return {
        "kernels / copies alone": "{kernels_s:.2f} / {copies_s:.2f}".format_map(weir),
        "over the longer": f"{times:.2f}x / {weir['plain_s'] / longer:.2f}x",
        "target": verdict(f"{OVERLAP_TARGET}x", times <= OVERLAP_TARGET),
        "pool held": f"{weir['peak_held_bytes'] / GIB:.2f} GiB",
    }


def judge_disk(_case: str, weir: Figures, _peers: Row) -> dict[str, str]:
    write, read = weir["plain_write_gb_s"], weir["plain_read_gb_s"]
    shares = weir["spill_gb_s"] / write, weir["restore_gb_s"] / read
    return {
        "plain direct I/O": f"{write:.2f} / {read:.2f}",
        "of its speed": "{:.0%} / {:.0%}".format(*shares),
        "target": verdict(f"{BANDWIDTH_TARGET:.0%}", min(shares) >= BANDWIDTH_TARGET),
        "page cache grew": f"{weir['page_cache_bytes'] / MIB:.0f} MiB",
    }


def judge_contention(_case: str, weir: Figures, _peers: Row) -> dict[str, str]:
    met = weir["longest_ms"] < LONGEST_ACQUIRE_MS
    return {"acquires": f"{weir['acquires']}", "target": verdict(f"{LONGEST_ACQUIRE_MS} ms", met)}


def judge_moved(_case: str, weir: Figures, _peers: Row) -> dict[str, str]:
    return {
        "target": verdict(f"{MOVED_LIMIT}", weir["finished"]),
        "held target": at_most(weir["held"], MOVED_HELD_TARGET),
    }


def judge_held(case: str, weir: Figures, _peers: Row) -> dict[str, str]:
    most = HELD_TARGETS.get(case)
    return {"target": verdict(f"{most}", weir["peak_held_bytes"] <= most * MIB)} if most else {}


def judge_checkerboard(_case: str, weir: Figures, _peers: Row) -> dict[str, str]:
    served = weir["largest_bytes"] == CHECKERBOARD_REQUEST
    if served and "busy" not in weir:
        return {"target": "not run under a kernel"}
    busy = weir.get("busy", {})
    met = busy.get("largest_bytes") == CHECKERBOARD_REQUEST and not busy["host_waited"]
    return {"target": verdict("40 GiB, no wait", met)}


def judge_pinned(_case: str, weir: Figures, peers: Row) -> dict[str, str]:
    columns = {}
    for name, peer in peers.items():
        times, target = peer["ms"] / weir["ms"], PINNED_TARGETS[name]
        columns[f"over {name}"] = f"{times:.2f}x, " + verdict(f"{target}x", times >= target)
    if peers:
        directions = ("to_device_gb_s", "from_device_gb_s")
        share = min(weir[key] / peer[key] for key in directions for peer in peers.values())
        met = verdict(f"{BANDWIDTH_TARGET:.0%}", share >= BANDWIDTH_TARGET)
        columns["of their bandwidth"] = f"{share:.0%}, {met}"
    return columns


def judge_pause(case: str, weir: Figures, _peers: Row) -> dict[str, str]:
    if case == "to-disk":
        return {}
    if case == "discard":
        met = max(weir["pause_ms"], weir["resume_ms"]) <= LONGEST_DISCARD_MS
        return {"target": verdict(f"{LONGEST_DISCARD_MS} ms", met)}
    columns = {"plain copies": "{copy_out_ms:.0f} / {copy_in_ms:.0f}".format_map(weir)}
    for name, (copy, target) in PAUSE_TARGETS.items():
        times = weir[f"{name.replace(' ', '_')}_ms"] / weir[copy]
        columns[name] = f"{times:.2f}x, " + verdict(f"{target}x", times <= target)
    return columns


def judge_sharing(_case: str, weir: Figures, _peers: Row) -> dict[str, str]:
    rate = weir["open_ms"] * GIB / weir["bytes"]
    return {"ms/GiB": f"{rate:.1f}, " + verdict(f"{OPEN_MS_PER_GIB}", rate <= OPEN_MS_PER_GIB)}


def timing_cell(key: str) -> Callable[[Figures], str]:
    def cell(result: Figures) -> str:
        repeats = result["repeats"]
        spread = (max(repeats) - min(repeats)) / 2 / result[key]
        return f"{result[key]:,.0f}" + (f" ±{spread:.0%}" if len(repeats) > 1 else "")

    return cell


def spill_cell(result: Figures) -> str:
    return "{spill_gb_s:.1f} / {restore_gb_s:.1f}".format_map(result)


def memory_cell(result: Figures) -> str:
    if result["least"] is None:
        return f"over {result['failed_at']:.2f} / {ratio(result['held'])}"
    bound = "" if result["exact"] else "at most "
    return f"{bound}{result['least']:.3f} / {ratio(result['held'])}"


def moved_cell(result: Figures) -> str:
    return f"{'finishes' if result['finished'] else 'fails'} / {ratio(result['held'])}"


def checkerboard_cell(result: Figures) -> str:
    text = f"{result['largest_bytes'] / GIB:.0f} GiB"
    if "ms" in result:
        text += f" in {result['ms']:.0f} ms"
    if result.get("host_waited"):
        text += " (waited)"
    return text + (f" / {checkerboard_cell(result['busy'])}" if "busy" in result else "")


def pinned_cell(result: Figures) -> str:
    return "{ms:.0f} ms, {to_device_gb_s:.1f} / {from_device_gb_s:.1f}".format_map(result)


TABLES: list[tuple[str, str, Callable[[Figures], str], Judge | None]] = [
    (
        "speed",
        "Nanoseconds per step (a free and an allocation), per thread",
        timing_cell("ns_per_step"),
        faster("ns_per_step", SPEED_TARGETS.get),
    ),
    (
        "speed",
        "99.9th percentile of a step in nanoseconds, with one clock reading",
        "{p999_ns:,.0f}".format_map,
        None,
    ),
    (
        "speed",
        "MiB held at most / live at the end (RMM takes its memory up front)",
        lambda result: (
            f"{result['peak_held_bytes'] / MIB:,.0f} / {result['live_bytes'] / MIB:,.0f}"
        ),
        judge_held,
    ),
    (
        "tasks",
        "MiB held at most",
        lambda result: f"{result['peak_held_bytes'] / MIB:,.0f}",
        judge_held,
    ),
    ("scale", "Nanoseconds per step", "{ns_per_step:,.0f}".format_map, None),
    (
        "adaptors",
        "Nanoseconds that an adaptor adds to a call / the call without it",
        "{added_ns:,.1f} / {bare_ns:,.0f}".format_map,
        judge_adaptor,
    ),
    (
        "replay",
        "Nanoseconds per event, third pass",
        timing_cell("ns_per_event"),
        faster("ns_per_event", lambda _case: REPLAY_TARGET),
    ),
    ("memory", "Least limit / held with no limit, over the peak", memory_cell, judge_memory),
    (
        "moved",
        f"A fresh stream every 2,000 events: under {MOVED_LIMIT} of the peak / held with no limit",
        moved_cell,
        judge_moved,
    ),
    (
        "checkerboard",
        "Checkerboard: the largest block, idle / under a running kernel",
        checkerboard_cell,
        judge_checkerboard,
    ),
    ("pinned", "Pinned growth, and GB/s to / from the device", pinned_cell, judge_pinned),
    (
        "pause",
        "Milliseconds to pause / resume at once; host memory is kept",
        "{pause_ms:.0f} / {resume_ms:.0f}".format_map,
        judge_pause,
    ),
    (
        "sharing",
        "Milliseconds for another process to open / close a block",
        "{open_ms:.1f} / {close_ms:.1f}".format_map,
        judge_sharing,
    ),
    ("spill", "GB/s spilled to pinned memory / restored", spill_cell, judge_spill),
    (
        "overlap",
        "Seconds for a job four times its device limit, with prefetching / without",
        "{prefetching_s:.2f} / {plain_s:.2f}".format_map,
        judge_overlap,
    ),
    (
        "disk",
        "GB/s spilled to the disk / restored",
        "{spill_gb_s:.2f} / {restore_gb_s:.2f}".format_map,
        judge_disk,
    ),
    (
        "contention",
        "Milliseconds to acquire a spillable buffer, median / longest",
        "{median_ms:.2f} / {longest_ms:.1f}".format_map,
        judge_contention,
    ),
]


def markdown(rows: list[dict[str, str]]) -> Iterator[str]:
    columns = list(dict.fromkeys(column for row in rows for column in row))
    lines = [columns, *([row.get(column, "") for column in columns] for row in rows)]
    widths = [max(map(len, cells)) for cells in zip(*lines, strict=True)]
    lines.insert(1, ["-" * width for width in widths])
    for line in lines:
        cells = (cell.rjust(width) for cell, width in zip(line, widths, strict=True))
        yield f"| {' | '.join(cells)} |"


def table(
    results: list[Figures], cell: Callable[[Figures], str], judge: Judge | None
) -> Iterator[str]:
    by_case: dict[str, Row] = {}
    for result in results:
        by_case.setdefault(result["case"], {})[result["allocator"]] = result
    rows = []
    for case, row in by_case.items():
        good = {name: result for name, result in row.items() if "error" not in result}
        cells = {name: cell(good[name]) if name in good else "failed" for name in row}
        if judge and "weir" in good:
            peers = {name: result for name, result in good.items() if name not in NOT_PEERS}
            cells |= judge(case, good["weir"], peers)
        rows.append({"case": case, **cells})
    return markdown(rows)


def render(run: Figures) -> str:
    machine = run["machine"]
    version = f"{machine['driver'] // 1000}.{machine['driver'] % 1000 // 10}"
    lines = [f"{machine['device']}, CUDA {version} driver, {machine['cores']} cores"]
    if machine["simulated"]:
        lines.append("SIMULATED: these times include the simulator's work and are not a GPU's.")
    for section, title, cell, judge in TABLES:
        if results := [result for result in run["results"] if result["section"] == section]:
            lines += ["", title, "", *table(results, cell, judge)]
    return "\n".join(lines)


if __name__ == "__main__":
    print(render(json.loads(Path(sys.argv[1]).read_text())))
