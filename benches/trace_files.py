"""Turns traces in RMM's CSV format into the arrays that the worker replays."""

import csv
import lzma
from array import array
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Trace:
    name: str
    events: Path
    peak_bytes: int
    """The most bytes live at once, with sizes rounded up to 256."""


def find_traces(folders: list[Path]) -> dict[str, Path]:
    return {
        path.name.removesuffix(".csv.xz"): path
        for folder in folders
        for path in sorted(folder.glob("*.csv.xz"))
    }


def convert(name: str, source: Path, folder: Path) -> Trace:
    """Writes pairs of 64-bit words: a slot, then the size to allocate there or 0 to free it."""
    words = array("Q")
    live: dict[str, tuple[int, int]] = {}
    spare_slots: list[int] = []
    live_bytes = peak_bytes = 0
    with lzma.open(source, "rt", newline="") as file:
        for row in csv.DictReader(file):
            size = int(row["Size"])
            if row["Action"] == "allocate" and size > 0:
                slot = spare_slots.pop() if spare_slots else len(live)
                rounded = -(-size // 256) * 256
                live[row["Pointer"]] = slot, rounded
                live_bytes += rounded
                peak_bytes = max(peak_bytes, live_bytes)
                words.extend((slot, size))
            elif row["Action"] == "free" and row["Pointer"] in live:
                slot, rounded = live.pop(row["Pointer"])
                spare_slots.append(slot)
                live_bytes -= rounded
                words.extend((slot, 0))
    events = folder / f"{name}.events"
    events.write_bytes(words.tobytes())
    return Trace(name, events, peak_bytes)
