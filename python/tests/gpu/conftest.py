"""Fixtures that import a framework and install Weir under it. They need a real GPU."""

import importlib
import os

import pytest
import weir


@pytest.fixture(autouse=True)
def gpu(cuda):
    if cuda.simulated:
        pytest.skip("needs a GPU")


def installed(name, module=None):
    framework = pytest.importorskip(module or name)
    importlib.import_module(f"weir.{name}").install()
    return framework


@pytest.fixture
def torch(gpu):
    return installed("torch")


@pytest.fixture
def cupy(gpu):
    return installed("cupy")


@pytest.fixture
def numba_cuda(gpu):
    return installed("numba", "numba.cuda")


@pytest.fixture
def rmm(gpu):
    return installed("rmm")


@pytest.fixture
def jax(gpu):
    os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"
    return pytest.importorskip("jax")


@pytest.fixture
def current(pool):
    """A new pool, made current."""
    weir.set_current_resource(pool)
    return pool
