"""Several GPUs, and worker processes."""

import subprocess
import sys
from pathlib import Path

import pytest

STARTED = """
import ctypes as c, weir

def started():
    driver, flags, active = c.CDLL("libcuda.so.1"), c.c_uint(), c.c_int()
    for device in 0, 1:
        assert driver.cuDevicePrimaryCtxGetState(device, c.byref(flags), c.byref(active)) == 0
        if active.value:
            yield device
"""


@pytest.fixture
def run_on_device_1(cuda, run_python):
    if cuda.device_count < 2:
        pytest.skip("needs two devices")
    return lambda code, **environment: run_python(
        f"{STARTED}\n{code}\nassert [*started()] == [1], [*started()]", **environment
    )


@pytest.mark.parametrize("host_pointers", ["0", "1"])
@pytest.mark.parametrize("kind", ["PinnedPool", "PinnedResource"])
def test_pinned_memory_starts_no_other_device(run_on_device_1, kind, host_pointers):
    code = f"""
early = weir.{kind}()
assert not [*started()]
source = weir.Buffer.from_bytes(b"abc", weir.DevicePool(1))
for pinned in early, weir.{kind}():
    assert bytes(source.copy(pinned)) == b"abc"
"""
    run_on_device_1(code, WEIR_SIM_HOST_POINTERS=host_pointers)


@pytest.mark.parametrize("kind", ["PinnedPool", "PinnedResource"])
def test_the_device_for_pinning_can_be_named(run_on_device_1, kind):
    run_on_device_1(f"weir.Buffer(1, weir.{kind}(device=1)).fill(1)")


def test_spilling_starts_no_other_device(run_on_device_1):
    run_on_device_1("""
for options in {}, {"pinned_memory": True}:
    br = weir.BufferResource.from_options(weir.DevicePool(1), options)
    weir.SpillableBuffer(weir.Buffer(99, br.device_mr)).spill()
""")


def test_a_thread_with_no_context_leaves_device_memory_to_the_driver(simulator, run_on_device_1):
    run_on_device_1("""
source = weir.Buffer.from_bytes(b"abc", weir.DevicePool(1))
calls = c.CDLL("libcuda.so.1").weir_sim_calls
before = calls(b"cuMemcpyAsync")
pinned = weir.Buffer(3, weir.PinnedPool())
weir._abi.buffer_write(pinned._handle, 0, source.ptr, 3)
assert (bytes(pinned), calls(b"cuMemcpyAsync")) == (b"abc", before + 1)
""")


@pytest.mark.parametrize("how", ["fork", "forkserver", "spawn", "pool", "os.fork"])
def test_a_workers_log_is_whole(how, tmp_path):
    log = tmp_path / "log.csv"
    program = Path(__file__).parent / "programs" / "logging_worker.py"
    subprocess.run([sys.executable, program, how, log], check=True, timeout=60)
    assert len(log.read_text().splitlines()) == 21
