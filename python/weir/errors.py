"""Weir's exceptions: one for each status of the C ABI."""

import threading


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


# Set by a callback that raised, for the Python call that it makes fail.
_raised = threading.local()


def remember_cause(message: str, cause: BaseException) -> None:
    _raised.last = message, cause


def error_for(status: int, message: str) -> BaseException:
    import weir._abi as abi  # The binding raises these exceptions, so it is imported after them.

    error = {
        abi.ERROR_OUT_OF_MEMORY: OutOfMemoryError,
        abi.ERROR_INVALID_ARGUMENT: InvalidArgumentError,
        abi.ERROR_NO_DRIVER: NoDriverError,
        abi.ERROR_UNSUPPORTED: UnsupportedError,
        abi.ERROR_CUDA: CudaError,
        abi.ERROR_MISSING_PROPERTY: MissingPropertyError,
        abi.ERROR_INVALID_STATE: InvalidStateError,
        abi.ERROR_IO: FileError,
        abi.ERROR_CALLBACK: CallbackError,
    }.get(status, Error)(message)
    said, cause = vars(_raised).pop("last", ("", None))
    if cause is not None and said in message:
        if not isinstance(cause, Exception):
            return cause  # KeyboardInterrupt and SystemExit keep their meaning.
        error.__cause__ = cause
    return error
