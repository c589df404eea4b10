import importlib.util

import pytest

TURNS = """
    import sys, cupy, torch, weir
    if sys.argv[1] == "weir":
        weir.torch.install()
        weir.cupy.install()
    gibibytes = int(0.7 * torch.cuda.mem_get_info()[1]) >> 30
    for turn in 1, 2:
        tensors = [
            torch.full((1 << 30,), turn, dtype=torch.uint8, device="cuda") for _ in range(gibibytes)
        ]
        assert all(tensor.min() == tensor.max() == turn for tensor in tensors)
        del tensors
        try:
            array = cupy.empty((gibibytes, 1 << 27), dtype=cupy.int64)
        except cupy.cuda.memory.OutOfMemoryError:
            print("CuPy ran out")
            break
        array.fill(turn + 10)
        assert all(array[row].sum() == (turn + 10) << 27 for row in range(gibibytes))
        del array
    else:
        print("finished")
"""


@pytest.mark.skipif(
    not all(map(importlib.util.find_spec, ["torch", "cupy"])), reason="needs PyTorch and CuPy"
)
def test_torch_and_cupy_can_take_turns_filling_the_card_only_with_weir(run_python):
    assert run_python(TURNS, "own").stdout == "CuPy ran out\n"
    assert run_python(TURNS, "weir").stdout == "finished\n"
