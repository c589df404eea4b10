"""Measures Weir beside its peers in one run, and prints the ratios against the targets."""

import argparse
import json
import os
import shlex
import sys
import tempfile
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from itertools import product
from pathlib import Path

from report import render
from schedule import in_turns, once
from sections import MIB, NOT_PEERS, SECTIONS, TIMED_BY, Subject
from trace_files import Trace, convert, find_traces
from worker_process import Figures, Worker, WorkerError

# Allocators that share a process, with its PYTORCH_CUDA_ALLOC_CONF.
PROCESSES = [
    (["weir", "floor"], ""),
    (["rmm-pool", "rmm-arena", "rmm-binning"], ""),
    (["cuda-async", "cuda-host-alloc"], ""),
    (["torch"], "expandable_segments:False"),
    (["torch-expandable"], "expandable_segments:True"),
]
ALLOCATORS = [name for names, _ in PROCESSES for name in names]


def list_of(known: Iterable[str]) -> Callable[[str], list[str]]:
    def parse(text: str) -> list[str]:
        for name in text.split(","):
            if name not in known:
                raise argparse.ArgumentTypeError(f"{name!r} is not one of {', '.join(known)}")
        return text.split(",")

    return parse


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="benches/run", description=__doc__)
    add = parser.add_argument
    add("--worker", type=Path, required=True, help=argparse.SUPPRESS)
    add("--sections", type=list_of(SECTIONS), default=list(SECTIONS), help=",".join(SECTIONS))
    add("--allocators", type=list_of(ALLOCATORS), help=",".join(ALLOCATORS))
    add("--cases", type=lambda text: text.split(","), help="only these workloads or traces")
    add("--traces", type=Path, action="append", default=[], help="another folder of *.csv.xz")
    add("--json", type=Path, help="also write the figures to this file")
    add("--repeats", type=int, default=5, help="of each speed and replay case (%(default)s)")
    add("--round-ms", type=int, default=50, help="length of a timed round (%(default)s)")
    add("--search-seconds", type=float, default=30, help="to bisect one limit (%(default)s)")
    add("--pinned-mib", type=int, default=8192, help="size of the pinned growth (%(default)s)")
    add("--timeout", type=float, default=120, help="seconds for one measurement (%(default)s)")
    add("--wrap", type=shlex.split, default=[], help="run the worker under this profiler command")
    arguments = parser.parse_args()
    for folder in arguments.traces:
        if not find_traces([folder]):
            parser.error(f"{folder} holds no *.csv.xz")
    return arguments


def chosen_allocators(arguments: argparse.Namespace) -> list[str]:
    """Those asked for, or else all that were built."""
    if arguments.allocators:
        return list(arguments.allocators)
    built = [
        name
        for name in ALLOCATORS
        if name in NOT_PEERS or arguments.worker.with_name(f"peer-{name.split('-')[0]}.so").exists()
    ]
    if absent := [name for name in ALLOCATORS if name not in built]:
        print(f"Not built, so not measured: {', '.join(absent)}", file=sys.stderr)
    return built


def load_traces(arguments: argparse.Namespace, folder: Path) -> list[Trace]:
    if not {"replay", "memory", "moved"} & set(arguments.sections):
        return []
    sources = find_traces([Path(__file__).with_name("traces"), *arguments.traces])
    return [
        convert(name, source, folder)
        for name, source in sources.items()
        if not arguments.cases or name in arguments.cases
    ]


def make_worker(arguments: argparse.Namespace, torch_settings: str) -> Worker:
    environment = {"PYTORCH_CUDA_ALLOC_CONF": torch_settings} if torch_settings else {}
    return Worker([*arguments.wrap, str(arguments.worker)], environment, arguments.timeout)


def measure_all(
    arguments: argparse.Namespace, traces: list[Trace], machine: Figures
) -> Iterator[Figures]:
    """Yields each result, having first described the device in `machine`."""
    chosen = chosen_allocators(arguments)
    groups = [
        (make_worker(arguments, torch_settings), [name for name in names if name in chosen])
        for names, torch_settings in PROCESSES
        if set(names) & set(chosen)
    ]
    machine |= groups[0][0].device()
    machine |= {"simulated": "simulated" in machine["device"].lower(), "cores": os.cpu_count()}

    def wanted(case: str) -> bool:
        return not arguments.cases or case in arguments.cases

    def subject(worker: Worker, name: str, free_bytes: int) -> Subject:
        return Subject(
            name=name,
            measure=partial(worker.measure, allocator=name),
            traces=traces,
            free_bytes=free_bytes,
            simulated=machine["simulated"],
            round_ms=arguments.round_ms,
            search_seconds=arguments.search_seconds,
            pinned_bytes=arguments.pinned_mib * MIB,
        )

    if timed := [section for section in arguments.sections if section in TIMED_BY]:
        free = min(worker.device()["free_bytes"] for worker, _ in groups)
        subjects = [subject(worker, name, free) for worker, names in groups for name in names]
        for section in timed:
            yield from in_turns(section, subjects, wanted, arguments.repeats)
        for worker, _ in groups[1:]:
            worker.close()

    # The other sections need the whole card, so they have one process at a time.
    for worker, names in groups:
        for name, section in product(names, arguments.sections):
            if section not in TIMED_BY:
                yield from once(section, subject(worker, name, machine["free_bytes"]), wanted)
        worker.close()


def run_all(arguments: argparse.Namespace, traces: list[Trace]) -> Figures:
    run: Figures = {"machine": {}, "results": []}
    for result in measure_all(arguments, traces, run["machine"]):
        run["results"].append(result)
        # Written as it grows, so that a run cut short keeps what it measured.
        if arguments.json:
            arguments.json.write_text(json.dumps(run, indent=1) + "\n")
    return run


def main() -> None:
    arguments = parse_arguments()
    with tempfile.TemporaryDirectory() as folder:
        try:
            run = run_all(arguments, load_traces(arguments, Path(folder)))
        except WorkerError as error:
            sys.exit(f"error: {error}")
    if not run["results"]:
        sys.exit("error: no case matches these sections, allocators and cases on this card")
    print(render(run))
    if unmatched := set(arguments.cases or ()) - {result["case"] for result in run["results"]}:
        sys.exit(f"error: these cases match nothing here: {', '.join(sorted(unmatched))}")
    if failed := sum("error" in result for result in run["results"]):
        sys.exit(f"error: {failed} of {len(run['results'])} measurements failed")


if __name__ == "__main__":
    main()
