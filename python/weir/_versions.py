"""The oldest release of each framework that Weir works with."""

import re
from types import ModuleType

from weir.errors import UnsupportedError

_OLDEST = {
    "PyTorch": (2, 4),
    "CuPy": (13, 0),
    "Numba": (0, 60),
    "RMM": (25, 10),
    "cuda.core": (1, 2),
}


def _version(framework: ModuleType) -> str:
    return str(getattr(framework, "__version__", ""))


def is_supported(name: str, framework: ModuleType) -> bool:
    """A build that states no release, as one from source may, is taken to be recent."""
    release = re.match(r"(\d+)\.(\d+)", _version(framework))
    return not (release and (0, 0) < (int(release[1]), int(release[2])) < _OLDEST[name])


def require_supported(name: str, framework: ModuleType) -> None:
    if not is_supported(name, framework):
        major, minor = _OLDEST[name]
        raise UnsupportedError(
            f"Weir needs {name} {major}.{minor} or later, and this is {_version(framework)}"
        )
