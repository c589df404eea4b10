"""Makes Weir's resources RMM's too.

RMM's functions check an argument's C type, so a resource passes only if it has RMM's class among
its bases from birth. Nothing here imports RMM. If the program did so before it imported Weir, that
class is a base of `Resource`. If it does so later, each of Weir's classes gets a stand-in.
"""

import copyreg
import functools
import sys
import weakref
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Self

import weir._abi as abi
from weir._arguments import Stream, stream_handle
from weir._native import Handle, hold
from weir._versions import is_supported
from weir.errors import InvalidStateError, MissingPropertyError


class _Owner:
    """A handle that can be referred to weakly."""

    def __init__(self, handle: Handle) -> None:
        self.handle, self.ref = handle, abi.any_resource_ref(handle)
        self.on_device = False


@dataclass(slots=True)
class _Block:
    owner: _Owner
    nbytes: int
    declared_streams: dict[int, Stream] = field(default_factory=dict)


class _Bridge:
    """The functions that RMM calls. Each block keeps the resource alive."""

    def __init__(self) -> None:
        self._owner: weakref.ref[_Owner] | None = None
        self.blocks: dict[int, _Block] = {}
        self.functions = self._allocate, self._deallocate

    def share(self, handle: Handle) -> _Owner:
        owner = (self._owner and self._owner()) or _Owner(handle)
        self._owner = weakref.ref(owner)
        return owner

    def _living_owner(self) -> _Owner:
        if owner := self._owner and self._owner():
            return owner
        raise InvalidStateError(
            "the Weir resource that RMM was given has been released, or was never made"
        )

    def _allocate(self, nbytes: int, stream: Stream) -> int:
        owner = self._living_owner()
        if not owner.on_device:
            require_device_access(owner.ref)
            owner.on_device = True
        if ptr := abi.allocate(owner.ref, stream_handle(stream), nbytes, 0):
            self.blocks[ptr] = _Block(owner, nbytes)
        return ptr

    def _deallocate(self, ptr: int, nbytes: int, stream: Stream) -> None:
        if ptr:
            # RMM 25.10 may round the size in one call and not in the other.
            block = self.blocks.pop(ptr, None) or _Block(self._living_owner(), nbytes)
            abi.deallocate(block.owner.ref, stream_handle(stream), ptr, block.nbytes, 0)


# Kept for good: RMM's C++ side can outlive the Python object, and only borrows its functions.
# A resource takes over the bridge of an earlier one at its address.
_bridges: dict[bytes, _Bridge] = {}
hold(_bridges)  # Or the interpreter's last collection would take them before a buffer.
_no_bridge = _Bridge()


def _rmms_class() -> Any:
    """None until a supported RMM has been imported."""
    found = getattr(sys.modules.get("rmm.mr"), "CallbackMemoryResource", None)
    return found if isinstance(found, type) and is_supported("RMM", sys.modules["rmm"]) else None


class _AlsoRmms:
    """Stands between a class of Weir's and RMM's among the bases."""

    _handle: Handle

    def __new__(cls) -> Self:
        resource = super().__new__(cls)
        # Left without functions, it would crash RMM.
        resource._call_through(_no_bridge)
        return resource

    def _call_through(self, bridge: _Bridge) -> None:
        super().__init__(*bridge.functions)  # type: ignore[call-arg]

    def _join_rmm(self) -> None:
        identity = bytes(abi.any_resource_ref(self._handle))
        bridge = _bridges.get(identity) or _bridges.setdefault(identity, _Bridge())
        self._rmm_owner = bridge.share(self._handle)
        self._call_through(bridge)

    # RMM's class forbids copying and pickling. These two do what a plain class does.
    def __reduce__(self) -> Any:
        return copyreg.__newobj__, (self.__class__,), self.__getstate__()  # type: ignore[attr-defined]

    def __setstate__(self, state: Any) -> None:
        attributes, slots = state if isinstance(state, tuple) else (state, {})
        vars(self).update(attributes or {})
        for name, value in slots.items():
            setattr(self, name, value)
        if hasattr(self, "_handle"):
            self._join_rmm()


@functools.cache
def _rmm_base() -> Any:
    return type("RmmResource", (_AlsoRmms, _rmms_class()), {})


if TYPE_CHECKING:
    ResourceBase = object
else:
    ResourceBase = _rmm_base() if _rmms_class() else object


def _original(kind: Any) -> Any:
    return vars(kind).get("_stands_for", kind) if isinstance(kind, _StandIn) else kind


class _StandIn(type):
    """A subclass that only `is` can tell from the class that it stands for."""

    def __eq__(cls, other: object) -> bool:
        return _original(cls) is _original(other)

    def __hash__(cls) -> int:
        return type.__hash__(_original(cls))


@functools.cache
def _stand_in(kind: type) -> type:
    namespace = {name: getattr(kind, name) for name in ("__module__", "__qualname__", "__doc__")}
    namespace |= {"_stands_for": kind, "__class__": property(lambda self: _original(type(self)))}
    return _StandIn(kind.__name__, (kind, _rmm_base()), namespace)


def class_to_make(kind: Any) -> Any:
    """A user's subclass gets no stand-in: it may list subclasses, or keep state in its type."""
    if issubclass(kind, _AlsoRmms) or not kind.__module__.startswith("weir.") or not _rmms_class():
        return kind
    return _stand_in(kind)


def join_rmm(resource: object) -> None:
    """Completes a resource that has just been given its handle."""
    if isinstance(resource, _AlsoRmms):
        resource._join_rmm()


def require_device_access(ref: abi.weir_resource_ref) -> None:
    if not abi.resource_has_property(ref, abi.PROPERTY_DEVICE_ACCESSIBLE):
        raise MissingPropertyError("RMM needs a resource whose memory a device can access")


def record_stream(ptr: int, stream: Stream) -> bool:
    """False if RMM did not get the block from a resource that it was given."""
    for bridge in list(_bridges.values()):
        if block := bridge.blocks.get(ptr):
            handle = stream_handle(stream)
            abi.record_stream(block.owner.ref, handle, ptr)
            block.declared_streams[handle] = stream
            return True
    return False
