"""The native hooks, called with PyTorch's signatures but without PyTorch."""

import ctypes as c
import subprocess
from pathlib import Path
from types import SimpleNamespace

import pytest
import weir

MIB = 1 << 20
HOOKS = f"{weir.get_library_dir()}/libweir_torch.so"


@pytest.fixture(scope="module")
def library():
    loaded = c.CDLL(HOOKS)

    def hook(name, *signature):
        return c.CFUNCTYPE(*signature)((f"weir_torch_{name}", loaded))

    return SimpleNamespace(
        allocate=hook("allocate", c.c_void_p, c.c_size_t, c.c_int, c.c_void_p),
        free=hook("free", None, c.c_void_p, c.c_size_t, c.c_int, c.c_void_p),
        record_stream=hook("record_stream", None, c.c_void_p, c.c_void_p),
        empty_cache=hook("empty_cache", None),
        set_memory_fraction=hook("set_memory_fraction", None, c.c_double, c.c_int),
    )


@pytest.fixture
def hooks(simulator, library):
    return library


@pytest.fixture(scope="module")
def build_caller(tmp_path_factory):
    def build(*options):
        path = tmp_path_factory.mktemp("caller") / "libc10.so"
        source = Path(__file__).parent / "programs" / "torch_caller.cpp"
        flags = "-shared", "-fPIC", "-Wall", "-Wextra", "-Werror", "-Wl,-soname,libc10.so"
        subprocess.run(["c++", *flags, *options, source, "-o", path], check=True)
        return path

    return build


def test_a_second_device_gets_its_own_pool_and_stream(hooks, simulator):
    stream = simulator.stream(device=1)
    weir.current_pool(1).max_size = 2 * MIB
    with simulator.on_device(0):
        ptr = hooks.allocate(2 * MIB, 1, stream.handle)
        assert [weir.current_pool(n).statistics().live_bytes for n in (0, 1)] == [0, 2 * MIB]
        with simulator.hold(stream):
            stream.memset(ptr, 1, 2 * MIB)
            hooks.free(ptr, 2 * MIB, 1, stream.handle)
            assert hooks.allocate(2 * MIB, 1, stream.handle) == ptr
            hooks.free(ptr, 2 * MIB, 1, stream.handle)
    assert weir.current_pool(1).statistics().live_bytes == 0


def test_devices_that_both_hold_tensors_can_reach_each_others(hooks, simulator):
    weir.set_current_resource(weir.DevicePool(1))
    blocks = [hooks.allocate(MIB, device, None) for device in (0, 1)]
    for device in 0, 1:
        weir.Buffer(1, weir.current_pool(device)).synchronize()
        stream = simulator.stream(1 - device)
        stream.memset(blocks[device], 7, MIB)
        stream.synchronize()
        hooks.free(blocks[device], MIB, device, None)


def test_reuse_follows_a_declared_stream(hooks, simulator):
    weir.set_current_resource(weir.DevicePool(0, max_size=2 * MIB))
    owner, other = simulator.stream(), simulator.stream()
    ptr = hooks.allocate(2 * MIB, 0, owner.handle)
    owner.synchronize()
    with simulator.hold(other):
        other.memset(ptr, 1, MIB)
        hooks.record_stream(ptr, other.handle)
        hooks.free(ptr, 2 * MIB, 0, owner.handle)
        again = hooks.allocate(2 * MIB, 0, owner.handle)
        owner.memset(again, 2, MIB)
        assert not owner.is_idle()
    owner.synchronize()
    hooks.free(again, 2 * MIB, 0, owner.handle)


def test_empty_and_foreign_tensors_are_left_alone(hooks, pool):
    weir.set_current_resource(pool)
    assert hooks.allocate(0, 0, None) is None
    hooks.free(None, 0, 0, None)
    hooks.record_stream(0x1234500, None)
    assert pool.statistics().peak_live_bytes == 0


def test_empty_cache_and_the_fraction_reach_a_pool_under_an_adaptor(hooks, pool):
    weir.set_current_resource(weir.StatisticsAdaptor(pool))
    hooks.free(hooks.allocate(MIB, 0, None), MIB, 0, None)
    assert pool.statistics().held_bytes > 0
    hooks.empty_cache()
    assert pool.statistics().held_bytes == 0
    hooks.set_memory_fraction(0.25, 0)
    assert pool.max_size == weir.device_memory(0)[1] // 4


@pytest.mark.parametrize("string_abi", [0, 1])
def test_running_out_throws_torchs_exception(simulator, build_caller, run_python, string_abi):
    code = """
        import ctypes as c, sys, weir
        hooks, caller = map(c.CDLL, sys.argv[1:])
        weir.set_current_resource(weir.DevicePool(0, max_size=2 << 20))
        caller.try_allocate.restype = c.c_char_p
        print(caller.try_allocate(hooks.weir_torch_allocate, c.c_size_t(3 << 20)).decode())
    """
    outcome = run_python(code, HOOKS, build_caller(f"-D_GLIBCXX_USE_CXX11_ABI={string_abi}")).stdout
    assert outcome.startswith("OutOfMemoryError: CUDA out of memory. Weir: ")
    assert "limit" in outcome


def test_a_resource_that_cannot_record_a_stream_says_so(hooks, simulator, build_caller):
    caller = c.CDLL(str(build_caller()))
    caller.try_record_stream.restype = c.c_char_p
    weir.set_current_resource(weir.DriverPool(0))
    ptr, stream = hooks.allocate(MIB, 0, None), simulator.stream()
    arguments = c.c_void_p(ptr), c.c_void_p(stream.handle)
    assert caller.try_record_stream(hooks.record_stream, *arguments).startswith(b"RuntimeError")
    hooks.free(ptr, MIB, 0, None)


@pytest.mark.parametrize("given", [0, 1023, 40000])
def test_a_free_with_another_size_frees_the_block(hooks, given):
    hooks.free(hooks.allocate(5000, 0, None), given, 0, None)
    assert weir.current_pool(0).statistics().live_bytes == 0


def test_a_block_may_outlive_the_stream_that_captured_it(hooks, simulator):
    branch = simulator.stream()
    handle = branch.handle
    with branch.capture() as graph:
        ptr = hooks.allocate(MIB, 0, handle)
        branch.memset(ptr, 1, MIB)
    del branch
    hooks.free(ptr, MIB, 0, handle)
    assert weir.current_pool(0).statistics().graph_bytes == MIB
    graph.destroy()


@pytest.mark.parametrize(("peers", "backing"), [("1", "mapped"), ("0", "slabs")])
def test_the_default_pool_is_one_that_pytorch_can_copy_from(simulator, run_python, peers, backing):
    code = """
        import ctypes as c, sys, weir
        allocate = c.CDLL(sys.argv[1]).weir_torch_allocate
        allocate.restype = c.c_void_p
        there, here = (c.c_void_p(allocate(c.c_size_t(512), device, None)) for device in (1, 0))
        driver, context = c.CDLL("libcuda.so.1"), c.c_void_p()
        driver.cuDevicePrimaryCtxRetain(c.byref(context), 0)
        driver.cuCtxSetCurrent(context)
        status = driver.cuMemcpyDtoDAsync_v2(there, here, c.c_size_t(512), None)
        print(status, weir.current_pool(1).backing)
    """
    assert run_python(code, HOOKS, WEIR_SIM_PEER_ACCESS=peers).stdout == f"0 {backing}\n"
