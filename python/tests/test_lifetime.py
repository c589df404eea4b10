import gc
import weakref

import pytest
import weir


def test_a_buffer_made_from_anothers_resource_outlives_it(cuda, capfd):
    first = weir.Buffer(16, weir.DevicePool())
    second = weir.Buffer.from_bytes(b"abc", first.resource)
    del first
    gc.collect()
    assert second.to_bytes() == b"abc"
    del second
    assert capfd.readouterr().err == ""


def test_a_finalizer_in_a_cycle_can_still_use_its_resource(cuda, capfd):
    live = []

    class Owner:
        def __init__(self, pool):
            self.pool, self.ptr, self.cycle = pool, pool.allocate(16), self

        def __del__(self):
            self.pool.deallocate(self.ptr, 16)
            live.append(self.pool.statistics().live_bytes)

    Owner(weir.DevicePool())
    gc.collect()
    assert (live, capfd.readouterr().err) == ([0], "")


def test_a_buffers_streams_outlive_its_free_even_in_a_cycle(cuda, pool):
    streams = [cuda.stream(), cuda.stream()]
    alive = [weakref.ref(stream) for stream in streams]
    buffer = weir.Buffer(16, pool, streams.pop())
    buffer.record_stream(streams.pop())
    buffer.cycle = buffer
    gc.collect()
    assert all(stream() for stream in alive)
    del buffer
    gc.collect()
    assert not any(stream() for stream in alive)
    assert pool.statistics().live_bytes == 0


@pytest.mark.parametrize("ending", ["", "raise SystemExit"])
def test_exit_with_everything_alive_and_callbacks_running_is_quiet(cuda, run_python, ending):
    code = f"""
        import threading, numpy, weir
        pool = weir.DevicePool()
        inner = weir.CallbackResource(
            lambda nbytes, stream, alignment: pool.allocate(nbytes, stream),
            lambda ptr, nbytes, stream, alignment: pool.deallocate(ptr, nbytes, stream),
        )
        weir.set_current_resource(inner)
        br = weir.BufferResource(pool, memory_limits={{weir.MemoryType.DEVICE: -1}},
                                 periodic_spill_check=0)
        spilling = threading.Event()
        br.spill_manager.add_spill_function(lambda wanted: spilling.set() or int(not br))
        buffer = weir.Buffer(16)
        view = numpy.from_dlpack(weir.Buffer(16, weir.PinnedPool()))
        assert spilling.wait(30)
        {ending}
    """
    assert run_python(code).stderr == ""


def test_a_forked_child_drops_buffers_and_gets_a_clear_error(cuda, run_python):
    code = """
        import os, warnings, pytest, weir
        warnings.simplefilter("ignore", DeprecationWarning)
        pool = weir.DevicePool()
        buffer = weir.Buffer.from_bytes(b"abc", pool)
        if child := os.fork():
            assert os.waitpid(child, 0)[1] == 0
            assert buffer.to_bytes() == b"abc"
        else:
            del buffer
            with pytest.raises(weir.InvalidStateError, match="forked"):
                pool.allocate(1)
    """
    assert run_python(code).stderr == ""
