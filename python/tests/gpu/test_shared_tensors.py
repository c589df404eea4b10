"""A tensor of one process as an array of another."""

import weir

IMPORTER = """
import sys
import cupy, weir

with weir.open_shared(bytes.fromhex(sys.argv[1])) as memory:
    row = cupy.asarray(memory).view(cupy.float32)
    assert row.shape == (1000,) and float(row.sum()) == 1000
    row += 1
"""


def test_cupy_in_another_process_changes_one_row_of_a_tensor(torch, cupy, current, run_python):
    tensor = torch.ones(3, 1000, device="cuda")
    torch.cuda.synchronize()
    run_python(IMPORTER, weir.current_pool().share(tensor[1].data_ptr(), tensor[1].nbytes).hex())
    assert tensor.sum(dim=1).tolist() == [1000, 2000, 1000]
