"""Two models take turns on the card. A swap saves one, restores the other and runs it once."""

import itertools
from collections.abc import Iterator
from functools import partial

import torch
import weir

from .allocators import DEFAULT, EXPANDABLE, USUAL, WEIR, Allocator, seconds_each
from .tables import Table
from .workers import Case, Options, Run, Workers

ALLOCATORS = USUAL
LAYERS = 16
WIDTH = 8192
SWAPS = 2


class Moved:
    """The usual way: `to("cpu")` and back. The cache hands one model's memory to the other."""

    def __init__(self, width: int) -> None:
        self.layers = [
            torch.randn(width, width, device="cuda", dtype=torch.bfloat16).mul_(width**-0.5)
            for _ in range(LAYERS)
        ]

    def leave(self) -> None:
        self.layers = [layer.to("cpu") for layer in self.layers]

    def enter(self) -> None:
        self.layers = [layer.to("cuda") for layer in self.layers]


class Copied(Moved):
    """Asynchronous copies to and from pinned tensors that are kept."""

    def __init__(self, width: int) -> None:
        super().__init__(width)
        self._saved = [
            torch.empty_like(each, device="cpu", pin_memory=True) for each in self.layers
        ]

    def leave(self) -> None:
        for index, saved in enumerate(self._saved):
            saved.copy_(self.layers[index], non_blocking=True)
        self.layers = []

    def enter(self) -> None:
        self.layers = [saved.to("cuda", non_blocking=True) for saved in self._saved]


class Paused(Moved):
    """The only way that keeps the addresses, and so any captured graphs."""

    def __init__(self, width: int) -> None:
        self._pool = weir.DevicePool()
        with weir.using_resource(self._pool):
            super().__init__(width)

    def leave(self) -> None:
        self._pool.pause(keep=True)

    def enter(self) -> None:
        self._pool.resume()


def run(_: Allocator, way: type[Moved], width: int) -> Run:
    free = [torch.cuda.mem_get_info()[0]]
    inputs = torch.randn(8, width, device="cuda", dtype=torch.bfloat16)
    first = way(width)
    first.leave()
    second = way(width)
    turns, results = itertools.cycle([(second, first), (first, second)]), []

    def swap() -> None:
        leaving, entering = next(turns)
        leaving.leave()
        entering.enter()
        values = inputs
        for layer in entering.layers:
            values = values @ layer
        results.append(values.float().norm().item())
        free.append(torch.cuda.mem_get_info()[0])

    # After one swap both models have their host memory.
    swap()
    return Run(seconds_each(swap, SWAPS), free[0] - min(free), results=results)


def measure(workers: Workers, options: Options) -> Iterator[Table]:
    width = WIDTH // options.shrink
    job = partial(run, width=width)
    cases = [
        Case(DEFAULT, partial(job, way=Moved), 'to("cpu")'),
        Case(DEFAULT, partial(job, way=Copied), "pinned copies"),
        Case(EXPANDABLE, partial(job, way=Copied), "pinned copies"),
        Case(WEIR, partial(job, way=Paused), "pausing"),
    ]
    workers.warm_up(cases[1:], 4 << 30)
    title = f"A swap of two models of {LAYERS * width * width * 2 >> 20:,} MiB"
    yield Table(title, "ms", workers.take_turns(cases, options.rounds), tolerance=1e-3)
