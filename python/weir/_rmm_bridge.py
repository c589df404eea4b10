"""Makes Weir's resources RMM's too.

RMM's functions check an argument's C type, so a resource passes only if it has RMM's class among
its bases from birth. Nothing here imports RMM: a resource is born so once the program has.
"""

import sys
import weakref
from dataclasses import dataclass, field
from typing import Any, ClassVar, Self

import weir._abi as abi
from weir._arguments import Stream, stream_handle
from weir._native import Handle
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
        raise InvalidStateError("the Weir resource that RMM was given has been released")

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


class _AlsoRmms:
    """Stands between a class of Weir's and RMM's among the bases."""

    _rmm_class: ClassVar[Any]
    _handle: Handle

    def _join_rmm(self) -> None:
        identity = bytes(abi.any_resource_ref(self._handle))
        bridge = _bridges.get(identity) or _bridges.setdefault(identity, _Bridge())
        self._rmm_owner = bridge.share(self._handle)
        self._rmm_class.__init__(self, *bridge.functions)

    def __copy__(self) -> Self:
        twin = type(self).__new__(type(self))
        vars(twin).update(vars(self))
        twin._join_rmm()
        return twin

    def __reduce__(self) -> Any:
        return self._handle.__reduce__()


def _derive(kind: type, rmms: type) -> type:
    namespace = {name: getattr(kind, name) for name in ("__module__", "__qualname__", "__doc__")}
    metaclass: Any = type(kind)
    try:
        return metaclass(kind.__name__, (kind, _AlsoRmms, rmms), namespace | {"_rmm_class": rmms})
    except TypeError:
        return kind  # A user's class with slots or a base in C cannot have RMM's as well.


def class_to_make(kind: Any) -> Any:
    """Once RMM has been imported, the subclass of `kind` that is RMM's too."""
    rmms = getattr(sys.modules.get("rmm.mr"), "CallbackMemoryResource", None)
    if not isinstance(rmms, type) or issubclass(kind, rmms):
        return kind
    if "_with_rmm" not in vars(kind):
        kind._with_rmm = _derive(kind, rmms) if is_supported("RMM", sys.modules["rmm"]) else kind
    return kind._with_rmm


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
