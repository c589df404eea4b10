"""Talks to the worker, the C++ program that takes the measurements."""

import json
import os
import select
import subprocess
from typing import Any

Figures = dict[str, Any]


class WorkerError(Exception):
    """The worker failed, crashed or ran out of time. It has printed any cause that it knew."""


class Worker:
    """One process, started on demand and again after a failure."""

    def __init__(self, command: list[str], environment: dict[str, str], timeout: float) -> None:
        self._command = command
        self._environment = {**os.environ, **environment}
        self._timeout = timeout
        self._process: subprocess.Popen[str] | None = None
        self._device: Figures = {}

    def device(self) -> Figures:
        if self._process is None:
            self._process = subprocess.Popen(
                self._command,
                env=self._environment,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                text=True,
            )
            self._device = self._answer()
        return self._device

    def measure(self, measurement: str, **values: object) -> Figures:
        self.device()
        assert self._process and self._process.stdin
        words = (json.dumps(f"{key}={value}", ensure_ascii=False) for key, value in values.items())
        print(measurement, *words, file=self._process.stdin, flush=True)
        return self._answer()

    def close(self) -> int:
        """Ends the process and returns its exit status."""
        process, self._process = self._process, None
        if process is None:
            return 0
        try:
            process.communicate(timeout=self._timeout)
        except subprocess.TimeoutExpired:
            process.kill()
        return process.wait()

    def _answer(self) -> Figures:
        assert self._process and self._process.stdout
        if not select.select([self._process.stdout], [], [], self._timeout)[0]:
            self._process.kill()
            self.close()
            raise WorkerError(f"no answer in {self._timeout:g} s")
        line = self._process.stdout.readline()
        if not line:
            raise WorkerError(f"the worker ended with status {self.close()}")
        figures: Figures = json.loads(line)
        return figures
