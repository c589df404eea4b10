"""Sizes, durations and switches, read by the library as it reads options and variables."""

import datetime
import math
from collections.abc import Callable
from typing import TypeAlias, TypeGuard, TypeVar

import weir._abi as abi
from weir._arguments import device_ordinal, signed, unsigned
from weir.errors import InvalidArgumentError

Size: TypeAlias = int | float | str
Duration: TypeAlias = float | str | datetime.timedelta
Switch: TypeAlias = bool | str

# Gives the bytes of which a setting takes a percentage. An integer does not need it called.
Whole: TypeAlias = Callable[[], int]

INT64_MAX = (1 << 63) - 1

Read = TypeVar("Read")


def _no_whole() -> int:
    return 0


def _parse(parse: Callable[[str], Read], value: object, name: str, kind: str) -> Read:
    if isinstance(value, str | bool):
        text = str(value)
    elif hasattr(value, "__float__"):
        text = repr(float(value))
    else:
        raise TypeError(f"{name} must be a {kind}, not {type(value).__name__}")
    try:
        return parse(text)
    except ValueError as error:
        cause = str(error).rpartition('"; ')[2]
        raise InvalidArgumentError(f"{name} is {value!r:.100}; {cause}") from None


def _is_integer(value: object) -> TypeGuard[int]:
    return hasattr(value, "__index__") and not isinstance(value, bool)


def size_or_none(value: Size | None, name: str, whole: Whole = _no_whole) -> int | None:
    """The bytes, or None for None and the word `none`."""
    if value is None:
        return None
    if _is_integer(value):
        return unsigned(value, 64, name)
    total = whole()
    size = _parse(lambda text: abi.parse_size(text, total), value, name, "size")
    return None if size == abi.UNLIMITED else size


def size(value: Size, name: str, whole: Whole = _no_whole) -> int:
    """For a setting that must be a number of bytes."""
    nbytes = size_or_none(value, name, whole)
    if nbytes is None:
        raise InvalidArgumentError(f"{name} is {value!r}; it must be a size, which may be 0")
    return nbytes


def bound(value: Size | None, name: str, whole: Whole = _no_whole) -> int:
    """For a setting in which None is `WEIR_UNLIMITED`."""
    nbytes = size_or_none(value, name, whole)
    return abi.UNLIMITED if nbytes is None else nbytes


def signed_size(value: Size, name: str, whole: Whole) -> int:
    """For a setting that may also be a negative integer."""
    return signed(value if _is_integer(value) else size(value, name, whole), 64, name)


def signed_bound(value: Size | None, name: str, whole: Whole) -> int:
    """As `signed_size`, and None is `INT64_MAX`."""
    nbytes = value if _is_integer(value) else size_or_none(value, name, whole)
    return INT64_MAX if nbytes is None else signed(nbytes, 64, name)


def nanoseconds(value: Duration | None, name: str) -> int:
    """-1 for None and for a word such as `off`."""
    if value is None:
        return -1
    if isinstance(value, datetime.timedelta):
        value = value.total_seconds()
    return INT64_MAX if value == math.inf else _parse(abi.parse_duration, value, name, "duration")


def switch(value: object, name: str) -> bool:
    """Text is read, since "false" would be true."""
    if isinstance(value, str) and value:
        return _parse(abi.parse_switch, value, name, "switch")
    return bool(value)


def device_total(device: int | None) -> int:
    return abi.memory_get_total(abi.MEMORY_DEVICE, device_ordinal(device))


def host_total() -> int:
    return abi.memory_get_total(abi.MEMORY_HOST, -1)


def memory_total(mem_type: int, device: int | None = None) -> int:
    """What 100% is: the device's memory, or this NUMA node's divided among its GPUs."""
    return abi.memory_get_total(mem_type, device_ordinal(device))


def parse_size(value: Size | None, whole: int = 0) -> int | None:
    """The bytes of a size such as "2GiB" or 2e9, or None. "80%" and 0.8 are shares of `whole`."""
    total = unsigned(whole, 64, "whole")
    return size_or_none(value, "the size", lambda: total)


def parse_duration(value: Duration | None) -> float | None:
    """The seconds of a duration such as "250ms", or None for a word such as "off"."""
    time = nanoseconds(value, "the duration")
    return None if time < 0 else time / 1e9


def parse_switch(value: Switch) -> bool:
    """The truth of a switch such as "on", "false" or "0"."""
    return switch(value, "the switch")
