"""Compiling and caching the adapter, with a stand-in for the compiler and for PyTorch's files."""

import dataclasses
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
import weir
from weir._torch_build import Target, build, cache_folder

COMPILER = """#!/bin/sh
echo "$@" >>"$0.calls"
sleep 0.2
for last; do :; done
echo whole >"$last"
"""


def add_headers(folder, version, has_crt):
    (folder / "include" / ("crt" if has_crt else "")).mkdir(parents=True)
    (folder / "include/cuda_runtime_api.h").write_text(f"#define CUDART_VERSION  {version}\n")


@pytest.fixture
def site(tmp_path):
    return tmp_path / "site packages"


@pytest.fixture
def target(site):
    """No machine has a toolkit of this CUDA."""
    add_headers(site / "nvidia/cu99", 99000, has_crt=True)
    return Target(site / "torch", "2.11.0+cu990", "abc", "99.0", has_new_strings=True)


@pytest.fixture
def compiler(tmp_path, monkeypatch):
    path = tmp_path / "compiler"
    path.write_text(COMPILER)
    path.chmod(0o755)
    monkeypatch.setenv("CXX", f"{path} --a-flag")
    return path


def test_eight_at_once_compile_once_say_so_once_and_all_get_a_whole_file(
    target, compiler, tmp_path, capfd
):
    with ThreadPoolExecutor(8) as ranks:
        texts = ranks.map(lambda _: build(target, tmp_path / "cache").read_text(), range(8))
    assert list(texts) == ["whole\n"] * 8
    (call,) = compiler.with_suffix(".calls").read_text().splitlines()
    assert call.startswith("--a-flag") and "-DPYTORCH_MINOR=11" in call
    assert capfd.readouterr().err.count("\n") == 1


def test_a_cached_adapter_needs_no_compiler_and_may_move(target, compiler, tmp_path):
    library = build(target, tmp_path / "cache")
    compiler.unlink()
    assert build(dataclasses.replace(target, folder=tmp_path), tmp_path / "cache") == library


def test_each_build_of_pytorch_has_its_own(target):
    changes = {"version": "2.11.1"}, {"commit": "d"}, {"cuda": "12.8"}, {"has_new_strings": False}
    names = {dataclasses.replace(target, **change).file_name() for change in ({}, *changes)}
    assert len(names) == 5


def test_a_failed_compile_names_the_error_and_caches_nothing(target, compiler, tmp_path):
    compiler.write_text(COMPILER + "echo 'In file x:\na.h:1: error: no such type' >&2; exit 1")
    with pytest.raises(weir.UnsupportedError, match=r"a\.h:1: error: no such type"):
        build(target, tmp_path / "cache")
    assert not list(tmp_path.glob("cache/**/*.so"))


@pytest.mark.parametrize("version", ["2.7.1", "2.99.0.dev1", "3.8.0", "unknown"])
def test_a_version_whose_virtual_methods_are_not_known_is_refused(target, tmp_path, version):
    with pytest.raises(weir.UnsupportedError, match=f"this is {version}"):
        build(dataclasses.replace(target, version=version), tmp_path)


def test_headers_come_from_a_toolkit_of_pytorchs_cuda_only(target, tmp_path, monkeypatch):
    target = dataclasses.replace(target, cuda="98.1")
    with pytest.raises(weir.UnsupportedError, match="headers of CUDA 98"):
        target.compile_flags()
    add_headers(tmp_path / "toolkit", 98030, has_crt=True)
    monkeypatch.setenv("CUDA_HOME", str(tmp_path / "toolkit"))
    assert target.compile_flags()[-1] == f"-isystem{tmp_path}/toolkit/include"


def test_the_cache_is_where_the_environment_says(monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", "/caches")
    monkeypatch.setenv("WEIR_CACHE_DIR", "")
    assert str(cache_folder()) == "/caches/weir"
    monkeypatch.setenv("WEIR_CACHE_DIR", "~/built")
    assert str(cache_folder()) == os.path.expanduser("~/built")


def test_the_command_builds_ahead_or_says_why_not(target, compiler, site, tmp_path):
    (site / "torch").mkdir()
    (site / "torch/__init__.py").write_text(
        "from types import SimpleNamespace\n"
        "__version__, version = '2.11.0', SimpleNamespace(cuda='99.0', git_version='abc')\n"
        "compiled_with_cxx11_abi = lambda: True\n"
    )
    paths = f"{site}:{os.environ.get('PYTHONPATH', '')}"

    def run(**more):
        environment = os.environ | {"PYTHONPATH": paths, "WEIR_CACHE_DIR": str(tmp_path)} | more
        command = sys.executable, "-m", "weir", "--build-torch-adapter"
        return subprocess.run(command, env=environment, capture_output=True, text=True)

    refused = run(CXX="no-such-compiler")
    assert refused.returncode == 1 and refused.stderr.startswith("error: there is no C++ compiler")
    assert run().stdout == f"{next(tmp_path.glob('*.so'))}\n"
