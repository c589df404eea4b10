"""PyTorch on Weir, with no kernel's result: these run on a GPU or under scripts/simulate-torch."""

import gc
import importlib.util
import os

import pytest
import weir


@pytest.fixture(autouse=True)
def needs_pytorch(cuda):
    if not importlib.util.find_spec("torch"):
        pytest.skip("needs PyTorch")
    if cuda.simulated and "runtime.so" not in os.environ.get("LD_PRELOAD", ""):
        pytest.skip("needs a GPU or scripts/simulate-torch")
    faults = cuda.counter("faults") if cuda.simulated else 0
    yield
    assert not cuda.simulated or cuda.counter("faults") == faults


@pytest.fixture
def torch(needs_pytorch, pool):
    """PyTorch on a new pool, with its figures at 0."""
    import torch

    weir.torch.install(pool)
    assert torch.cuda.get_allocator_backend() == "weir"
    torch.cuda.init()

    def clean_up():
        gc.collect()
        torch._C._cuda_clearCublasWorkspaces()
        torch.cuda.memory._record_memory_history(None)
        torch.cuda.ipc_collect()
        torch.cuda.empty_cache()
        torch.cuda.reset_peak_memory_stats()
        torch.cuda.reset_accumulated_memory_stats()

    clean_up()
    yield torch
    clean_up()


@pytest.fixture
def block(torch):
    return lambda nbytes, **where: torch.empty(nbytes, dtype=torch.uint8, **where or {"device": 0})


@pytest.fixture
def filled(torch):
    """A tensor of one byte value, made with no kernel."""
    return lambda nbytes, value: torch.full((nbytes,), value, dtype=torch.uint8).cuda()


@pytest.fixture
def since(torch):
    def require(minor):
        if torch.__version__ < (2, minor):
            pytest.skip(f"needs PyTorch 2.{minor}")

    return require
