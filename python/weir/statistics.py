"""A BufferResource's statistics and memory records."""

import contextlib
import ctypes
import enum
import json
import os
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, Self

import weir._abi as abi
from weir._arguments import text
from weir._native import Handle
from weir._results import record
from weir.errors import InvalidArgumentError
from weir.options import Options, get_option
from weir.records import MemoryProfile
from weir.records import MemoryRecord as MemoryRecord
from weir.resource import Resource, ref_of
from weir.values import Switch, switch


class Formatter(enum.IntEnum):
    """How a report entry shows its figures. The last takes three, and the others one."""

    Default = abi.FORMAT_DEFAULT
    Bytes = abi.FORMAT_BYTES
    Duration = abi.FORMAT_DURATION
    HitRate = abi.FORMAT_HIT_RATE
    MemoryThroughput = abi.FORMAT_MEMORY_THROUGHPUT


class Statistics:
    """Named figures that BufferResources add to. While disabled, they record nothing."""

    def __init__(self, *, enable: Switch) -> None:
        self._handle = abi.statistics_create(switch(enable, "enable"))

    @classmethod
    def from_options(cls, options: Options | None = None) -> Self:
        """Enabled if the option `statistics` is on."""
        return cls(enable=bool(get_option(options, "statistics")))

    @classmethod
    def disabled(cls) -> Self:
        return cls(enable=False)

    @classmethod
    def _adopt(cls, handle: Handle) -> "Statistics":
        statistics = cls.__new__(cls)
        statistics._handle = handle
        return statistics

    @property
    def enabled(self) -> bool:
        return abi.statistics_is_enabled(self._handle)

    def enable(self) -> None:
        abi.statistics_set_enabled(self._handle, True)

    def disable(self) -> None:
        abi.statistics_set_enabled(self._handle, False)

    def clear(self) -> None:
        abi.statistics_clear(self._handle)

    def add_stat(self, name: str, value: float) -> None:
        abi.statistics_add(self._handle, name, float(value))

    def get_stat(self, name: str) -> dict[str, float]:
        """The `count`, the sum as `value`, and the `max`. KeyError for an unknown name."""
        try:
            figure = abi.statistics_get(self._handle, name)
        except InvalidArgumentError:
            raise KeyError(name) from None
        return {"count": figure.count, "value": figure.sum, "max": figure.max}

    def list_stat_names(self) -> list[str]:
        return list(self.to_dict())

    def to_dict(self) -> dict[str, dict[str, float]]:
        """`get_stat` of every name."""
        return json.loads(self.to_json())["statistics"]

    def get_memory_records(self) -> dict[str, MemoryProfile]:
        """For each name given to `memory_profiling`: its calls, and its peak and total bytes."""
        profiles = {}
        for name, fields in json.loads(self.to_json()).get("memory_records", {}).items():
            profile = MemoryProfile(fields)
            # Another thread may have cleared it since.
            with contextlib.suppress(InvalidArgumentError):
                profile.scoped = record(MemoryRecord, abi.statistics_get_scope(self._handle, name))
                profiles[name] = profile
        return profiles

    def to_json(self) -> str:
        return abi.statistics_to_json(self._handle)

    def write_json_string(self) -> str:
        return self.to_json()

    def write_json(self, filepath: str | os.PathLike[str]) -> None:
        Path(filepath).write_text(self.to_json(), encoding="utf-8")

    def add_report_entry(self, name: str, stat_names: Iterable[str], formatter: Formatter) -> None:
        """Has `report` show these figures on one line. The first entry under a name stays."""
        if isinstance(stat_names, str):
            raise TypeError("stat_names must be a list of names, not one string")
        names = [text(each, "a statistic's name") for each in stat_names]
        array = (ctypes.c_char_p * len(names))(*names)
        abi.statistics_add_report_entry(self._handle, name, array, len(names), formatter)

    @staticmethod
    def merge(stats: Iterable["Statistics"]) -> "Statistics":
        """The sum of their figures, with their report entries. It is enabled if any of them is."""
        stats = list(stats)
        if not stats:
            raise InvalidArgumentError("there are no statistics to merge")
        if not all(isinstance(each, Statistics) for each in stats):
            raise TypeError("only weir.Statistics can be merged")
        merged = Statistics(enable=any(each.enabled for each in stats))
        for each in stats:
            abi.statistics_merge(merged._handle, each._handle)
        return merged

    def copy(self) -> "Statistics":
        """Like `merge` and `serialize`, this leaves out the memory records."""
        return self.merge([self])

    def serialize(self) -> bytes:
        return abi.statistics_serialize(self._handle).encode()

    @staticmethod
    def deserialize(buf: bytes) -> "Statistics":
        return Statistics._adopt(abi.statistics_deserialize(buf))

    def __reduce__(self) -> tuple[Any, ...]:
        return Statistics.deserialize, (self.serialize(),)

    def __copy__(self) -> "Statistics":
        """Another owner of the same figures."""
        return self._adopt(abi.statistics_clone(self._handle))

    def report(
        self,
        *,
        mr: Resource | None = None,
        pinned_mr: Resource | None = None,
        header: str | None = None,
    ) -> str:
        """Text for people, with a row for each of a BufferResource's resources that is given."""
        given: dict[str, Any] = {"mr": mr, "pinned_mr": pinned_mr}
        refs = [ref_of(resource, name) for name, resource in given.items() if resource is not None]
        array = (abi.weir_resource_ref * len(refs))(*refs)
        report = abi.statistics_report(self._handle, array, len(refs))
        return report if header is None else report.replace("Statistics:", header, 1)

    @contextlib.contextmanager
    def memory_profiling(self, mr: Resource | None, name: str) -> Iterator[MemoryRecord]:
        """Records under `name` what this thread allocates from one of a BufferResource's resources.

        The result is filled in when the block ends. With None, nothing is recorded.
        """
        text(name, "name")
        scope = MemoryRecord()
        if mr is None:
            yield scope
            return
        abi.memory_scope_push(ref_of(mr, "mr"))
        try:
            yield scope
        finally:
            final = record(MemoryRecord, abi.memory_scope_pop(mr._ref, self._handle, name))
            vars(scope).update(vars(final))
