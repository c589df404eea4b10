"""Draws saved runs as SVG: `python3 benches/chart.py RUN.json... > docs/chart.svg`.

Each section is taken whole from the last run that has it, so a row never mixes runs.
"""

import json
import math
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from html import escape
from pathlib import Path

from worker_process import Figures

WIDTH, LEFT, RIGHT, ROW = 860, 215, 745, 24
INK, FAINT, GRID, BLUE = "#1f2328", "#59636e", "#e4e7eb", "#0b62d6"

CIRCLE = "M-4,0a4,4 0 1,0 8,0a4,4 0 1,0 -8,0"
SQUARE = "M-3.5,-3.5h7v7h-7z"
TRIANGLE = "M0,-4.5l4.5,8h-9z"
DIAMOND = "M0,-5l5,5l-5,5l-5,-5z"
# A colour for each family, and a shape within it. Weir is last, so it is drawn on top.
MARKS = {
    "rmm-pool": ("RMM pool", "#8250df", CIRCLE),
    "rmm-arena": ("RMM arena", "#8250df", SQUARE),
    "rmm-binning": ("RMM binning", "#8250df", TRIANGLE),
    "cuda-async": ("cudaMallocAsync", "#1a7f37", DIAMOND),
    "torch": ("PyTorch", "#d1600f", CIRCLE),
    "torch-expandable": ("PyTorch expandable", "#d1600f", SQUARE),
    "weir": ("Weir", BLUE, "M-6,0a6,6 0 1,0 12,0a6,6 0 1,0 -12,0"),
}
CASES = {
    "live1": "1 live block",
    "registered": "1 live block, registered stream",
    "null-stream": "1 live block, default stream",
    "live1k": "1,000 live blocks",
    "live100k": "100,000 live blocks",
    "live1m": "1,000,000 live blocks",
    "16streams": "16 streams",
    "handoff": "Freed on another stream",
    "8thr": "8 threads",
    "32thr": "32 threads",
    "llm_train": "LLM training",
    "llm_decode": "LLM decoding",
    "table_ops": "Table operations",
    "hta_v100": "Training on a V100",
}


@dataclass(frozen=True)
class Panel:
    section: str
    key: str
    title: str
    column: str
    """Heads the figures at the right."""
    logarithmic: bool


PANELS = [
    Panel("speed", "ns_per_step", "Time to free and allocate", "vs. fastest peer", True),
    Panel("replay", "ns_per_event", "Time per event of a real trace", "vs. fastest peer", True),
    Panel("memory", "least", "Memory needed beyond the trace's peak", "Weir", False),
]


def text(x: float, y: float, words: str, fill: str = INK, more: str = "") -> str:
    return f'<text x="{x:.0f}" y="{y:.0f}" fill="{fill}" {more}>{escape(words)}</text>'


def mark(name: str, x: float, y: float) -> str:
    _, colour, path = MARKS[name]
    fill = colour if name == "weir" else "none"
    style = f'fill="{fill}" stroke="{colour}" stroke-width="1.6"'
    return f'<path transform="translate({x:.1f} {y:.0f})" d="{path}" {style}/>'


def axis(panel: Panel, values: list[float]) -> tuple[Callable[[float], float], dict[float, str]]:
    """Where a value goes, from 0 to 1, and the labelled ticks."""
    if not panel.logarithmic:
        steps = max(1, math.ceil((max(values) - 1) / 0.05))
        ticks = {1 + step * 0.05: f"{step * 5}%" for step in range(steps + 1)}
        return lambda value: (value - 1) / (steps * 0.05), ticks
    rungs = [float(digit * 10**power) for power in range(10) for digit in (1, 3)]
    low = max(rung for rung in rungs if rung <= min(values))
    high = min(rung for rung in rungs if rung > max(values))
    names = {rung: f"{rung:g} ns" if rung < 1000 else f"{rung / 1000:g} µs" for rung in rungs}
    ticks = {rung: name for rung, name in names.items() if low <= rung <= high}
    return lambda value: math.log(value / low) / math.log(high / low), ticks


def draw_panel(panel: Panel, rows: dict[str, dict[str, float]], top: int) -> Iterator[str]:
    fraction, ticks = axis(panel, [value for row in rows.values() for value in row.values()])
    bottom = top + 12 + ROW * len(rows)
    end, middle = 'text-anchor="end"', 'text-anchor="middle" font-size="11"'

    def x(value: float) -> float:
        return LEFT + (RIGHT - LEFT) * fraction(value)

    yield text(20, top, panel.title, more='font-weight="600" font-size="14"')
    yield text(WIDTH - 20, top, panel.column, FAINT, end)
    for value, name in ticks.items():
        yield f'<path d="M{x(value):.0f},{top + 12}V{bottom}" stroke="{GRID}"/>'
        yield text(x(value), bottom + 14, name, FAINT, middle)
    for index, (case, row) in enumerate(rows.items()):
        y = top + 12 + ROW * (index + 0.5)
        yield text(20, y + 4, CASES.get(case, case))
        first, last = x(min(row.values())), x(max(row.values()))
        yield f'<path d="M{first:.0f},{y:.0f}H{last:.0f}" stroke="#c9ced6"/>'
        yield from (mark(name, x(row[name]), y) for name in MARKS if name in row)
        peers = [value for name, value in row.items() if name != "weir"]
        if "weir" in row and (peers or not panel.logarithmic):
            figure = (
                f"{min(peers) / row['weir']:#.3g}x"
                if panel.logarithmic
                else f"{row['weir'] - 1:.1%}"
            )
            yield text(WIDTH - 20, y + 4, figure, BLUE, f'{end} font-weight="600"')


def rows_of(panel: Panel, runs: list[Figures]) -> dict[str, dict[str, float]]:
    """A failed case, or a least limit that was only bounded, has no mark."""
    rows: dict[str, dict[str, float]] = {}
    for run in runs:
        if results := [result for result in run["results"] if result["section"] == panel.section]:
            rows = {}
        for result in results:
            is_drawn = result["allocator"] in MARKS and not result["case"].startswith("live100k-")
            if is_drawn and result.get(panel.key) and result.get("exact", True):
                rows.setdefault(result["case"], {})[result["allocator"]] = result[panel.key]
    return rows


def draw(runs: list[Figures]) -> str:
    parts: list[str] = []
    drawn: set[str] = set()
    top = 62
    for panel in PANELS:
        if rows := rows_of(panel, runs):
            parts += draw_panel(panel, rows, top)
            drawn.update(*rows.values())
            top += ROW * len(rows) + 62
    if not drawn:
        sys.exit("error: these runs have no speed, replay or memory figures")

    x = 26.0
    for name in sorted((name for name in MARKS if name in drawn), key=lambda name: name != "weir"):
        parts += [mark(name, x, 24), text(x + 11, 28, MARKS[name][0])]
        x += 38 + 7 * len(MARKS[name][0])
    devices = " and ".join(dict.fromkeys(run["machine"]["device"] for run in runs))
    parts.append(text(20, top - 12, f"Further left is better. Measured on {devices}.", FAINT))
    return "\n".join(
        [
            f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {WIDTH} {top + 4}"',
            f'  width="{WIDTH}" font-family="system-ui, sans-serif" font-size="12.5" role="img">',
            "<title>Weir beside other GPU allocators</title>",
            '<rect width="100%" height="100%" rx="6" fill="#fff"/>',
            *parts,
            "</svg>",
        ]
    )


if __name__ == "__main__":
    if len(sys.argv) < 2:
        sys.exit(__doc__)
    print(draw([json.loads(Path(name).read_text()) for name in sys.argv[1:]]))
