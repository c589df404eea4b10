"""Hands Python functions to Weir, and turns their exceptions into statuses."""

import atexit
import contextlib
import sys
from collections.abc import Callable, Iterator
from types import FrameType
from typing import Any

import weir._abi as abi
from weir import _native
from weir._arguments import unsigned
from weir.errors import causes, error_from

atexit.register(_native.stop_callbacks)


def _describe(error: BaseException) -> str:
    """Not by `traceback`, which imports modules and so fails once the interpreter is exiting."""
    try:
        text = str(error)
    except Exception:
        text = ""
    message = f"{type(error).__qualname__}: {text}" if text else type(error).__qualname__
    return message.replace("\0", " ").encode(errors="backslashreplace").decode()


def _awaits_status(frame: FrameType) -> bool:
    return frame.f_globals is vars(abi) and "_status" in frame.f_code.co_varnames


def _status_for(error: BaseException, caller: FrameType | None) -> int:
    message = _describe(error)
    # Under any other caller, such as PyTorch's hooks, nothing would ever take the exception.
    if caller is not None and _awaits_status(caller):
        causes[caller] = message, error
    abi.set_last_error_message(message)
    return abi.ERROR_OUT_OF_MEMORY if isinstance(error, MemoryError) else abi.ERROR_CALLBACK


def native_error(status: int, message: bytes, cause: BaseException | None) -> BaseException:
    """The exception for a call that `_native` made, during which a callback raised `cause`."""
    said = "" if cause is None else _describe(cause)
    return error_from(abi._ERRORS[status], message.decode(errors="replace"), said, cause)


@contextlib.contextmanager
def user_data(function: Callable[..., int]) -> Iterator[int]:
    """The user data that makes one of `_native`'s callbacks call `function`.

    The block hands it to Weir, with `_native.DESTRUCTOR`. If the block raises, it is dropped.
    """

    def call(*arguments: Any) -> tuple[int, int, BaseException | None]:
        try:
            return abi.OK, unsigned(function(*arguments), 64, "the callback's result"), None
        except BaseException as error:
            return _status_for(error, sys._getframe().f_back), 0, error

    address = _native.hold(call)
    try:
        yield address
    except Exception:
        _native.drop(address)
        raise


def require_callable(function: object, name: str) -> None:
    if not callable(function):
        raise TypeError(f"{name} must be callable, not {type(function).__name__}")
