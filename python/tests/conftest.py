"""The tests run against the installed package, on a GPU or under scripts/simulate."""

import gc
import os
import subprocess
import sys
import textwrap

import pytest
import weir
from cuda_driver import Driver


@pytest.fixture(scope="session")
def driver():
    try:
        return Driver()
    except OSError as error:
        if os.environ.get("WEIR_TESTS_MUST_RUN"):
            raise
        pytest.skip(f"no CUDA driver: {error}")


@pytest.fixture
def cuda(driver):
    """The driver, with every device's current resource restored afterwards."""
    yield driver
    for device in range(driver.device_count):
        weir.set_current_resource(None, device)


@pytest.fixture
def simulator(cuda):
    if not cuda.simulated:
        pytest.skip("needs the simulated driver")
    faults = cuda.counter("faults")
    yield cuda
    assert cuda.counter("faults") == faults


@pytest.fixture
def pool(cuda):
    return weir.DevicePool(0)


@pytest.fixture
def no_automatic_gc():
    gc.disable()
    yield
    gc.enable()


@pytest.fixture(scope="session")
def run_python():
    """Runs code in a new interpreter, which must succeed. Gives the completed process."""

    def run(code, *arguments, timeout=120, **environment):
        result = subprocess.run(
            [sys.executable, "-c", textwrap.dedent(code), *map(str, arguments)],
            env=os.environ | environment,
            capture_output=True,
            text=True,
            timeout=timeout,
        )
        assert result.returncode == 0, result.stdout + result.stderr
        return result

    return run
