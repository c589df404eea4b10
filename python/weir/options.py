"""A BufferResource's options, read without making one."""

import ctypes
import datetime
import os
from collections.abc import Mapping
from typing import Any, TypeAlias

import weir._abi as abi
from weir._arguments import device_ordinal, text

Options: TypeAlias = Mapping[
    str, str | int | float | bool | datetime.timedelta | os.PathLike[str] | None
]


def _spelling(value: object) -> str:
    if isinstance(value, datetime.timedelta):
        value = value.total_seconds()
    return "" if value is None else str(value)


def c_options(options: Options | None) -> tuple[Any, Any, int]:
    """The keys, the values and their count, as the C calls take them."""
    options = options or {}
    strings = ctypes.c_char_p * len(options)
    keys = strings(*(text(key, "an option's key") for key in options))
    values = strings(*(text(_spelling(v), k) for k, v in options.items()))
    return keys, values, len(options)


def get_option(options: Options | None, key: str, device: int | None = None) -> int:
    """What `BufferResource.from_options` would use: bytes, a count, 0 or 1, or nanoseconds."""
    return abi.option_get(*c_options(options), key, device_ordinal(device))


def device_limit_from_options(options: Options | None = None, device: int | None = None) -> int:
    """The bytes that `spill_device_limit` comes to."""
    return get_option(options, "spill_device_limit", device)


def periodic_spill_check_from_options(options: Options | None = None) -> float | None:
    """The seconds that `periodic_spill_check` comes to, or None if it is off."""
    nanoseconds = get_option(options, "periodic_spill_check")
    return None if nanoseconds < 0 else nanoseconds / 1e9
