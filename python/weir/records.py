"""Counts of what has been allocated."""

from dataclasses import dataclass

from weir._arguments import unsigned


@dataclass
class MemoryRecord:
    """Counts of allocations, in the sizes that were asked for. The methods are RapidsMPF's."""

    live_bytes: int = 0
    peak_live_bytes: int = 0
    total_bytes: int = 0
    live_blocks: int = 0
    total_blocks: int = 0
    largest_bytes: int = 0

    def num_total_allocs(self) -> int:
        return self.total_blocks

    def num_current_allocs(self) -> int:
        return self.live_blocks

    def current(self) -> int:
        return self.live_bytes

    def total(self) -> int:
        return self.total_bytes

    def peak(self) -> int:
        return self.peak_live_bytes

    def record_allocation(self, nbytes: int) -> None:
        nbytes = unsigned(nbytes, 64, "nbytes")
        self.total_blocks += 1
        self.live_blocks += 1
        self.total_bytes += nbytes
        self.live_bytes += nbytes
        self.peak_live_bytes = max(self.peak_live_bytes, self.live_bytes)
        self.largest_bytes = max(self.largest_bytes, nbytes)

    def record_deallocation(self, nbytes: int) -> None:
        self.live_bytes -= unsigned(nbytes, 64, "nbytes")
        self.live_blocks -= 1


ScopedMemoryRecord = MemoryRecord


class MemoryProfile(dict[str, int]):
    """Every scope that ended under one name: the fields of its JSON, and RapidsMPF's attributes."""

    scoped: MemoryRecord

    @property
    def num_calls(self) -> int:
        return self["num_calls"]

    @property
    def global_peak(self) -> int:
        """As RapidsMPF computes it: the scopes' own peak. The resource's is "global_peak_bytes"."""
        return self.scoped.peak()
