"""Errors are raised rightly and hold nothing, and no address is copied by accident."""

import copy
import ctypes
import pickle
import sys

import pytest
import weir

MIB = 1 << 20
ON_HOST = {"host_accessible": True, "device_accessible": False}


def failing(kind=MemoryError, *arguments):
    def allocate(*request):
        raise kind(*arguments)

    return weir.CallbackResource(allocate, print, **ON_HOST)


def served_by_a_fallback():
    weir.Buffer(256, weir.FallbackAdaptor(failing(), weir.HostResource()))


def caught():
    with pytest.raises(weir.CallbackError):
        weir.Buffer(256, failing(KeyError))


def caught_interrupt():
    with pytest.raises(KeyboardInterrupt):
        weir.Buffer(256, failing(KeyboardInterrupt))


def met_by_native_code():
    resource, out = failing(), ctypes.c_void_p()
    status = weir._abi.library.weir_allocate_sync(
        resource._ref, ctypes.c_size_t(256), ctypes.c_size_t(0), ctypes.byref(out)
    )
    assert status == weir._abi.ERROR_OUT_OF_MEMORY


def met_by_a_free_that_nobody_awaits():
    weir.Buffer(1, weir.CallbackResource(lambda *_: 4096, lambda *_: 1 / 0, **ON_HOST))


def met_by_spill_functions():
    br = weir.BufferResource(weir.DeviceResource(), periodic_spill_check=None)
    for _ in range(2):
        br.spill_manager.add_spill_function(lambda wanted: 1 // 0)
        with pytest.raises((ZeroDivisionError, ExceptionGroup)):
            br.spill_manager.spill(1)
    with pytest.raises(weir.ReservationError):
        br.reserve_or_fail(1, [weir.MemoryType.PINNED_HOST])


def met_by_a_spill_function_and_then_by_the_reservation():
    limits = {weir.MemoryType.DEVICE: MIB}
    br = weir.BufferResource(weir.DeviceResource(), memory_limits=limits, periodic_spill_check=None)
    br.spill_manager.add_spill_function(lambda wanted: 1 // 0)
    everything, _ = br.reserve(weir.MemoryType.DEVICE, MIB, allow_overbooking=False)
    with everything, pytest.raises((ZeroDivisionError, ExceptionGroup)):
        br.reserve_device_memory_and_spill(MIB, allow_overbooking=False)


@pytest.mark.parametrize(
    "failure",
    [
        served_by_a_fallback,
        caught,
        caught_interrupt,
        met_by_native_code,
        met_by_a_free_that_nobody_awaits,
        met_by_spill_functions,
        met_by_a_spill_function_and_then_by_the_reservation,
    ],
)
def test_a_step_with_a_handled_failure_leaves_no_buffer(
    pool, no_automatic_gc, monkeypatch, failure
):
    monkeypatch.setattr(sys, "unraisablehook", lambda report: None)

    def step():
        activations = weir.Buffer(MIB, pool)
        failure()
        return activations.size

    assert (step(), pool.statistics().live_bytes) == (MIB, 0)


def test_a_handled_exception_is_not_the_cause_of_a_later_error():
    served_by_a_fallback()
    with pytest.raises(weir.FileError) as later:
        weir.LoggingAdaptor(weir.HostResource(), "/missing/MemoryError")
    assert later.value.__cause__ is None


def test_a_cause_survives_the_calls_of_a_later_callback():
    def decline(nbytes):
        served_by_a_fallback()
        return False

    with pytest.raises(weir.OutOfMemoryError) as error:
        weir.FailureCallbackAdaptor(failing(MemoryError, "first"), decline).allocate(1)
    assert error.value.__cause__.args == ("first",)


class UnprintableError(Exception):
    def __str__(self):
        raise ValueError


@pytest.mark.parametrize(
    ("kind", "arguments", "text"),
    [
        (ValueError, ["я" * 5000], "ValueError: я"),
        (SyntaxError, ["bad", ("file", 1, 1, "line")], "SyntaxError: bad"),
        (UnprintableError, [], "UnprintableError"),
    ],
)
def test_any_exception_is_described_and_is_the_cause(kind, arguments, text):
    with pytest.raises(weir.CallbackError, match=text) as error:
        failing(kind, *arguments).allocate(1)
    assert type(error.value.__cause__) is kind


def test_errors_keep_their_class_while_the_interpreter_exits(run_python):
    code = """
        import atexit, os

        def attempt(resource, write=os.write):
            try:
                resource.allocate(1)
            except Exception as error:
                write(1, f"{type(error).__name__}({type(error.__cause__).__name__}) ".encode())

        # Registered first, so it runs after Weir's own handler.
        atexit.register(lambda: attempt(weir.CallbackResource({}.get, print)))
        import weir

        class Late:
            def __del__(self, attempt=attempt):
                attempt(self.full)

        late = Late()
        late.full = weir.LimitAdaptor(weir.HostResource(), 0)
    """
    result = run_python(code)
    assert (result.stdout, result.stderr) == (
        "CallbackError(TypeError) OutOfMemoryError(NoneType) ",
        "",
    )


def test_a_callback_that_comes_too_late_is_refused_with_the_cause(run_python):
    code = """
        import builtins, os, weir

        class Late:
            def __del__(self, write=os.write, expected=weir.InvalidStateError):
                try:
                    self.resource.allocate(1)
                except expected as error:
                    write(1, error.args[0].encode())

        builtins.late = Late()
        late.resource = weir.CallbackResource(max, max)
    """
    assert "interpreter is being torn down" in run_python(code).stdout


def refuses_to_leave(thing):
    for protocol in range(pickle.HIGHEST_PROTOCOL + 1):
        with pytest.raises(TypeError, match="cannot be pickled"):
            pickle.dumps(thing, protocol)
    with pytest.raises(TypeError, match="cannot be pickled"):
        copy.deepcopy(thing)


def test_no_object_with_an_address_can_be_serialized(pool):
    br = weir.BufferResource(pool)
    reservation, _ = br.reserve(weir.MemoryType.DEVICE, 1, allow_overbooking=True)
    spillable = weir.SpillableBuffer(weir.Buffer(1, br.device_mr))
    resources = pool, weir.LockAdaptor(pool), failing(), br.device_mr
    parts = br.spill_manager, br.stream_pool, br.stream_pool.get_stream(), reservation
    for thing in *resources, br, *parts, spillable, weir.Buffer(1, pool):
        refuses_to_leave(thing)
    assert copy.copy(pool) == pool
    with spillable.acquire() as memory:
        for borrowed in memory, weir.IpcMemory(memory.ptr, memory.size, 0):
            refuses_to_leave(borrowed)
            with pytest.raises(TypeError, match="after its with block"):
                copy.copy(borrowed)


def test_every_class_that_exports_an_address_says_how_it_is_copied():
    public = (getattr(weir, name) for name in weir.__all__)
    exporters = [kind for kind in public if hasattr(kind, "__cuda_array_interface__")]
    assert weir.IpcMemory in exporters
    assert [kind for kind in exporters if kind.__reduce__ is object.__reduce__] == []
