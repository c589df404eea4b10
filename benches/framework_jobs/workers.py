"""A process for each allocator, and the runs that they take turns at."""

import contextlib
import gc
import multiprocessing
import os
import sys
import traceback
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from multiprocessing.connection import Connection

import torch
import weir

from .allocators import SETTINGS, Allocator

OUT_OF_MEMORY = "out of memory"
ENDED = "its process ended"


@dataclass
class Run:
    seconds: float
    held_bytes: int
    peak_live_bytes: int = 0
    # Checksums, on which all runs of one comparison must agree.
    results: list[int | float] = field(default_factory=list)


@dataclass(frozen=True)
class Case:
    """One row of a table. The job is sent to the allocator's process, so it must pickle."""

    allocator: str
    job: Callable[[Allocator], Run]
    variant: str = ""

    def __str__(self) -> str:
        return f"{self.allocator}, {self.variant}" if self.variant else self.allocator


# A case's runs, or why it failed.
Outcomes = dict[Case, list[Run] | str]


def serve(name: str, requests: Connection) -> None:
    allocator = Allocator(name)
    # The collection after each run would otherwise walk all that PyTorch has imported.
    gc.freeze()
    requests.send(f"{torch.cuda.get_device_name()}, PyTorch {torch.__version__}")
    for job in iter(requests.recv, None):
        outcome: Run | str
        allocator.start_run()
        try:
            outcome = job(allocator)
        except (torch.OutOfMemoryError, MemoryError):
            outcome = OUT_OF_MEMORY
        except Exception as error:
            traceback.print_exc()
            outcome = f"raised {type(error).__name__}"
        allocator.finish_run()
        requests.send(outcome)


class Workers:
    def __init__(self, allocators: Iterable[str]) -> None:
        context = multiprocessing.get_context("spawn")
        self._pipes: dict[str, Connection] = {}
        self._processes = []
        for name in allocators:
            # PyTorch chooses its backend as it loads, from a variable that depends on the version.
            os.environ["PYTORCH_ALLOC_CONF"] = SETTINGS[name]
            os.environ["PYTORCH_CUDA_ALLOC_CONF"] = SETTINGS[name]
            self._pipes[name], theirs = context.Pipe()
            self._processes.append(context.Process(target=serve, args=(name, theirs), daemon=True))
            self._processes[-1].start()
            theirs.close()
        try:
            (self.machine,) = {pipe.recv() for pipe in self._pipes.values()}
        except EOFError:
            sys.exit("error: an allocator's process could not start")

    def warm_up(self, cases: list[Case], bytes_each: int) -> Outcomes:
        """Runs each case once to load its kernels: all at once, if the card has room."""
        processes = len({case.allocator for case in cases})
        if weir.device_memory()[0] < processes * bytes_each:
            return self.take_turns(cases, 1)
        for case in cases:
            self._send(case)
        return {case: self._receive(case, []) for case in cases}

    def take_turns(self, cases: list[Case], rounds: int) -> Outcomes:
        """The order rotates, since a run can be slowed by what the one before it gave back."""
        outcomes: Outcomes = {case: [] for case in cases}
        for index in range(rounds):
            turn = index % len(cases)
            for case in cases[turn:] + cases[:turn]:
                if isinstance(runs := outcomes[case], list):
                    self._send(case)
                    outcomes[case] = self._receive(case, runs)
        return outcomes

    def stop(self) -> None:
        for pipe, process in zip(self._pipes.values(), self._processes, strict=True):
            if process.is_alive():
                pipe.send(None)
        for process in self._processes:
            process.join()

    def _send(self, case: Case) -> None:
        # The receive that follows reports a process that has ended.
        with contextlib.suppress(ConnectionError):
            self._pipes[case.allocator].send(case.job)

    def _receive(self, case: Case, earlier: list[Run]) -> list[Run] | str:
        try:
            outcome = self._pipes[case.allocator].recv()
        except (EOFError, ConnectionError):
            return ENDED
        return [*earlier, outcome] if isinstance(outcome, Run) else outcome


@dataclass
class Options:
    rounds: int
    # What to divide the sizes by.
    shrink: int
    page_mib: list[int]
