"""Each device's current resource, which every library in the process shares."""

import contextlib
import ctypes
import threading
from collections.abc import Callable, Iterator

import weir._abi as abi
from weir import _native
from weir._arguments import device_ordinal
from weir._callbacks import require_callable, user_data
from weir.pools import Pool
from weir.resource import Resource, ref_of
from weir.sources import DeviceResource


def get_current_resource(device: int | None = None) -> Resource:
    """The device's current resource, which is at first a plain device resource."""
    return Resource._adopt(abi.current_resource_get(device_ordinal(device)))


def set_current_resource(resource: Resource | None, device: int | None = None) -> None:
    """Makes `resource` current for `device`, by default its own. None restores the initial one."""
    if resource is None:
        abi.current_resource_reset(device_ordinal(device))
    else:
        ref = ref_of(resource)
        abi.current_resource_set(device_ordinal(resource.device if device is None else device), ref)


@contextlib.contextmanager
def using_resource(resource: Resource, device: int | None = None) -> Iterator[Resource]:
    """Makes `resource` current, for all threads, until the block ends."""
    ref_of(resource)
    if device is None:
        device = resource.device if resource.device is not None else DeviceResource().device
    previous = get_current_resource(device)
    set_current_resource(resource, device)
    try:
        yield resource
    finally:
        set_current_resource(previous, device)


def current_pool(device: int | None = None) -> Pool:
    """The pool that serves the device's current resource, through any adaptors.

    If no resource has been set, a `DevicePool` is made current, as the frameworks' hooks do.
    """
    handle = abi.current_resource_prepare(device_ordinal(device))
    abi.pool_get_backing(abi.any_resource_ref(handle))
    return Pool._adopt(handle)


def borrow_current_resource() -> Resource:
    """The resource that a null argument of C++ code binds to now. It is never destroyed."""
    return Resource._adopt(abi.resource_ref_promote(abi.current_resource_borrow()))


@contextlib.contextmanager
def following_resource(
    getter: Callable[[], Resource | None], device: int | None = None
) -> Iterator[None]:
    """Until the block ends, `getter` gives another library's current resource, on any thread.

    A null argument of C++ code then binds to whichever was set last: that one or Weir's.
    """
    require_callable(getter, "getter")
    if device is None:
        device = DeviceResource().device
    latest = threading.local()

    def get() -> int:
        latest.resource = getter()
        if latest.resource is None:
            return 0
        return ctypes.addressof(ref_of(latest.resource, "the getter's result"))

    ordinal = device_ordinal(device)
    with user_data(get) as data:
        abi.current_resource_follow(ordinal, _native.CURRENT_GETTER, data, _native.DESTRUCTOR)
    try:
        yield
    finally:
        abi.current_resource_unfollow(ordinal, data)
