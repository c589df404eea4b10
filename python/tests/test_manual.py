"""Every Python block of the manual runs, in an interpreter and a folder of its own.

One that uses a framework needs it installed, and a GPU or a stand-in for the CUDA runtime.
"""

import ast
import importlib.util
import os
import re
import runpy
import subprocess
import sys
from pathlib import Path

import pytest

TESTS = Path(__file__).parent
ROOT = TESTS.parents[1]
snippets_of = runpy.run_path(str(ROOT / "tests/docs/snippets.py"))["snippets_of"]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
SNIPPETS = list(snippets_of(PAGES, {"python": "py", "py": "py"}))

# What a fragment may take for granted.
GIVEN = {
    "weir": "import weir",
    "torch": "import torch",
    "cupy": "import cupy",
    "distributed": "import distributed",
    "client": "import dask_cluster; client = dask_cluster.client_in_this_process()",
}
# The names by which a block shows that it needs a package.
PACKAGES = {name: name for name in ("torch", "cupy", "numba", "rmm", "transformers", "distributed")}
PACKAGES |= {"cuda_core": "cuda.core", "cuda.core": "cuda.core", "client": "distributed"}
# They may write to standard error, as Weir does when it compiles its adapter for PyTorch.
TALKATIVE = {"torch", "transformers", "numba", "distributed"}


def read(code):
    """The names that the code uses without defining them, and the packages that it needs."""
    used, defined, mentioned = set(), set(), set()
    for node in ast.walk(ast.parse(code)):
        match node:
            case ast.Name(name, ast.Load()):
                used.add(name)
            case ast.Name(name) | ast.arg(name):
                defined.add(name)
            case ast.alias(name, alias):
                defined.add(alias or name.partition(".")[0])
                mentioned |= {name, name.partition(".")[0]}
            case ast.ImportFrom(name):
                mentioned |= {name, name.partition(".")[0]}
            case ast.Attribute(ast.Name("weir"), name):
                mentioned.add(name)
    free = used - defined
    return free, {PACKAGES[name] for name in (mentioned | free) & PACKAGES.keys()}


def is_installed(package):
    try:
        return importlib.util.find_spec(package) is not None
    except ModuleNotFoundError:
        return False


def simulated_packages():
    packages = {"distributed"}
    if "runtime.so" in os.environ.get("LD_PRELOAD", ""):
        packages |= {"torch", "transformers"}
    if "WEIR_SIM_RUNTIME" in os.environ:
        packages |= {"cupy", "rmm", "cuda.core"}
    return packages


def test_every_python_block_is_found():
    fences = sum(page.read_text(encoding="utf-8").count("```py") for page in PAGES)
    assert len(SNIPPETS) == fences > 0


@pytest.mark.parametrize("snippet", SNIPPETS, ids=lambda each: f"{each.path.name}:{each.line}")
def test_the_manuals_example_runs(cuda, monkeypatch, tmp_path, snippet):
    free, packages = read(snippet.code)
    if cuda.simulated and not packages <= simulated_packages():
        pytest.skip("needs a GPU")
    if missing := [package for package in sorted(packages) if not is_installed(package)]:
        pytest.skip(f"needs {' and '.join(missing)}")
    given = [code for name, code in GIVEN.items() if name in free]
    # A file, since a process that a block spawns imports it again.
    program = tmp_path / "example.py"
    program.write_text("\n".join([*given, snippet.code]), encoding="utf-8")
    monkeypatch.setenv("PYTHONPATH", str(TESTS / "programs"), prepend=os.pathsep)
    command = [sys.executable, program]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=110)
    assert result.returncode == 0, result.stderr
    assert not re.search("Traceback|Warning: Weir", result.stderr), result.stderr
    assert result.stderr == "" or packages & TALKATIVE, result.stderr
