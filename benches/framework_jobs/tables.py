"""The table of one comparison: each case's median and range, and how Weir stands."""

import math
import statistics
from dataclasses import dataclass

from .allocators import WEIR
from .workers import OUT_OF_MEMORY, Outcomes, Run

UNITS = {"s": 1, "ms": 1e3, "us": 1e6}
# With fewer, the ranges of two equal allocators would often lie apart.
ROUNDS_FOR_A_VERDICT = 5


def median(runs: list[Run]) -> float:
    return statistics.median(run.seconds for run in runs)


def verdict(ours: list[Run], peer: list[Run]) -> str:
    if min(len(ours), len(peer)) < ROUNDS_FOR_A_VERDICT:
        return "too few runs to judge"
    our_times, peer_times = ([run.seconds for run in runs] for runs in (ours, peer))
    if max(our_times) < min(peer_times):
        return "faster"
    return "SLOWER" if min(our_times) > max(peer_times) else "a tie: the ranges overlap"


def agree(first: Run, second: Run, tolerance: float) -> bool:
    return len(first.results) == len(second.results) and all(
        a == b if isinstance(a, int) else math.isclose(a, b, rel_tol=tolerance)
        for a, b in zip(first.results, second.results, strict=True)
    )


@dataclass
class Table:
    title: str
    unit: str
    outcomes: Outcomes
    # For checksums that are floats. Integers must be equal.
    tolerance: float = 0.0

    def show(self) -> bool:
        """False if results differ or a case failed. A peer that runs out of memory is a result."""
        finished = {case: runs for case, runs in self.outcomes.items() if isinstance(runs, list)}
        peers = [runs for case, runs in finished.items() if case.allocator != WEIR]
        fastest = min(peers, key=median, default=None)
        width = max(len(str(case)) for case in self.outcomes)
        print(f"\n{self.title}")
        print(f"{'':<{width}} {'median ' + self.unit:>10} {'range':>19} over best peer  held MiB")
        passed = True
        for case, runs in self.outcomes.items():
            if isinstance(runs, str):
                is_result = runs == OUT_OF_MEMORY and case.allocator != WEIR
                row = runs if is_result else f"FAILED: {runs}"
                passed &= is_result
            else:
                row = self._figures(runs, fastest)
                if case.allocator == WEIR:
                    row += f"  {verdict(runs, fastest) if fastest else 'no peer finished'}"
                reference = next(iter(finished.values()))[0]
                if not all(agree(reference, run, self.tolerance) for run in runs):
                    row += f"  DIFFERENT results: {[run.results[:4] for run in runs]}"
                    passed = False
            print(f"{case!s:<{width}} {row}", flush=True)
        return passed

    def _figures(self, runs: list[Run], fastest: list[Run] | None) -> str:
        scale = UNITS[self.unit]
        times = [run.seconds * scale for run in runs]
        spread = f"{min(times):.3f}-{max(times):.3f}"
        ratio = f"{median(runs) / median(fastest):.3f}" if fastest else "-"
        held = max(run.held_bytes for run in runs) >> 20
        return f"{median(runs) * scale:>10.3f} {spread:>19} {ratio:>14} {held:>9,}"
