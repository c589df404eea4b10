"""Cases that need a process of their own: installing, the plug-in, other devices and receivers."""

import subprocess
import sys
from pathlib import Path

import pytest
import weir

PROGRAMS = Path(__file__).parents[1] / "programs"


@pytest.fixture(params=["weir", "pluggable"])
def run_in_each_mode(request, run_python, tmp_path):
    """With no compiler and nothing cached, there is only the plug-in."""
    bare = {"CXX": "no-such-compiler", "WEIR_CACHE_DIR": str(tmp_path)}

    def run(code, **environment):
        start = f"""
        import pytest, torch, weir
        weir.torch.install()
        assert torch.cuda.get_allocator_backend() == "{request.param}"
        """
        return run_python(
            start + code, **(bare if request.param == "pluggable" else {}), **environment
        )

    return run


def test_installing_too_late_is_a_clear_error(run_python):
    code = """
        import pytest, torch, weir
        tensor = torch.ones(1).cuda()
        with pytest.raises(weir.InvalidStateError, match="before the first use of CUDA"):
            weir.torch.install()
        print(tensor.item())
    """
    assert run_python(code).stdout == "1.0\n"


def test_a_child_forked_after_installing_can_use_cuda_and_exit_is_quiet(torch, run_python):
    code = """
        import os, warnings, torch, weir
        warnings.simplefilter("ignore", DeprecationWarning)
        weir.torch.install()
        if child := os.fork():
            assert os.waitpid(child, 0)[1] == 0
        kept = torch.ones(64).pin_memory(), torch.ones(64).cuda()
        print(kept[1].cpu().sum().item(), weir.current_pool().statistics().live_bytes > 0)
    """
    result = run_python(code)
    complaints = [line for line in result.stderr.splitlines() if not line.startswith("weir-sim:")]
    assert (result.stdout, complaints) == ("64.0 True\n" * 2, [])


def test_with_no_compiler_it_warns_once_with_the_cause_and_the_loss(run_python, tmp_path):
    code = "import weir; weir.torch.install(); weir.torch.install()"
    result = run_python(code, CXX="no-such-compiler", WEIR_CACHE_DIR=str(tmp_path))
    assert result.stderr.count("RuntimeWarning") == 1
    assert "no-such-compiler" in result.stderr and "MemPool" in result.stderr


def test_statistics_limits_and_failures_work_in_each_mode(run_in_each_mode):
    run_in_each_mode("""
        tensors = [torch.empty(n, dtype=torch.uint8, device="cuda") for n in (1000, 8 << 20)]
        del tensors[1]
        assert torch.cuda.memory_allocated() == 1024
        assert torch.cuda.max_memory_allocated() == 1024 + (8 << 20)
        assert torch.cuda.memory_reserved() == weir.current_pool().statistics().held_bytes
        assert "8193 KiB" in torch.cuda.memory_summary()
        torch.cuda.reset_peak_memory_stats()
        assert torch.cuda.max_memory_allocated() == 1024
        if torch.__version__ >= (2, 9):
            assert torch.accelerator.max_memory_allocated() == 1024
        torch.cuda.set_per_process_memory_fraction(0.01)
        assert torch.cuda.get_per_process_memory_fraction() == 0.01
        with pytest.raises(torch.OutOfMemoryError):
            torch.empty(torch.cuda.mem_get_info()[1] // 90, dtype=torch.uint8, device="cuda")
        assert torch.cuda.memory_stats()["num_ooms"] == 1
    """)


def test_a_graph_reuses_its_temporaries_in_each_mode(run_in_each_mode):
    run_in_each_mode("""
        source, graph = torch.ones(4 << 20).cuda(), torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            result = source
            for _ in range(10):
                result = result.clone()
        graph.replay()
        assert (result.cpu() == 1).all() and torch.cuda.memory_reserved() <= 64 << 20
    """)


@pytest.mark.parametrize("peers", ["0", "1"])
def test_copies_between_devices_work_in_each_mode(run_in_each_mode, cuda, peers):
    if cuda.device_count < 2:
        pytest.skip("needs two devices")
    code = """
        first = torch.arange(1 << 20).cuda(0)
        assert torch.equal(first.to(1).to(0).cpu(), torch.arange(1 << 20))
    """
    run_in_each_mode(code, WEIR_SIM_PEER_ACCESS=peers)


def test_reuse_follows_the_default_stream_of_another_device(torch, filled, pool, cuda):
    if cuda.device_count < 2:
        pytest.skip("needs two devices")
    tensor = filled(1 << 20, 1)
    with torch.cuda.device(1):
        torch.cuda._sleep(1_000_000_000)
    tensor.record_stream(torch.cuda.default_stream(1))
    del tensor
    assert not torch.cuda.default_stream(0).query()
    torch.cuda.synchronize(1)


def test_a_fraction_in_pytorchs_settings_limits_the_pool(run_python, since):
    since(10)
    code = """
        import torch, weir
        weir.torch.install()
        torch.empty(1, device="cuda")
        print(round(weir.current_pool().max_size / torch.cuda.mem_get_info()[1], 3))
    """
    assert (
        run_python(code, PYTORCH_ALLOC_CONF="per_process_memory_fraction:0.25").stdout == "0.25\n"
    )


@pytest.mark.parametrize("arrival", ["early", "late"])
def test_tensors_cross_to_a_process_that_has_not_installed_weir(arrival):
    command = sys.executable, PROGRAMS / "torch_receiver.py", arrival
    result = subprocess.run(command, capture_output=True, text=True, timeout=110)
    assert result.stdout == "native 990 0\n" * 2 + "0 0\n", result.stderr


def test_a_capture_works_where_expandable_segments_are_asked_for(run_python):
    code = """
        import torch, weir
        weir.torch.install()
        source, graph = torch.ones(4).cuda(), torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            result = source.clone()
        graph.replay()
        print(result.cpu().sum().item())
    """
    assert run_python(code, PYTORCH_CUDA_ALLOC_CONF="expandable_segments:True").stdout == "4.0\n"


def test_a_peer_can_copy_from_a_driver_pool(filled, cuda):
    if cuda.device_count < 2:
        pytest.skip("needs two devices")
    for device in 0, 1:
        weir.set_current_resource(weir.DriverPool(device))
    assert (filled(1 << 20, 3).to(1).cpu() == 3).all()


def test_an_external_stream_may_be_current_and_gone_at_exit(run_python):
    code = """
        import atexit, ctypes, torch, weir
        driver, stream, kept = ctypes.CDLL("libcuda.so.1"), ctypes.c_void_p(), []
        atexit.register(lambda: (driver.cuStreamDestroy_v2(stream), kept.clear(), print("freed")))
        weir.torch.install()
        torch.cuda.synchronize()
        assert driver.cuStreamCreate(ctypes.byref(stream), 1) == 0
        torch.cuda.set_stream(torch.cuda.ExternalStream(stream.value))
        kept.append(torch.ones(4).cuda())
    """
    result = run_python(code)
    assert result.stdout == "freed\n" and "fault" not in result.stderr
