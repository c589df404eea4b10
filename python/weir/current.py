"""Each device's current resource, which every library in the process shares."""

import contextlib
from collections.abc import Iterator

import weir._abi as abi
from weir._arguments import device_ordinal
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
