"""The order in which cases are measured, and how repeated timings are combined."""

import sys
import time
from collections.abc import Callable, Iterator
from statistics import median

from sections import NOT_PEERS, TIMED_BY, Subject, cases
from worker_process import Figures, WorkerError

# A peer this much slower than the fastest cannot decide a ratio, so it is measured only once.
CONTENDER = 1.5

Wanted = Callable[[str], bool]


def attempt(section: str, case: str, allocator: str, run: Callable[[], Figures]) -> Figures:
    start = time.monotonic()
    try:
        figures = run()
    except WorkerError as error:
        figures = {"error": str(error)}
    seconds = time.monotonic() - start
    print(f"{section} {case} {allocator} ({seconds:.1f} s) {figures}", file=sys.stderr)
    return {"section": section, "case": case, "allocator": allocator, **figures}


def once(section: str, subject: Subject, wanted: Wanted) -> Iterator[Figures]:
    for case, run in cases(section, subject):
        if wanted(case):
            yield attempt(section, case, subject.name, run)


def combine(attempts: list[Figures], key: str) -> Figures:
    """The median of each figure, with every timing kept beside it. One failure fails them all."""
    for result in attempts:
        if "error" in result:
            return result
    medians = {
        name: value if isinstance(value, str) else median(result[name] for result in attempts)
        for name, value in attempts[0].items()
    }
    return medians | {"repeats": [result[key] for result in attempts]}


def in_turns(
    section: str, subjects: list[Subject], wanted: Wanted, repeats: int
) -> Iterator[Figures]:
    """Allocators take turns at each case, so that a slow spell does not fall on one alone."""
    key = TIMED_BY[section]
    runs_by_case: dict[str, dict[str, Callable[[], Figures]]] = {}
    for subject in subjects:
        for case, run in cases(section, subject):
            if wanted(case):
                runs_by_case.setdefault(case, {})[subject.name] = run

    for case, runs in runs_by_case.items():
        attempts = {name: [attempt(section, case, name, run)] for name, run in runs.items()}
        first = {name: results[0][key] for name, results in attempts.items() if key in results[0]}
        fastest = min((first[name] for name in first if name not in NOT_PEERS), default=0)
        again = [name for name in first if name in NOT_PEERS or first[name] <= CONTENDER * fastest]
        for _ in range(repeats - 1):
            for name in again:
                attempts[name].append(attempt(section, case, name, runs[name]))
        for results in attempts.values():
            yield combine(results, key)
