"""Blocks from the current resource, for frameworks that free by address."""

import threading
from dataclasses import dataclass

import weir._abi as abi
from weir._arguments import Stream, stream_handle
from weir._native import Handle
from weir.errors import InvalidArgumentError, UnsupportedError
from weir.resource import find_block


@dataclass(slots=True, eq=False)
class _Server:
    """A resource that has blocks out."""

    device: int
    resource: Handle
    identity: bytes
    ref: abi.weir_resource_ref
    tracker: Handle | None = None
    blocks: int = 1

    def has(self, ptr: int) -> bool:
        found = find_block(self.ref, ptr)
        return found is not None and found[0] == ptr

    def can_find_blocks(self) -> bool:
        try:
            self.has(0)
        except UnsupportedError:
            return False
        return True


class Blocks:
    """Keeps each resource while it has blocks out, and sends each block back to its own.

    One resource on each device may be called directly. Any other is called through a tracking
    adaptor, because resources cannot tell their blocks apart: one may lie over another.
    """

    def __init__(self) -> None:
        self._direct: dict[int, _Server] = {}
        self._tracked: list[_Server] = []
        self._declared_streams: dict[int, dict[int, Stream]] = {}
        # A finalizer may free a block between any two lines, also on the thread that holds this.
        self._lock = threading.RLock()

    def allocate(self, device: int, nbytes: int, stream: Stream | None) -> int:
        """With no stream, the memory is usable at once on any."""
        server, ptr = self._count_in(device), 0
        try:
            if stream is None:
                ptr = abi.allocate_sync(server.ref, nbytes, 0)
            else:
                ptr = abi.allocate(server.ref, stream_handle(stream), nbytes, 0)
        finally:
            if not ptr:
                self._count_out(server)
        return ptr

    def deallocate(self, device: int, ptr: int, nbytes: int, stream: Stream) -> None:
        if ptr:
            server = self._tracker_of(ptr) or self._direct[device]
            declared = self._declared_streams.pop(ptr, None)
            abi.deallocate(server.ref, stream_handle(stream), ptr, nbytes, 0)
            del declared  # They had to outlive the free.
            self._count_out(server)

    def record_stream(self, ptr: int, stream: Stream) -> None:
        if ptr:
            server, handle = self._find(ptr), stream_handle(stream)
            abi.record_stream(server.ref, handle, ptr)
            self._declared_streams.setdefault(ptr, {})[handle] = stream

    def supports_ipc(self, ptr: int) -> bool:
        server = self._find(ptr)
        return abi.resource_has_property(server.ref, abi.PROPERTY_IPC)

    def _count_in(self, device: int) -> _Server:
        resource = abi.current_resource_prepare(device)
        ref = abi.any_resource_ref(resource)
        identity = bytes(ref)
        for known in self._direct.get(device), *self._tracked:
            if known and (known.device, known.identity) == (device, identity):
                with self._lock:
                    if known.blocks:
                        known.blocks += 1
                        return known
        server = _Server(device, resource, identity, ref)
        if not server.can_find_blocks() or self._direct.setdefault(device, server) is not server:
            server.tracker = abi.tracking_adaptor_create(ref, False)
            server.ref = abi.any_resource_ref(server.tracker)
            self._tracked.append(server)
        return server

    def _count_out(self, server: _Server) -> None:
        with self._lock:
            server.blocks -= 1
            if server.blocks:
                return
        if server.tracker is None:
            del self._direct[server.device]
        else:
            self._tracked.remove(server)

    def _tracker_of(self, ptr: int) -> _Server | None:
        return next((server for server in self._tracked.copy() if server.has(ptr)), None)

    def _find(self, ptr: int) -> _Server:
        direct = (server for server in self._direct.copy().values() if server.has(ptr))
        if server := self._tracker_of(ptr) or next(direct, None):
            return server
        raise InvalidArgumentError(f"this framework did not get the memory at {ptr:#x} from Weir")
