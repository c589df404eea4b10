"""Finds the one libweir of this process, and the files that the package ships."""

import ctypes
import os
from pathlib import Path

from weir import _native

# In an editable install the built files lie apart from the Python source.
PREFIX = Path(_native.__file__).parent


def dotted(version: int) -> str:
    return f"{version // 10000}.{version // 100 % 100}.{version % 100}"


def _already_loaded(soname: str) -> ctypes.CDLL | None:
    process = ctypes.CDLL(None)
    if hasattr(process, "weir_version"):
        return process
    try:
        return ctypes.CDLL(soname, mode=os.RTLD_NOLOAD)
    except OSError:
        return None


def load(version: int) -> ctypes.CDLL:
    """Gives the copy that native code has loaded, or else loads the package's.

    Native code that comes later gets the same copy, since the loader goes by SONAME.
    """
    soname = f"libweir.so.{version // 10000}"
    library = _already_loaded(soname) or ctypes.CDLL(str(PREFIX / "lib" / soname))
    found = library.weir_version()
    # Patch releases add nothing to the interface.
    if found // 100 < version // 100 or found // 10000 != version // 10000:
        raise ImportError(
            f"this process has already loaded libweir {dotted(found)}, but the weir package needs "
            f"{dotted(version // 100 * 100)} or a later release of that major version. Upgrade "
            "that copy, or import weir before the module that loads it."
        )
    return library


def get_include() -> str:
    """The folder to put on a compiler's include path for `<weir/weir.h>`."""
    return str(PREFIX / "include")


def get_library_dir() -> str:
    """The folder that holds the package's copy of libweir."""
    return str(PREFIX / "lib")


def get_cmake_dir() -> str:
    """The value of `weir_DIR` for `find_package(weir)`."""
    return str(PREFIX / "lib" / "cmake" / "weir")
