"""What the native allocator leaves to Python: first uses, failures and memory hooks."""

import functools
import gc
import threading
from typing import Any

import cupy
from cupy.cuda import memory, memory_hook, runtime
from cupy_backends.cuda.stream import get_default_stream_ptr

import weir._abi as abi
from weir._callbacks import native_error
from weir._cupy.pointer import pointer_type
from weir._native import CupyAllocator
from weir.errors import InvalidArgumentError
from weir.pools import Pool
from weir.resource import Resource

# The pools that Weir replaces. They serve what was made before, and the first keeps the limits.
own_pool = cupy.get_default_memory_pool()
own_pinned_pool = cupy.get_default_pinned_memory_pool()

_HOST = -1
_UNIT = 512


class PinnedOutOfMemoryError(memory.OutOfMemoryError, runtime.CUDARuntimeError):  # type: ignore[misc]
    """CuPy takes the second of these as its cue to copy without pinned memory."""

    status = 2  # cudaErrorMemoryAllocation

    def __init__(self, size: int, total: int, limit: int = 0) -> None:
        self._size, self._total, self._limit = size, total, limit
        self.args = memory.OutOfMemoryError(size, total, limit).args


def pool_behind(resource: Resource) -> Pool | None:
    """The pool that serves a resource, through any adaptors."""
    try:
        abi.pool_get_backing(resource._ref)
    except InvalidArgumentError:
        return None
    return Pool._adopt(resource._handle)


def _held_bytes(device: int) -> int | None:
    pool = pool_behind(Resource._adopt(abi.current_resource_prepare(device)))
    return None if pool is None else pool.statistics().held_bytes


def _tell_hooks(event: str, **facts: int) -> None:
    for hook in memory_hook.get_memory_hooks().values():
        getattr(hook, event)(**facts)


def _out_of_memory(size: int, device: int, error: BaseException) -> BaseException:
    result = (PinnedOutOfMemoryError if device == _HOST else memory.OutOfMemoryError)(size, -1)
    result.args, result.__cause__ = (f"Weir: {error}",), error.__cause__
    return result


class Allocator(CupyAllocator):
    def open_device(self, device: int) -> type:
        self.set_limit(device, own_pool.get_limit())
        self.set_one_device(runtime.getDeviceCount() == 1)
        return pointer_type(device)

    def recover(
        self,
        size: int,
        device: int,
        attempt: int,
        status: int,
        message: bytes | None,
        cause: BaseException | None,
    ) -> None:
        """Makes room for another attempt, as CuPy's pool does, or raises.

        With no message, it was CuPy's limit that refused the request.
        """
        if status == abi.ERROR_OUT_OF_MEMORY and attempt == 0:
            gc.collect()
            (own_pinned_pool if device == _HOST else own_pool).free_all_blocks()
        elif message is None:
            raise memory.OutOfMemoryError(size, self.used_bytes(device), own_pool.get_limit())
        elif status == abi.ERROR_OUT_OF_MEMORY:
            raise _out_of_memory(size, device, native_error(status, message, cause))
        else:
            raise native_error(status, message, cause)

    def is_on_python_thread(self) -> bool:
        """Whether `threading` started this thread, so that it cannot be the driver's."""
        me = threading.get_ident()
        return any(
            thread.ident == me and not isinstance(thread, threading._DummyThread)
            for thread in threading.enumerate()
        )

    def allocate_with_hooks(self, size: int) -> Any:
        if not memory_hook.get_memory_hooks():
            return self.allocate(size)
        device, rounded = runtime.getDevice(), -(-size // _UNIT) * _UNIT
        request = {"device_id": device, "size": size, "mem_size": rounded}
        _tell_hooks("malloc_preprocess", **request)
        ptr = identity = 0
        try:
            before = _held_bytes(device)
            pointer = self.allocate(size)
            ptr, identity = pointer.ptr, id(pointer.mem)
            after = _held_bytes(device)
            # Only now is it known whether memory was taken from the device.
            taken = rounded if before is None or after is None else after - before
            if taken > 0:
                _tell_hooks("alloc_preprocess", device_id=device, mem_size=taken)
                _tell_hooks("alloc_postprocess", device_id=device, mem_size=taken, mem_ptr=ptr)
        finally:
            _tell_hooks("malloc_postprocess", **request, mem_ptr=ptr, pmem_id=identity)
        return pointer

    def tell_of_free(self, event: str, device: int, size: int, ptr: int, memory: int) -> None:
        _tell_hooks(event, device_id=device, mem_size=size, mem_ptr=ptr, pmem_id=memory)


allocator = Allocator(
    abi._address_of,
    runtime.getDevice,
    cupy.cuda.get_current_stream,
    cupy.cuda.Stream,
    # Under CUPY_CUDA_PER_THREAD_DEFAULT_STREAM, even `Stream.null` queues on each thread's own.
    runtime.streamPerThread if get_default_stream_ptr() == runtime.streamPerThread else 0,
    memory.BaseMemory,
)


def _watch_hooks() -> None:
    """Has the allocator call Python for as long as any thread is inside a memory hook."""
    kind = memory_hook.MemoryHook
    enter, leave = kind.__enter__, kind.__exit__
    entered = list(map(id, memory_hook.get_memory_hooks().values()))
    lock = threading.RLock()

    @functools.wraps(enter)
    def on_enter(hook: Any) -> Any:
        result = enter(hook)
        with lock:
            entered.append(id(hook))
            allocator.set_hooked(True)
        return result

    @functools.wraps(leave)
    def on_exit(hook: Any, *failure: Any) -> Any:
        with lock:
            if id(hook) in entered:
                entered.remove(id(hook))
            allocator.set_hooked(bool(entered))
        return leave(hook, *failure)

    kind.__enter__, kind.__exit__ = on_enter, on_exit
    allocator.set_hooked(bool(entered))


_watch_hooks()
