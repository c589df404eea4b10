"""The oldest release of each framework that Weir works with."""

import re
from types import ModuleType

from weir.errors import UnsupportedError

_OLDEST = {"PyTorch": (2, 4), "CuPy": (13, 0), "Numba": (0, 60), "RMM": (25, 10)}


def require_supported(name: str, framework: ModuleType) -> None:
    """A build that states no release, as one from source may, is taken to be recent."""
    version = str(getattr(framework, "__version__", ""))
    release, oldest = re.match(r"(\d+)\.(\d+)", version), _OLDEST[name]
    if release and (0, 0) < (int(release[1]), int(release[2])) < oldest:
        raise UnsupportedError(
            f"Weir needs {name} {oldest[0]}.{oldest[1]} or later, and this is {version}"
        )
