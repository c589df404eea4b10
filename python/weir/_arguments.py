"""Checks on arguments that ctypes would silently wrap or cut short."""

import operator
from typing import Protocol, SupportsIndex, TypeAlias

from weir._old_streams import old_stream_handle


class SupportsCudaStream(Protocol):
    """A stream object of PyTorch, CuPy, Numba, RMM or cuda.core."""

    def __cuda_stream__(self) -> tuple[int, int]: ...


Stream: TypeAlias = int | SupportsCudaStream


def _integer(value: SupportsIndex, low: int, high: int, name: str) -> int:
    try:
        number = operator.index(value)
    except TypeError:
        raise TypeError(f"{name} must be an integer, not {type(value).__name__}") from None
    if not low <= number <= high:
        raise ValueError(f"{name} must be from {low} to {high}, not {number}")
    return number


def unsigned(value: SupportsIndex, bits: int, name: str) -> int:
    if type(value) is int and not value >> bits:
        return value
    return _integer(value, 0, (1 << bits) - 1, name)


def signed(value: SupportsIndex, bits: int, name: str) -> int:
    half = 1 << (bits - 1)
    if type(value) is int and -half <= value < half:
        return value
    return _integer(value, -half, half - 1, name)


def text(value: str | bytes | None, name: str) -> bytes | None:
    encoded = value.encode() if isinstance(value, str) else value
    if encoded is None:
        return None
    if not isinstance(encoded, bytes):
        raise TypeError(f"{name} must be a string, not {type(value).__name__}")
    if b"\0" in encoded:
        raise ValueError(f"{name} must not contain a NUL character")
    return encoded


def device_ordinal(device: int | None) -> int:
    return -1 if device is None else device


def stream_handle(stream: Stream) -> int:
    if type(stream) is int:
        return stream
    protocol = getattr(stream, "__cuda_stream__", None)
    if protocol is not None:
        # The protocol began as a property.
        version, handle = protocol() if callable(protocol) else protocol
        if version != 0:
            raise TypeError(f"version {version} of the __cuda_stream__ protocol is not supported")
        return int(handle)
    if isinstance(stream, SupportsIndex) and not isinstance(stream, bool):
        return operator.index(stream)
    if (handle := old_stream_handle(stream)) is not None:
        return handle
    raise TypeError(
        f"a stream is an integer handle or has __cuda_stream__; {type(stream).__name__} is neither"
    )
