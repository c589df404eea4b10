"""Weir's exceptions: one for each status of the C ABI."""

import sys
from types import FrameType


class Error(Exception):
    """The base of Weir's exceptions."""


# MemoryError comes first, or the unpickler that Dask uses refuses the class.
class OutOfMemoryError(MemoryError, Error):
    """There is not enough memory, or a limit was reached. The resource stays usable."""


class ReservationError(OutOfMemoryError, RuntimeError):
    """A reservation does not fit its limit, or is too small for what was asked of it."""


class InvalidArgumentError(Error, ValueError):
    """An argument was refused. Nothing changed."""


class NoDriverError(Error, RuntimeError):
    """No usable CUDA driver or GPU was found."""


class UnsupportedError(Error, RuntimeError):
    """The driver, the device or the resource cannot do this."""


class CudaError(Error, RuntimeError):
    """A CUDA driver call failed."""


class MissingPropertyError(Error, TypeError):
    """The resource lacks a property that the call needs."""


class InvalidStateError(Error, RuntimeError):
    """The object or the process is in a state that does not allow the call."""


class FileError(Error, OSError):
    """A file could not be read or written."""


class CallbackError(Error, RuntimeError):
    """A callback failed. If it was Python's, its exception is this one's `__cause__`."""


_BY_STATUS = {
    "OUT_OF_MEMORY": OutOfMemoryError,
    "INVALID_ARGUMENT": InvalidArgumentError,
    "NO_DRIVER": NoDriverError,
    "UNSUPPORTED": UnsupportedError,
    "CUDA": CudaError,
    "MISSING_PROPERTY": MissingPropertyError,
    "INVALID_STATE": InvalidStateError,
    "IO": FileError,
    "CALLBACK": CallbackError,
}

# The library's messages name C's constants.
_SPELLINGS = {
    "use WEIR_UNLIMITED": "use None",
    "a WEIR_MEMORY_ value": "a weir.MemoryType",
}

# What a callback raised, with its message, under the frame of the binding's call that ran it. An
# exception holds all its callers' frames, so that call removes the entry however it ends.
causes: dict[FrameType, tuple[str, BaseException]] = {}


def forget_cause() -> None:
    """Called by a function of the binding as it ends."""
    causes.pop(sys._getframe(1), None)


def error_for(status: str, message: str) -> BaseException:
    """Called by a function of the binding, with its status's name after `WEIR_ERROR_`."""
    return error_from(status, message, *causes.pop(sys._getframe(1), ("", None)))


def error_from(status: str, message: str, said: str, cause: BaseException | None) -> BaseException:
    """`cause` is the latest exception of a callback, and `said` is what Weir was told of it."""
    # The library cuts a long message short.
    if cause is not None and said[:200] in message:
        if not isinstance(cause, Exception):
            return cause  # KeyboardInterrupt and SystemExit keep their meaning.
        error = _BY_STATUS.get(status, Error)(message)
        error.__cause__ = cause
        return error
    if status == "INVALID_STATE" and "failed with status" in message and sys.is_finalizing():
        message += "; Python's callbacks are not called once the interpreter is being torn down"
    for in_c, in_python in _SPELLINGS.items():
        message = message.replace(in_c, in_python)
    return _BY_STATUS.get(status, Error)(message)
