"""The base of every resource."""

import ctypes
import weakref
from typing import Any, Self

import weir._abi as abi
from weir._arguments import Stream, stream_handle, unsigned
from weir._native import Handle
from weir._rmm_bridge import ResourceBase, class_to_make, join_rmm
from weir.errors import InvalidArgumentError
from weir.values import device_total, host_total

# So that a resource that comes back from Weir is the object that its user made.
_known: "weakref.WeakValueDictionary[bytes, Resource]" = weakref.WeakValueDictionary()


class Resource(ResourceBase):
    """A source of memory. It lives until its last owner, in any language, has gone.

    A resource may be used from any number of threads. Equal resources may free each other's memory.
    """

    _handle: Handle
    _ref: abi.weir_resource_ref

    def __new__(cls, *arguments: Any, **keywords: Any) -> Self:
        kind = class_to_make(cls)
        return super(Resource, kind).__new__(kind)

    def __init__(self, *arguments: Any, **keywords: Any) -> None:
        raise TypeError(f"{type(self).__name__} cannot be constructed directly")

    def _own(self, handle: Handle) -> None:
        self._handle = handle
        self._ref = abi.any_resource_ref(handle)
        join_rmm(self)
        _known.setdefault(bytes(self._ref), self)

    @classmethod
    def _adopt(cls, handle: Handle) -> Self:
        known = _known.get(bytes(abi.any_resource_ref(handle)))
        if isinstance(known, cls):
            return known
        resource = cls.__new__(cls)
        resource._own(handle)
        return resource

    @staticmethod
    def from_address(address: int) -> "Resource":
        """Makes another owner of native code's `weir_any_resource*`."""
        theirs: Any = ctypes.c_void_p(unsigned(address, 64, "address"))
        return Resource._adopt(abi.any_resource_clone(theirs))

    @property
    def address(self) -> int:
        """This object's `weir_any_resource*`. Native code clones it to keep the resource."""
        return self._handle._as_parameter_

    def allocate(self, nbytes: int, stream: Stream = 0, *, alignment: int = 0) -> int:
        """Gives the address of memory for work queued on `stream` from now on."""
        return abi.allocate(self._ref, stream_handle(stream), nbytes, alignment)

    def deallocate(self, ptr: int, nbytes: int, stream: Stream = 0, *, alignment: int = 0) -> None:
        """Frees a block after the work queued on `stream` so far."""
        abi.deallocate(self._ref, stream_handle(stream), ptr, nbytes, alignment)

    def free(self, ptr: int, stream: Stream = 0) -> None:
        """As `deallocate`, without the size. It works wherever `find_block` does."""
        abi.free(self._ref, stream_handle(stream), ptr)

    def find_block(self, inside: int) -> tuple[int, int] | None:
        """The start and size of the live block that contains an address, or None.

        A `CallbackResource` raises `UnsupportedError`; a `TrackingAdaptor` over it can answer.
        """
        return find_block(self._ref, unsigned(inside, 64, "inside"))

    def allocate_sync(self, nbytes: int, *, alignment: int = 0) -> int:
        """Gives the address of memory that is usable at once, on any stream."""
        return abi.allocate_sync(self._ref, nbytes, alignment)

    def deallocate_sync(self, ptr: int, nbytes: int, *, alignment: int = 0) -> None:
        """Frees a block that no queued work uses."""
        abi.deallocate_sync(self._ref, ptr, nbytes, alignment)

    def record_stream(self, ptr: int, stream: Stream) -> None:
        """Declares that `stream` also uses the block at `ptr`. It must live until the free."""
        abi.record_stream(self._ref, stream_handle(stream), ptr)

    def record_stream_weak(self, ptr: int, stream: Stream) -> None:
        """As `record_stream`, for a stream that may be destroyed before the free."""
        abi.record_stream_weak(self._ref, stream_handle(stream), ptr)

    def has_property(self, name: str) -> bool:
        """Whether the resource has a property, such as "weir.ipc"."""
        return abi.resource_has_property(self._ref, name)

    def get_property(self, name: str, nbytes: int) -> bytes:
        """The value of a property, whose size must be `nbytes`."""
        value = ctypes.create_string_buffer(nbytes)
        abi.resource_get_property(self._ref, name, ctypes.addressof(value), nbytes)
        return value.raw

    @property
    def host_accessible(self) -> bool:
        return self.has_property(abi.PROPERTY_HOST_ACCESSIBLE)

    @property
    def device_accessible(self) -> bool:
        return self.has_property(abi.PROPERTY_DEVICE_ACCESSIBLE)

    @property
    def device(self) -> int | None:
        """The device that owns the memory, or None for host memory."""
        if not self.has_property(abi.PROPERTY_DEVICE):
            return None
        value = self.get_property(abi.PROPERTY_DEVICE, ctypes.sizeof(ctypes.c_int))
        return ctypes.c_int.from_buffer_copy(value).value

    def _total(self) -> int:
        """The bytes of which this resource's settings take a percentage."""
        device = self.device
        return host_total() if device is None and self.host_accessible else device_total(device)

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Resource):
            return NotImplemented
        return abi.resource_equal(self._ref, other._ref)

    def __hash__(self) -> int:
        return abi.resource_hash(self._ref)

    def __lt__(self, other: "Resource") -> bool:
        """An order for sorting, in which equal resources have the same place."""
        if not isinstance(other, Resource):
            return NotImplemented
        return abi.resource_less(self._ref, other._ref)

    def __repr__(self) -> str:
        return f"<weir.{type(self).__name__} at {id(self):#x}>"


def find_block(ref: abi.weir_resource_ref, inside: int) -> tuple[int, int] | None:
    try:
        return abi.find_block(ref, inside)
    except InvalidArgumentError:
        return None


def ref_of(resource: Resource, name: str = "resource") -> abi.weir_resource_ref:
    """The C ref of an argument. It is valid while the caller holds `resource`."""
    if not isinstance(resource, Resource):
        kind = type(resource)
        raise TypeError(f"{name} must be a weir.Resource, not {kind.__module__}.{kind.__name__}")
    return resource._ref
