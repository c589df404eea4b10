"""Turns what the C ABI writes into Python values."""

import dataclasses
from typing import Any, TypeVar

import weir._abi as abi
from weir.errors import error_for

Record = TypeVar("Record")


def record(kind: type[Record], struct: Any) -> Record:
    """The dataclass `kind`, filled from the struct's fields of the same names."""
    fields = dataclasses.fields(kind)  # type: ignore[arg-type]
    return kind(**{field.name: getattr(struct, field.name) for field in fields})


def bound(size: int) -> int | None:
    return None if size == abi.UNLIMITED else size


def check(status: int) -> None:
    """For a function of the package's own native code that passes on a status of Weir's."""
    if status:
        raise error_for(abi._ERRORS.get(status, ""), abi.last_error_message())
