"""Hands Python functions to Weir, and turns their exceptions into statuses."""

import atexit
import contextlib
import traceback
from collections.abc import Callable, Iterator
from typing import Any

import weir._abi as abi
from weir import _native
from weir._arguments import unsigned
from weir.errors import remember_cause

atexit.register(_native.stop_callbacks)


def _status_for(error: BaseException) -> int:
    message = traceback.format_exception_only(error)[0].strip()
    message = message.replace("\0", " ").encode(errors="backslashreplace").decode()
    remember_cause(message, error)
    abi.set_last_error_message(message)
    return abi.ERROR_OUT_OF_MEMORY if isinstance(error, MemoryError) else abi.ERROR_CALLBACK


@contextlib.contextmanager
def user_data(function: Callable[..., int]) -> Iterator[int]:
    """The user data that makes one of `_native`'s callbacks call `function`.

    The block hands it to Weir, with `_native.DESTRUCTOR`. If the block raises, it is dropped.
    """

    def call(*arguments: Any) -> tuple[int, int, BaseException | None]:
        try:
            return abi.OK, unsigned(function(*arguments), 64, "the callback's result"), None
        except BaseException as error:
            return _status_for(error), 0, error

    address = _native.hold(call)
    try:
        yield address
    except Exception:
        _native.drop(address)
        raise


def require_callable(function: object, name: str) -> None:
    if not callable(function):
        raise TypeError(f"{name} must be callable, not {type(function).__name__}")
