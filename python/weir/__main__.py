"""Tells a build system where the package's headers, library and CMake config are."""

import argparse

from weir import get_cmake_dir, get_include, get_library_dir


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m weir", description=__doc__)
    choice = parser.add_mutually_exclusive_group(required=True)
    for flag, folder, meaning in (
        ("--cmake-dir", get_cmake_dir(), "print the value for weir_DIR"),
        ("--include-dir", get_include(), "print the folder of the headers"),
        ("--library-dir", get_library_dir(), "print the folder of libweir"),
    ):
        choice.add_argument(flag, dest="folder", action="store_const", const=folder, help=meaning)
    print(parser.parse_args().folder)


if __name__ == "__main__":
    main()
