import gc
import sys
import threading
import weakref

import pytest
import weir

MIB = 1 << 20


def forwarding(upstream, log=None, **keywords):
    def deallocate(ptr, nbytes, stream, alignment):
        upstream.deallocate(ptr, nbytes, stream, alignment=alignment)
        if log is not None:
            log.append(nbytes)

    return weir.CallbackResource(
        lambda nbytes, stream, alignment: upstream.allocate(nbytes, stream, alignment=alignment),
        deallocate,
        **keywords,
    )


def raising(error):
    def function(*arguments):
        raise error

    return function


def test_python_functions_make_a_resource_that_a_pool_can_use(cuda):
    freed = []
    pool = weir.SlabPool(forwarding(weir.DeviceResource(), freed))
    assert weir.Buffer.from_bytes(b"abc", pool).to_bytes() == b"abc"
    assert pool.trim() == sum(freed) > 0


def test_a_failure_callback_can_free_memory_and_retry():
    limited = weir.LimitAdaptor(weir.HostResource(), 1024)
    cache = [weir.Buffer(512, limited) for _ in range(2)]
    resource = weir.FailureCallbackAdaptor(limited, lambda nbytes: bool(cache and cache.pop()))
    assert (weir.Buffer(1024, resource).size, cache) == (1024, [])
    with pytest.raises(MemoryError):
        resource.allocate(2048)


@pytest.mark.parametrize(
    ("error", "expected"),
    [(KeyError("lost?"), weir.CallbackError), (MemoryError("lost?"), weir.OutOfMemoryError)],
)
def test_an_exception_in_an_allocation_is_the_errors_cause(error, expected):
    full = weir.LimitAdaptor(weir.HostResource(), 0)
    function = raising(error)
    for resource in (
        weir.CallbackResource(function, print),
        weir.FailureCallbackAdaptor(full, function),
    ):
        with pytest.raises(expected, match="lost") as caught:
            resource.allocate(1)
        assert caught.value.__cause__ is error


def test_an_interrupt_in_a_callback_stays_an_interrupt():
    with pytest.raises(KeyboardInterrupt):
        weir.CallbackResource(raising(KeyboardInterrupt()), print).allocate(1)


@pytest.mark.parametrize("address", [None, -256, "0x100"])
def test_a_callback_that_gives_no_address_is_an_error(address):
    with pytest.raises(weir.CallbackError):
        weir.CallbackResource(lambda *request: address, print).allocate(1)


def test_an_exception_in_a_free_that_nobody_awaits_goes_to_the_unraisable_hook(monkeypatch):
    reported, error = [], KeyError("lost?")
    monkeypatch.setattr(sys, "unraisablehook", lambda report: reported.append(report.exc_value))
    access = {"host_accessible": True, "device_accessible": False}
    weir.Buffer(1, weir.CallbackResource(lambda *request: 4096, raising(error), **access))
    assert reported == [error]


def test_a_free_while_an_exception_propagates_keeps_that_exception():
    freed = []
    resource = forwarding(weir.HostResource(), freed, host_accessible=True, device_accessible=False)
    with pytest.raises(ZeroDivisionError):
        print(weir.Buffer(7, resource), 1 / 0)
    assert freed == [7]


def test_a_callback_lives_as_long_as_the_last_buffer():
    def callback(nbytes):
        return False

    alive = weakref.ref(callback)
    buffer = weir.Buffer(1, weir.FailureCallbackAdaptor(weir.HostResource(), callback))
    del callback
    gc.collect()
    assert alive()
    del buffer
    assert not alive()


def test_a_callback_is_dropped_if_its_adaptor_cannot_be_made():
    def callback(nbytes):
        return False

    alive = weakref.ref(callback)
    with pytest.raises(TypeError):
        weir.FailureCallbackAdaptor("host", callback)
    del callback
    gc.collect()
    assert not alive()


@pytest.mark.parametrize("call", ["trim", "allocate_sync", "synchronize", "drop"])
def test_a_call_that_blocks_lets_other_threads_run(simulator, call):
    pool, stream = weir.DevicePool(max_size=2 * MIB), simulator.stream()
    buffers = [weir.Buffer(2 * MIB, weir.DeviceResource() if call == "drop" else pool, stream)]
    blocking = {
        "trim": pool.trim,
        "allocate_sync": lambda: pool.deallocate_sync(pool.allocate_sync(MIB), MIB),
        "synchronize": lambda: buffers[0].synchronize(),
        "drop": buffers.clear,
    }[call]
    with simulator.hold(stream):
        buffers[0].fill(1)
        if call in ("trim", "allocate_sync"):
            buffers.clear()
        thread = threading.Thread(target=blocking)
        thread.start()
        thread.join(0.1)
        assert thread.is_alive()
    thread.join()


def test_threads_that_meet_at_a_lock_around_python_code_all_finish():
    freed = []
    inner = forwarding(weir.HostResource(), freed, host_accessible=True, device_accessible=False)
    locked = weir.LockAdaptor(inner)

    def work():
        for _ in range(200):
            weir.Buffer(8, locked)

    threads = [threading.Thread(target=work, daemon=True) for _ in range(4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join(30)
    assert len(freed) == 800
