"""Turns what the C ABI writes into Python values."""

import dataclasses
from typing import Any, TypeVar

import weir._abi as abi

Record = TypeVar("Record")


def record(kind: type[Record], struct: Any) -> Record:
    """The dataclass `kind`, filled from the struct's fields of the same names."""
    fields = dataclasses.fields(kind)  # type: ignore[arg-type]
    return kind(**{field.name: getattr(struct, field.name) for field in fields})


def bound(size: int) -> int | None:
    return None if size == abi.UNLIMITED else size
