"""Cases that need a process in which PyTorch has not started CUDA."""

import importlib.util

import pytest

pytestmark = pytest.mark.skipif(not importlib.util.find_spec("torch"), reason="needs PyTorch")


def test_installing_too_late_is_a_clear_error(run_python):
    code = """
        import pytest, torch, weir
        tensor = torch.ones(1, device="cuda")
        with pytest.raises(weir.InvalidStateError, match="before the first use of CUDA"):
            weir.torch.install()
        print((tensor + 1).item())
    """
    assert run_python(code).stdout == "2.0\n"


def test_a_child_forked_after_installing_can_use_cuda_and_exit_is_quiet(run_python):
    code = """
        import os, warnings, torch, weir
        warnings.simplefilter("ignore", DeprecationWarning)
        weir.torch.install()
        if child := os.fork():
            assert os.waitpid(child, 0)[1] == 0
        kept = torch.ones(64, 64, device="cuda")
        print((kept @ kept).sum().item(), weir.current_pool().statistics().live_bytes > 0)
    """
    result = run_python(code)
    assert (result.stdout, result.stderr) == ("262144.0 True\n" * 2, "")
