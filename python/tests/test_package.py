"""What the install brings, and how it shares a process with native code."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import weir

CLIENT = Path(__file__).parent / "programs" / "client"
SONAME = f"libweir.so.{weir.__version__.split('.')[0]}"


def output_of(*command):
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout.strip()


@pytest.fixture(scope="module")
def client(tmp_path_factory):
    """A C++ library built against the package, with a copy of libweir of its own beside it."""
    if not shutil.which("cmake"):
        pytest.skip("needs CMake")
    build = tmp_path_factory.mktemp("client")
    config = output_of(sys.executable, "-m", "weir", "--cmake-dir")
    output_of("cmake", "-S", CLIENT, "-B", build, f"-Dweir_DIR={config}")
    output_of("cmake", "--build", build)
    shutil.copy(Path(weir.get_library_dir()) / SONAME, build)
    return build / "libclient.so"


def test_the_command_and_the_library_have_the_packages_version():
    assert output_of("weir", "--version") == f"weir {weir.__version__}"
    assert weir.library_version() == weir.__version__


UNMODIFIED = """
import ctypes
cuda, context, block = ctypes.CDLL("libcuda.so.1"), ctypes.c_void_p(), ctypes.c_void_p()
assert cuda.cuInit(0) == cuda.cuDevicePrimaryCtxRetain(ctypes.byref(context), 0) == 0
assert cuda.cuCtxSetCurrent(context) == 0
assert cuda.cuMemAlloc_v2(ctypes.byref(block), ctypes.c_size_t(100)) == 0
import weir
weir.Buffer(100, weir.DevicePool())
assert len({line.split()[-1] for line in open("/proc/self/maps") if "/libweir.so" in line}) == 1
"""


def test_weir_run_serves_a_program_from_the_packages_one_library(driver):
    command = ["weir", "run", "--summary", "--", sys.executable, "-c", UNMODIFIED]
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    assert "served: 1 device, 0 stream-ordered, 0 pinned; passed on: 0" in result.stderr


def test_a_plain_compiler_can_link_against_the_package(tmp_path):
    source = tmp_path / "main.c"
    source.write_text(
        "#include <weir/weir.h>\nint main() { return weir_version() != WEIR_VERSION; }"
    )
    folder = weir.get_library_dir()
    flags = f"-I{weir.get_include()}", f"-L{folder}", "-lweir", f"-Wl,-rpath,{folder}"
    output_of("cc", source, *flags, "-o", tmp_path / "main")
    output_of(tmp_path / "main")


def test_importing_loads_no_framework_and_no_driver(run_python):
    code = """
        import sys, weir
        print({"torch", "cupy", "numba", "rmm", "numpy"} & set(sys.modules))
        print("libcuda" in (maps := open("/proc/self/maps").read()) or "libweir_sim" in maps)
    """
    assert run_python(code).stdout == "set()\nFalse\n"


def test_without_a_gpu_host_memory_works_and_a_pool_is_a_clear_error(run_python):
    code = """
        import pytest, weir
        assert weir.Buffer.from_bytes(b"abc", weir.HostResource()).to_bytes() == b"abc"
        with pytest.raises(weir.NoDriverError):
            weir.DevicePool()
    """
    run_python(code, WEIR_SIM_DEVICES="0", CUDA_VISIBLE_DEVICES="")


@pytest.mark.parametrize("first", ["python", "client", "client, globally"])
def test_two_copies_of_the_library_share_one_current_resource(cuda, run_python, client, first):
    code = """
        import ctypes, os, sys
        path, first = sys.argv[1:]
        if first == "python":
            import weir
        client = ctypes.CDLL(path, os.RTLD_GLOBAL if "globally" in first else os.RTLD_LOCAL)
        import weir
        ctypes.CDLL(weir.get_library_dir() + "/libweir_torch.so")

        pool = weir.DevicePool()
        weir.set_current_resource(pool)
        assert client.keep_buffer(4096) == 0
        assert pool.statistics().live_bytes == 4096
        print(*{line.split()[-1] for line in open("/proc/self/maps") if "/libweir.so" in line})
    """
    folder = Path(weir.get_library_dir()) if first == "python" else client.parent
    assert run_python(code, client, first).stdout == f"{folder.resolve() / SONAME}\n"


def test_a_buffer_owns_the_resource_that_native_code_made_current(cuda, run_python, client):
    code = """
        import ctypes, sys, weir
        client = ctypes.CDLL(sys.argv[1])
        ours = weir.DevicePool()
        weir.set_current_resource(ours)
        assert client.make_a_pool_current() == 0
        buffer = weir.Buffer.from_bytes(b"abc")
        assert weir.current_pool().statistics().live_bytes == 256
        assert client.make_a_pool_current() == 0
        assert buffer.resource not in (ours, weir.get_current_resource())
        assert buffer.to_bytes() == b"abc"
        assert ours.statistics().peak_live_bytes == 0
    """
    assert run_python(code, client).stderr == ""


def test_too_old_a_loaded_copy_is_a_clear_error(run_python, tmp_path):
    (tmp_path / "old.c").write_text("unsigned weir_version(void) { return 3; }")
    old = tmp_path / SONAME
    output_of("cc", "-shared", "-fPIC", f"-Wl,-soname,{SONAME}", tmp_path / "old.c", "-o", old)
    code = """
        import ctypes, sys, pytest
        ctypes.CDLL(sys.argv[1])
        with pytest.raises(ImportError, match="already loaded libweir 0.0.3.*import weir before"):
            import weir
    """
    run_python(code, old)
