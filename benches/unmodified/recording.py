"""Runs a program under `weir run` with and without a report by turns, and gives the difference."""

import os
import statistics
import tempfile
from collections import defaultdict

from compare import Samples, measure, parse_arguments, spread, verdict

ADDED_US = 5.0


def main() -> None:
    arguments = parse_arguments(__doc__)
    plain: Samples = defaultdict(list)
    recorded: Samples = defaultdict(list)
    with tempfile.NamedTemporaryFile(suffix=".html") as page:
        for _ in range(arguments.rounds):
            for options, samples in ([], plain), (["--report", page.name], recorded):
                measure([arguments.weir, "run", *options, "--", arguments.program], samples)

    if "WEIR_SIM_LIBRARY" in os.environ:
        print("The driver is simulated, so only the added time means anything.\n")
    print("| Frames | A pair, us | With `--report`, us | Added, us | Target |")
    print("|---|---|---|---|---|")
    for frames in plain:
        added = statistics.median(recorded[frames]) - statistics.median(plain[frames])
        times = f"{spread(plain[frames])} | {spread(recorded[frames])} | {added:.2f}"
        print(f"| {frames} | {times} | {ADDED_US}: {verdict(added < ADDED_US)} |")


if __name__ == "__main__":
    main()
