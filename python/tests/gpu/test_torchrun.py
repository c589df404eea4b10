import importlib.util
import socket
from pathlib import Path

import pytest

PROGRAM = Path(__file__).parents[1] / "programs" / "data_parallel.py"


# NCCL allows one rank for each GPU, so on a single GPU only Gloo has a second rank.
@pytest.mark.skipif(not importlib.util.find_spec("torch"), reason="needs PyTorch")
@pytest.mark.parametrize("backend", ["nccl", "gloo"])
def test_all_reduce_and_data_parallel_training(cuda, run_python, backend):
    ranks = cuda.device_count if backend == "nccl" else 2
    with socket.create_server(("127.0.0.1", 0)) as unused:
        port = unused.getsockname()[1]
    result = run_python(
        "from torch.distributed.run import main; main()",
        f"--nproc-per-node={ranks}",
        "--master-addr=127.0.0.1",
        f"--master-port={port}",
        PROGRAM,
        backend,
        NCCL_SOCKET_IFNAME="lo",
        GLOO_SOCKET_IFNAME="lo",
    )
    assert result.stdout.count("trained") == ranks
