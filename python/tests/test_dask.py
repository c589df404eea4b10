import importlib.util
import subprocess
import sys
from pathlib import Path

import pytest


@pytest.mark.skipif(not importlib.util.find_spec("distributed"), reason="needs Dask")
def test_each_worker_of_a_local_cluster_has_its_own_pool(cuda):
    program = Path(__file__).parent / "programs" / "dask_cluster.py"
    result = subprocess.run([sys.executable, program], capture_output=True, text=True, timeout=100)
    assert (result.returncode, result.stdout) == (0, "finished\n"), result.stderr
