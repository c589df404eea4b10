"""Compiles the adapter against an installed PyTorch, once for each build of that and of Weir."""

import fcntl
import hashlib
import os
import platform
import re
import shlex
import shutil
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType

from weir._library import PREFIX, get_include, get_library_dir
from weir.errors import UnsupportedError

SOURCES = PREFIX / "src" / "torch"

# A later release may have a virtual method that the adapter would silently leave undone.
MINOR_VERSIONS = range(8, 17)


@dataclass(frozen=True)
class Target:
    """One build of PyTorch."""

    folder: Path
    version: str
    commit: str
    cuda: str
    has_new_strings: bool

    @classmethod
    def of(cls, torch: ModuleType) -> "Target":
        if torch.version.cuda is None:
            raise UnsupportedError("this build of PyTorch has no CUDA support")
        return cls(
            Path(torch.__path__[0]),
            str(torch.__version__),
            torch.version.git_version,
            torch.version.cuda,
            torch.compiled_with_cxx11_abi(),
        )

    @property
    def minor(self) -> int:
        release = re.match(r"2\.(\d+)", self.version)
        if not release or int(release[1]) not in MINOR_VERSIONS:
            raise UnsupportedError(
                f"Weir's adapter knows PyTorch 2.{MINOR_VERSIONS[0]} to 2.{MINOR_VERSIONS[-1]}, "
                f"and this is {self.version}"
            )
        return int(release[1])

    def file_name(self) -> str:
        """It changes with all that the adapter is made from, but not with where that lies."""
        build = self.version, self.commit, self.cuda, self.has_new_strings, platform.machine()
        digest = hashlib.sha256(repr(build).encode())
        for source in [*sorted(SOURCES.rglob("*pp")), Path(get_include(), "weir", "weir.h")]:
            digest.update(source.read_bytes())
        return f"torch-2.{self.minor}-{digest.hexdigest()[:16]}.so"

    def compile_flags(self) -> list[str]:
        return [
            "-std=c++17" if self.minor <= 11 else "-std=c++20",
            f"-DPYTORCH_MINOR={self.minor}",
            f"-D_GLIBCXX_USE_CXX11_ABI={self.has_new_strings:d}",
            f"-I{get_include()}",
            f"-isystem{self.folder / 'include'}",
            *(f"-isystem{folder}" for folder in self._cuda_headers()),
        ]

    def _cuda_headers(self) -> list[Path]:
        """pip's runtime package lacks the folder crt, which any toolkit or Triton can supply."""
        major = self.cuda.split(".")[0]
        packages = f"nvidia/cu{major}", "nvidia/cuda_runtime", "nvidia/cuda_nvcc"
        sites = [self.folder.parent, *map(Path, sys.path)]
        nvcc = shutil.which("nvcc")
        homes = [
            *(site / package for site in sites for package in packages),
            *(os.environ.get(name) for name in ("CUDA_HOME", "CUDA_PATH")),
            nvcc and Path(nvcc).resolve().parents[1],
            Path(sys.prefix, "targets", f"{platform.machine()}-linux"),
            f"/usr/local/cuda-{self.cuda}",
            "/usr/local/cuda",
            *(site / "triton/backends/nvidia" for site in sites),
        ]
        folders = [Path(home, "include") for home in homes if home]
        runtime = [folder for folder in folders if _runtime_major(folder) == major]
        crt = [folder for folder in runtime + folders if (folder / "crt").is_dir()]
        if not runtime or not crt:
            raise UnsupportedError(
                f"the headers of CUDA {major} are neither in pip's packages nor in a toolkit; "
                "set CUDA_HOME to one"
            )
        return [runtime[0], crt[0]]


def _runtime_major(folder: Path) -> str | None:
    header = folder / "cuda_runtime_api.h"
    text = header.read_bytes() if os.path.isfile(header) else b""
    found = re.search(rb"#define CUDART_VERSION\s+(\d+)\d{3}\b", text)
    return found[1].decode() if found else None


def compiler() -> list[str]:
    command = shlex.split(os.environ.get("CXX", "")) or ["c++"]
    if not shutil.which(command[0]):
        raise UnsupportedError(f"there is no C++ compiler {command[0]!r}; install g++ or set CXX")
    return command


def cache_folder() -> Path:
    caches = os.environ.get("XDG_CACHE_HOME") or "~/.cache"
    folder = os.environ.get("WEIR_CACHE_DIR") or os.path.join(caches, "weir")
    return Path(os.path.abspath(os.path.expanduser(folder)))


def build(target: Target, cache: Path) -> Path:
    """Of many processes that ask at once, one compiles and the others wait for it."""
    library = cache / target.file_name()
    if library.exists():
        return library
    command = [*compiler(), *target.compile_flags(), str(SOURCES / "adapter" / "adapter.cpp")]
    command += ["-O2", "-DNDEBUG", "-shared", "-fPIC", "-fvisibility=hidden", "-Wl,--no-as-needed"]
    # The process has loaded these by then, so the adapter needs no search path.
    command += [f"-L{target.folder / 'lib'}", "-lc10", "-lc10_cuda", "-ltorch_cpu"]
    command += [f"-L{get_library_dir()}", "-lweir"]
    cache.mkdir(parents=True, exist_ok=True)
    with library.with_suffix(".lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not library.exists():
            print(
                f"weir: compiling the adapter for PyTorch {target.version}, once, into {cache}",
                file=sys.stderr,
                flush=True,
            )
            _compile(command, library)
    return library


def _compile(command: list[str], library: Path) -> None:
    with tempfile.TemporaryDirectory(dir=library.parent) as scratch:
        made = Path(scratch, library.name)
        run = subprocess.run(
            [*command, "-o", str(made)], capture_output=True, text=True, errors="replace"
        )
        if run.returncode != 0:
            causes = [line for line in run.stderr.splitlines() if "error" in line]
            cause = causes[0] if causes else run.stderr.strip() or f"status {run.returncode}"
            raise UnsupportedError(f"{command[0]} could not compile the adapter: {cause}")
        made.replace(library)
