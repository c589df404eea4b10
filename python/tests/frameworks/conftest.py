"""The real frameworks, in tests that run no kernel: on a GPU, or by scripts/simulate-frameworks."""

import importlib
import os

import pytest
import weir


@pytest.fixture
def framework(cuda):
    if cuda.simulated and "WEIR_SIM_RUNTIME" not in os.environ:
        pytest.skip("needs a GPU, or scripts/simulate-frameworks")
    return importlib.import_module if cuda.simulated else pytest.importorskip


@pytest.fixture
def cupy(framework):
    module = framework("cupy")
    weir.cupy.install()
    yield module
    module.get_default_memory_pool().set_limit()


@pytest.fixture
def rmm(framework):
    return framework("rmm")


@pytest.fixture
def core(framework):
    module = framework("cuda.core")
    module.Device(0).set_current()
    return module


@pytest.fixture
def current(pool):
    """A new pool, made current."""
    weir.set_current_resource(pool)
    return pool
