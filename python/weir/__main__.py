"""Tells a build system where the package's files are, or compiles its adapter for PyTorch."""

import argparse
from pathlib import Path

from weir import UnsupportedError, get_cmake_dir, get_include, get_library_dir
from weir._torch_build import Target, build, cache_folder


def torch_adapter() -> Path:
    import torch

    return build(Target.of(torch), cache_folder())


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m weir", description=__doc__)
    choice = parser.add_mutually_exclusive_group(required=True)
    for flag, folder, meaning in (
        ("--cmake-dir", get_cmake_dir(), "print the value for weir_DIR"),
        ("--include-dir", get_include(), "print the folder of the headers"),
        ("--library-dir", get_library_dir(), "print the folder of libweir"),
    ):
        choice.add_argument(flag, dest="folder", action="store_const", const=folder, help=meaning)
    choice.add_argument(
        "--build-torch-adapter",
        action="store_true",
        help="compile what weir.torch.install() would at first use, and print its path",
    )
    options = parser.parse_args()
    try:
        print(torch_adapter() if options.build_torch_adapter else options.folder)
    except (ImportError, OSError, UnsupportedError) as error:
        parser.exit(1, f"error: {error}\n")


if __name__ == "__main__":
    main()
