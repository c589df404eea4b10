"""Registered streams."""

import contextlib
from collections.abc import Iterator
from typing import TypeVar

import weir._abi as abi
from weir._arguments import Stream, stream_handle
from weir.values import Switch, switch

AnyStream = TypeVar("AnyStream", bound=Stream)


@contextlib.contextmanager
def registered_stream(stream: AnyStream, *, never_captured: Switch = False) -> Iterator[AnyStream]:
    """Makes every library's calls on `stream` faster until the block ends.

    The stream must not be destroyed meanwhile nor, with `never_captured`, take part in a graph
    capture. Breaking either promise can corrupt memory.
    """
    handle = stream_handle(stream)
    flags = abi.STREAM_NEVER_CAPTURED if switch(never_captured, "never_captured") else 0
    abi.stream_register(handle, flags)
    try:
        yield stream
    finally:
        abi.stream_unregister(handle)
